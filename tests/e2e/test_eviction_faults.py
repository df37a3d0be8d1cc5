"""Whatever breaks, no pod is evicted that would not have been. In each test, two of ten pods are due to go."""

import json
import os
import time
from pathlib import Path

import pytest

from tests.support.eviction import HotCluster, planned, reconfigure, report, wait_for_passes, wait_for_stop
from tests.support.waiting import wait_for

FLAGS = (*HotCluster.FLAGS, "--eviction=enforce")
LEDGER = "loadaware-evictions"
# Loaded into the daemon through PYTHONPATH, to stop it at an exact point or move its clock.
INJECTION = """
import os, pathlib, signal, time
from loadaware.base.kube.client import KubeApi

step, real_time, real_request = pathlib.Path(__file__).with_name("step"), time.time, KubeApi.request
time.time = lambda: real_time() + (3600 if step.exists() else 0)
name, method, suffix, count = os.environ.get("HALT", "- - - 0").split()
left = int(count)

async def request(self, *call, **options):
    global left
    reply = await real_request(self, *call, **options)
    left -= call[0] == method and call[1].endswith(suffix)
    if left == 0 and name != "-":
        left = -1
        os.kill(os.getpid(), signal.Signals[name])
    return reply

KubeApi.request = request
"""


@pytest.fixture
def cluster(control_plane, exporter, prometheus):
    cluster = HotCluster(control_plane, exporter, prometheus)
    cluster.add_pods()
    return cluster


@pytest.fixture
def injected(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(INJECTION)
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])}


def recorded(cluster):
    ledger = cluster.api.get("ConfigMap", LEDGER)
    return json.loads(ledger["data"]["ledger.json"])["evictions"] if ledger else []


def settles_at(count, cluster, daemon):
    wait_for(lambda: len(cluster.evicted()) >= count, what=f"{count} evictions")
    wait_for_passes(daemon)
    assert len(cluster.evicted()) == count


def test_a_kill_between_two_evictions_causes_no_third(cluster, start_daemon, injected):
    doomed = start_daemon(*FLAGS, env=injected | {"HALT": "SIGKILL POST /eviction 1"})
    cluster.heat()
    wait_for(cluster.evicted)
    doomed.kill()
    assert len(cluster.evicted()) == 1
    settles_at(2, cluster, start_daemon(*FLAGS))


def test_a_leader_paused_with_an_eviction_in_hand_does_not_send_it(cluster, start_daemon, injected):
    flags = (*FLAGS, "--leader-elect", "--leader-lease-duration=4s")
    paused = start_daemon(*flags, env=injected | {"HALT": "SIGSTOP POST /configmaps 1"})
    cluster.heat()
    wait_for(lambda: recorded(cluster))
    # The successor cannot know whether the recorded eviction is on its way, so it counts it, and adds only one.
    settles_at(1, cluster, start_daemon(*flags))
    paused.thaw()
    settles_at(1, cluster, paused)
    assert paused.metric("loadaware_evictions_total") == 0
    assert len(recorded(cluster)) == 2


def test_nothing_goes_while_prometheus_or_the_api_server_is_frozen(cluster, start_daemon):
    source = {"address": cluster.prometheus.url, "timeout": "2s"}
    daemon = start_daemon(*HotCluster.FLAGS, config={"metricProvider": source})
    cluster.heat()
    wait_for(lambda: planned(daemon))
    cluster.prometheus.freeze()
    wait_for_stop(daemon, "stale-metrics")
    reconfigure(daemon, json.dumps({"metricProvider": source, "eviction": {"mode": "enforce"}}))
    wait_for(lambda: report(daemon)["mode"] == "enforce")
    wait_for_passes(daemon)
    assert cluster.evicted() == []

    # The node is hot all through the API server's freeze, and cool again by its end. No eviction may lie in wait.
    cluster.api.apiserver.freeze()
    wait_for_stop(daemon, "api")
    cluster.prometheus.thaw()
    wait_for(lambda: daemon.get("/watcher/health").ok)
    cluster.heat(0.5)
    wait_for(lambda: daemon.nodes()["hot"]["cpu"] < 0.6)
    cluster.api.apiserver.thaw()
    wait_for(lambda: not report(daemon)["stopped"])
    wait_for_passes(daemon)
    assert cluster.evicted() == []

    cluster.heat()
    settles_at(2, cluster, daemon)


def test_a_step_of_the_clock_does_not_end_a_cooldown(cluster, start_daemon, injected, tmp_path, kubelet):
    daemon = start_daemon(*FLAGS, env=injected)
    cluster.heat()
    wait_for(lambda: [each.get("state") for each in recorded(cluster)] == ["settling"] * 2)
    (tmp_path / "step").touch()

    def sees_the_heat_an_hour_later():
        now = report(daemon)
        return now["time"] > time.time() + 3000 and now["nodes"] and not now["stopped"]

    wait_for(sees_the_heat_an_hour_later)
    wait_for_passes(daemon)
    assert len(cluster.api.list("Pod")) == 8
    assert [each["state"] for each in recorded(cluster)] == ["settling"] * 2


def test_without_a_permission_or_a_readable_ledger_nothing_goes_until_it_is_back(cluster, start_daemon):
    api = cluster.api
    reading = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}

    def grant(*resources):
        writing = {"apiGroups": ["*"], "resources": ["nodescores/status", *resources], "verbs": ["create", "update"]}
        api.apply(rbac | {"kind": "ClusterRole", "rules": [reading, writing]})

    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "evictor"}}
    subjects = [{"kind": "ServiceAccount", "name": "evictor", "namespace": "default"}]
    api.create(
        rbac
        | {"kind": "ClusterRoleBinding", "subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": "evictor"}}
    )
    grant("pods/eviction")
    daemon = start_daemon(*FLAGS, config={"eviction": {"cooldown": "1s"}}, kubeconfig=api.kubeconfig_for("evictor"))
    cluster.heat()
    wait_for_stop(daemon, "ledger")
    wait_for_passes(daemon)
    assert (cluster.evicted(), daemon.metric("loadaware_eviction_stuck")) == ([], 1)
    assert daemon.log().count("cannot write the ConfigMap") == 1

    newer = {"ledger.json": '{"version": 2}'}
    api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": LEDGER}, "data": newer})
    wait_for(lambda: "format version 2" in str(report(daemon)["stopped"]))
    grant("configmaps")
    wait_for_passes(daemon)
    assert api.get("ConfigMap", LEDGER)["data"] == newer

    api.delete("ConfigMap", LEDGER)
    wait_for(lambda: daemon.metric("loadaware_evictions_total", result="error") >= 2)
    assert cluster.evicted() == []
    assert daemon.log().count("Grant create on pods/eviction") == 1

    grant("configmaps", "pods/eviction", "events")
    settles_at(2, cluster, daemon)
    assert daemon.metric("loadaware_eviction_stuck") == 0
