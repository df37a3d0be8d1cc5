"""Lesser faults: each shows in a log line and a metric, stops no pod, and passes unaided."""

import socket
from pathlib import Path

import pytest
import yaml

from tests.support.faults import Throttler, nodes_of, stored_scores, submit, three_nodes, wait_until_recovered
from tests.support.objects import node, node_score
from tests.support.waiting import wait_for

RBAC = "rbac.authorization.k8s.io"
ADMIN_BINDING = {
    "apiVersion": f"{RBAC}/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": "daemon"},
    "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
    "subjects": [{"kind": "ServiceAccount", "name": "daemon", "namespace": "default"}],
}
STEPPED_CLOCK = """
import pathlib, time
offset, real = pathlib.Path(__file__).with_name("offset"), time.time
time.time = lambda: real() + float(offset.read_text())
"""


@pytest.fixture
def start(control_plane, prometheus, start_daemon):
    three_nodes(control_plane, prometheus)

    def start(*flags, **options):
        daemon = start_daemon(*flags, **options)
        daemon.wait_until_fresh(3)
        daemon.start_scheduler()
        wait_for(lambda: stored_scores(control_plane))
        return daemon

    return start


def test_an_expired_watch(control_plane, exporter, start):
    daemon = start()
    (gone,) = submit(control_plane, 1)
    wait_for(lambda: daemon.metric("loadaware_placements_total") == 1)

    # A restarted API server remembers no changes from before its start.
    daemon.freeze()
    control_plane.apiserver.kill()
    control_plane.apiserver.start()
    control_plane.delete("Pod", gone)
    control_plane.delete("Node", "warm")
    control_plane.apiserver.restart()
    daemon.thaw()

    wait_until_recovered(control_plane, exporter, daemon)
    assert "warm" not in daemon.nodes()
    assert daemon.metric("loadaware_watch_lists_total", resource="pods") >= 2
    assert "the watch of /api/v1/pods expired" in daemon.log()


def test_throttling_and_a_slow_client(control_plane, exporter, start):
    with Throttler(control_plane).running() as throttler:
        daemon = start(kubeconfig=throttler.kubeconfig)
        throttler.refusing = True
        wait_for(lambda: daemon.metric("loadaware_watch_failures_total", resource="pods") >= 2)

        host, port = daemon.address.split(":")
        with socket.create_connection((host, port), timeout=60) as slow:
            slow.sendall(b"POST /extender/prioritize HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{")
            assert nodes_of(control_plane, submit(control_plane, 5)) == {"cool"}
            assert slow.recv(100).startswith(b"HTTP/1.1 408")
        assert daemon.metric("loadaware_extender_bad_requests_total") == 1
        assert daemon.log().count("the body did not arrive") == daemon.log().count("cannot watch pods: HTTP 429") == 1

        throttler.refusing = False
        wait_until_recovered(control_plane, exporter, daemon)
        daemon.kill()


def test_rights_withdrawn_and_a_token_rotated(control_plane, exporter, start, tmp_path):
    kubeconfig, token_file = tmp_path / "kubeconfig", tmp_path / "token"

    def issue_token():
        content = yaml.safe_load(Path(control_plane.kubeconfig_for("daemon")).read_text())
        token_file.write_text(content["users"][0]["user"]["token"])
        content["users"][0]["user"] = {"tokenFile": str(token_file)}
        kubeconfig.write_text(yaml.safe_dump(content))
        return token_file.read_text()

    control_plane.create(ADMIN_BINDING)
    tokens = [issue_token()]
    daemon = start(kubeconfig=kubeconfig, config={"nodeScore": {"heartbeat": "1s"}})

    control_plane.delete("ClusterRoleBinding", "daemon")
    wait_for(lambda: daemon.metric("loadaware_findings", check="nodescore"))
    assert daemon.log().count("Grant the daemon create, get and patch on nodescores") == 1
    assert nodes_of(control_plane, submit(control_plane, 2)) == {"cool"}
    control_plane.create(ADMIN_BINDING)
    wait_for(lambda: not daemon.metric("loadaware_findings", check="nodescore"))

    # A service account's tokens die with it.
    control_plane.delete("ServiceAccount", "daemon")
    wait_for(lambda: "HTTP 401" in daemon.log())
    tokens.append(issue_token())
    wait_until_recovered(control_plane, exporter, daemon)
    assert not any(token in daemon.log() for token in tokens)


def test_the_clock_steps(control_plane, exporter, start, tmp_path):
    def step_to(seconds):
        (tmp_path / "next").write_text(str(seconds))
        (tmp_path / "next").replace(tmp_path / "offset")

    step_to(0)
    (tmp_path / "sitecustomize.py").write_text(STEPPED_CLOCK)
    daemon = start("--stale-after", "5s", env={"PYTHONPATH": str(tmp_path)})
    # Scored from its requests once it is stale, this empty node would be the best.
    control_plane.patch("Node", "warm", {"spec": {"unschedulable": True}})
    exporter.remove("warm")
    wait_for(lambda: daemon.nodes()["warm"]["state"] == "stale")

    for seconds in (-30, 3600):
        step_to(seconds)
        wait_for(lambda: daemon.metric("loadaware_findings", check="clock"))
        wait_until_recovered(control_plane, exporter, daemon)
        assert daemon.nodes()["warm"]["state"] == "stale"
        assert "warm" not in stored_scores(control_plane)
    assert "clock" in daemon.log()


def test_a_status_too_large_to_store_is_refused_and_pools_mend_it(control_plane, prometheus, exporter, start_daemon):
    # Hot nodes with the longest names are in four maps at once, so this many outgrow etcd.
    names = [f"n{index:04}".ljust(60, "x") + ("." + "x" * 63) * 3 for index in range(1600)]
    manifests = [
        node(name, labels={"kubernetes.io/hostname": name[:5], "half": str(index % 2)})
        for index, name in enumerate(names)
    ]
    control_plane.create_all(manifests)
    for name in names:
        exporter.set(name, 0.95, 0.95)
    prometheus.wait_for_scrape()
    daemon = start_daemon("--evict-after", "1s", "--poll-interval", "2s", config={"nodeScore": {"minInterval": "0.5s"}})

    wait_for(lambda: "Split the nodes into pools" in daemon.log())
    assert daemon.metric("loadaware_nodescore_writes_total", result="too_large")
    assert not stored_scores(control_plane)

    for half in "01":
        control_plane.create(node_score(f"half-{half}", annotations={"loadaware.io/node-selector": f"half={half}"}))
    control_plane.delete("NodeScore", "default")
    wait_for(
        lambda: (
            [len(each.get("status", {}).get("resourceNodeScore", ())) for each in control_plane.list("NodeScore")]
            == [800, 800]
        )
    )
    wait_for(lambda: not daemon.metric("loadaware_findings", check="nodescore"))
