from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from loadaware.core.cluster.usage import Usage
from loadaware.daemon.evicting.enforcer import Enforcer
from loadaware.daemon.evicting.metrics import EvictionMetrics
from loadaware.daemon.evicting.passes import NODES_PER_PASS, Passes
from tests.support.eviction import SIZE, HotWorld

IN_STEP = SimpleNamespace(ahead=0)


def dry_run(hot_nodes, clock=IN_STEP):
    """Passes over a cluster whose API server answers nothing but the time, and the stores that they depend on."""
    world = HotWorld()
    levels = {f"n{n}": 0.85 if n < hot_nodes else 0.1 for n in range(3 * hot_nodes + 1)}
    for name in levels:
        world.add_node(name, **SIZE)
    world.measure_all(levels)
    world.run("p", "n0", 0.2)
    calls = []

    async def get_dated(path, **_):
        calls.append(path)
        return b"", world.now + clock.ahead

    async def measure(pods, *_):
        calls.append("usage")
        return {pod.key: Usage(2000, 0) for pod in pods}

    nodes, pods, scores = (SimpleNamespace(synced=True, problem="") for _ in range(3))
    kube, sync = SimpleNamespace(get_dated=get_dated), SimpleNamespace(nodes=nodes, pods=pods, load_is_current=True)
    pools = SimpleNamespace(objects=scores, current={pool.name: pool for pool in world.pools()})
    enforcer = Enforcer(
        world.config, SimpleNamespace(holds_lease=True), kube, world.evictor, EvictionMetrics(CollectorRegistry())
    )
    meter = SimpleNamespace(measure=measure)
    passes = Passes(world.config, pools, sync, kube, "default", world.evictor, enforcer, meter)
    passes.store.synced = world.evictor.budgets.synced = True
    return passes, [nodes, pods, scores, world.evictor.budgets, passes.store], calls


async def test_any_broken_watch_stops_eviction_until_it_is_back():
    passes, stores, _ = dry_run(1)
    for store in stores:
        store.problem = "HTTP 403 Forbidden"
        plan = (await passes.run_one()).plan
        assert (plan.moves, [stop.reason for stop in plan.stops]) == ([], ["api"])
        store.problem = ""
        assert len((await passes.run_one()).plan.moves) == 1


@pytest.mark.parametrize(("hot_nodes", "expected"), [(0, []), (1, ["/version", "usage"])])
async def test_requests_are_made_only_for_hot_nodes(hot_nodes, expected):
    passes, _, calls = dry_run(hot_nodes)
    await passes.run_one()
    assert calls == expected


async def test_more_hot_nodes_than_a_pass_takes_all_get_their_turn():
    passes, _, _ = dry_run(NODES_PER_PASS + 10)
    first, second = [{node.name for node in (await passes.run_one()).plan.nodes} for _ in range(2)]
    assert (len(first), len(first | second)) == (NODES_PER_PASS, NODES_PER_PASS + 10)


@pytest.mark.parametrize(("step", "stops"), [(0.9, []), (20, []), (3600, ["clock"]), (-3600, ["clock"])])
async def test_a_steady_skew_is_harmless_but_a_jump_of_the_servers_clock_stops_eviction(step, stops):
    passes, _, _ = dry_run(1, clock := SimpleNamespace(ahead=7200))
    assert len((await passes.run_one()).plan.moves) == 1
    clock.ahead += step
    for _ in range(2):
        assert [stop.reason for stop in (await passes.run_one()).plan.stops] == stops
