from unittest.mock import AsyncMock

import pytest

from loadaware.usage.pieces import plan_pieces
from loadaware.usage.saturation import PastSaturation
from tests.support.workloads import run
from tests.support.world import World
from watcher.providers.base import Series


@pytest.mark.parametrize("instance", ["busy", "10.0.0.7:9100", "i-0a1b2c3d4e5f67890"])
async def test_a_saturated_node_is_found_by_every_name_that_its_load_is(instance):
    world = World()
    world.add_node("busy", ip="10.0.0.7", providerID="aws:///eu-west-1a/i-0a1b2c3d4e5f67890")
    run(world, "web", "busy")
    [piece] = plan_pieces({}, world.now, 2, 300)
    provider, client = AsyncMock(), AsyncMock()
    provider.cpu_above.return_value = [Series((instance,), piece.times[1:], [1.0])]
    client.series.return_value = []

    starved = await PastSaturation(provider, world.cluster).starved_pods(client, piece)

    assert starved == [set(), {("default", "web-0")}]
