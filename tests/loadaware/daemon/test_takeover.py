import asyncio
import json
import socket
from types import SimpleNamespace

import pytest

from loadaware.daemon.steering.second_scheduler import STAND_IN
from loadaware.daemon.takeover import Takeover
from tests.support.world import World

HERE = socket.gethostname()
TLS = {"certFile": "cert", "keyFile": "key", "clientCaFile": "ca"}


async def after_rounds(rounds, leader="other", config=None, ready=True, own_pod=None):
    """A round is the hosts heard from. Gives the terms written, how often we asked to lead, and the findings."""
    world, written, asked = World(config), [], []
    if own_pod is not None:
        world.add_pod(HERE, node="n", **own_pod)

    async def request(method, path, body=None):
        if method == "PUT":
            written.append(body["spec"])
        return json.dumps({"spec": {"holderIdentity": f"{leader}_1", "leaseDurationSeconds": 15}})

    scheduler = SimpleNamespace(holder=f"{leader}_1", leading=True, namespace="default", lease_path="/lease")
    leadership = SimpleNamespace(on_round=[], note_scheduler_call=lambda: asked.append(True))
    sync, kube = SimpleNamespace(ready=ready), SimpleNamespace(request=request)
    takeover = Takeover(world.config.settings, scheduler, leadership, sync, world.cluster, kube)
    job = asyncio.create_task(takeover.run())
    for hosts in rounds:
        for listener in leadership.on_round:
            listener(hosts)
        await asyncio.sleep(0)
    job.cancel()
    await asyncio.wait([job])
    return written, len(asked), [finding.message for finding in takeover.findings()]


async def test_a_scheduler_whose_daemon_is_silent_is_unseated_once_and_named():
    written, _, [message] = await after_rounds([{HERE}] * 20, own_pod={"running_since": 1})
    assert written == [{"holderIdentity": STAND_IN, "leaseDurationSeconds": 12}]
    assert "in other stopped answering" in message


@pytest.mark.parametrize(
    "case",
    [
        pytest.param({"rounds": [set(), set(), set(), {"other"}] * 5}, id="its daemon is only slow"),
        pytest.param({"ready": False}, id="we have no data yet"),
        pytest.param({"own_pod": {}}, id="our pod is not ready"),
        pytest.param({"config": {"extender": {"listen": "192.0.2.1:1", "tls": TLS}}}, id="it may call from afar"),
    ],
)
async def test_it_is_left_alone_when_a_takeover_would_not_help(case):
    assert await after_rounds(**{"rounds": [set()] * 20} | case) == ([], 0, [])


async def test_the_daemon_beside_the_leader_claims_the_lease_until_it_alone_has_it():
    assert await after_rounds([{"other"}, {"other", HERE}, {HERE}], leader=HERE) == ([], 2, [])
