import numpy as np
import pytest

from loadaware.core.observing import audit as audit_module
from loadaware.core.observing.audit import Audit
from loadaware.core.observing.settings import ObserveSettings
from tests.support.world import World


class Observed(World):
    """Nodes of 10 cores, with the given shares of CPU in use."""

    def __init__(self, settings=None, **loads):
        super().__init__()
        self.audit = Audit(self.placer, lambda: ObserveSettings(enabled=True, **settings or {}))
        self.cluster.on_binding.append(self.audit.judge)
        for name, cpu in loads.items():
            self.add_node(name, cpu and (cpu, 0.1), cpu=10)

    def bind(self, name, node, cpu="1", **fields):
        fields |= {"cpu": cpu, "owner": ("StatefulSet", "web")}
        self.add_pod(name, **fields)
        return self.add_pod(name, node=node, running_since=self.now, **fields)

    def poll(self, seconds=15, **loads):
        self.advance(seconds)
        for name, cpu in loads.items():
            self.measure(name, cpu=cpu)
        list(self.audit.review())

    def outcomes(self):
        return {outcome: count for outcome, count in self.audit.report().outcomes.items() if count}


def test_a_pod_on_a_hot_node_is_misplaced_if_a_safe_one_was_free():
    world = Observed(hot=0.9, warm=0.5, cool=0.2)
    world.bind("p", "hot")
    report = world.audit.report()
    [example] = report.examples
    assert (report.bound, report.judged, report.misplaced, report.avoidable) == (1, 1, 1, 1)
    assert (example.pod, example.outcome, example.pick) == ("default/p", "wasHot", "cool")
    assert (example.node.cpu, example.safe_node.name, example.safe_node.cpu) == (0.9, "cool", 0.3)
    assert [(each.workload, each.misplaced) for each in report.workloads] == [("default/StatefulSet/web", 1)]
    assert not world.cluster.decided_at


@pytest.mark.parametrize(
    ("other", "fields"),
    [(0.75, {}), (None, {}), (0.1, {"nodeSelector": {"kubernetes.io/hostname": "hot"}})],
    ids=["too warm with the pod", "without metrics", "not feasible"],
)
def test_it_is_not_if_no_other_node_is_safe(other, fields):
    world = Observed(hot=0.9, other=other)
    world.bind("p", "hot", **fields)
    assert world.outcomes() == {"noSafeNode": 1}


def test_one_safe_node_takes_only_as_many_pods_as_it_has_room_for():
    world = Observed(hot=0.9, cool=0.5)
    pods = [world.bind(f"p{number}", "hot") for number in range(5)]
    assert world.outcomes() == {"wasHot": 3, "noSafeNode": 2}
    world.cluster.delete_pod(pods[0].uid)
    world.poll()
    world.bind("later", "hot")
    world.bind("last", "hot")
    assert world.outcomes() == {"wasHot": 4, "noSafeNode": 3}


def test_a_node_that_turns_hot_counts_only_while_the_other_is_still_safe():
    for other, outcome in [(0.2, "becameHot"), (0.85, "noSafeNode")]:
        world = Observed(a=0.6, b=0.2)
        world.bind("p", "a")
        world.poll(60)
        assert (world.outcomes(), world.audit.report().following) == ({}, 1)
        world.poll(60, a=0.95, b=other)
        world.poll()
        assert (world.outcomes(), world.audit.report().following) == ({outcome: 1}, 0)


def test_a_node_that_we_would_have_picked_too_is_no_credit_to_us():
    world = Observed(a=0.1, b=0.4)
    world.bind("p", "a")
    world.poll(120, a=0.95)
    report = world.audit.report()
    assert (report.misplaced, report.examples[0].pick, report.avoidable) == (1, "a", 0)
    assert report.examples[0].hot_at - report.examples[0].bound_at == 120


def test_heat_after_the_pod_has_left_or_long_after_it_came_does_not_count():
    world = Observed(a=0.5, b=0.5, c=0.1)
    world.bind("stays", "a")
    world.cluster.delete_pod(world.bind("leaves", "b").uid)
    world.poll(b=0.95)
    world.poll(900, a=0.95)
    assert world.outcomes() == {"stayedCool": 2}


def test_only_a_binding_is_judged_and_only_once():
    world = Observed(hot=0.9, cool=0.1)
    world.add_pod("created-on-its-node", node="hot")
    world.cluster.set_pod(world.bind("p", "hot"))
    assert world.audit.report().bound == 1


def test_what_cannot_be_judged_is_counted_apart(monkeypatch):
    monkeypatch.setattr(audit_module, "MOST_FOLLOWED", 1)
    world = Observed(hot=0.9, cool=0.1, new=None)
    world.bind("a", "new")
    world.bind("b", "deleted")
    world.bind("c", "hot", resourceClaims=[{"name": "gpu"}])
    world.bind("d", "cool")
    world.bind("e", "hot")
    assert world.outcomes() == {"noMetrics": 2, "unjudged": 1, "skipped": 1}
    report = world.audit.report()
    assert (report.bound, report.judged, report.not_judged, report.following) == (5, 1, 4, 1)


def test_a_pod_whose_nodes_metrics_lapse_leaves_every_count_of_the_judged():
    world = Observed(a=0.1, b=0.4)
    world.bind("p", "a")
    world.advance(1000, resample=False)
    list(world.audit.review())
    report = world.audit.report()
    assert (report.bound, report.judged, report.not_judged) == (1, 0, 1)


@pytest.mark.parametrize(("settings", "threshold", "misplaced"), [({}, 0.6, 1), ({"hot_cpu": 75}, 0.75, 0)])
def test_hot_is_what_the_node_score_says_unless_the_settings_say_otherwise(settings, threshold, misplaced):
    world = Observed(settings, warm=0.7, cool=0.1)
    thresholds = world.cluster.thresholds
    thresholds.set("cpu", np.full_like(thresholds.columns["cpu"].values, 0.6))
    world.bind("p", "warm")
    report = world.audit.report()
    assert (report.hot_cpu, report.hot_mem, report.misplaced) == (threshold, 0.85, misplaced)


def test_the_safe_node_may_be_deleted_at_any_time():
    world = Observed(hot=0.9, a=0.5, cool=0.1)
    world.bind("p", "hot")
    world.bind("q", "a")
    world.cluster.delete_node("cool")
    world.poll(a=0.9)
    assert world.outcomes() == {"wasHot": 1, "noSafeNode": 1}
