import re
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tests.watcher.helpers import Clock, Source, latest, mean, nodes, std, unavailable, watching
from watcher import api
from watcher.poller import Watcher
from watcher.snapshot import CPU, MEMORY, WINDOWS


@pytest.fixture
def source():
    source = Source(Clock(time.time() // 1), (CPU, MEMORY, "net", "psi"))
    source.signal_types = {"net": "Bandwidth"}
    return source


@pytest.fixture
def watcher(source):
    return Watcher(source, poll_interval=15, stale_after=120, clock=source.clock)


@pytest.fixture
async def client(watcher):
    app = web.Application()
    app.add_routes(api.routes(watcher))
    async with TestClient(TestServer(app)) as client:
        yield client


async def served(client, query=""):
    return (await (await client.get(f"/watcher{query}")).json())["data"]["NodeMetricsMap"]


async def test_the_wire_format(client, watcher, source):
    source.add("a", 0.2, None, age=400)
    source.add("a", 0.4, None, age=10)
    await watcher.poll()
    now, entry = int(source.clock.now), {"name": "cpu", "type": "CPU", "rollup": "15m"}
    metrics = [
        entry | {"operator": "AVG", "value": 30.0, "latest": 40.0, "time": now - 10, "smoothing": 0},
        entry | {"operator": "STD", "value": 10.0},
    ]
    for response in (await client.get("/watcher"), await client.post("/watcher")):
        assert response.content_type == "application/json"
        assert await response.json() == {
            "timestamp": now,
            "window": {"duration": "15m", "start": now - 900, "end": now},
            "source": "Test",
            "data": {"NodeMetricsMap": {"a": {"metrics": metrics, "tags": {}, "metadata": {"dataCenter": ""}}}},
        }
    assert (await served(client, "?window=5m"))["a"]["metrics"][0]["value"] == 40
    assert (await client.session.get(f"{client.make_url('/')}/watcher")).status == 200


async def test_numbers_are_plain_decimals_and_names_stay_text(client, watcher, source):
    source.add('a"\\\n', 1e-30, 1 / 3, net=1.25e17, psi=0.5)
    await watcher.poll()
    text = await (await client.get("/watcher")).text()
    values = re.findall(r'"value":([^,}]*)', text)
    assert values[::2] == ["0.000000", "33.333333", "125000000000000000", "0.500000"]
    metrics = (await served(client))['a"\\\n']["metrics"]
    assert [metric["type"] for metric in metrics[::2]] == ["CPU", "Memory", "Bandwidth", "psi"]


async def test_one_host_and_bad_requests(client, watcher, source):
    response = await client.get("/watcher")
    assert (response.status, await response.read()) == (500, b"")
    for name in "abc":
        source.add(name, 0.5)
    await watcher.poll()
    assert await served(client, "?host=b") == {"b": (await served(client))["b"]}
    assert list(await served(client, "?host=")) == ["a", "b", "c"]
    response = await client.get("/watcher?host=<x>")
    assert (response.status, response.content_type) == (404, "text/plain")
    assert "<x>" in await response.text()
    assert [(await client.get(f"/watcher?window={text}")).status for text in ("1m", "soon", "600s")] == [400, 400, 200]


async def test_stale_and_unknown_nodes_are_left_out_and_health_follows(client, watcher, source):
    watcher.set_nodes(nodes("fresh", "stale", "unknown"))
    assert (await client.get("/watcher/health")).status == 503
    source.add("fresh", 0.5)
    source.add("stale", 0.1, age=200)
    await watcher.poll()
    assert list(await served(client)) == ["fresh"]
    assert (await client.get("/watcher/health")).status == 200
    source.fail = unavailable
    source.clock.now += 130
    await watcher.poll()
    assert await served(client) == {}
    assert (await client.get("/watcher/health")).status == 503


async def test_a_snapshot_is_encoded_once(client, watcher, source, monkeypatch):
    encoded, encode = [], api._entries
    monkeypatch.setattr(api, "_entries", lambda *arguments: encoded.append(1) or encode(*arguments))
    source.add("a", 0.5)
    for polls in (1, 2):
        await watcher.poll()
        for query in ("", "", "?host=a"):
            await served(client, query)
        assert len(encoded) == polls


async def test_one_watcher_can_feed_another(client, watcher, source):
    for age, value in ((800, 0.1), (500, 0.3), (200, 0.5), (40, 0.9)):
        source.add("a", value, age=age, psi=value)
    await watcher.poll()
    settings = {"type": "LoadWatcher", "address": str(client.make_url("/")), "signals": {"psi": {"query": "psi"}}}
    async with watching(settings) as remote:
        await remote.poll()
        assert latest(remote) == latest(remote, "psi") == {"a": 0.9}
        assert remote.snapshot.signals[CPU].latest_time[0] == source.clock.now - 40
        for window in WINDOWS:
            assert mean(remote, window=window) == pytest.approx(mean(watcher, window=window))
            assert std(remote, window=window) == pytest.approx(std(watcher, window=window))
