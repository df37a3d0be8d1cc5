"""NUMA zones, the NodeScore reader and the request scorers, behind a real kube-scheduler."""

import re
import time
from collections import Counter

from loadaware.plugins.numa.fingerprint import fingerprint
from tests.support import topologies
from tests.support.objects import node, pod, running_status
from tests.support.process import ROOT
from tests.support.topologies import guaranteed_pod, topology, zones
from tests.support.waiting import wait_for
from tests.support.world import as_pod, only

NUMA = "NodeResourceTopologyMatch"
REQUEST_SCORERS = {"NodeResourcesFit", "NodeResourcesBalancedAllocation"}


def explain(daemon, manifest):
    reply = daemon.post("/api/v1/explain", {"pod": manifest})
    assert reply.status_code == 200, reply.text
    return {each["name"]: each for each in reply.json()["nodes"]}


def refused(control_plane):
    conditions = [each for pod in control_plane.list("Pod") for each in pod["status"].get("conditions", ())]
    return [each["message"] for each in conditions if each["type"] == "PodScheduled" and each["status"] == "False"]


def test_a_burst_does_not_overbook_a_numa_zone(control_plane, start_daemon):
    """By requests each node takes five of these pods. Its two zones take one each."""
    names = ["a", "b", "c"]
    control_plane.install_crd(topologies.CRD)
    control_plane.create_all([each for name in names for each in (node(name, cpu=16), topology(name, zones(4, 4)))])
    job = pod("job", node="a") | {"status": {"phase": "Succeeded"}}
    control_plane.create(job)
    config = only(NUMA, {"cacheResyncPeriodSeconds": 1}, ("filter", "score", "reserve"))
    daemon = start_daemon(config=config, prometheus_url=None)
    control_plane.create_all([guaranteed_pod(f"p{index}", 3) for index in range(12)])
    daemon.start_scheduler()

    def settled_at(per_node):
        def settled():
            placed = control_plane.placements()
            del placed["job"]
            full = [message for message in refused(control_plane) if "no NUMA zone has room" in message]
            assert len(placed) >= per_node * len(names) and len(placed) + len(full) == 12
            return placed

        placed = wait_for(settled)
        assert Counter(placed.values()) == dict.fromkeys(names, per_node)
        return placed

    def start_and_report(placed, free):
        for name in placed:
            control_plane.patch("Pod", name, {"status": running_status([])}, subresource="status")
        for name in names:
            pods = [pod(each) for each, where in placed.items() if where == name] + ([job] if name == "a" else [])
            report = topology(name, zones(*free), nodeTopologyPodsFingerprint=fingerprint(map(as_pod, pods)))
            control_plane.patch("NodeResourceTopology", name, report)

    # Until a kubelet has said which zone it chose, both must be taken as used.
    start_and_report(settled_at(1), (1, 4))
    start_and_report(settled_at(2), (1, 1))

    def all_reported():
        explained = explain(daemon, guaranteed_pod("probe", 1)).values()
        return all(not each["rejected"] and "deducted" not in each["reasons"][NUMA] for each in explained)

    wait_for(all_reported, interval=0.5)
    settled_at(2)
    assert daemon.metric("loadaware_plugin_failures_total") == 0


def test_a_daemon_without_metrics_steers_by_another_ones_status(control_plane, exporter, prometheus, start_daemon):
    # By requests, which is all that the second daemon or the stock scheduler could go by, `busy` looks better.
    resident = pod("resident", "4", "16Gi", node="idle", running_since=time.time() - 86400)
    control_plane.create_all([node("busy"), node("idle"), resident])
    exporter.set("busy", 0.7, 0.3)
    exporter.set("idle", 0.1, 0.3)
    prometheus.wait_for_scrape()
    writer = start_daemon(config=only("LoadVariationRiskBalancing"))
    reader = start_daemon(config=ROOT / "config" / "node-score-reader.yaml", prometheus_url=None)

    def reader_follows():
        published = control_plane.get("NodeScore", "default")
        scores = (published or {}).get("status", {}).get("schedulerNodeScore", {})
        assert len(scores) == 2
        assert {name: each["score"] for name, each in explain(reader, pod("probe")).items()} == scores
        return scores

    scores = wait_for(reader_follows, interval=0.5)
    assert scores["idle"] > scores["busy"]
    assert {each["state"] for each in reader.nodes().values()} == {"unknown"}
    reader.start_scheduler()
    control_plane.create_all([pod(f"p{index}") for index in range(4)])
    assert set(control_plane.wait_until_bound(5).values()) == {"idle"}

    writer.stop()
    published = control_plane.get("NodeScore", "default")
    published["status"]["schedulerNodeScore"] = {"busy": 90, "idle": 10}
    control_plane.replace(published, "status")
    assert wait_for(reader_follows, interval=0.5) == {"busy": 90, "idle": 10}
    control_plane.create(pod("last"))
    assert control_plane.wait_until_bound(6)["last"] == "busy"


def test_the_request_scorers_run_here_alone_and_agree_with_the_stock_ones(control_plane, start_daemon):
    """One scheduler has the generated profile and, as a control, the user's own. Its log names each plugin's scores."""
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": name, "weight": 2} for name in sorted(REQUEST_SCORERS)]}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
    }
    resident = pod("resident", "3", "9Gi", node="fuller")
    control_plane.create_all([node("emptier"), node("fuller"), resident])
    daemon = start_daemon(config={"kind": "KubeSchedulerConfiguration", "profiles": [profile]}, prometheus_url=None)
    generated = daemon.scheduler_config()
    generated["profiles"].append(profile | {"schedulerName": "control"})
    scheduler = control_plane.start_scheduler(generated, "--v=10")

    def stock_scores(name):
        line = rf'"Plugin scored node for pod".* pod="default/{name}" plugin="(\w+)" node="(\w+)" score=(\d+)'
        return {(plugin, node): int(score) for plugin, node, score in re.findall(line, scheduler.log())}

    ours = explain(daemon, pod("probe", "1", "1Gi"))
    control_plane.create(pod("control", "1", "1Gi", scheduler="control"))
    control_plane.wait_until_bound(2)
    assert {key: score for key, score in stock_scores("control").items() if key[0] in REQUEST_SCORERS} == {
        (plugin, name): 2 * score for name, each in ours.items() for plugin, score in each["plugins"].items()
    }

    control_plane.create(pod("p", "1", "1Gi"))
    assert control_plane.wait_until_bound(3)["p"] == "fuller"
    # With our one node, the scheduler scores nothing.
    assert not stock_scores("p")
    assert daemon.metric("loadaware_decisions_total") == 1

    # The scheduler's own NodeResourcesFit still filters.
    control_plane.create(pod("huge", "100"))
    assert "Insufficient cpu" in wait_for(lambda: refused(control_plane))[0]
