"""What the other end-to-end tests take for granted."""

import base64

import psutil
import pytest

from tests.support.api_client import ApiError
from tests.support.objects import deployment, node, node_score, pod
from tests.support.process import Process
from tests.support.prometheus import CPU, samples, series
from tests.support.waiting import wait_for


def test_workloads_run_on_loopback_and_a_reset_leaves_nothing(control_plane, controller_manager, kubelet, prometheus):
    scheduler = control_plane.start_scheduler()
    control_plane.create_namespace("shop")
    control_plane.create_all([node("n1"), node("n2"), pod("old", node="n1", running_since=1000), node_score()])
    control_plane.create(deployment("web", 3, namespace="shop"))
    wait_for(lambda: control_plane.get("Deployment", "web", "shop")["status"].get("readyReplicas") == 3)
    assert control_plane.get("Pod", "old")["status"]["startTime"] == "1970-01-01T00:16:40Z"
    control_plane.delete("Pod", "old", grace_seconds=30)
    wait_for(lambda: control_plane.get("Pod", "old") is None)

    sockets = [s for process in Process.every if process.running for s in psutil.Process(process.pid).net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    scheduler.kill()
    controller_manager.kill()
    control_plane.reset()
    assert [control_plane.list(kind) for kind in ("Pod", "Node", "Deployment", "NodeScore")] == [[]] * 4
    assert control_plane.get("Namespace", "shop") is None


def test_a_reset_spares_the_key_that_the_api_server_writes_when_it_compacts(control_plane):
    key = {"key": base64.b64encode(b"compact_rev_key").decode()}
    if "kvs" not in control_plane._etcd("range", key):
        control_plane._etcd("put", key | {"value": base64.b64encode(b"1").decode()})
    control_plane.reset()
    assert control_plane._etcd("range", key)["count"] == "1"


def test_a_reset_prometheus_has_forgotten_earlier_samples(prometheus, exporter):
    exporter.set("n1", cpu=0.9)
    prometheus.wait_for_scrape()
    assert len(prometheus.query(f"{CPU}[1h]")) == 1
    prometheus.reset()
    exporter.set("n1", cpu=0.2)
    prometheus.wait_for_scrape()
    assert {value for _, value in prometheus.query(f"{CPU}[1h]")[0]["values"]} == {"0.2"}


def test_history_is_there_from_the_start(start_prometheus):
    prometheus = start_prometheus(history={series(CPU, instance="n1"): samples(0.25, 3 * 86400)})
    assert prometheus.query(f"count_over_time({CPU}[4d])")[0]["value"][1] == str(3 * 1440 + 1)


@pytest.mark.parametrize(
    "cpu", [{"weight": 1}, {"weight": 0, "evictThreshold": 0.9}, {"weight": 1, "evictThreshold": 0.4}], ids=str
)
def test_the_crd_refuses_a_bad_spec(control_plane, cpu):
    with pytest.raises(ApiError, match=r"422.*spec\.cpu"):
        control_plane.create(node_score(cpu=cpu))
