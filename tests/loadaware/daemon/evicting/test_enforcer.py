"""Answers that the real API server cannot be made to give at the right moment."""

import json
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from loadaware.base.kube.errors import KubeError
from loadaware.daemon.evicting.enforcer import Enforcer
from loadaware.daemon.evicting.ledger_store import LedgerStore
from loadaware.daemon.evicting.metrics import EvictionMetrics
from tests.support.eviction import HotWorld


class Scene:
    """Two pods are due to go. `faults` maps the end of a path to the error that it answers with."""

    def __init__(self, **faults):
        self.world = world = HotWorld(settings={"mode": "enforce"}, hot=0.85, b=0.1)
        for n in range(10):
            world.run(f"web-{n}", "hot", 0.06, app="web")
        self.calls = []
        self.leadership = SimpleNamespace(holds_lease=True)
        self.after_call = lambda: None
        self._faults = faults
        self._enforcer = Enforcer(
            world.config, self.leadership, self, world.evictor, EvictionMetrics(CollectorRegistry())
        )
        self._store = LedgerStore(world.evictor, self, "default", "ledger")

    async def request(self, method, path, *, body=None, **_):
        resource = path.rpartition("/")[2]
        self.calls.append((resource, body))
        self.after_call()
        if method == "GET":
            raise KubeError("no such ReplicaSet", status=404)
        if resource in self._faults:
            raise self._faults[resource]
        return json.dumps({"metadata": {"name": "ledger", "uid": "u"}, "data": body.get("data")}).encode()

    async def run(self):
        await self._enforcer.carry_out(self.world.plan().moves, self._store, lambda _: True)
        return [resource for resource, _ in self.calls if resource not in ("events", "web")]


async def test_each_eviction_is_stored_first_and_names_its_uid():
    scene = Scene(events=KubeError("forbidden", status=403))
    assert await scene.run() == ["configmaps", "eviction", "ledger", "eviction"]
    assert "uid-default-web-0" in scene.calls[0][1]["data"]["ledger.json"]
    assert scene.calls[1][1]["deleteOptions"] == {"preconditions": {"uid": "uid-default-web-0"}}


@pytest.mark.parametrize(("status", "counted"), [(0, 1), (500, 1), (403, 0), (404, 0), (409, 0), (429, 0)])
async def test_a_failure_ends_the_pass_and_counts_unless_it_is_a_clear_no(status, counted):
    scene = Scene(eviction=KubeError("no", status=status, retry_after=1))
    assert await scene.run() == ["configmaps", "eviction"]
    assert len(scene.world.evictor.ledger.evictions) == counted


async def test_an_eviction_that_a_webhook_takes_over_counts_until_it_is_overdue():
    scene = Scene(eviction=KubeError("Eviction triggered evacuation of VMI", status=429))
    assert (await scene.run()).count("eviction") == 2
    scene.world.advance(600)
    assert scene.world.moves() == {}
    scene.world.advance(1)
    assert scene.world.review() == ["abandoned"] * 2
    assert set(scene.world.reasons().values()) == {"backed off"}


async def test_nothing_is_sent_when_the_ledgers_write_times_out():
    assert await Scene(configmaps=KubeError("nothing in 5s")).run() == ["configmaps"]


async def test_nothing_is_sent_when_the_lease_goes_during_the_ledgers_write():
    scene = Scene()
    scene.after_call = lambda: setattr(scene.leadership, "holds_lease", False)
    assert await scene.run() == ["configmaps"]
