"""Two daemons that share one Lease, and two schedulers that share the nodes."""

import pytest

from tests.support.chart import render
from tests.support.daemon import LEASE_SECONDS
from tests.support.objects import node, pod
from tests.support.policies import priority_class
from tests.support.two_schedulers import Race, Replicas
from tests.support.waiting import wait_for


def leads(daemon):
    return daemon.metric("loadaware_leader") == 1


def score(control_plane, name):
    return (control_plane.get("NodeScore", "default") or {}).get("status", {}).get("resourceNodeScore", {}).get(name)


@pytest.fixture
def two_nodes(control_plane, exporter):
    for name, use in (("a", 0.2), ("b", 0.6)):
        control_plane.create(node(name))
        exporter.set(name, cpu=use, mem=use)


def test_when_the_leader_is_killed_the_other_writes(start_pair, two_nodes, control_plane, exporter):
    leader, follower = start_pair()
    # A fifth of capacity is 22% of allocatable.
    wait_for(lambda: score(control_plane, "a") == 78)
    follower.wait_until_fresh(2)
    assert follower.metric("loadaware_nodescore_writes_total") == 0
    leader.kill()
    control_plane.delete("Node", "b")
    wait_for(lambda: score(control_plane, "b") is None)
    assert leads(follower)


def test_the_replica_that_the_scheduler_calls_comes_to_lead_and_answers_for_both(start_pair, two_nodes):
    first, called = start_pair()
    called.wait_until_fresh(2)
    question = {"pod": pod("question")}

    def scores(daemon):
        return {each["name"]: each["score"] for each in daemon.post("/api/v1/explain", question).json()["nodes"]}

    wait_for(lambda: scores(first)["a"] > scores(first)["b"])

    def pick_for_a_big_pod():
        # Never bound, so only the replica that was asked knows that most of `a` is spoken for.
        called.post(
            "/extender/prioritize", {"Pod": pod("big", cpu="5", memory="20Gi"), "NodeNames": ["a"]}
        ).raise_for_status()
        return leads(called)

    wait_for(pick_for_a_big_pod, interval=0.5)
    assert not leads(first)
    assert first.metric("loadaware_holds") == 0
    wait_for(lambda: pick_for_a_big_pod() and scores(first)["a"] < scores(first)["b"], what="the hold to show on both")

    called.kill()
    assert scores(first)["a"] > scores(first)["b"], "with the leader gone, the other answers by itself"


def test_a_paused_leader_evicts_nothing_when_it_wakes(start_daemon, control_plane, exporter, kubelet):
    # Under the chart's own roles, which shows that they suffice for eviction and its taint.
    config = {"eviction": {"taint": True}}
    chart = render({"mode": "scores", "eviction": "enforce", "config": config}, namespace="default")
    control_plane.create_all([each for (kind, _), each in chart.items() if "Role" in kind or kind == "Secret"])
    for name, use in (("hot", 0.95), ("cool-1", 0.1), ("cool-2", 0.1)):
        control_plane.create(node(name))
        exporter.set(name, cpu=use, mem=0.2)
    protected = {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}
    for name in ("web-1", "web-2"):
        owner = ("ReplicaSet", "web")
        control_plane.create(pod(name, node="hot", running_since=1, owner=owner, annotations=protected))
        labels = {"namespace": "default", "pod": name, "container": "app"}
        exporter.set_series("container_cpu_usage_seconds_total", lambda now: 2 * now, **labels)
        exporter.set_series("container_memory_working_set_bytes", 2**28, **labels)

    def start(mode):
        flags = [
            "--leader-elect",
            f"--leader-lease-duration={LEASE_SECONDS}s",
            "--evict-after=1s",
            f"--eviction={mode}",
        ]
        return start_daemon(*flags, config=config, kubeconfig=control_plane.kubeconfig_for("loadaware"))

    paused = start("enforce")
    wait_for(lambda: leads(paused) and paused.metric("loadaware_eviction_tainted_nodes") == 1)
    # The successor is in a dry run, so the work is still there when the old leader wakes.
    successor = start("dry-run")
    paused.freeze()
    wait_for(lambda: leads(successor))
    for name in ("web-1", "web-2"):
        control_plane.patch("Pod", name, {"metadata": {"annotations": None}})
    paused.thaw()
    assert not leads(paused)

    def sees_the_work():
        assert paused.metric("loadaware_eviction_planned_pods") == 1, paused.get("/api/v1/evictions").text
        return True

    wait_for(sees_the_work)
    passes = paused.metric("loadaware_eviction_pass_duration_seconds_count")
    wait_for(lambda: paused.metric("loadaware_eviction_pass_duration_seconds_count") >= passes + 2)
    assert (paused.metric("loadaware_evictions_total"), len(control_plane.list("Pod"))) == (0, 2)

    assert successor.stop() == 0
    wait_for(lambda: len(control_plane.list("Pod")) == 1, what="the eviction, once the lease is back")
    wait_for(lambda: control_plane.list("Event"))
    assert "is forbidden" not in paused.log()


@pytest.mark.slow
def test_the_healthy_pair_takes_over_from_a_scheduler_whose_daemon_hangs(
    control_plane, prometheus, two_nodes, tmp_path
):
    replicas = Replicas(control_plane, tmp_path, prometheus.url)
    assert replicas.leader() == "loadaware-a"
    replicas.seconds_to_take_over("freeze")
    healthy = replicas.pods["loadaware-b"]
    assert "scheduler in loadaware-a stopped answering" in " ".join(
        healthy.exec("doctor", "--url", healthy.url).stdout.split()
    )
    control_plane.create(pod("p", scheduler="loadaware"))
    assert control_plane.wait_until_bound(1) == {"p": "a"}
    healthy.assert_never_refused()


def test_two_schedulers_share_just_enough_room(control_plane, controller_manager, exporter, start_daemon):
    race = Race(control_plane, exporter, start_daemon)
    overbooked, _ = race.run()
    assert overbooked == 0

    failures = {"crashed": ("loadaware", "Evicted"), "alone": (None, "OutOfcpu"), "late": ("loadaware", "OutOfcpu")}
    for name, (scheduler, reason) in failures.items():
        control_plane.create(pod(name, node="n0", scheduler=scheduler))
        control_plane.patch("Pod", name, {"status": {"phase": "Failed", "reason": reason}}, subresource="status")
        control_plane.patch("Pod", name, {"metadata": {"labels": {"edited": "later"}}})
        wait_for(lambda: race.daemon.metric("loadaware_pods") == 0)
    wait_for(lambda: "no room for default/late on n0: OutOfcpu" in race.daemon.log())
    assert race.daemon.metric("loadaware_overbooked_pods_total") == 1
    assert race.daemon.metric("loadaware_overbooked_pods_total", steered="true") == 1
    for name in failures:
        control_plane.delete("Pod", name)

    # All nodes but one are full. The default scheduler's pod would fit there, for all that we can tell by requests.
    victims = [pod(f"victim-{n}", cpu="2", node=f"n{n}", terminationGracePeriodSeconds=0) for n in range(1, 20)]
    nobody = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"no": "pod"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [nobody]}}
    control_plane.create_all([*victims, priority_class("high", 100), pod("theirs", cpu="2", affinity=affinity)])
    wait_for(lambda: race.daemon.metric("loadaware_pods") == 20)
    control_plane.patch("Node", "n0", {"metadata": {"labels": {"just": "changed"}}})
    urgent = {"cpu": "2", "scheduler": "loadaware", "priorityClassName": "high"}
    control_plane.create(pod("yields", **urgent))
    wait_for(lambda: race.daemon.metric("loadaware_preemption_reviews_total", outcome="vetoed"))
    control_plane.delete("Pod", "theirs")
    assert control_plane.wait_until_bound(20)["yields"] == "n0"

    control_plane.create(pod("preempts", **urgent))
    wait_for(lambda: "preempts" in control_plane.placements())
    assert sorted(control_plane.placements().values()) == sorted(f"n{n}" for n in range(20))
