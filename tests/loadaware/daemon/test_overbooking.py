import msgspec
from prometheus_client import CollectorRegistry

from loadaware.core.cluster import wire
from loadaware.daemon.overbooking import Overbooking
from tests.support.objects import pod
from tests.support.world import World


def test_each_of_our_pods_that_lacked_room_is_counted_once_and_named_newest_first():
    world, registry = World(), CollectorRegistry()
    overbooking = Overbooking(world.placer, None, registry, expected=True)
    overbooking.synced = True
    for name, reason in (("first", "OutOfcpu"), ("crashed", "Evicted"), ("last", "OutOfpods"), ("first", "OutOfcpu")):
        failed = pod(name, node="a", scheduler="ours") | {"status": {"phase": "Failed", "reason": reason}}
        overbooking.set(msgspec.convert(failed, wire.PodObject))

    assert registry.get_sample_value("loadaware_overbooked_pods_total", {"steered": "true"}) == 2
    [note] = overbooking.findings()
    assert note.is_note and note.message.endswith("no room for default/last on a, default/first on a")
