"""PromQL for what pods and workloads use. History, eviction and `record` all read cAdvisor's series through it."""

import re
from collections.abc import Iterable, Mapping
from typing import Final
from urllib.parse import quote

from loadaware.core.cluster.workload import PREFIX_PATTERN
from loadaware.core.history.owners import LABEL_KIND, MEMBER_PATTERN
from watcher.providers import promql
from watcher.snapshot import CPU, MEMORY

CPU_SECONDS: Final = "container_cpu_usage_seconds_total"
WORKING_SET: Final = "container_memory_working_set_bytes"
SERIES: Final = {CPU: CPU_SECONDS, MEMORY: WORKING_SET}
# One sample of history covers this many seconds, as Kubernetes' own dashboards' rates do.
USUAL_WINDOW: Final = 300.0

_POD: Final = "namespace, pod"
_OWNER_LABELS: Final = "owner_kind, owner_name"
# kube-state-metrics has this if its --metric-labels-allowlist names the pods' label.
_WORKLOAD_LABEL: Final = "label_loadaware_io_workload"
# cAdvisor stamps each container's samples by itself, so those of one scrape can be this many seconds apart.
_JITTER: Final = 30
# A pod's containers are those that ran this many seconds ago, or if none did, at the next of these moments, and
# last at the start of the window.
_MOMENTS: Final = (90, 195)
# A query repeats its matchers a dozen times, in a URL that proxies cut off at 8 KiB.
_LONGEST_PATTERN: Final = 400


def matchers_for(label: str, values: Iterable[str]) -> list[str]:
    """Matchers that between them select these values, each short enough for one query."""
    groups, room = list[list[str]](), 0
    for value in sorted({re.escape(value).replace(r"\-", "-") for value in values}):
        length = len(quote(promql.quote(value)))
        if length > room:
            groups.append([])
            room = _LONGEST_PATTERN
        groups[-1].append(value)
        room -= length
    return [f"{label}=~{promql.quote('|'.join(group))}" for group in groups]


def pod_of(labels: Mapping[str, str]) -> tuple[str, str]:
    """A series' namespace and pod. Azure's Prometheus may change their case."""
    return labels.get("namespace", "").lower(), labels.get("pod", "").lower()


def owners(matchers: str = "", *, label_first: bool = True, window: float = 0) -> str:
    """1 for each pod that kube-state-metrics knows a controller or our label of, and never two series for one pod.

    With a `window`, also for the pods that have gone in the last so many seconds.
    """

    def seen(selector: str) -> str:
        return f"last_over_time({selector}[{promql.duration(window)}])" if window else selector

    labels = seen(f'kube_pod_labels{{{_WORKLOAD_LABEL}!="",{matchers}}}')
    named = f'label_replace({labels}, "owner_name", "$1", "{_WORKLOAD_LABEL}", "(.*)")'
    labelled = f'label_replace({named}, "owner_kind", "{LABEL_KIND}", "pod", ".*")'
    controlled = seen(f'kube_pod_owner{{owner_is_controller!="false",owner_kind!~"|<none>",{matchers}}}')
    either = f" or on ({_POD}) ".join((labelled, controlled) if label_first else (controlled, labelled))
    return f"topk by ({_POD}) (1, group by ({_POD}, {_OWNER_LABELS}) ({either}))"


def pods_on(matchers: str) -> str:
    """1 by namespace, pod and node."""
    return f'group by ({_POD}, node) (kube_pod_info{{{matchers}}} or {WORKING_SET}{{pod!="",{matchers}}})'


def containers(resource: str, matchers: str = "") -> str:
    """Leaves out the sandbox, and the pod's own cgroup, which holds the sum again."""
    return f'{SERIES[resource]}{{container!="",container!="POD",pod!="",{matchers}}}'


def share_with_cgroup(matchers: str = "") -> str:
    """The share of pods that have a series for their own cgroup. Some scrape configurations drop those."""
    own = f"group by ({_POD}) ({_own_cgroup(MEMORY, matchers)})"
    return f"count({own}) / count({own} or group by ({_POD}) ({containers(MEMORY, matchers)}))"


def cgroup_use(resource: str, window: float, matchers: str = "", *, latest: bool = False) -> str:
    """As `pod_use`, but from the pod's own cgroup, where the kernel has added up the containers and the sandbox.

    Prometheus decodes the samples anew for each selector in a query. This has one, and `pod_use` more than a dozen.
    """
    return f"max by ({_POD}) ({_while_running(resource, _own_cgroup(resource, matchers), window, latest)})"


def pod_use(resource: str, window: float, matchers: str = "", *, latest: bool = False) -> str:
    """Cores or bytes by namespace and pod: the sum over containers that ran together.

    A container counts with its mean CPU while it ran within the window, and its most memory; or the `latest` of each.
    For a pod that is too young to tell, or has no series for its containers, its own cgroup stands in, and failing
    that its largest container.
    """
    series = containers(resource, matchers)
    use = f"{_container_use(resource, series, window, latest)} and on ({_POD}, container) ({_together(series, window)})"
    largest = f"max by ({_POD}) ({_while_running(resource, series, window, latest)})"
    return f"(sum by ({_POD}) ({use}) or {cgroup_use(resource, window, matchers, latest=latest)} or {largest})"


def pod_work(window: float) -> str:
    """Cores by namespace and pod, averaged over the whole window however briefly the pod ran in it."""
    rates = f"rate({containers(CPU)}[{promql.duration(window)}])"
    # Each life of a container has an `id` of its own.
    return f"sum by ({_POD}) (max by ({_POD}, container, id) ({rates}))"


def container_use(resource: str, window: float) -> str:
    """Mean cores while it ran, or the most bytes, by namespace, pod and container; also of those that have ended."""
    return _container_use(resource, containers(resource), window, latest=False)


def mean_use(resource: str, window: float, matchers: str = "", by_cgroup: bool = False) -> str:
    """The mean of `pod_use` over the pods of one controller and name `prefix`. A numbered pod is its own `member`."""
    series = _own_cgroup(resource, matchers) if by_cgroup else f'{SERIES[resource]}{{pod!="",{matchers}}}'
    pods = f"group by ({_POD}) (last_over_time({series}[{promql.duration(window)}]))"
    owned = f"on ({_POD}) group_left ({_OWNER_LABELS}) ({owners(matchers, window=window)} or on ({_POD}) {pods})"
    use = (cgroup_use if by_cgroup else pod_use)(resource, window, matchers)
    if by_cgroup and resource == CPU and window > USUAL_WINDOW:
        # A long mean hides bursts, so it serves only for the pods that had ended by the last five minutes.
        use = f"({cgroup_use(CPU, USUAL_WINDOW, matchers)} or {use})"
    prefix = promql.quote(f"(?i){PREFIX_PATTERN}")
    named = f'label_replace({use} * {owned}, "prefix", "$1$2", "pod", {prefix})'
    numbered = f'label_replace({named}, "member", "$1", "pod", "{MEMBER_PATTERN}")'
    return f"avg by (namespace, {_OWNER_LABELS}, prefix, member) ({numbered})"


def started(step: int, age: int, matchers: str = "", by_cgroup: bool = False) -> str:
    """1 for each pod that started in the `step` seconds after `age` seconds ago."""
    series = (_own_cgroup if by_cgroup else containers)(CPU, matchers)
    before = f"{series} offset {age}s"
    # Series also begin after an outage of Prometheus, but then their counters do not begin near zero.
    young = f"2 * min_over_time({series}[{step}s] offset {age - step}s) <= last_over_time({series}[{age}s])"
    began = f"group by ({_POD}) ({young} unless {before})"
    # A sidecar that restarts is no start of its pod.
    return began if by_cgroup else f"{began} unless on ({_POD}) ({series} and {before})"


def _own_cgroup(resource: str, matchers: str) -> str:
    return f'{SERIES[resource]}{{container="",image="",pod!="",{matchers}}}'


def _together(series: str, window: float) -> str:
    """Those with samples both before and after one moment, which an init container and its app never both have.

    Prometheus goes on showing a series for five minutes after its last sample, and in its older releases `timestamp`
    costs tens of times what a range does.
    """
    at_moments = (
        f"last_over_time({series}[{ago}s]) and on ({_POD}, container) {series} offset {ago}s "
        # Of a pod that ended at about that moment, only some containers would pass.
        f"and on ({_POD}) last_over_time({series}[{ago - _JITTER}s])"
        for ago in _MOMENTS
    )
    # A source that is scraped every few seconds shows at once which containers run.
    at_once = f"count_over_time({series}[5s]) > 2"
    return f" or on ({_POD}) ".join((at_once, *at_moments, f"{series} offset {promql.duration(window)}"))


def _container_use(resource: str, series: str, window: float, latest: bool) -> str:
    use = _while_running(resource, series, window, latest)
    if resource == CPU and not latest:
        # Each is too low where the other is right. The slope slights the window's ends, and fails across a reset;
        # `rate` spreads a container that ran for part of the window over all of it.
        use += f' or label_replace(rate({series}[{promql.duration(window)}]), "reckoned", "as rate", "", "")'
    # Two jobs may scrape one kubelet, and a restarted container has a second series.
    return f"max by ({_POD}, container) ({use})"


def _while_running(resource: str, series: str, window: float, latest: bool) -> str:
    samples = f"{series}[{promql.duration(window)}]"
    if resource == CPU:
        return f"irate({samples})" if latest else f"deriv({samples}) >= 0"
    return f"{'last' if latest else 'max'}_over_time({samples})"
