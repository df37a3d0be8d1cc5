"""Two writers of the ledger on a real API server, each blind to the other as a deposed leader is."""

import msgspec
import pytest

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.daemon.evicting.ledger_store import LedgerStore
from tests.support.eviction import HotWorld


@pytest.fixture
async def replica(control_plane):
    kube = await KubeApi.connect(control_plane.kubeconfig)

    def make():
        evictor = HotWorld().evictor
        return evictor, LedgerStore(evictor, kube, "default", "ledger")

    yield make
    await kube.close()


async def back_off(workload, evictor, store):
    evictor.ledger.postpone(workload, "", 2e9)
    await store.save()


async def test_a_write_that_has_not_seen_the_last_one_fails_and_brings_it(replica):
    first, second = replica(), replica()
    await back_off("a", *first)
    with pytest.raises(KubeError, match="HTTP 409 AlreadyExists"):
        await back_off("b", *second)
    await back_off("c", *second)
    with pytest.raises(KubeError, match="HTTP 409 Conflict"):
        await back_off("d", *first)
    assert list(first[0].ledger.backoffs) == ["a", "c"]


async def test_a_late_watch_event_or_a_deletion_loses_nothing(replica, control_plane):
    evictor, store = replica()
    await back_off("a", evictor, store)
    late = control_plane.get("ConfigMap", "ledger")
    await back_off("b", evictor, store)
    store.set(msgspec.convert(late, store.kind))
    assert (list(evictor.ledger.backoffs), store.behind) == (["a", "b"], False)

    control_plane.delete("ConfigMap", "ledger")
    store.delete("default/ledger")
    assert store.behind
    await store.save()
    assert '"b"' in control_plane.get("ConfigMap", "ledger")["data"]["ledger.json"]


async def test_a_ledger_that_is_repaired_by_hand_is_believed_whatever_its_serial(replica, control_plane):
    evictor, store = replica()
    await back_off("a", evictor, store)
    for text, unreadable in (("{", True), ('{"version": 1}', False)):
        control_plane.patch("ConfigMap", "ledger", {"data": {"ledger.json": text}})
        store.set(msgspec.convert(control_plane.get("ConfigMap", "ledger"), store.kind))
        assert bool(store.unreadable) == unreadable
    await back_off("b", evictor, store)
    assert list(evictor.ledger.backoffs) == ["b"]
