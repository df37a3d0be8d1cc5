import zlib
from pathlib import Path

import numpy as np
import pytest
from msgspec import msgpack

from loadaware.core.history.checkpoint import PARTS, Progress, encode, restore
from loadaware.core.history.periods import LEVEL, MEAN, PEAK, PERSISTENCE, RECENT, SAMPLES, SHAPE, VARIANCE
from tests.support.workloads import DAY, GIB, HOUR, replica
from tests.support.world import START, World

STORED = Path(__file__).with_name("checkpoint-1.bin")


def empty(now=START, **settings):
    world = World({"history": settings})
    world.now = now
    return world.placer.context.history


def names_of(count):
    return [f"team-{number % 7}/Deployment/app-{number}" for number in range(count)]


def learned(count, seed=1):
    """Three days of workloads that get larger with their number, and range from steady to erratic."""
    history, random = empty(), np.random.default_rng(seed)
    size, spread = np.geomspace(1, 1000, count), random.uniform(0.001, 1, count)
    for ago in range(3 * DAY, -1, -1200):
        cpu, memory = size * random.lognormal(0, spread, (2, count))
        history.observe(START - ago, names_of(count), cpu * 10, memory * 2**24, weight=4)
    history.refresh()
    return history


async def restored(parts, into=None):
    history = into or empty()
    for part in parts:
        await restore(history, part)
    history.refresh()
    return history


def summaries(history, names):
    return history.periods.summaries[[history.periods.find(name) for name in names]]


@pytest.mark.parametrize("seed", range(3))
async def test_the_present_is_exact_peaks_are_rounded_up_and_the_rest_is_close(seed):
    history, names = learned(300, seed), names_of(300)
    before, after = summaries(history, names), summaries(await restored(await encode(history, Progress())), names)
    assert (after[..., [LEVEL, RECENT, SAMPLES]] == before[..., [LEVEL, RECENT, SAMPLES]]).all()
    assert (after[..., PEAK] >= before[..., PEAK]).all()
    for figure in (SHAPE, MEAN, PEAK):
        assert after[..., figure] == pytest.approx(before[..., figure], rel=0.008)
    # Rounding the means adds a deviation of a fraction of a percent to a workload that has next to none.
    assert (np.abs(np.sqrt(after[..., VARIANCE]) - np.sqrt(before[..., VARIANCE])) <= 0.01 * before[..., MEAN]).all()
    assert np.median(np.abs(after[..., PERSISTENCE] - before[..., PERSISTENCE])) < 0.01


async def test_neither_many_restarts_nor_reading_it_twice_moves_anything():
    names, parts = names_of(40), await encode(learned(40), Progress())
    history = await restored(parts)
    first = summaries(history, names)
    assert (summaries(await restored(parts, history), names) == first).all()
    for _ in range(5):
        history = await restored(await encode(history, Progress()))
    assert (summaries(history, names)[..., [PEAK, MEAN]] == first[..., [PEAK, MEAN]]).all()


async def test_an_older_checkpoint_takes_nothing_away():
    history = learned(10)
    parts, [name] = await encode(history, Progress()), names_of(1)
    history.cluster.clock = lambda: START + 300
    history.observe(START + 300, [name], np.array([9000.0]), np.array([7.0 * GIB]))
    assert summaries(await restored(parts, history), [name])[0, :, [LEVEL, PEAK]].tolist() == [[9000, 7 * GIB]] * 2


@pytest.mark.parametrize(("part_bytes", "all_fit"), [(70_000, True), (8000, False)])
async def test_past_the_bound_the_smallest_lose_their_shape_and_then_their_place(monkeypatch, part_bytes, all_fit):
    monkeypatch.setattr("loadaware.core.history.checkpoint.PART_BYTES", part_bytes)
    history = learned(2000)
    names = sorted(names_of(2000), key=lambda name: summaries(history, [name])[0, :, PEAK] @ (1e-3, 0.25 / GIB))
    parts = await encode(history, Progress(START, {"use": (1.0, 2.0), "startups": (1.0, 2.0)}))
    assert max(map(len, parts)) <= part_bytes
    before, after = summaries(history, names), summaries(await restored(parts), names)
    kept, has_shape = after[:, 0, SAMPLES] > 0, np.ptp(after[:, 0, SHAPE], axis=1) > 0.001 * after[:, 0, MEAN]
    assert kept.all() == all_fit
    assert kept[-100:].all()
    assert has_shape[-100:].mean() > 0.9 or not all_fit
    assert not has_shape[:100].any()
    assert (after[kept, :, PEAK] >= before[kept, :, PEAK]).all()
    assert (after[kept, :, LEVEL] == before[kept, :, LEVEL]).all()


async def test_periods_that_have_expired_or_lie_ahead_are_left_out():
    parts, names = await encode(learned(5), Progress()), names_of(5)
    for now in (START + 2 * DAY, START - 2 * DAY):
        samples = summaries(await restored(parts, empty(now)), names)[..., SAMPLES]
        assert samples == pytest.approx(DAY / 300, abs=26)


async def test_a_smaller_max_workloads_holds():
    history = await restored(await encode(learned(50), Progress()), empty(maxWorkloads=10))
    assert len(history.periods.slot_of) == 10


async def test_any_damage_is_refused_with_a_reason():
    part, random = (await encode(learned(40), Progress()))[0], np.random.default_rng(1)
    damaged = [b"", b"{}", b"\x91" * 10**5, *(part[:at] for at in random.integers(len(part), size=30))]
    damaged += [part[:at] + bytes([part[at] ^ 4]) + part[at + 1 :] for at in random.integers(12, len(part), size=100)]
    for data in damaged:
        with pytest.raises(ValueError, match="it is damaged"):
            await restore(history := empty(), data)
        assert not history.periods.slot_of


@pytest.mark.parametrize(
    "change",
    [{"statistics": b"\xff" * 20}, {"statistics": b"1"}, {"present": b"\xff" * 80}, {"periods": [2**64 - 1]}],
)
async def test_nonsense_under_a_right_checksum_is_refused(change):
    block = {"type": "use", "table": "members", "names": ["a/b"], "periods": [1], "statistics": bytes(20)}
    packed = zlib.compress(msgpack.encode(block | {"present": bytes(80)} | change))
    body = msgpack.encode({"saved_at": START, "progress": {}, "blocks": [packed]})
    with pytest.raises(ValueError, match="it is damaged"):
        await restore(empty(), msgpack.encode({"version": 1, "crc32": zlib.crc32(body), "body": body}))


async def test_one_from_a_newer_release_or_too_old_is_refused():
    with pytest.raises(ValueError, match="it has format 2"):
        await restore(empty(), msgpack.encode({"version": 2, "body": ["anything"]}))
    with pytest.raises(ValueError, match="older than history"):
        await restore(empty(START + 4 * DAY), (await encode(learned(5), Progress()))[0])


async def test_a_stored_checkpoint_of_format_1_opens():
    """It holds a day of `web` at half a core, 2 cores for its first two hours; its pod web-1; and one start-up."""
    parts = msgpack.decode(STORED.read_bytes())
    history = await restored(parts, empty(1_800_000_000))
    assert len(parts) == PARTS
    assert (await restore(history, parts[0])).progress == Progress(1_800_000_000, {"startups": (1.7e9, 1.8e9)})
    assert history.estimate(web := replica("web", 5)) == (500, GIB, "history", (3000, 90, "history"))
    assert history.summary(web)[0, PEAK] == 2000
    assert history.seconds_known(web) == 24 * HOUR
    assert history.estimate(replica("web", 1))[:2] == (250, 7 * GIB)
