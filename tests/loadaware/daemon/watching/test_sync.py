from unittest.mock import Mock

from loadaware.core.cluster.view import Nodes
from loadaware.daemon.watching.sync import ClusterSync
from tests.support.world import World


async def test_pods_listed_after_the_first_poll_count_only_as_far_as_it_misses_them():
    world = World()
    world.add_node("a", (0.5, 0.5))
    world.add_pod("p", cpu="1", node="a", running_since=world.now - 150)
    sync = ClusterSync(None, world.placer, Mock(), None, None)
    sync.nodes.synced = sync.pods.synced = True
    assert Nodes.all(world.cluster).held("cpu").round() == [1000]
    await sync.correct_holds_once_listed()
    assert Nodes.all(world.cluster).held("cpu").round() == [500]
