import asyncio
import signal
import time

import pytest
import yaml
from prometheus_client import CollectorRegistry

from loadaware.config.loader import load_config
from loadaware.config.placer import build_placer
from loadaware.daemon import reload
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.reload import Reloader, identity_of
from tests.support.policies import enabling

ENFORCE = "eviction:\n  mode: enforce\n"
SELECTOR = "  labelSelector: may-go\n"
HARMLESS = "extender: {margin: 7}\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config.yaml"


@pytest.fixture
async def start(path, monkeypatch):
    monkeypatch.setattr(reload, "_CHECK_INTERVAL", 0.005)
    tasks = []

    def start(text):
        path.write_text(text)
        live = LiveConfig(load_config(path))
        placer = build_placer(live.config, time.time)
        reloader = Reloader(live, placer, CollectorRegistry(), path, identity_of(path), lambda: load_config(path))
        tasks.append(asyncio.create_task(reloader.run()))
        return live, reloader

    yield start
    tasks[0].cancel()


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize(
    ("before", "first_part", "harm"),
    [
        ("{}", ENFORCE, "evict more pods"),
        (HARMLESS + "capacity: {mode: enforce}", HARMLESS, "remove nodes"),
        (ENFORCE + SELECTOR, ENFORCE, "evict more pods"),
        (HARMLESS + yaml.safe_dump(enabling("Coscheduling")), HARMLESS, "release a gang"),
        (HARMLESS + yaml.safe_dump(enabling("PreemptionToleration")), HARMLESS, "be preempted"),
    ],
)
async def test_a_file_written_in_place_does_no_lasting_harm_until_it_is_vouched_for(
    start, path, before, first_part, harm
):
    live, reloader = start("metricProvider: {address: 'http://127.0.0.1:1'}\n" + before.removeprefix("{}"))
    old = live.config
    path.write_text("metricProvider: {address: 'http://127.0.0.1:1'}\n" + first_part)
    await eventually(lambda: any(harm in each.message for each in reloader.findings()))
    assert live.config is old
    signal.raise_signal(signal.SIGHUP)
    await eventually(lambda: live.config is not old)
    assert not list(reloader.findings())


async def test_a_key_that_is_read_only_at_the_start_is_refused_by_name(start, path):
    live, reloader = start("{}")
    path.write_text("extender: {yieldToDefaultScheduler: false}")
    await eventually(lambda: list(reloader.findings()))
    [finding] = reloader.findings()
    assert "a change to extender.yieldToDefaultScheduler needs a restart" in finding.message
    assert live.settings.extender.yield_to_default_scheduler


async def test_a_renamed_file_is_whole_and_eviction_can_be_stopped_in_place(start, path):
    live, _ = start("{}")
    path.with_name("copy").write_text(ENFORCE)
    path.with_name("copy").replace(path)
    await eventually(lambda: live.settings.eviction.mode == "enforce")
    path.write_text("eviction: {mode: 'off'}")
    await eventually(lambda: live.settings.eviction.mode == "off")
