"""Prometheus, the API server and the daemon are each frozen, killed and restarted in the middle of a burst."""

import pytest

from tests.support.faults import LOADS, nodes_of, stored_scores, submit, three_nodes, wait_until_recovered
from tests.support.waiting import wait_for


@pytest.fixture
def daemon(control_plane, prometheus, start_daemon, request):
    three_nodes(control_plane, prometheus)
    daemon = start_daemon("--stale-after", "5s", "--eviction", "enforce")
    daemon.wait_until_fresh(3)
    # Slow enough for a fault to strike while a burst is still being bound.
    daemon.start_scheduler(qps=10, patient="daemon_fails" not in request.node.name)
    wait_for(lambda: stored_scores(control_plane))
    return daemon


def begin_burst(control_plane, daemon, pods=25):
    before = daemon.metric("loadaware_decisions_total")
    names = submit(control_plane, pods)
    wait_for(lambda: daemon.metric("loadaware_decisions_total") > before)
    return names


def test_prometheus_fails(control_plane, prometheus, exporter, daemon):
    for fail, mend in ((prometheus.freeze, prometheus.thaw), (prometheus.kill, prometheus.start)):
        logged = len(daemon.log())
        burst = begin_burst(control_plane, daemon)
        fail()

        wait_for(lambda: {each["state"] for each in daemon.nodes().values()} == {"stale"})
        assert daemon.nodes()["hot"]["cpu"] == pytest.approx(LOADS["hot"])
        wait_for(lambda: not stored_scores(control_plane), what="stale nodes to leave the NodeScore")
        assert nodes_of(control_plane, burst + submit(control_plane, 5))
        wait_for(lambda: daemon.metric("loadaware_findings", check="source"))
        assert "WARNING loadaware.base.problems: cpu: " in daemon.log()[logged:]

        mend()
        wait_until_recovered(control_plane, exporter, daemon)


def test_the_api_server_fails(control_plane, exporter, daemon):
    burst = begin_burst(control_plane, daemon)
    control_plane.apiserver.freeze()
    exporter.set("warm", 0.6)
    wait_for(lambda: daemon.metric("loadaware_nodescore_writes_total", result="error"))
    wait_for(lambda: "cannot write the NodeScore" in daemon.log())
    assert daemon.log().count("problems: cannot write the NodeScore default") == 1
    assert daemon.get("/readyz").status_code == 200
    control_plane.apiserver.thaw()
    assert nodes_of(control_plane, burst) == {"cool"}

    burst = begin_burst(control_plane, daemon)
    control_plane.apiserver.kill()
    wait_for(lambda: daemon.metric("loadaware_watch_up", resource="pods") == 0)
    wait_for(lambda: "cannot watch pods" in daemon.log())
    control_plane.apiserver.start()
    assert nodes_of(control_plane, burst) == {"cool"}
    wait_until_recovered(control_plane, exporter, daemon)
    assert daemon.log().count("problems: cannot watch pods") == 1


def test_the_daemon_fails(control_plane, exporter, daemon):
    before = stored_scores(control_plane)
    for fail, mend, during in ((daemon.freeze, daemon.thaw, 2), (daemon.kill, daemon.start, 20)):
        burst = begin_burst(control_plane, daemon)
        wait_for(lambda burst=burst: daemon.metric("loadaware_holds") >= len(burst))
        fail()
        assert nodes_of(control_plane, burst + submit(control_plane, during))
        mend()
        wait_until_recovered(control_plane, exporter, daemon)
    # Nothing runs the pods, so a restarted daemon must find a hold for each of them again.
    assert daemon.metric("loadaware_holds") == len(control_plane.list("Pod"))
    assert before.items() <= stored_scores(control_plane).items()
