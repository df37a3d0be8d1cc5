"""What happens after an eviction: steering, relief, bounces, and the ledger that carries them over a restart."""

import json
from pathlib import Path

import msgspec
import pytest

from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.view import Nodes
from loadaware.eviction.ledger import Ledger, Payoff, decode_ledger
from loadaware.eviction.report import mismatches
from tests.support.eviction import SIZE, HotWorld
from tests.support.world import only

PACKING = only("TargetLoadPacking", {"targetUtilization": 70})


def after_an_eviction(threshold=0.75, config=None, settings=None, **nodes):
    world = HotWorld(threshold, config, settings, **({"hot": 0.8, "b": 0.1, "c": 0.2} | nodes))
    for n in range(3):
        world.run(f"web-{n}", "hot", 0.2, app="web")
    (victim,) = world.evict()
    return world, victim


def held(world, node):
    return Nodes(world.cluster, world.cluster.rows.find([node]), world.now).held("cpu")[0]


def test_the_replacement_avoids_its_source_though_the_profile_prefers_it():
    world, victim = after_an_eviction(0.65, PACKING, hot=0.7)
    replacement = world.successor(victim)
    assert world.place(world.add_pod("stranger")) == "hot"
    assert world.place(replacement) == "c"
    assert list(mismatches(world.pools()[0])) == [
        f"NodeScore default evicts above 65% {resource}, but profile default admits pods up to 100%"
        for resource in ("cpu", "memory")
    ]


def test_the_default_thresholds_do_not_mismatch():
    koordinator = only("LoadAwareScheduling", points=("filter", "score"))
    assert list(mismatches(HotWorld(0.9).pools()[0])) == []
    assert list(mismatches(HotWorld(0.95, koordinator).pools()[0])) == []
    assert list(mismatches(HotWorld(0.8, koordinator).pools()[0])) == [
        "NodeScore default evicts above 80% memory, but profile default admits pods up to 95%"
    ]


def test_the_source_is_still_better_than_no_node():
    world, victim = after_an_eviction()
    assert world.place(world.successor(victim), ["hot"]) == "hot"


def test_the_replacement_avoids_its_source_though_that_has_room_again():
    world, victim = after_an_eviction()
    world.measure("hot", cpu=0.2)
    assert world.rejections(world.successor(victim)) == {"hot": "a pod of this workload was just evicted from it"}


def sibling(world, cpu="2"):
    """A new pod of the evicted workload that replaces no victim: it was scaled up, rolled out or drained."""
    return world.add_pod("web-more", cpu=cpu, owner=("ReplicaSet", "web"))


def after_the_replacement(config=None):
    world, victim = after_an_eviction(config=config)
    world.start(world.successor(victim), "b")
    world.review()
    world.advance(300)
    return world


@pytest.mark.parametrize("config", [None, only("TargetLoadPacking")], ids=["default", "without a filter"])
def test_a_workload_does_not_overload_other_nodes_while_its_source_has_room(config):
    world = after_the_replacement(config)
    world.measure_all({"hot": 0.2, "b": 0.7, "c": 0.7})
    world.review()
    assert world.place(sibling(world)) == "hot"


def test_a_workload_avoids_its_source_until_the_metrics_show_room():
    """A hold for load that has left is only a promise: a saturated node's other pods take up the room."""
    world, victim = after_an_eviction()
    world.start(world.successor(victim), "b")
    left = Estimate(-4000, 0, "history")
    world.cluster.holds.add("a neighbour", world.cluster.rows.index["hot"], left, requests=(0, 0))
    world.review()
    assert world.rejections(sibling(world, "100m")) == {"hot": "a pod of this workload was just evicted from it"}
    world.measure("hot", cpu=0.4)
    assert world.rejections(sibling(world, "100m")) == {}


def test_a_source_without_fresh_metrics_is_not_taken_to_have_room():
    world = after_the_replacement()
    world.measure("hot", cpu=0.1)
    world.advance(250, resample=False)
    assert world.rejections(sibling(world, "100m")) == {"hot": "a pod of this workload was just evicted from it"}


@pytest.mark.parametrize(("others", "picked"), [(0.7, "b"), (0.95, "hot")])
def test_when_no_node_has_room_the_source_is_weighed_like_any_other(others, picked):
    world = after_the_replacement()
    world.measure_all({"hot": 0.7, "b": others, "c": 1.0})
    world.review()
    assert world.place(sibling(world)) == picked


def test_the_replacement_is_sized_by_its_victim_and_not_by_its_requests():
    world, victim = after_an_eviction(config=PACKING, c=0.6)
    assert world.place(world.successor(victim)) == "b"
    assert held(world, "b") == pytest.approx(2000)


def test_a_replacement_that_lands_elsewhere_takes_its_hold_along():
    world, victim = after_an_eviction()
    replacement = world.successor(victim)
    picked = world.place(replacement)
    other = "c" if picked == "b" else "b"
    world.start(replacement, other)
    assert (held(world, picked), held(world, other)) == pytest.approx((0, 2000))


def test_the_replacement_of_an_earlier_eviction_is_not_taken_for_this_ones():
    world, victim = after_an_eviction()
    world.start(world.successor(victim), "b")
    world.review()
    world.measure("hot", cpu=0.6)
    world.advance(1000)
    world.review()
    world.measure("hot", cpu=0.8)
    (second,) = world.evict()
    assert world.evictor.ledger.evictions[1].replacement == ""
    world.start(world.successor(second), "c")
    world.review()
    assert [each.landed_on for each in world.evictor.ledger.evictions] == ["b", "c"]


def test_two_victims_of_one_second_each_get_their_own_replacement():
    world = HotWorld(hot=0.85, b=0.1, c=0.1)
    for n in range(10):
        world.run(f"web-{n}", "hot", 0.06, app="web")
    for move, node in zip(world.plan().moves, "bc", strict=True):
        world.evictor.record(move)
        world.cluster.delete_pod(move.pod.uid)
        world.start(world.successor(move.pod), node)
    world.review()
    assert [each.landed_on for each in world.evictor.ledger.evictions] == ["b", "c"]


def test_relief_fades_as_the_metrics_take_it_in_and_then_nothing_is_left():
    world, victim = after_an_eviction()
    world.start(world.successor(victim), "b")
    world.review()
    assert held(world, "hot") == pytest.approx(-2000)
    world.advance(150)
    world.review()
    assert held(world, "hot") == pytest.approx(-1000, abs=1)
    world.advance(150)
    world.measure("hot", cpu=0.6)
    assert world.review() == ["cooled"]
    assert "hot" in world.rejections(world.successor(victim))
    world.advance(300)
    world.review()
    assert world.rejections(world.successor(victim)) == {}
    world.advance(3000)
    world.review()
    assert (world.evictor.ledger, len(world.cluster.holds)) == (Ledger(payoffs=[Payoff(3600, 900)]), 0)


@pytest.mark.parametrize("evicted", [True, False], ids=["evicted", "deleted by its owner"])
def test_the_promise_holds_still_while_the_metrics_catch_up(evicted):
    world = HotWorld(0.8, hot=0.94, b=0.1)
    pod = world.run("p", "hot", 0.15)
    if evicted:
        assert world.evict() == [pod]
    world.cluster.delete_pod(pod.uid)
    for use in (0.94, 0.9, 0.86, 0.85, 0.81):
        world.measure("hot", cpu=use)
        assert world.plan().nodes[0].after["cpu"] == 0.79
        world.advance(60)


def test_a_node_is_not_judged_without_new_samples():
    world, victim = after_an_eviction()
    world.start(world.successor(victim), "b")
    world.advance(250)
    world.advance(100, resample=False)
    assert world.review() == []
    world.advance(1)
    assert world.review() == ["still-hot"]


@pytest.mark.parametrize("lands_on", ["hot", "b"])
def test_a_workload_that_bounces_is_backed_off(lands_on):
    world, victim = after_an_eviction(d=0.1, e=0.1)
    world.start(world.successor(victim), lands_on)
    world.measure(lands_on, cpu=0.8)
    assert world.review() == ["bounced"]
    world.measure("hot", cpu=0.6)
    world.advance(1799)
    world.review()
    world.measure("hot", cpu=0.8)
    assert set(world.reasons().values()) == {"backed off"}
    world.advance(1)
    assert world.moves()


def test_replacements_that_bounce_together_count_as_one_strike():
    world = HotWorld(hot=0.85, b=0.1, c=0.1)
    for n in range(10):
        world.run(f"web-{n}", "hot", 0.06, app="web")
    for victim in world.evict():
        world.start(world.successor(victim), "b")
    world.measure("b", cpu=0.8)
    assert world.review() == ["bounced"] * 2
    assert [backoff.until - world.now for backoff in world.evictor.ledger.backoffs.values()] == [1800]


@pytest.mark.parametrize("leaves", ["drained", "deleted"])
def test_a_workload_whose_replacement_an_autoscaler_drains_is_backed_off(leaves):
    world, victim = after_an_eviction()
    world.start(replacement := world.successor(victim), "b")
    world.review()
    world.cluster.delete_pod(replacement.uid)
    assert world.review() == []
    if leaves == "drained":
        world.add_node("b", taints=[{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}], **SIZE)
    else:
        world.cluster.delete_node("b")
    assert world.review() == ["bounced"]


@pytest.mark.parametrize("resource", ["cpu", "memory"])
@pytest.mark.parametrize(("afterwards", "goes_on"), [(0.9, False), (0.78, True)], ids=["futile", "as planned"])
def test_moves_stop_once_one_has_left_its_node_as_hot_as_it_was(resource, afterwards, goes_on):
    world = HotWorld(hot=0.1, b=0.1, c=0.1)
    world.measure("hot", **{resource: 0.9})
    for n in range(10):
        world.run(f"p{n}", "hot", 0.06, 0.06)
    for victim in world.evict():
        world.start(world.successor(victim), "b")
    world.advance(300)
    world.measure("hot", **{resource: afterwards})
    assert world.review() == ["still-hot"] * 2
    assert bool(world.moves()) == goes_on
    world.advance(1800)
    assert world.moves()


def test_pauses_double_up_to_a_day_and_the_ledger_stays_bounded():
    ledger, pauses, now = Ledger(), [], 0
    for _ in range(8):
        for _ in range(3):
            ledger.strike("w", "", now, 1800)
        pauses.append((ledger.backoffs["w"].until - now) / 3600)
        now = ledger.backoffs["w"].until
    assert pauses == [0.5, 1, 2, 4, 8, 16, 24, 24]
    for n in range(1000):
        ledger.postpone(f"other-{n}", "", 60 + n)
    assert len(ledger.backoffs) == 300
    assert "w" in ledger.backoffs


@pytest.mark.parametrize(("postponed", "until"), [(60, 1800), (7200, 7200)])
def test_a_strike_counts_during_a_postponement_and_does_not_shorten_it(postponed, until):
    ledger = Ledger()
    ledger.postpone("w", "", postponed)
    ledger.strike("w", "", 0, 1800)
    assert (ledger.backoffs["w"].until, ledger.backoffs["w"].strikes) == (until, 1)


@pytest.mark.parametrize("pending", [True, False], ids=["unschedulable", "scaled down"])
def test_a_missing_replacement_backs_off_but_is_stuck_only_if_one_is_waiting(pending):
    world, victim = after_an_eviction()
    replacement = world.successor(victim) if pending else None
    world.advance(601)
    assert "unreplaced" in world.review()
    assert len(world.evictor.stuck()) == pending
    if replacement:
        world.start(replacement, "b")
        world.review()
        assert world.evictor.stuck() == []


def test_a_victim_that_never_goes_is_stuck_and_its_relief_is_still_counted():
    world = HotWorld(hot=0.8, b=0.1)
    world.run("p", "hot", 0.2)
    world.run("q", "hot", 0.2)
    (move,) = world.plan().moves
    world.evictor.record(move)
    world.cluster.set_pod(msgspec.structs.replace(move.pod, terminating=True))
    world.advance(7200)
    assert world.moves() == {}
    assert [each.pod for each in world.evictor.stuck()] == [move.pod.key]


def test_an_eviction_that_was_recorded_but_never_sent_counts_until_it_cannot_arrive():
    world = HotWorld(hot=0.8, b=0.1)
    world.run("p", "hot", 0.2)
    world.run("q", "hot", 0.2)
    world.evictor.record(world.plan().moves[0])
    world.advance(120)
    assert (world.moves(), held(world, "hot")) == ({}, 0)
    world.advance(1)
    assert world.review() == ["abandoned"]
    assert len(world.moves()) == 1


def test_a_restarted_replica_picks_up_where_the_old_one_was():
    old, victim = after_an_eviction()
    new = HotWorld(hot=0.8, b=0.1, c=0.2)
    for n in (1, 2):
        new.run(f"web-{n}", "hot", 0.2, app="web")
    new.advance(150)
    new.usage |= old.usage
    new.start(new.successor(victim), "c")
    new.evictor.adopt(decode_ledger(msgspec.json.encode(old.evictor.ledger).decode()))
    assert new.moves() == {}
    assert (held(new, "hot"), held(new, "c")) == pytest.approx((-1000, 2000), abs=1)
    assert new.evictor.ledger.evictions[0].landed_on == "c"


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_of_our_clock_changes_neither_cooldowns_nor_pod_ages(step):
    world, _ = after_an_eviction(warm=0.8, d=0.1)
    world.run("young", "warm", 0.2, age=10)
    world.advance(step)
    world.evictor.offset = -step
    assert world.moves() == {}
    assert world.reasons()["young"] == "too young"


def test_a_ledger_with_credits_and_a_pause_opens_whole():
    text = (Path(__file__).parent / "released" / "ledger-with-payoffs.json").read_text()
    assert json.loads(msgspec.json.encode(decode_ledger(text))) == json.loads(text)


def test_a_ledger_as_the_first_release_wrote_it_opens_whole():
    text = (Path(__file__).parent / "released" / "ledger.json").read_text()
    ledger = decode_ledger(text)
    assert json.loads(msgspec.json.encode(ledger)) == json.loads(text) | {"payoffs": [], "pause": None}

    world = HotWorld(hot=0.85, b=0.1)
    world.advance(610)
    world.run("web-9", "hot", 0.2, app="web")
    world.evictor.adopt(ledger)
    assert world.reasons() == {"web-9": "backed off"}
    assert len(world.evictor.ledger.evictions) == len(json.loads(text)["evictions"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "truncated"), ('{"version": 2}', "format version 2"), ('{"version": 1, "evictions": [{}]}', "uid")],
)
def test_a_ledger_that_is_not_ours_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        decode_ledger(text)
