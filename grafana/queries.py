"""The pieces of PromQL that the dashboards are made of.

A graph may read per-node series only for one node. Figures of a whole pool come from the daemon's `pool_*` series.
"""

RESOURCES = {"cpu": "CPU", "memory": "Memory"}
# An age that stands for "never", as does that of a timestamp of 0.
NEVER = 1e9


def selector(name, job="$job", **labels):
    """Where the source has no `cluster` label, the variable is empty, which matches."""
    matchers = "".join(f',{key}="{value}"' for key, value in labels.items())
    return f'{name}{{cluster="$cluster",job="{job}"{matchers}}}'


def metric(name, **labels):
    return selector(f"loadaware_{name}", **labels)


def of_scheduler(name):
    """A metric of the second kube-scheduler, under the job that the chart gives it."""
    return selector(f"scheduler_{name}", job="$job-scheduler")


def _over(operator, by, series):
    return f"{operator} by ({by}) ({series})" if by else f"{operator}({series})"


def highest(name, by="", **labels):
    """For what every replica reports alike."""
    return _over("max", by, metric(name, **labels))


def of_pool(name, by="", **labels):
    """Replicas poll at different moments. Their mean, unlike their maximum, keeps bands adding up to the nodes."""
    return _over("avg", by, metric(f"pool_{name}", pool="$pool", **labels))


def on_leader(name, by=""):
    return _over("max", by, f"{metric(name)} and on (instance) {metric('leader')} == 1")


def in_pool(per_node):
    return f"({per_node}) and on (node) {metric('node_pool_info', pool='$pool')}"


def rate(series, by=""):
    return _over("sum", by, f"rate({series}[$__rate_interval])")


def per_second(name, by="", **labels):
    return rate(metric(name, **labels), by)


def in_range(name, by="", *, replicas="sum", **labels):
    return _over(replicas, by, f"increase({metric(name, **labels)}[$__range])")


def quantiles(buckets):
    return {f"p{percent}": f"histogram_quantile({percent / 100}, {rate(buckets, 'le')})" for percent in (50, 99)}
