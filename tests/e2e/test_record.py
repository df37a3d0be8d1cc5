"""`loadaware record` on a real Prometheus that holds eight hours of a small cluster's series."""

import json
import time
from collections import defaultdict
from datetime import datetime, timedelta, timezone
from functools import partial

import numpy as np
import pytest

from loadaware.base.errors import ConfigError
from loadaware.sim.replay import recorder
from loadaware.sim.replay.record_source import Source
from loadaware.sim.replay.scenario import load_scenario
from tests.support.cadvisor import MIB, container
from tests.support.daemon import run_loadaware
from tests.support.managed import AzureProxy, GoogleProxy, ThanosProxy
from tests.support.prometheus import Prometheus, samples, series
from watcher.providers.prometheus_api import PrometheusClient
from watcher.settings import ProviderSettings

GIB = 2**30
STEP, STEPS = 300, 96
# On a step's edge, with data for half an hour into the future so that a slow run reads the same first steps.
BEGIN = (int(time.time()) // STEP - STEPS) * STEP
FOR_EVER = STEPS + 6


class Series:
    """Scraped every minute. Steps count from BEGIN."""

    def __init__(self):
        self.history = defaultdict(list)

    def add(self, name, value, first, end, **labels):
        times = range(BEGIN + first * STEP + 1, BEGIN + end * STEP, 60)
        # A backfill has no staleness markers, so Prometheus sees a series for five minutes after its last sample.
        self.history[series(name, **labels)] += [
            (at, value(at - times[0]) if callable(value) else value) for at in times
        ]

    def node(self, name, first=0, end=FOR_EVER, cores=8):
        for resource, amount in (("cpu", cores), ("memory", 32 * GIB), ("pods", 110), ("ephemeral_storage", 1e11)):
            self.add("kube_node_status_allocatable", amount, first, end, node=name, resource=resource)

    def pod(self, name, node, owner, cores, first=0, end=FOR_EVER, request=1, done_at=None):
        """Two containers, which use and request half each. Some pods' requests lack the uid label."""
        pod, uid = {"namespace": "shop", "pod": name}, f"{name}-{first}"
        kind, owner_name = owner or ("<none>", "<none>")
        controller = "true" if owner else "<none>"
        self.add("kube_pod_info", 1, first, end, **pod, uid=uid, node=node)
        owned = {"owner_kind": kind, "owner_name": owner_name, "owner_is_controller": controller}
        self.add("kube_pod_owner", 1, first, end, **pod, uid=uid, **owned)
        if done_at:
            self.add("kube_pod_status_phase", 1, done_at, end, **pod, uid=uid, phase="Succeeded")
        for part in ("app", "proxy"):
            spec = {**pod, "uid": uid if first else "", "container": part}
            self.add("kube_pod_container_resource_requests", request / 2, first, end, **spec, resource="cpu")
            self.add("kube_pod_container_resource_limits", GIB, first, end, **spec, resource="memory")
        # Besides the containers: the pod's own cgroup, its pause container, and a second job's copy.
        copies = [("app", "x", "a"), ("proxy", "x", "a"), ("", "", "a"), ("POD", "pause", "a"), ("app", "x", "b")]
        for part, image, job in copies:
            labels = {**pod, "id": uid, "container": part, "image": image, "job": job}
            self.add("container_cpu_usage_seconds_total", lambda age: age * cores / 2, first, end, **labels)
            self.add("container_memory_working_set_bytes", GIB / 4, first, end, **labels)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    cluster = Series()
    cluster.node("a")
    cluster.node("b", end=40)
    cluster.node("c", first=40)
    cluster.node("gpu", cores=16)
    cluster.pod("web-5d9c7b6f4-x", "a", ("ReplicaSet", "web-5d9c7b6f4"), 3, end=60)
    cluster.pod("web-5d9c7b6f4-y", "a", ("ReplicaSet", "web-5d9c7b6f4"), 4, end=60)
    cluster.pod("web-7f8d9c5b6-x", "a", ("ReplicaSet", "web-7f8d9c5b6"), 4, first=60, request=2)
    cluster.pod("web-7f8d9c5b6-y", "a", ("ReplicaSet", "web-7f8d9c5b6"), 4, first=60, request=2)
    cluster.pod("db-0", "b", ("StatefulSet", "db"), 1, end=40)
    cluster.pod("db-0", "c", ("StatefulSet", "db"), 1, first=40)
    cluster.pod("agent-x", "gpu", ("DaemonSet", "agent"), 0.1)
    cluster.pod("report-29000000-x", "gpu", ("Job", "report-29000000"), 2, first=10, end=30, done_at=20)
    cluster.pod(
        "loadaware-floor-general-5d9c7b6f4-x", "a", ("ReplicaSet", "loadaware-floor-general-5d9c7b6f4"), 0, request=0
    )
    cluster.pod("by-hand", "gpu", None, 0.5, first=70, end=80)
    with Prometheus(tmp_path_factory.mktemp("record"), history=cluster.history) as prometheus:
        yield prometheus.url


def pods_of(scenario):
    names, nodes = scenario.workload_name[scenario.pod_workload], scenario.node_name[scenario.pod_node]
    ends = np.where(scenario.pod_end == scenario.steps, FOR_EVER, scenario.pod_end)
    return list(zip(names.tolist(), nodes.tolist(), scenario.pod_start.tolist(), ends.tolist(), strict=True))


async def record(url, **more):
    client = PrometheusClient(ProviderSettings(address=url))
    try:
        return (await recorder.Recorder(Source(client), STEP, **more).record(STEPS + 12)).scenario()
    finally:
        await client.close()


def test_records_a_cluster_and_replays_it(url, tmp_path):
    path = tmp_path / "mine.npz"
    said = run_loadaware("record", "--prometheus", url, "--since", "3d", "--out", path).stdout
    assert "3 nodes, 6 workloads and 9 pods" in said
    assert "of the 864 steps" in said
    assert "Nodes came and went" in said and load_scenario(path).nodes_varied

    scenario = load_scenario(path)
    assert (scenario.start_unix, scenario.warmup_steps) == (BEGIN, scenario.steps // 2)
    # Node c replaced b, and has its place.
    assert pods_of(scenario) == [
        ("shop/DaemonSet/agent", "gpu", 0, FOR_EVER),
        ("shop/Deployment/web", "a", 0, 60),
        ("shop/Deployment/web", "a", 0, 60),
        ("shop/StatefulSet/db", "b", 0, 40),
        ("shop/CronJob/report", "gpu", 10, 20),
        ("shop/StatefulSet/db", "b", 40, FOR_EVER),
        ("shop/Deployment/web", "a", 60, FOR_EVER),
        ("shop/Deployment/web", "a", 60, FOR_EVER),
        ("shop/Pod/by-hand", "gpu", 70, 80),
    ]
    assert (scenario.node_cpu.tolist(), scenario.node_pods.tolist()) == ([8, 8, 16], [110] * 3)
    assert scenario.workload_name[scenario.workload_pinned].tolist() == ["shop/DaemonSet/agent"]
    old, new = np.flatnonzero(scenario.workload_name == "shop/Deployment/web")
    assert scenario.cpu_request[[old, new]].tolist() == [1, 2]
    assert (scenario.mem_request[old], scenario.cpu_limit[old], scenario.mem_limit[old]) == (0, 0, 2 * GIB)
    np.testing.assert_allclose(scenario.cpu[old, :60], 3.5, rtol=1e-6)
    np.testing.assert_allclose(scenario.cpu[new, 60:], 4, rtol=1e-6)
    np.testing.assert_allclose(scenario.mem[old, :60], GIB / 2)

    reply = json.loads(run_loadaware("replay", path, "--jobs", "1", "-o", "json").stdout)
    by_name = {each["name"]: each for each in reply["policies"]}
    # Both replicas really ran on node a throughout. We part them at the rollout.
    assert by_name["recorded"]["hot_node_minutes"] == (scenario.steps - scenario.warmup_steps) * 5
    assert by_name["loadaware"]["hot_node_minutes"] == (60 - scenario.warmup_steps) * 5
    assert by_name["loadaware"]["unplaced_pods"] == 0


async def test_queries_stay_within_their_bound_and_give_the_same_scenario(url, monkeypatch):
    whole, points, query_range = await record(url), [], PrometheusClient.query_range

    async def counted(self, query, *arguments, **more):
        result = await query_range(self, query, *arguments, **more)
        if "container_" in query and arguments[0] != arguments[1]:
            points.append(sum(len(each.values) for each in result.series))
        return result

    monkeypatch.setattr(PrometheusClient, "query_range", counted)
    monkeypatch.setattr(recorder, "MOST_POINTS", 300)
    in_pieces = await record(url)
    assert 200 < max(points) <= 300
    assert pods_of(in_pieces) == pods_of(whole)
    np.testing.assert_array_equal(in_pieces.cpu[:, :STEPS], whole.cpu[:, :STEPS])


async def test_one_pool_can_be_recorded(url):
    scenario = await record(url, node_regex="gp.")
    assert (scenario.node_name.tolist(), scenario.pods) == (["gpu"], 3)
    with pytest.raises(ConfigError, match="no pod ran"):
        await record(url, node_regex='"} or up{a="')


def test_missing_series_are_named_and_nothing_is_written(url, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"metricProvider": {"address": url, "clusterName": "another"}}))
    result = run_loadaware("record", "--config", config, "--out", tmp_path / "out.npz", check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("error: Prometheus has no recent container_cpu_usage_seconds_total series")
    assert not (tmp_path / "out.npz").exists()


@pytest.fixture(scope="module")
def detailed(tmp_path_factory):
    """Two hours with all that kube-state-metrics can tell, scraped every 15 s. They end at BEGIN."""
    history, start = {}, BEGIN - 24 * STEP

    def state(name, value=1, since=start, until=BEGIN, **labels):
        history[series(name, **labels)] = samples(value, until - since, 15, until)

    def pod(name, kind, owner, since=start, done=None, node="a"):
        own = {"namespace": "default", "pod": name, "uid": name}
        state("kube_pod_info", since=since, **own, node=node)
        state("kube_pod_owner", since=since, **own, owner_kind=kind, owner_name=owner, owner_is_controller="true")
        if done:
            state("kube_pod_status_phase", since=done, **own, phase="Succeeded")
        return own

    for node, labels in (("a", {"label_topology_kubernetes_io_zone": "eu-1a"}), ("b", {})):
        state("kube_node_labels", node=node, label_karpenter_sh_nodepool=f"pool-{node}", **labels)
        state("kube_node_info", node=node, provider_id="aws:///eu-1b/i-0123")
        for resource, amount in (("cpu", 8), ("memory", 32 * GIB)):
            state("kube_node_status_allocatable", amount, node=node, resource=resource)

    born = start + STEP + 10
    for name, size in (("web-5d9c7b6f4-bcdfg", 100 * MIB), ("web-5d9c7b6f4-hjklm", 60 * MIB)):
        own = pod(name, "ReplicaSet", "web-5d9c7b6f4", born)
        state("kube_pod_status_qos_class", since=born, **own, qos_class="Burstable")
        state("kube_pod_container_resource_requests", 1, born, **own, container="main", resource="cpu")
        for init, policy, request in (("setup", "", 4), ("proxy", "Always", 0.25)):
            state("kube_pod_init_container_info", since=born, **own, container=init, restart_policy=policy)
            state("kube_pod_init_container_resource_requests", request, born, **own, container=init, resource="cpu")
        history |= container(name, 0.3, 120, end=born + 120, step=15, size=200 * MIB, container="setup")
        history |= container(name, 0.05, BEGIN - born - 135, end=BEGIN, step=15, size=size)
        history |= container(name, 0.01, BEGIN - born - 135, end=BEGIN, step=15, size=10 * MIB, container="proxy")
    hpa = {"namespace": "default", "horizontalpodautoscaler": "scaler"}
    state("kube_horizontalpodautoscaler_info", **hpa, scaletargetref_kind="Deployment", scaletargetref_name="web")
    for resource, target in (("cpu", "utilization"), ("memory", "average")):
        state("kube_horizontalpodautoscaler_spec_target_metric", **hpa, metric_name=resource, metric_target_type=target)

    # Every ten minutes for 200 s. One job falls between the ends of two steps, and the other across one.
    for job, delay in (("between", 5), ("across", 200)):
        for at in range(start + 600, BEGIN - 600, 600):
            name = f"{job}-{at // 60}"
            pod(f"{name}-x2k4p", "Job", name, at + delay, done=at + delay + 200, node="b")
            history |= container(f"{name}-x2k4p", 1.5, 195, end=at + delay + 197, step=15)
    pod("stuck-0", "StatefulSet", "stuck")
    with Prometheus(tmp_path_factory.mktemp("detailed"), history=history) as prometheus:
        yield prometheus.url


@pytest.mark.parametrize("proxy", [ThanosProxy, GoogleProxy, partial(AzureProxy, recase=str.upper)])
async def test_zones_containers_autoscalers_and_short_jobs_are_recorded(detailed, proxy):
    with proxy(detailed) as source:
        client = PrometheusClient(ProviderSettings(address=source.url))
        recording = await recorder.Recorder(Source(client), STEP).record(24, until=BEGIN + 7)
        await client.close()
    scenario = recording.scenario()
    names = ["default/CronJob/across", "default/CronJob/between", "default/Deployment/web"]
    assert scenario.workload_name.tolist() == names
    assert (scenario.node_zone.tolist(), scenario.node_pool.tolist()) == (["eu-1a", "eu-1b"], ["pool-a", "pool-b"])
    assert scenario.workload_pool.tolist() == ["pool-b", "pool-b", "pool-a"]
    assert scenario.workload_qos.tolist() == ["", "", "Burstable"]
    assert scenario.workload_doubts.tolist() == ["limits-unknown"] * 2 + ["autoscaled limits-unknown"]
    assert (scenario.hpa_cpu.tolist(), scenario.hpa_mem.any()) == ([False, False, True], False)

    # The init container is not added to the app, from the first step on. The sidecar is.
    np.testing.assert_allclose(scenario.cpu[2], 0.06, rtol=0.01)
    np.testing.assert_allclose(scenario.mem[2], 90 * MIB)
    web = scenario.container_workload == 2
    assert (scenario.container_name[web].tolist(), scenario.cpu_request[2]) == (["main", "proxy"], 1.25)
    assert scenario.container_cpu_request[web].tolist() == [1, 0.25]
    np.testing.assert_allclose(scenario.container_cpu[web, -1], [0.05, 0.01], rtol=0.01)
    np.testing.assert_allclose(scenario.container_mem_peak[web, -1], [100 * MIB, 10 * MIB])

    for row in (0, 1):
        runs = scenario.pod_workload == row
        assert (scenario.pod_end - scenario.pod_start)[runs].tolist() == [1] * 10
        np.testing.assert_allclose(scenario.cpu[row, scenario.pod_start[runs]] * STEP, 1.5 * 200, rtol=0.1)
    assert recording.notes[0].startswith("20 pods ran for less than a step")
    assert recording.notes[1].startswith("1 pods are left out, such as default/stuck-0:")


def test_until_ends_the_recording(detailed, tmp_path):
    end = datetime.fromtimestamp(BEGIN - 1800, timezone(timedelta(hours=2))).isoformat()
    run_loadaware("record", "--prometheus", detailed, "--since", "1h", "--until", end, "--out", tmp_path / "out.npz")
    scenario = load_scenario(tmp_path / "out.npz")
    assert (scenario.start_unix, scenario.steps) == (BEGIN - 5400, 12)
