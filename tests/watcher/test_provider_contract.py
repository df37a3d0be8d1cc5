"""What holds for every provider, each against a local server that speaks its protocol."""

import asyncio
import gzip
import json
import logging
import random

import pytest
from aiohttp import web

from loadaware.base.problems import Problems
from tests.watcher import sources
from tests.watcher.helpers import ages, all_output, faults, latest, mean, metric, nodes, std
from watcher.snapshot import CPU, MEMORY

KINDS = [
    sources.FakePrometheus,
    sources.FakeSignalFx,
    sources.FakeDatadog,
    sources.FakeMetricsServer,
    sources.FakeLoadWatcher,
]


@pytest.fixture(params=KINDS, ids=lambda kind: kind.type)
async def source(request, serve):
    return await serve(request.param())


async def test_gives_shares_with_their_true_times(source, watch):
    source.set("ip-10-0-1-5.ec2.internal", 0.25, 0.75, ages=[60])
    listed = nodes("ip-10-0-1-5.ec2.internal")
    for known in [listed] if source.type == "KubernetesMetricsServer" else [listed, None]:
        watcher = await watch(source, known)
        await watcher.poll()
        assert latest(watcher) == pytest.approx({"ip-10-0-1-5.ec2.internal": 0.25})
        assert latest(watcher, MEMORY) == pytest.approx({"ip-10-0-1-5.ec2.internal": 0.75})
        assert watcher.snapshot.signals[CPU].latest_time[0] == source.load["ip-10-0-1-5.ec2.internal"][0][0]
        assert faults(watcher) == []
        assert watcher.healthy


async def test_gives_a_mean_and_deviation_that_count_each_sample_once(source, watch):
    watcher = await watch(source, nodes("n1"))
    source.set("n1", 0.2, ages=[700])
    if not source.has_history:
        await watcher.poll()
    source.set("n1", 0.6, ages=[30])
    for _ in range(3):
        await watcher.poll()
        assert mean(watcher) == pytest.approx({"n1": 0.4})
        assert std(watcher) == pytest.approx({"n1": 0.2})


async def test_an_empty_answer_is_unknown_and_says_so(source, watch):
    watcher = await watch(source, nodes("n1"))
    await watcher.poll()
    assert latest(watcher) == mean(watcher) == {}
    assert "cpu: no recent samples" in faults(watcher, "query")[0]
    assert not watcher.healthy


async def test_a_wrong_token_is_named_as_such_and_never_shown(source, watch, caplog):
    caplog.set_level(logging.DEBUG, "watcher")
    watcher = await watch(source, nodes("n1"), token="wr0ng-secret", user={"token": "wr0ng-secret"})
    await watcher.poll()
    assert len(faults(watcher, "auth")) == 2
    Problems(watcher.findings).findings()
    assert "HTTP 40" in caplog.text
    assert "wr0ng-secret" not in caplog.text + all_output(watcher)


@pytest.mark.parametrize("skew", [-3600, 90, 3600])
async def test_a_skewed_source_neither_hides_nor_adds_age(source, watch, skew):
    source.skew = skew
    source.set("n1", 0.25, ages=[60])
    watcher = await watch(source, nodes("n1"))
    for _ in range(2):
        await watcher.poll()
    true_age = watcher.snapshot.time + skew - source.load["n1"][0][0]
    assert true_age <= ages(watcher)["n1"] < true_age + 20
    assert "NTP" in faults(watcher, "clock")[0]


async def test_a_passing_fault_is_retried_within_the_poll(source, watch):
    async def fail_once(_request, _response):
        source.fault = None
        return web.Response(status=503)

    source.set("n1", 0.25)
    source.fault = fail_once
    watcher = await watch(source, nodes("n1"), poll_interval=6)
    await watcher.poll()
    assert metric(watcher, "poll_retries_total") == 1
    assert latest(watcher) == pytest.approx({"n1": 0.25})
    assert faults(watcher) == []


async def test_throttling_is_obeyed(source, watch):
    async def throttle(_request, _response):
        header = "X-RateLimit-Reset" if source.type == "Datadog" else "Retry-After"
        return web.Response(status=429, headers={} if source.type == "SignalFx" else {header: "600"})

    source.fault = throttle
    watcher = await watch(source, nodes("n1"))
    await watcher.poll()
    first = len(source.requests)
    await watcher.poll()
    assert first <= 2
    assert len(source.requests) == (2 * first if source.type == "SignalFx" else first)
    assert "HTTP 429" in faults(watcher, "source")[0]


def reply(body, status=200, **headers):
    async def fault(_request, _response):
        return web.Response(status=status, body=body, headers=headers)

    return fault


async def cut_short(_request, response):
    return web.Response(body=response.body[: len(response.body) // 2])


async def hung_up(request, response):
    stream = web.StreamResponse(headers={"Content-Length": str(len(response.body))})
    await stream.prepare(request)
    await stream.write(response.body[:10])
    request.transport.close()
    return stream


async def dripping(request, _response):
    stream = web.StreamResponse()
    await stream.prepare(request)
    while True:
        await stream.write(b" ")
        await asyncio.sleep(0.02)


async def silent(_request, _response):
    await asyncio.Event().wait()


BAD_REPLIES = {
    "no body": reply(b""),
    "an empty object": reply(b"{}"),
    "null": reply(b"null"),
    "a login page": reply(b"<html>Sign in</html>"),
    "not text": reply(b'{"\xff\xfe": "\xff"}'),
    "deep nesting": reply(b'{"x":' + b"[" * 50_000),
    "a bad gateway": reply(b"\x1b[31m<html>", 502),
    "a redirect": reply(b"", 302, Location="/elsewhere"),
    "cut short": cut_short,
    "hung up": hung_up,
    "huge": reply(b" " * 200_000),
    "huge when unpacked": reply(gzip.compress(b" " * 10**7), **{"Content-Encoding": "gzip"}),
    "falsely packed": reply(b"plain", **{"Content-Encoding": "gzip"}),
}


async def test_no_bad_reply_stops_the_poller_or_touches_a_window(source, watch):
    source.set("n1", 0.95, ages=[60])
    watcher = await watch(source, nodes("n1"), maxReplyBytes=100_000, poll_interval=0.001)
    await watcher.poll()
    taken_at = watcher.snapshot.signals[CPU].latest_time[0]
    for count, (name, source.fault) in enumerate(BAD_REPLIES.items(), 1):
        await watcher.poll()
        assert latest(watcher) == mean(watcher) == pytest.approx({"n1": 0.95}), name
        assert watcher.snapshot.signals[CPU].latest_time[0] == taken_at, name
        assert metric(watcher, "poll_failures_total", signal=CPU) == count, name
        assert all(fault.isprintable() and "bug" not in fault for fault in faults(watcher)), name
        assert not watcher.healthy
    assert all(request.path != "/elsewhere" for request in source.requests)
    source.fault = None
    source.set("n1", 0.45, ages=[10])
    await watcher.poll()
    assert mean(watcher) == pytest.approx({"n1": 0.7})
    assert faults(watcher) == []


async def test_a_slow_source_is_given_up_on(source, watch):
    watcher = await watch(source, nodes("n1"), timeout="100ms", poll_interval=0.001)
    for source.fault in (dripping, silent):
        await watcher.poll()
        assert "0.1s" in faults(watcher, "source")[0]
        assert latest(watcher) == {}


async def test_old_replies_played_again_make_nothing_fresh(source, watch):
    recorded = {}

    def key(request):
        return request.path, request.query.get("query", "").partition("[")[0]

    async def record(request, response):
        recorded.setdefault(key(request), (response.body, response.headers["Date"]))
        return response

    async def play(request, response):
        body, date = recorded.get(key(request), (response.body, response.headers["Date"]))
        return web.Response(body=body, headers={"Date": date})

    source.skew, source.fault = -80, record
    source.set("n1", 0.1, 0.1, ages=[0])
    await (await watch(source, nodes("n1"))).poll()
    source.skew, source.fault = 0, None
    source.load.clear()
    source.set("n1", 0.9, 0.9, ages=[30])
    watcher = await watch(source, nodes("n1"))
    await watcher.poll()
    source.fault = play
    for _ in range(3):
        await watcher.poll()
        assert latest(watcher) == mean(watcher) == pytest.approx({"n1": 0.9})
        assert ages(watcher)["n1"] >= 30
        assert "ignoring a reply" in faults(watcher, "clock")[0]


ODD_VALUES = [
    "null",
    "true",
    "-1e308",
    "1e308",
    "9" * 5000,
    '"1e308"',
    '"\\ud800"',
    '"' + "x" * 100_000 + '"',
    '"0001-01-01T00:00:00+23:59"',
    "[]",
    "{}",
    "[" * 1200 + "]" * 1200,
]


def places(value, path=()):
    """The path to every part of some JSON, going into only the last two items of each list."""
    yield path
    if isinstance(value, dict | list):
        keys = value.keys() if isinstance(value, dict) else range(len(value))[-2:]
        for key in keys:
            yield from places(value[key], (*path, key))


async def test_no_odd_value_anywhere_in_a_reply_does_lasting_harm(source, watch):
    rng = random.Random(1)

    async def spoil(_request, response):
        if rng.random() < 0.5:
            return response
        parent = body = [json.loads(response.body)]
        *path, last = rng.choice(list(places(body))[1:])
        for key in path:
            parent = parent[key]
        parent[last] = "ODD"
        text = json.dumps(body[0]).replace('"ODD"', rng.choice(ODD_VALUES))
        return web.Response(text=text, headers={"Date": response.headers["Date"]})

    source.set("n1", 0.25, ages=[60])
    for _ in range(3):
        source.fault = spoil
        watcher = await watch(source, nodes("n1"), poll_interval=0.001)
        for _ in range(12):
            await watcher.poll()
            assert all(len(fault) < 2000 and fault.isprintable() and "bug" not in fault for fault in faults(watcher))
            assert all(0 <= value <= 1 for value in (latest(watcher) | mean(watcher)).values())
            assert 0 <= watcher.snapshot.signals[CPU].smoothing <= 3600
        source.fault = None
        await watcher.poll()
        assert not faults(watcher, "source")
