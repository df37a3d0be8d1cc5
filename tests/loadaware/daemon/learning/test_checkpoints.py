"""When the checkpoint is written and read, and what faults do to it. tests/e2e has the real API server."""

import base64
import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from loadaware.base.kube.errors import KubeError
from loadaware.core.history.checkpoint import PARTS, Progress
from loadaware.core.history.owners import Census
from loadaware.core.history.settings import HistorySettings
from loadaware.daemon.learning import checkpoints
from loadaware.daemon.learning.backlog import Backlog
from loadaware.daemon.learning.checkpoints import KEY, SAVE_EVERY, Checkpoints
from loadaware.sim.demo.api_server import SimulatedApi
from tests.support.learning import leadership
from tests.support.process import free_port
from tests.support.workloads import DAY, HOUR
from tests.support.world import START, World

NAMES = [f"default/Deployment/app-{number}" for number in range(50)]
SECRET = "/api/v1/namespaces/default/secrets/loadaware-history-3"


class Api(SimulatedApi):
    def __init__(self):
        super().__init__()
        self.writes, self.most_writes, self.readable = 0, 10**6, True

    async def request(self, method, path, **options):
        if not (self.readable if method == "GET" else self.writes < self.most_writes):
            raise KubeError("etcd is slow", status=500)
        self.writes += method != "GET"
        return await super().request(method, path, **options)


def start(api, after=0, role=None):
    world = World()
    world.advance(after)
    history = world.placer.context.history
    store = Checkpoints(history, role or leadership(), api, "default", "loadaware", CollectorRegistry())

    def learn(millicores, names=NAMES):
        history.observe(world.now, names, np.full(len(names), float(millicores)), np.ones(len(names)))
        store.note_change(Progress(world.now))

    def levels():
        history.refresh()
        return set(np.nan_to_num(history.levels(NAMES)[:, 0]).tolist())

    return SimpleNamespace(world=world, store=store, learn=learn, levels=levels)


@pytest.fixture
async def api():
    """With a checkpoint in which every workload uses 100 millicores."""
    first = start(api := Api())
    first.learn(100)
    await first.store.save()
    assert api.writes == PARTS
    api.writes = 0
    return api


async def test_it_is_rewritten_twice_an_hour_however_often_the_leader_changes(api):
    for seconds in range(300, 2 * HOUR + 1, 300):
        leader = start(api, seconds)
        leader.learn(200)
        await leader.store.save()
    assert api.writes == 4 * PARTS


async def test_a_stop_writes_only_what_is_new_and_only_as_the_leader(api):
    role = leadership()
    leader = start(api, 60, role)
    await leader.store.save(stopping=True)
    leader.learn(200)
    role.holds_lease = False
    await leader.store.save(stopping=True)
    assert api.writes == 0
    role.holds_lease = True
    for _ in range(2):
        await leader.store.save(stopping=True)
    assert api.writes == PARTS


async def test_a_replica_that_could_not_load_it_never_overwrites_it(api, monkeypatch):
    leader, api.readable = start(api, HOUR), False
    await leader.store.load()
    leader.learn(200, NAMES[:1])
    await leader.store.save(stopping=True)
    assert api.writes == 0
    assert ["etcd is slow" in finding.message for finding in leader.store.findings() if not finding.ok] == [True]

    api.readable = True
    monkeypatch.setattr(checkpoints, "_RETRY_SECONDS", -1)
    await leader.store.save()
    await (successor := start(api, HOUR)).store.load()
    assert successor.levels() == {100, 200}
    assert not list(leader.store.findings())


async def test_a_torn_write_loses_no_workload_and_only_the_missing_parts_are_written_again(api, monkeypatch):
    leader, api.most_writes = start(api, SAVE_EVERY), 3
    leader.learn(200)
    await leader.store.save()
    successor = start(api, SAVE_EVERY)
    assert await successor.store.load() == Progress(START)
    assert successor.levels() == {100, 200}

    api.most_writes = 100
    monkeypatch.setattr(checkpoints, "_RETRY_SECONDS", -1)
    await leader.store.save()
    assert api.writes == PARTS
    assert await successor.store.load() == Progress(START + SAVE_EVERY)
    assert successor.levels() == {200}


async def test_a_damaged_part_is_set_aside_and_replaced_and_the_source_is_read_again(api):
    data = base64.b64decode(json.loads(await api.request("GET", SECRET))["data"][KEY])
    await api.request("PATCH", SECRET, body={"data": {KEY: data[:-9]}})
    leader, api.writes = start(api, 60), 0
    assert await leader.store.load() == Progress()
    assert leader.levels() == {0, 100}
    leader.learn(200)
    await leader.store.save()
    assert api.writes == 1
    [finding] = leader.store.findings()
    assert "loadaware-history-3 is set aside: it is damaged" in finding.message


async def test_a_follower_that_cannot_reach_the_leader_reads_the_secrets_and_says_so(api):
    follower = start(api, 60, leadership(False, f"127.0.0.1:{free_port()}"))
    assert await follower.store.follow() == Progress(START)
    assert follower.levels() == {100}
    assert ["up to half an hour late" in finding.message for finding in follower.store.findings()] == [True]


@settings(max_examples=40, derandomize=True)
@given(st.integers(0, 12), st.integers(0, 4 * DAY), st.integers(0, 299))
def test_a_successor_reads_what_was_left_and_the_gap_and_nothing_else(done, gap, phase):
    first, second, now = Backlog(HistorySettings()), Backlog(HistorySettings()), START + phase
    first.extend_to(now, Census())
    reads = [first.reads.popleft() for _ in range(min(done, len(first.reads)))]
    second.resume(first.progress())
    second.extend_to(now + gap, Census())
    for subject, longest_step in (("use", 1500), ("startups", 300)):
        times = sorted(time for read in (*reads, *second.reads) if read.subject == subject for time in read.piece.times)
        assert len(set(times)) == len(times)
        within = [now + gap - 3 * DAY, *(time for time in times if time > now + gap - 3 * DAY), now + gap]
        assert np.diff(within).max() <= 2 * longest_step
