"""The watcher on a source in memory, with clocks that the tests set."""

import asyncio
import logging
import math

import numpy as np
import pytest

from loadaware.base.findings import CHECKS
from loadaware.base.problems import Problems
from tests.watcher.helpers import Clock, Source, ages, faults, latest, mean, metric, nodes, std, unavailable
from watcher.join import NodeIdentity
from watcher.poller import Watcher
from watcher.providers import SourceError
from watcher.snapshot import CPU, MEMORY, WINDOWS


class World:
    def __init__(self, *known, signals=(CPU, MEMORY)):
        self.ours, self.theirs = Clock(), Clock()
        self.source = Source(self.theirs, signals)
        self.add = self.source.add
        self.known = [NodeIdentity(node) if isinstance(node, str) else node for node in known]
        self.watcher = self.restart()

    def restart(self, **options):
        watcher = Watcher(self.source, poll_interval=15, stale_after=120, clock=self.ours, **options)
        if self.known:
            watcher.set_nodes(self.known)
        return watcher

    async def tick(self, seconds=15, **cpu):
        """Time passes, the named nodes report, and the watcher polls."""
        self.ours.now += seconds
        self.theirs.now += seconds
        for node, value in cpu.items():
            self.add(node, value)
        await self.watcher.poll()


@pytest.mark.parametrize("names", [("n1",), ("10.0.0.1:9100",), ("n1", "10.244.0.7:9100")])
async def test_series_join_by_name_address_or_label_and_the_rest_are_listed(names):
    world = World(NodeIdentity("n1", ("10.0.0.1",)), "n2")
    world.add(names, 0.3)
    world.add("10.0.0.11:9100", 0.9)
    await world.tick()
    assert latest(world.watcher) == {"n1": 0.3}
    assert "no usable series: n2; series that match no node: 10.0.0.11:9100" in faults(world.watcher, "join")[0]
    assert metric(world.watcher, "unmatched_nodes", signal=CPU) == 1
    assert metric(world.watcher, "unmatched_series", signal=CPU) == 1
    assert metric(world.watcher, "metrics_check_failing", check="join") == 1


async def test_an_exact_name_wins_and_an_ambiguous_one_is_refused_by_name():
    world = World("ip-10-0-1-5.ec2.internal", "a.dc1", "a.dc2", "b", "c")
    loads = {"ip-10-0-1-5": 0.1, "a.dc1": 0.2, "a": 0.3, "b": 0.4, "b.dc9": 0.5, "c.dc1": 0.6, "c.dc2": 0.7}
    await world.tick(**loads)
    assert latest(world.watcher) == {"ip-10-0-1-5.ec2.internal": 0.1, "a.dc1": 0.2, "b": 0.4}
    assert "a could be a.dc1 or a.dc2, c.dc1, c.dc2 could each be c" in faults(world.watcher, "join")[0]


async def test_a_reused_address_does_not_hand_a_node_the_load_of_the_one_before():
    world = World(NodeIdentity("new", ("10.0.0.1",)), NodeIdentity("n2", ("10.0.0.2",)))
    world.add(("old", "10.0.0.1:9100"), 0.1, age=60)
    world.add(("new", "10.0.0.1:9100"), 0.7)
    world.add(("hostname-of-n2", "10.0.0.2:9100"), 0.4)
    await world.tick(0)
    assert mean(world.watcher) == {"new": 0.7, "n2": 0.4}


async def test_a_node_whose_address_changes_is_joined_by_the_new_one():
    world = World(NodeIdentity("n1", ("10.0.0.1",)))
    await world.tick(**{"10.0.0.1": 0.1})
    world.watcher.set_nodes([NodeIdentity("n1", ("10.0.0.2",))])
    await world.tick(**{"10.0.0.1": 0.9, "10.0.0.2": 0.5})
    assert latest(world.watcher) == {"n1": 0.5}


async def test_a_new_node_that_is_scraped_less_often_has_its_sample_at_the_next_poll():
    world = World("n1")
    await world.tick(n1=0.5)
    world.add("slow", 0.8, age=50)
    world.watcher.set_nodes(nodes("n1", "slow"))
    await world.tick(1, n1=0.5)
    assert latest(world.watcher) == {"n1": 0.5, "slow": 0.8}


async def test_other_machines_in_the_source_and_a_signal_that_few_nodes_have_are_no_fault():
    world = World("n1", "n2", signals=(CPU, MEMORY, "gpu"))
    world.add("n1", 0.3, gpu=87.5)
    await world.tick(n2=0.3, database=0.9)
    assert faults(world.watcher) == []
    assert mean(world.watcher, "gpu") == {"n1": 87.5}
    assert any("match no node: database" in finding.message for finding in world.watcher.findings())


async def test_replicas_count_once_and_two_clusters_are_not_mixed():
    world = World("n1", "twin")
    for age, value in ((45, 0.2), (30, 0.2), (15, 0.8), (0, 0.8)):
        world.add(("n1", "replica-a"), value, age=age)
        world.add(("n1", "replica-b"), value, age=age - 5 if age else 10)
    world.add("twin", 0.1, cluster="east")
    world.add("twin", 0.9, cluster="west")
    for _ in range(2):
        await world.tick(0)
        assert mean(world.watcher) == pytest.approx({"n1": 0.5})
    assert "twin is in the clusters east and west" in faults(world.watcher, "join")[0]


async def test_a_replaced_exporter_continues_its_nodes_window():
    world = World("n1")
    world.add(("n1", "old-pod"), 0.9, age=40)
    world.add(("n1", "new-pod"), 0.1, age=10)
    await world.tick(0)
    assert (latest(world.watcher), mean(world.watcher)) == ({"n1": 0.1}, pytest.approx({"n1": 0.5}))


async def test_an_empty_cpu_query_is_named_while_memory_goes_on():
    world = World("n1")
    world.add("n1", None, 0.6)
    await world.tick()
    assert latest(world.watcher, MEMORY) == {"n1": 0.6}
    assert [fault.partition(" |")[0] for fault in faults(world.watcher)] == [
        "cpu: no recent samples from the_cpu_query"
    ]


async def test_a_hot_node_stays_hot_through_an_outage_and_turns_stale_never_idle():
    world = World("n1")
    await world.tick(n1=0.95)
    world.source.fail = unavailable
    await world.tick()
    assert (latest(world.watcher), ages(world.watcher)) == ({"n1": 0.95}, {"n1": 15})
    world.source.fail = lambda request: None
    world.source.samples[CPU].clear()
    await world.tick()
    assert (mean(world.watcher), ages(world.watcher)) == ({"n1": 0.95}, {"n1": 30})
    assert not faults(world.watcher, "sample-age")
    await world.tick(7200)
    assert (latest(world.watcher), ages(world.watcher), mean(world.watcher)) == ({"n1": 0.95}, {"n1": 7230}, {})
    assert faults(world.watcher, "sample-age")


async def test_percentages_are_refused_whole_even_where_they_look_like_shares():
    world = World("a", "b", "c")
    await world.tick(a=45, b=80, c=0.7)
    assert latest(world.watcher) == {}
    assert "queries.unit" in faults(world.watcher, "units")[0]


async def test_shares_read_as_percentages_are_pointed_out():
    world = World("a")
    world.add("a", 0.004, 0.006)
    await world.tick()
    assert "under 1%" in faults(world.watcher, "units")[0]


async def test_a_restart_and_an_outage_both_end_with_the_same_windows():
    world, rng = World("a", "b"), np.random.default_rng(1)
    for turn in range(90):
        world.source.fail = unavailable if 50 <= turn < 75 else lambda request: None
        await world.tick(a=rng.random(), **({} if 30 < turn < 45 else {"b": rng.random()}))
    assert world.source.requests[-1].spans[CPU].start >= world.theirs.now - 30
    restarted = world.restart()
    await restarted.poll()
    for window in WINDOWS:
        values = [v for at, v in world.source.samples[CPU][("a",), ""] if at > world.theirs.now - window]
        assert mean(world.watcher, window=window)["a"] == pytest.approx(np.mean(values))
        assert mean(restarted, window=window) == pytest.approx(mean(world.watcher, window=window))
        assert std(restarted, window=window) == pytest.approx(std(world.watcher, window=window))


async def test_history_that_is_too_much_at_once_comes_in_smaller_parts_without_holding_up_the_present():
    def refuse_long_history(request):
        too_long = request.backfill and any(span.end - span.start > 100 for span in request.spans.values())
        return SourceError("too many samples") if too_long else None

    world = World("n1")
    world.add("n1", 0.2, age=600)
    world.source.fail = refuse_long_history
    await world.tick(n1=0.6)
    assert (mean(world.watcher), faults(world.watcher)) == ({"n1": 0.6}, [])
    for _ in range(2):
        await world.tick()
    assert mean(world.watcher) == pytest.approx({"n1": 0.4})
    assert metric(world.watcher, "backfill_failures_total", signal=CPU) == 2


async def test_a_long_retention_is_backfilled_too():
    world = World("n1")
    for age in range(4200, -1, -60):
        world.add("n1", 0.7 if age == 3900 else 0.9, age=age)
    watcher = world.restart(retention=4000)
    await watcher.poll()
    samples = watcher.snapshot.signals[CPU].samples
    assert (samples.lowest(3600)[0], samples.lowest(4000)[0]) == (0.9, 0.7)


async def test_a_node_without_data_leaves_the_others_alone_and_gets_its_past_when_it_joins():
    names = [f"n{number}" for number in range(99)]
    world = World(*names, "new")
    world.add("late", 0.2, age=600)
    await world.tick(**dict.fromkeys(names, 0.5), late=0.6)
    assert latest(world.watcher) == dict.fromkeys(names, 0.5)
    assert "new" in world.watcher.snapshot.names
    world.watcher.set_nodes(nodes("n7", "late"))
    await world.tick()
    assert world.watcher.snapshot.names == ("late", "n7")
    assert mean(world.watcher) == pytest.approx({"late": 0.4, "n7": 0.5})


async def test_series_keep_their_own_names_until_nodes_are_named_and_silent_ones_go():
    world = World()
    world.add("10.0.0.1:9100", 0.2, age=600)
    await world.tick(**{"10.0.0.1:9100": 0.6, "gone": 0.1})
    assert world.watcher.snapshot.names == ("10.0.0.1:9100", "gone")
    await world.tick(1100, **{"10.0.0.1:9100": 0.2})
    assert world.watcher.snapshot.names == ("10.0.0.1:9100",)
    world.watcher.set_nodes([NodeIdentity("n1", ("10.0.0.1",))])
    await world.tick(400, **{"10.0.0.1:9100": 0.6})
    assert mean(world.watcher) == pytest.approx({"n1": 0.4})


async def test_a_step_in_load_shows_at_the_next_poll():
    world = World("n1")
    for _ in range(5):
        await world.tick(n1=0.2)
    await world.tick(n1=0.9)
    assert latest(world.watcher) == {"n1": 0.9}


async def test_samples_that_always_arrive_late_are_all_taken():
    world = World("prompt", "late")
    values = []
    for turn in range(30):
        if turn >= 5:
            world.add("late", turn / 100, age=75)
            values.append(turn / 100)
        await world.tick(prompt=0.5)
    assert mean(world.watcher)["late"] == pytest.approx(np.mean(values))
    assert ages(world.watcher)["late"] == 90


async def test_samples_out_of_order_fall_into_place():
    world = World("n1")
    for age, value in ((10, 0.9), (50, 0.1), (30, 0.2), (10, 0.9)):
        world.add("n1", value, age=age)
    await world.tick(0)
    assert (latest(world.watcher), mean(world.watcher)) == ({"n1": 0.9}, pytest.approx({"n1": 0.4}))


async def test_a_sample_from_the_future_blocks_nothing_and_is_not_fresh_when_its_time_comes():
    world = World("n1")
    world.add("n1", 0.0, age=-100)
    await world.tick(n1=0.8)
    assert "future" in faults(world.watcher, "clock")[0]
    await world.tick(n1=0.9)
    for _ in range(8):
        await world.tick()
        assert latest(world.watcher) == {"n1": 0.9}
    assert metric(world.watcher, "dropped_samples_total", signal=CPU, reason="future") == 1


async def test_one_reply_dated_tomorrow_does_no_harm():
    world = World("n1")
    await world.tick(n1=0.8)
    world.theirs.now += 86400
    await world.tick(n1=0.0)
    world.theirs.now -= 86400
    await world.tick(n1=0.9)
    assert (mean(world.watcher), ages(world.watcher)) == (pytest.approx({"n1": 0.85}), {"n1": 0})


@pytest.mark.parametrize("step", [-3600, -60, 60, 3600])
@pytest.mark.parametrize("whose", ["ours", "theirs"])
async def test_no_step_of_either_clock_makes_a_sample_younger(whose, step):
    world = World("dead", "alive")
    await world.tick(dead=0.1, alive=0.5)
    await world.tick(100, alive=0.5)
    getattr(world, whose).now += step
    # The test's clocks jump ahead with no real time passing, so the step gets a poll of its own.
    await world.tick(0)
    for turn in range(1, 9):
        await world.tick(alive=0.6)
        assert ages(world.watcher).get("dead", math.inf) >= 100 + 15 * turn
    if (whose, step) == ("theirs", -3600):
        assert ages(world.watcher)["alive"] >= 120
    else:
        assert (latest(world.watcher)["alive"], ages(world.watcher)["alive"] <= 2) == (0.6, True)
    assert faults(world.watcher, "clock")


async def test_what_a_source_held_before_its_clock_was_set_back_is_never_new_again():
    world = World("n1")
    for age in range(0, 1200, 15):
        world.add("n1", 0.1, age=age)
    await world.tick(0)
    world.theirs.now -= 600
    for turn in range(1, 22):
        await world.tick(30)
        assert ages(world.watcher)["n1"] == 30 * turn
    await world.tick(n1=0.9)
    assert latest(world.watcher)["n1"] == 0.9


async def test_a_sample_from_the_future_stays_refused_after_an_answer_without_it():
    world = World("n1")
    world.add("n1", 0.0, age=-40)
    await world.tick(n1=0.8)
    held, world.source.samples[CPU] = world.source.samples[CPU], {}
    await world.tick()
    world.source.samples[CPU] = held
    await world.tick()
    assert latest(world.watcher) == {"n1": 0.8}


async def test_a_source_whose_clock_is_stuck_goes_stale():
    world = World("n1")
    await world.tick(n1=0.1)
    for _ in range(50):
        world.ours.now += 3
        await world.watcher.poll()
    assert ages(world.watcher) == {"n1": 150}


async def test_a_fault_is_logged_once_and_so_is_its_end(caplog):
    caplog.set_level(logging.INFO, "loadaware")
    world = World("n1", "n2")
    problems = Problems(world.watcher.findings)
    world.watcher.subscribe(lambda _: problems.findings())
    await world.tick(n1=0.5, n2=0.5)
    await world.tick(200, n1=0.5)
    await world.tick(n1=0.5)
    await world.tick(n1=0.5, n2=0.5)
    assert [(r.levelname, r.check) for r in caplog.records] == [("WARNING", "sample-age")] * 2 + [
        ("INFO", "sample-age")
    ] * 2


async def test_every_metric_is_there_from_the_start():
    def series():
        return {(s.name, *s.labels.values()) for family in world.watcher.collector.collect() for s in family.samples}

    world = World("n1", "n2")
    before = series()
    await world.tick(n1=math.nan, stray=0.5)
    assert series() == before
    assert {finding.check for finding in await world.watcher.diagnose()} <= set(CHECKS)


async def test_run_outlives_a_provider_that_breaks_and_tells_subscribers_each_time():
    source = Source(Clock())
    source.fail = lambda request: KeyError("s3cret")
    watcher = Watcher(source, poll_interval=0.01, stale_after=120)
    snapshots = asyncio.Queue()
    watcher.subscribe(snapshots.put_nowait)
    running = asyncio.create_task(watcher.run())
    for _ in range(3):
        await snapshots.get()
    running.cancel()
    assert watcher.polled.is_set()
    assert "raised KeyError" in faults(watcher)[0]
    assert "s3cret" not in str(watcher.findings())


async def test_a_node_made_again_under_its_name_has_none_of_the_old_machines_samples():
    world = World()
    world.watcher.set_nodes([NodeIdentity(name, created_at=world.ours.now - 3600) for name in ("again", "same")])
    for _ in range(3):
        await world.tick(again=0.95, same=0.4)
    created = {"again": world.ours.now + 5, "same": world.ours.now - 3645}
    world.known = [NodeIdentity(name, ("10.0.0.1",), created_at=at) for name, at in created.items()]
    world.watcher.set_nodes(world.known)
    await world.tick(same=0.4)
    assert latest(world.watcher) == {"same": 0.4}
    await world.tick(again=0.1, same=0.4)
    restarted = world.restart()
    await restarted.poll()
    assert mean(world.watcher) == mean(restarted) == {"again": 0.1, "same": 0.4}


@pytest.mark.parametrize("whose", ["ours", "theirs"])
async def test_a_slow_clock_does_not_hide_a_new_nodes_samples(whose):
    world = World()
    world.watcher.set_nodes([NodeIdentity("new", created_at=world.ours.now)])
    getattr(world, whose).now -= 3600
    for _ in range(2):
        await world.tick(new=0.4)
    assert latest(world.watcher) == {"new": 0.4}
