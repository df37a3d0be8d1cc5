import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadaware.config.model import ExtenderSettings
from loadaware.daemon.extender.reply import host_scores
from loadaware.plugins.numa.fingerprint import fingerprint
from tests.support.objects import pod, timestamp
from tests.support.plugin_world import PluginWorld
from tests.support.topologies import guaranteed_pod, topology, zones
from tests.support.world import as_pod

STALE = "NUMA topology does not show another scheduler's pod yet"


def cached(**args):
    args = {"cacheResyncPeriodSeconds": 5} | args
    world = PluginWorld("NodeResourceTopologyMatch", args, ("filter", "score"), "default-scheduler")
    world.add_node("n")
    world.set_topology(topology("n", zones(4, 4)))
    world.advance(10)
    return world


def room(world):
    """The cores of the largest pod that would pass."""
    return max((cores for cores in range(1, 9) if not world.rejections(guaranteed_pod("probe", cores))), default=0)


def run(world, name, cores, **fields):
    world.set_pod(guaranteed_pod(name, cores, node="n", running_since=world.now, **fields))
    world.advance(10)


def report(world, free, names=None, **attributes):
    if names is not None:
        attributes["nodeTopologyPodsFingerprint"] = fingerprint(as_pod(pod(name)) for name in names)
    world.set_topology(topology("n", zones(*free), **attributes))
    for name in world.plugin.cache.waiting():
        world.plugin.cache.resync(name)


def test_without_the_cache_only_the_newest_object_counts():
    world = cached(cacheResyncPeriodSeconds=0)
    run(world, "a", 3)
    assert room(world) == 4
    report(world, (1, 2))
    assert room(world) == 2


def test_a_pick_is_deducted_from_every_zone_until_it_is_undone():
    world = cached()
    assert [world.place(guaranteed_pod(name, 3)) for name in "ab"] == ["n", None]
    assert world.reasons(guaranteed_pod("probe", 1))["n"].endswith("unreported pods deducted: 1")
    world.cluster.withdraw("uid-default-a")
    assert room(world) == 4


def test_a_deduction_follows_the_pod_to_the_node_that_really_got_it():
    world = cached()
    world.add_node("other")
    world.set_topology(topology("other", zones(4, 4)))
    world.place(guaranteed_pod("a", 3), ["n"])
    world.set_pod(guaranteed_pod("a", 3, node="other"))
    assert list(world.rejections(guaranteed_pod("probe", 3))) == ["other"]


def test_the_scheduler_is_held_to_our_pick_among_nodes_with_zones():
    world, names = cached(), ["n", "plain", "twin"]
    world.add_node("plain")
    world.add_node("twin")
    world.set_topology(topology("twin", zones(4, 4)))

    def unwanted(incoming):
        decision = world.decide(as_pod(incoming), names)
        return [each.host for each in host_scores(decision, names, ExtenderSettings()) if each.score == 0]

    assert unwanted(guaranteed_pod("a", 1)) == ["twin"]
    assert unwanted(pod("burstable")) == []


def test_only_a_matching_fingerprint_clears_deductions():
    world = cached()
    run(world, "a", 3)
    for names in (None, [], ["a", "unknown"]):
        report(world, (1, 4), names)
        assert room(world) == 1
    report(world, (1, 4), ["a"])
    assert room(world) == 4


def test_the_fingerprint_may_be_an_annotation():
    world = cached()
    run(world, "a", 3)
    annotations = {"topology.node.k8s.io/fingerprint": fingerprint([as_pod(pod("a"))])}
    world.set_topology(topology("n", zones(1, 4)) | {"metadata": {"name": "n", "annotations": annotations}})
    world.plugin.cache.resync("n")
    assert room(world) == 4


def test_a_pod_that_has_not_started_stays_deducted_across_a_resync():
    world = cached()
    run(world, "a", 1)
    world.place(guaranteed_pod("b", 2))
    report(world, (3, 4), ["a"])
    assert room(world) == 2


def test_an_edit_neither_drops_a_deduction_nor_brings_one_back():
    world = cached()
    manifest = guaranteed_pod("a", 3, node="n", running_since=world.now)
    for labels in ({}, {"edited": "once"}):
        world.set_pod(manifest | {"metadata": manifest["metadata"] | {"labels": labels}})
        assert room(world) == 1
    world.advance(10)
    report(world, (1, 4), ["a"])
    world.set_pod(manifest)
    assert room(world) == 4


def test_a_node_without_fingerprints_recovers_when_its_unreported_pods_end():
    world = cached()
    run(world, "a", 3)
    report(world, (1, 6))
    world.cluster.delete_pod("uid-default-a")
    assert room(world) == 6


@pytest.mark.parametrize("topology_first", [True, False])
def test_after_a_restart_only_pods_that_have_not_started_are_deducted(topology_first):
    world = cached()
    if not topology_first:
        world.plugin.cache.delete("n")
    world.set_pod(guaranteed_pod("old", 2, node="n", running_since=world.now - 60, scheduler="other"))
    starting = guaranteed_pod("starting", 1, node="n")
    starting["metadata"]["creationTimestamp"] = timestamp(world.now - 60)
    world.set_pod(starting)
    report(world, (4, 4))
    assert room(world) == 3


@pytest.mark.parametrize(
    ("detect", "cores", "stale"),
    [
        ("All", "500m", True),
        ("None", 1, False),
        ("OnlyExclusiveResources", None, False),
        ("OnlyExclusiveResources", 1, True),
    ],
)
def test_another_schedulers_pod_closes_the_node_until_it_is_reported(detect, cores, stale):
    world, probe = cached(cache={"foreignPodsDetect": detect}), guaranteed_pod("probe", 1)
    where = {"node": "n", "running_since": world.now, "scheduler": "other"}
    world.set_pod(guaranteed_pod("a", cores, **where) if cores else pod("a", **where))
    assert world.rejections(probe) == ({"n": STALE} if stale else {})
    assert (world.scores(probe)["n"] == 0) == stale
    assert not world.rejections(pod("best-effort", None, None))
    report(world, (3, 4), ["a"])
    assert room(world) == 4


@pytest.mark.parametrize(
    ("method", "declared", "matches"),
    [
        ("Autodetect", "with-exclusive-resources", True),
        ("Autodetect", None, False),
        ("OnlyExclusiveResources", None, True),
        ("All", "with-exclusive-resources", False),
    ],
)
def test_a_fingerprint_may_cover_only_pods_with_exclusive_resources(method, declared, matches):
    world = cached(cache={"resyncMethod": method})
    world.set_pod(pod("burstable", node="n", running_since=1))
    run(world, "a", 3)
    report(world, (1, 4), ["a"], nodeTopologyPodsFingerprintMethod=declared)
    assert room(world) == (4 if matches else 1)


@pytest.mark.parametrize("names", [["a"], ["a", "job"]])
def test_a_fingerprint_may_cover_finished_pods_or_not(names):
    world = cached()
    world.set_finished_pod(pod("job", node="n"))
    run(world, "a", 3)
    report(world, (1, 4), names)
    assert room(world) == 4


@pytest.mark.parametrize(("scope", "expected"), [("All", 2), ("OnlyResources", 1)])
def test_a_change_of_attributes_is_adopted_with_deductions_kept(scope, expected):
    world = cached(cache={"resyncScope": scope})
    run(world, "a", 3)
    report(world, (5, 5), scope="pod")
    assert room(world) == expected


def test_discarding_closes_a_node_from_the_pick_to_the_binding():
    world = cached(discardReservedNodes=True)
    world.place(guaranteed_pod("a", 3))
    assert world.rejections(guaranteed_pod("b", 1)) == {"n": "another pod is being bound there"}
    world.set_pod(guaranteed_pod("a", 3, node="n"))
    assert room(world) == 4


@pytest.mark.parametrize(
    ("args", "watched"),
    [
        ({}, ["noderesourcetopologies", "pods"]),
        ({"cache": {"informerMode": "Shared"}}, ["noderesourcetopologies"]),
        ({"cacheResyncPeriodSeconds": 0}, ["noderesourcetopologies"]),
    ],
)
async def test_pods_wait_for_the_first_list_but_not_for_a_broken_watch(args, watched):
    world, paths = cached(**args), asyncio.Queue()
    world.add_node("unread")
    task = asyncio.create_task(world.plugin.run(SimpleNamespace(watch=lambda path, *_: paths.put(path))))
    assert [(await paths.get()).rpartition("/")[2] for _ in watched] == watched
    assert world.rejections(guaranteed_pod("p", 1)) == {"unread": "NUMA topologies are still being read"}
    world.plugin.cache.problem = "HTTP 404"
    assert not world.rejections(guaranteed_pod("p", 1))
    assert paths.empty()
    task.cancel()


STEPS = st.tuples(st.sampled_from(["place", "place", "start", "delete", "export", "deliver"]), st.integers(1, 3))


@settings(max_examples=60)
@given(st.lists(STEPS, min_size=15, max_size=40))
def test_the_kubelet_admits_every_pod_however_late_its_reports_come(steps):
    world, free, pending, running, reports = cached(), [4, 4], {}, {}, []
    for number, (step, amount) in enumerate(steps):
        if step == "place" and world.place(guaranteed_pod(f"p{number}", amount)):
            pending[f"p{number}"] = amount
        elif step == "start" and pending:
            name, cores = pending.popitem()
            suitable = [zone for zone in (0, 1) if free[zone] >= cores]
            assert suitable, "the zones are overbooked"
            running[name] = (suitable[amount % len(suitable)], cores)
            free[running[name][0]] -= cores
            run(world, name, cores)
        elif step == "delete" and running:
            name = list(running)[amount % len(running)]
            zone, cores = running.pop(name)
            free[zone] += cores
            world.cluster.delete_pod(f"uid-default-{name}")
        elif step == "export":
            reports.append((list(free), list(running)))
        elif step == "deliver" and reports:
            report(world, *reports.pop(0))
    assert sum(pending.values()) <= max(free)
