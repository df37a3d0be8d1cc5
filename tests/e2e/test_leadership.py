"""The election's rules, step by step, on a real API server and a clock that the test moves."""

import asyncio
import contextlib
import random
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.lease import RECENT_ADDRESSES, Leadership, LeadershipSettings


@pytest.fixture
def now():
    return SimpleNamespace(seconds=0.0, wall_offset=1.7e9)


@pytest.fixture
async def replica(control_plane, now):
    async with contextlib.AsyncExitStack() as stack:

        async def start(kubeconfig=control_plane.kubeconfig, **settings):
            kube = await KubeApi.connect(kubeconfig)
            stack.push_async_callback(kube.close)
            settings = LeadershipSettings(enabled=True, lease_duration=30, **settings)
            wall, monotonic = (lambda: now.seconds + now.wall_offset), (lambda: now.seconds)
            return Leadership(settings, kube, "default", wall, CollectorRegistry(), monotonic)

        yield start


@pytest.fixture
async def pair(replica):
    leader, follower = await replica(advertise_address="127.0.0.1:1"), await replica(advertise_address="127.0.0.1:2")
    await leader.contend()
    await follower.contend()
    assert (leader.holds_lease, follower.holds_lease) == (True, False)
    return leader, follower


async def rounds(now, replicas, count, called=()):
    for _ in range(count):
        now.seconds += 3
        for each in called:
            each.note_scheduler_call()
        for each in replicas:
            await each.contend()
            assert sum(other.holds_lease for other in replicas) <= 1


async def test_a_silent_leader_stops_before_another_starts(pair, now):
    leader, follower = pair
    await rounds(now, [follower], 5)
    assert (leader.holds_lease, follower.holds_lease) == (False, False)
    await rounds(now, [follower], 2)
    assert (leader.holds_lease, follower.holds_lease) == (False, True)
    await rounds(now, pair, 20)
    assert (leader.holds_lease, follower.holds_lease) == (False, True)


async def test_a_step_of_the_wall_clock_neither_moves_nor_extends_the_lease(pair, now):
    leader, follower = pair
    now.wall_offset += 3600
    await rounds(now, [follower, leader], 1)
    assert leader.holds_lease
    now.wall_offset -= 7200
    now.seconds += 15
    assert not leader.holds_lease


async def test_the_lease_follows_the_scheduler_and_stays(pair, now):
    leader, follower = pair
    await rounds(now, pair, 20, called=pair)
    assert (leader.holds_lease, follower.leader_address) == (True, "127.0.0.1:1")
    await rounds(now, pair, 1, called=[follower])
    await rounds(now, pair, 13)
    assert (follower.holds_lease, follower.leader_address) == (True, None)
    await rounds(now, pair, 30)
    assert (follower.holds_lease, leader.leader_address) == (True, "127.0.0.1:2")
    assert (leader.peer_addresses, follower.peer_addresses) == (["127.0.0.1:2"], ["127.0.0.1:1"])


async def test_deleting_the_lease_does_not_make_two_leaders(pair, now, control_plane):
    leader, follower = pair
    control_plane.delete("Lease", "loadaware")
    await rounds(now, [follower, leader], 2)
    assert leader.holds_lease
    assert control_plane.get("Lease", "loadaware")["spec"]["holderIdentity"] == leader.identity


async def test_a_leader_that_shuts_down_hands_over_at_once(pair):
    leader, follower = pair
    running = asyncio.create_task(leader.run())
    await asyncio.sleep(0)
    running.cancel()
    await asyncio.wait([running])
    await follower.contend()
    assert (leader.holds_lease, follower.holds_lease) == (False, True)


async def test_a_leader_that_shuts_down_takes_its_address_with_it(pair):
    leader, follower = pair
    running = asyncio.create_task(leader.run())
    await asyncio.sleep(0)
    running.cancel()
    await asyncio.wait([running])
    await follower.contend()
    assert follower.peer_addresses == []


async def test_a_former_leader_that_is_gone_is_forgotten_until_it_leads_again(pair, now, control_plane):
    former, leader = pair
    await rounds(now, [leader], 9)
    assert (leader.holds_lease, leader.peer_addresses) == (True, ["127.0.0.1:1"])
    leader.forget_peer("127.0.0.1:1")
    await leader.contend()
    assert leader.peer_addresses == []
    assert control_plane.get("Lease", "loadaware")["metadata"]["annotations"][RECENT_ADDRESSES] == "127.0.0.1:2"
    await rounds(now, [former], 9)
    await leader.contend()
    assert leader.peer_addresses == ["127.0.0.1:1"]


async def test_a_term_of_decades_runs_out_as_our_longest_does(replica, now, control_plane):
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 2**31 - 1}
    metadata = {"name": "loadaware", "namespace": "default"}
    control_plane.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
    follower = await replica()
    await follower.contend()
    now.seconds += 3600
    await follower.contend()
    assert follower.holds_lease


async def test_racing_and_stalling_replicas_never_lead_together(replica, now):
    replicas, chance, leaders = [await replica() for _ in range(3)], random.Random(1), set()
    for _ in range(150):
        now.seconds += chance.choice([0, 3, 3, 14, 21])
        chance.choice(replicas).note_scheduler_call()
        await asyncio.gather(*(each.contend() for each in replicas if chance.random() < 0.7))
        leading = [each.identity for each in replicas if each.holds_lease]
        assert len(leading) <= 1
        leaders.update(leading)
    assert len(leaders) == 3


async def test_without_rights_it_does_not_lead_and_says_why(replica, control_plane):
    refused = await replica(control_plane.kubeconfig_for("nobody"))
    await refused.contend()
    [finding] = refused.findings()
    assert (refused.holds_lease, finding.ok) == (False, False)
    assert "HTTP 403" in finding.message
