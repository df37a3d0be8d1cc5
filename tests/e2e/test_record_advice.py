"""From a real Prometheus, through `record`, to advice. Series are as kube-state-metrics and cAdvisor write them."""

import asyncio
import time
from collections import defaultdict

import pytest

from loadaware.base.errors import ConfigError
from loadaware.sim.replay import scenario
from loadaware.sim.replay.record_source import Source
from loadaware.sim.replay.recorder import Recorder
from loadaware.sim.savings.advice import MIB, Rules, advise
from tests.support.cadvisor import container
from tests.support.prometheus import Prometheus, samples, series
from watcher.providers.prometheus_api import PrometheusClient
from watcher.settings import ProviderSettings

GIB, HOUR, STEP = 2**30, 3600, 600
END = int(time.time()) // HOUR * HOUR
START = END - 10 * HOUR
# Sources with a fault have an hour each, earlier.
TWO_CLUSTERS, BY_OTHER_LABEL, TWINS, RELABELLED, NO_NODE_LABEL, FEW_SERIES = (START - n * 3 * HOUR for n in range(1, 7))


class Cluster:
    """Each container requests 1 core and 1 GiB, has limits of twice that, and uses 0.02 cores and 350 MiB."""

    def __init__(self, history, start, end, **labels):
        self.history, self.start, self.end, self.labels = history, start, end, labels
        for resource, amount, unit in (("cpu", 64, "core"), ("memory", 256 * GIB, "byte")):
            self.state("kube_node_status_allocatable", amount, node="a", resource=resource, unit=unit)

    def state(self, name, value=1, since=None, until=None, **labels):
        since, until = since or self.start, until or self.end
        self.history[series(name, **self.labels | labels)] += samples(value, until - since, 240, until)

    def pod(self, namespace, name="web-5d9c7b6f4-bcdfg", owner=("ReplicaSet", "web-5d9c7b6f4"), **options):
        span = {"since": options.get("since", self.start), "until": options.get("until", self.end)}
        own = {"namespace": namespace, "pod": name, "uid": options.get("uid", name)}
        self.state("kube_pod_info", **span, **own, node=options.get("node", "a"))
        self.state(
            "kube_pod_owner", **span, **own, owner_kind=owner[0], owner_name=owner[1], owner_is_controller="true"
        )
        self.state("kube_pod_status_qos_class", **span, **own, qos_class=options.get("qos", "Burstable"))
        own["container"] = "main"
        for side, cores, size in options.get("resources", (("requests", 1, GIB), ("limits", 2, 2 * GIB))):
            for resource, amount, unit in (("cpu", cores, "core"), ("memory", size, "byte")):
                self.state(f"kube_pod_container_resource_{side}", amount, **span, **own, resource=resource, unit=unit)
        if (restarts := options.get("restarts", 0)) is not None:
            self.state("kube_pod_container_status_restarts_total", restarts, **span, **own)
        use = {"end": span["until"], "size": options.get("size", 350 * MIB), "namespace": namespace, "id": own["uid"]}
        self.history |= container(name, options.get("cores", 0.02), span["until"] - span["since"], **use, **self.labels)
        return own

    def hpa(self, namespace, kind=None, name=None):
        own = {"namespace": namespace, "horizontalpodautoscaler": "scaler"}
        self.state("kube_horizontalpodautoscaler_spec_max_replicas", 10, **own)
        if kind:
            self.state("kube_horizontalpodautoscaler_info", **own, scaletargetref_kind=kind, scaletargetref_name=name)


def every(seconds):
    return lambda at: (at - START) // seconds


def add_cases(cluster):
    pod, state, other = cluster.pod, cluster.state, ("api-5d9c7b6f4-bcdfg", ("ReplicaSet", "api-5d9c7b6f4"))
    pod("healthy")
    for namespace, reason in (("killed", "OOMKilled"), ("crashed", "Error")):
        own = pod(namespace, restarts=every(3 * HOUR))
        state("kube_pod_container_status_last_terminated_reason", since=START + 3 * HOUR, **own, reason=reason)
    own = pod("throttled")
    state("container_cpu_cfs_periods_total", lambda at: (at - START) * 10, **own)
    state("container_cpu_cfs_throttled_periods_total", lambda at: (at - START) * 3, **own)
    state("container_memory_max_usage_bytes", 900 * MIB, **pod("spiky"))
    cached = pod("cached")
    for name in ("container_memory_max_usage_bytes", "container_memory_usage_bytes"):
        state(name, 900 * MIB, **cached)
    born = START + 9 * HOUR + 600
    for namespace, use in (
        ("jvm", {"cores": lambda at: 1.5 if at < born + 180 else 0.02}),
        ("loader", {"size": lambda at: (900 if at < born + 180 else 350) * MIB}),
    ):
        pod(namespace, until=born)
        pod(namespace, "web-5d9c7b6f4-hjklm", since=born, **use)
    pod("guaranteed", qos="Guaranteed", resources=(("requests", 1, GIB), ("limits", 1, GIB)))
    for at in range(START + HOUR, END - HOUR, 3 * HOUR):
        pod("nightly", f"job-{at // 60}-x2k4p", ("Job", f"job-{at // 60}"), since=at + 480, until=at + 720)
    pod("uneven", size=GIB // 2)
    pod("uneven", "web-5d9c7b6f4-hjklm", size=3 * GIB // 2)
    pod("resized", resources=(("requests", lambda at: 1 if at < END - HOUR else 0.5, GIB),))

    for namespace, target in (("hpa", ("Deployment", "web")), ("allow-list", ()), ("operator", ("Kafka", "events"))):
        pod(namespace), pod(namespace, *other), cluster.hpa(namespace, *target)
    pod("rollout"), pod("rollout", *other), cluster.hpa("rollout", "Rollout", "shop")
    state(
        "kube_replicaset_owner",
        namespace="rollout",
        replicaset="web-5d9c7b6f4",
        owner_kind="Rollout",
        owner_name="shop",
    )
    for namespace, mode in (("vpa", "Auto"), ("vpa-off", "Off")):
        target = {"namespace": pod(namespace)["namespace"], "target_kind": "Deployment", "target_name": "web"}
        for each_mode in ("Auto", "Off"):
            name = "kube_customresource_verticalpodautoscaler_spec_updatepolicy_updatemode"
            state(name, int(each_mode == mode), **target, update_mode=each_mode)
    state("kube_deployment_spec_replicas", every(2 * HOUR), namespace=pod("knative")["namespace"], deployment="web")

    for namespace, kind, constraint, amount in (
        ("minimum", "Container", "min", 0.1),
        ("ratio", "Container", "maxLimitRequestRatio", 4),
        ("pod-minimum", "Pod", "min", 0.25),
    ):
        bound = {"limitrange": "rules", "type": kind, "resource": "cpu", "constraint": constraint}
        state("kube_limitrange", amount, namespace=pod(namespace)["namespace"], **bound)
    own = pod("pod-level")
    state("kube_pod_resource_request", 3, namespace="pod-level", pod=own["pod"], resource="cpu", unit="cores")
    own = pod("pod-limit", resources=(("requests", 1, GIB),))
    state("container_spec_memory_limit_bytes", GIB, namespace="pod-limit", pod=own["pod"], id="/kubepods/pod1")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    history = defaultdict(list)
    add_cases(Cluster(history, START, END))
    for end, label in ((TWO_CLUSTERS, "cluster"), (BY_OTHER_LABEL, "site"), (TWINS, "instance")):
        for value, cores in (("prod", 0.5), ("test", 0.1)):
            Cluster(history, end - HOUR, end, **{label: value}).pod("shop", cores=cores, uid=value * (end == TWINS))
    Cluster(history, RELABELLED - HOUR, RELABELLED, exported_namespace="shop").pod("monitoring")
    Cluster(history, NO_NODE_LABEL - HOUR, NO_NODE_LABEL).pod("unlabelled", node="")
    bare, middle = Cluster(history, FEW_SERIES - HOUR, FEW_SERIES), FEW_SERIES - HOUR // 2
    bare.pod("bare", restarts=None)
    history |= container("web-5d9c7b6f4-bcdfg", 0.02, 600, end=middle, namespace="bare", id="an-earlier-life")
    with Prometheus(
        tmp_path_factory.mktemp("advice"), history={key: sorted(history[key]) for key in history}
    ) as prometheus:
        yield prometheus.url


def record(url, until, hours=1, **cluster):
    async def read():
        client = PrometheusClient(ProviderSettings(address=url))
        try:
            return await Recorder(Source(client, cluster), STEP).record(hours * HOUR // STEP, until=until)
        finally:
            await client.close()

    return asyncio.run(read()).scenario(9 * HOUR)


def test_each_case_gets_safe_advice_and_its_reason(url):
    advice = advise(record(url, END, 10), Rules()).advice
    by_name = {row.workload.replace("/Deployment/", "/").removesuffix("/web"): row for row in advice}
    cut, kept = (0.02, 403), (1, 1024)
    assert {name: (row.cpu_proposed, row.memory_proposed / MIB, *row.marks) for name, row in by_name.items()} == {
        **dict.fromkeys(("healthy", "cached", "resized", "hpa/api", "rollout/api", "vpa-off"), cut),
        "killed": (*kept, "oom-killed"),
        "crashed": (0.02, 1024, "restarted"),
        "throttled": (1, 403, "throttled"),
        "spiky": (0.02, 1024, "missed-peak"),
        "jvm": (1, 403, "startup-cpu"),
        "loader": (0.02, 1024, "startup-memory"),
        "guaranteed": (*kept, "guaranteed"),
        "nightly/CronJob/job": (*kept, "few-samples"),
        "uneven": (0.02, 1767),
        **dict.fromkeys(("hpa", "allow-list", "allow-list/api", "operator", "operator/api"), (*kept, "autoscaled")),
        **dict.fromkeys(("rollout", "vpa", "knative"), (*kept, "autoscaled")),
        "minimum": (0.1, 403, "limit-range"),
        "ratio": (0.5, 403, "limit-range"),
        "pod-minimum": (0.25, 403, "limit-range"),
        **dict.fromkeys(("pod-level", "pod-limit"), (*kept, "pod-level")),
    }
    assert (by_name["killed"].oom_kills, by_name["resized"].cpu_request) == (3, 0.5)
    assert all(row.memory_limit_proposed == row.memory_limit for row in advice)


@pytest.mark.parametrize(
    ("until", "message"),
    [
        (TWO_CLUSTERS, "label cluster has the values 'test', 'prod'. Choose one with --cluster cluster=VALUE"),
        (BY_OTHER_LABEL, "--cluster site=VALUE"),
        (TWINS, "--cluster instance=VALUE"),
        (RELABELLED, "has the label exported_namespace.*honor_labels: true"),
        (NO_NODE_LABEL, "kube_pod_info has no label node"),
    ],
)
def test_series_that_cannot_be_attributed_are_refused(url, until, message):
    with pytest.raises(ConfigError, match=message):
        record(url, until)


@pytest.mark.parametrize(
    ("until", "cluster"), [(TWO_CLUSTERS, {"cluster": "prod"}), (BY_OTHER_LABEL, {"site": "~p.*"})]
)
def test_one_of_two_clusters_can_be_chosen(url, until, cluster):
    assert record(url, until, **cluster).cpu[0, -1] == pytest.approx(0.5)


def test_restarts_show_without_their_series(url):
    assert record(url, FEW_SERIES).container_doubts.tolist() == ["restarted"]


def test_a_limit_is_met_before_any_use_is_read(url, monkeypatch):
    monkeypatch.setattr(scenario, "_MAX_USE_CELLS", 1000)
    monkeypatch.delattr(Recorder, "_read_use")
    with pytest.raises(ConfigError, match="more than the limit of 1,000; give a longer --step"):
        record(url, END, 10)
