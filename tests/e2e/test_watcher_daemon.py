"""What faults and changes in the metrics do to the daemon's advice."""

import time

import pytest

from tests.support.objects import node, pod
from tests.support.waiting import wait_for


def scores(daemon):
    explained = daemon.post("/api/v1/explain", {"pod": pod("probe")})
    assert explained.status_code == 200
    return {entry["name"]: entry["score"] for entry in explained.json()["nodes"]}


def admitted(daemon, *names):
    rejected = daemon.post("/extender/filter", {"Pod": pod("probe"), "NodeNames": names}).json()
    return [name for name in names if not rejected["FailedAndUnresolvableNodes"].get(name, "").startswith("Overload")]


def test_a_restart_a_new_node_a_spike_and_an_extra_signal(control_plane, prometheus, exporter, start_daemon):
    control_plane.create_all([node(name) for name in ("a", "b", "new")])
    exporter.set("a", 0.2, 0.3)
    exporter.set("b", 0.5, 0.3)
    exporter.set_series("stall", 0.1, instance="b")
    prometheus.wait_for_scrape()
    signals = {"stall": {"query": "stall", "overloadThreshold": 0.4}}
    daemon = start_daemon(config={"metricProvider": {"type": "Prometheus", "signals": signals}})
    daemon.wait_until_fresh(2)
    assert daemon.nodes()["new"]["state"] == "unknown"
    assert admitted(daemon, "a", "b", "new") == ["a", "b", "new"]
    wait_for(lambda: "nodes with no usable series: new" in daemon.log())

    before = wait_for(lambda: scores(daemon))
    assert min(before.values()) > 0
    daemon.restart()
    daemon.wait_until_fresh(2)
    assert wait_for(lambda: scores(daemon)) == pytest.approx(before)

    exporter.set("a", 0.9)
    exporter.set_series("stall", 0.6, instance="b")
    prometheus.wait_for_scrape()
    # One poll may be under way already; the next must show it.
    ended = daemon.metric("loadaware_poll_duration_seconds_count")
    wait_for(lambda: daemon.metric("loadaware_poll_duration_seconds_count") >= ended + 2, interval=0.02)
    assert admitted(daemon, "a", "b", "new") == ["new"]
    metrics = daemon.get("/watcher?host=b").json()["data"]["NodeMetricsMap"]["b"]["metrics"]
    assert [entry["latest"] for entry in metrics if entry["operator"] == "AVG"] == [50, 30, 0.6]


def test_a_hot_node_made_again_starts_unknown_and_joins_by_instance_id(
    control_plane, prometheus, exporter, start_daemon
):
    control_plane.create(node("n"))
    exporter.set("n", 0.95, 0.3)
    daemon = start_daemon()
    daemon.wait_until_fresh(1)
    exporter.remove("n")
    prometheus.wait_for_scrape()
    # Creation times have whole seconds.
    last_sample = time.time()
    wait_for(lambda: time.time() > last_sample + 2)
    control_plane.delete("Node", "n")
    again = node("n")
    again["spec"] = {"providerID": "aws:///us-east-1a/i-0a1b2c3d4e5f67890"}
    control_plane.create(again)
    wait_for(lambda: daemon.nodes().get("n", {}).get("state") == "unknown")
    exporter.set("i-0a1b2c3d4e5f67890", 0.1, 0.3)
    daemon.wait_until_fresh(1)
    assert daemon.get("/watcher?host=n").json()["data"]["NodeMetricsMap"]["n"]["metrics"][0]["value"] == 10
