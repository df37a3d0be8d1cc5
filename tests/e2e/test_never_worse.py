"""With us, the real kube-scheduler keeps the wishes of pods' owners and of autoscalers at least as well as alone."""

from collections import Counter
from itertools import cycle, islice

import pytest

from loadaware.core.scoring.stock import ZONE
from tests.support.bursts import build_cluster, zone_of
from tests.support.daemon import run_loadaware
from tests.support.objects import deployment, node, pod
from tests.support.preferences import CANDIDATE_FOR_DELETION, apart_from, near, preferring, service, spread_over
from tests.support.twins import STOCK, faults_by_scheduler, worse_in
from tests.support.waiting import wait_for


def test_on_random_clusters_far_from_overload_no_wish_is_kept_worse(control_plane, prometheus, start_daemon):
    runs = faults_by_scheduler(control_plane, prometheus, start_daemon, seeds=(1, 2))

    sums = {name: sum(each, Counter()) for name, each in runs.items()}
    assert not any(worse_in(name, ours, sums[STOCK]) for name, ours in sums.items()), sums


def test_with_the_daemon_frozen_or_dead_pods_go_where_the_stock_scheduler_puts_them(control_plane, start_daemon):
    """The nodes differ so much in size that no score is tied, and the stock scheduler has one answer."""
    control_plane.create_all(node(f"n{index}", 4 + 3 * index, f"{11 + 7 * index}Gi") for index in range(3))
    daemon = start_daemon()
    wired = daemon.scheduler_config()

    def placements(count, *configuration):
        control_plane.request("DELETE", "/api/v1/namespaces/default/pods", gracePeriodSeconds=0)
        sizes = islice(cycle(["4Gi", "256Mi", "3Gi", "2Gi"]), count)
        control_plane.create_all(pod(f"p{index}", 1, size) for index, size in enumerate(sizes))
        with control_plane.start_scheduler(*configuration) as scheduler:
            return control_plane.wait_until_bound(count), scheduler.log()

    stock, _ = placements(7)
    daemon.freeze()
    frozen, log = placements(2, wired)
    assert frozen.items() <= stock.items()
    assert log.count("Skipping extender") == 2
    daemon.kill()
    assert placements(7, wired)[0] == stock


def test_wishes_beat_idle_nodes_and_give_way_to_a_hot_one(control_plane, prometheus, start_daemon):
    build_cluster(control_plane, prometheus, [0.03, 0.55, 0.55] * 2)
    odd = {"leaving-0": 0.01, "leaving-1": 0.01, "hot": 0.95}
    control_plane.create_all(
        node(name, 32, labels={ZONE: "zone-1", "name": name}, taints=[CANDIDATE_FOR_DELETION] * (name != "hot"))
        for name in odd
    )
    for name, load in odd.items():
        prometheus.exporter.set(name, load, 0.2)
    control_plane.create_namespace("other")
    control_plane.create(pod("cache", node="n004", running_since=1, namespace="other", labels={"app": "cache"}))
    prometheus.wait_for_scrape()
    daemon = start_daemon()
    daemon.wait_until_fresh(9)
    daemon.start_scheduler()

    def placed(app, count, **fields):
        owner = control_plane.create(deployment(app) | {"kind": "ReplicaSet"})
        names = [f"{app}-{index}" for index in range(count)]
        control_plane.create_all(pod(name, "500m", labels={"app": app}, owner=owner, **fields) for name in names)
        wait_for(lambda: all(map(control_plane.placements().get, names)))
        wait_for(lambda: daemon.metric("loadaware_unbound_decisions") == 0)
        return list(map(control_plane.placements().get, names))

    every_node = [f"n{index:03}" for index in range(6)]
    assert sorted(placed("plain", 6)) == every_node
    assert sorted(placed("apart", 6, **apart_from("apart"))) == every_node
    assert sorted(Counter(map(zone_of, placed("zones", 6, **spread_over(ZONE, "zones")))).values()) == [2, 2, 2]
    tolerant = placed("tolerant", 6, tolerations=[{"operator": "Exists"}])
    assert sorted(tolerant) == every_node
    assert daemon.metric("loadaware_placements_total", outcome="overruled") == 0

    assert placed("left-open", 1, **near("cache", namespaceSelector={})) == ["n004"]
    assert daemon.metric("loadaware_placements_total", outcome="overruled") == 1

    assert daemon.metric("loadaware_preferences_overruled_total", preference="NodeAffinity") == 0
    assert placed("likes-hot", 1, **preferring("name", "hot"))[0] in ("n000", "n003")
    assert daemon.metric("loadaware_preferences_overruled_total", preference="NodeAffinity") == 1
    explained = " ".join(run_loadaware("explain", "default/likes-hot-0", "--url", daemon.url).stdout.split())
    assert "load overruled NodeAffinity, which favoured hot: Overload: CPU would be above 80%" in explained

    control_plane.create(service("bare"))
    bare = [f"bare-{index}" for index in range(6)]
    control_plane.create_all(pod(name, "10m", "10Mi", labels={"app": "bare"}) for name in bare)
    wait_for(lambda: all(map(control_plane.placements().get, bare)))
    assert sorted(map(control_plane.placements().get, bare)) == every_node


def test_two_schedulers_do_not_double_book_the_nodes_that_join(control_plane, start_daemon):
    daemon = start_daemon()
    control_plane.start_scheduler()
    daemon.start_scheduler("--scheduler-name", "load-aware")
    control_plane.create(node("small", "500m"))

    for attempt in range(3):
        control_plane.create_all(
            pod(f"{scheduler}-{attempt}-{index}", 1, scheduler=scheduler, nodeSelector={"attempt": str(attempt)})
            for scheduler in (STOCK, "load-aware")
            for index in range(7)
        )
        wait_for(lambda: all(each["status"].get("conditions") for each in control_plane.list("Pod")))
        for name in "ab":
            control_plane.create(node(f"{name}{attempt}", 8, labels={"attempt": str(attempt)}))
            wait_for(lambda: f"{name}{attempt}" in control_plane.placements().values())  # noqa: B023

        assert max(Counter(control_plane.wait_until_bound(14 * (attempt + 1)).values()).values()) <= 8


@pytest.mark.usefixtures("controller_manager")
def test_a_node_that_joins_counts_its_daemon_sets_before_their_pods_are_bound(control_plane, start_daemon):
    control_plane.create_all([node("a"), node("b")])
    agent = deployment("agent", cpu=2) | {"kind": "DaemonSet"}
    del agent["spec"]["replicas"]
    control_plane.create(agent)
    with control_plane.start_scheduler():
        control_plane.wait_until_bound(2)
    daemon = start_daemon()

    control_plane.create(node("new"))

    wait_for(lambda: daemon.nodes().get("new", {}).get("cpuHeld") == 0.25)
    control_plane.start_scheduler()
    control_plane.wait_until_bound(3)
    wait_for(lambda: daemon.nodes()["new"]["pods"] == 1)
    assert daemon.nodes()["new"]["cpuHeld"] == 0.25


def test_a_backlog_waits_for_a_daemon_that_is_starting(control_plane, prometheus, start_daemon):
    """As in the chart, where the kubelet starts the scheduler once the daemon's `await-ready` hook has ended."""
    build_cluster(control_plane, prometheus, [0.99, 0.1])
    control_plane.create_all(pod(f"p{index}") for index in range(20))
    daemon = start_daemon(ready_path=None)

    run_loadaware("await-ready", "--url", daemon.url, "--timeout", "100s")
    daemon.start_scheduler()

    assert set(control_plane.wait_until_bound(20).values()) == {"n001"}
