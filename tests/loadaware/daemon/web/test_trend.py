from xml.etree import ElementTree

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from loadaware.core.cluster.mirror import Mirror
from loadaware.core.nodescore.objects import NodeScoreObject
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.web.nodes import node_detail
from loadaware.daemon.web.trend import Trend
from tests.support.world import World
from watcher.windows import Windows


def pools_of(world):
    return Pools(world.placer, Mirror(NodeScoreObject))


async def lines(trend, query):
    """The heights of each solid line's stretches, with 0 at the top."""
    [route] = trend.routes()
    reply = await route.handler(make_mocked_request("GET", f"{route.path}?{query}"))
    paths = ElementTree.fromstring(reply.text).iter("{http://www.w3.org/2000/svg}path")
    heights = [list(map(float, path.get("d").split()[2::3])) for path in paths if not path.get("stroke-dasharray")]
    return [stretch for stretch in heights if len(stretch) > 1]


async def test_a_node_that_was_hot_an_hour_ago_shows_it_and_a_silence_is_a_gap():
    world = World()
    world.add_node("a", (0.2, 0.5))
    trend = Trend(world.cluster, pools_of(world), None)
    for poll in range(400):
        if not 300 <= poll < 340:
            world.measure("a", cpu=0.95 if poll == 161 else 0.2, memory=0.5)
        world.advance(15, resample=False)
        trend.note()
    before_gap, after_gap, memory, _ = await lines(trend, "node=a")
    assert np.argmin(before_gap) == 161 // 4 and before_gap[161 // 4] < memory[0] < after_gap[0]
    assert len(before_gap) + len(after_gap) < 100
    used, _, allocatable, _ = await lines(trend, "pool=default&resource=cpu")
    assert allocatable[0] < used[0]
    with pytest.raises(web.HTTPNotFound):
        await lines(trend, "pool=default&resource=gpu")


async def test_only_the_last_six_hours_are_kept_and_a_new_node_starts_empty():
    world = World()
    world.add_node("old", (0.9, 0.5))
    trend = Trend(world.cluster, pools_of(world), None)
    for _ in range(2000):
        world.advance(15)
        trend.note()
    assert [len(line) for line in await lines(trend, "node=old")] == [360, 360]
    world.cluster.delete_node("old")
    world.add_node("new")
    assert await lines(trend, "node=new") == []


def test_three_minutes_of_samples_make_no_longer_mean():
    world, windows = World(), Windows(["a"])
    world.add_node("a")

    def means_after(seconds):
        for _ in range(seconds // 15):
            world.now += 15
            windows.append(world.now, {"cpu": 0.5, "memory": 0.5})
        world.cluster.set_load(windows.snapshot(world.now))
        cpu = node_detail(world.cluster, pools_of(world), "a").signals[0]
        return [window.seconds for window in cpu.windows if window.mean is not None]

    assert (means_after(180), means_after(135), means_after(600)) == ([], [300], [300, 600, 900])
