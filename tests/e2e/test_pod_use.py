"""What a pod uses, as read from a real Prometheus."""

import asyncio
import math
import time
from functools import partialmethod
from urllib.parse import urlencode

import numpy as np
import pytest

from loadaware.core.history.owners import Census
from loadaware.usage.meter import PodMeter
from loadaware.usage.pieces import plan_pieces
from loadaware.usage.queries import CPU_SECONDS, WORKING_SET
from loadaware.usage.samples import read_prometheus
from tests.support import objects
from tests.support.cadvisor import MIB, container, merged
from tests.support.prometheus import Prometheus, series
from tests.support.world import as_pod
from watcher.providers.prometheus_api import PrometheusClient
from watcher.settings import ProviderSettings

END = int(time.time()) // 3600 * 3600 - 3600


def ran(pod, cores, seconds=900, ago=0, step=15, **more):
    return container(pod, cores, seconds, end=END - ago, step=step, **more)


def counter(pod, value):
    labels = {"namespace": "default", "pod": pod, "container": "main"}
    return {series(CPU_SECONDS, **labels): [(END - 900 + age, value(age)) for age in range(0, 901, 15)]}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    history = merged(
        ran("meshed", 1.0),
        ran("meshed", 1.0, job="second"),
        ran("meshed", 0.5, ago=20, container="proxy"),
        ran("meshed", 0.1, container="POD"),
        ran("meshed", 0.1, container="", image="pause"),
        ran("meshed", 1.7, container="", image=""),
        ran("meshed", 9.0, namespace="other"),
        ran("sandboxed", 2.0, container="", image=""),
        ran("sandboxed", 9.0, container="", image="pause"),
        ran("initialised", 0.3, 120, ago=135, size=200 * MIB, container="init"),
        ran("initialised", 0.05, 120),
        ran("restarted", 1.0, ago=75, id="first"),
        ran("restarted", 1.0, 60, id="second"),
        counter("reset", lambda age: age % 800),
        counter("broken", lambda age: math.nan),
        ran("woken", lambda at: 7.0 * (at >= END - 60)),
        ran("seldom", 2.0, 960, step=120),
        ran("stale", 1.0, ago=200),
    )
    with Prometheus(tmp_path_factory.mktemp("archive"), history=history) as prometheus:
        yield prometheus


@pytest.fixture
async def measure(archive, monkeypatch):
    monkeypatch.setattr(PrometheusClient, "query", partialmethod(PrometheusClient.query, time=END))
    meter = PodMeter(ProviderSettings(address=archive.url), None, 120)
    yield lambda names, window=300: meter.measure([as_pod(objects.pod(name)) for name in names], END, window)
    await meter.close()


async def test_only_containers_that_run_together_are_added_and_each_once(measure):
    expected = {
        "meshed": (1500, 200 * MIB),
        "sandboxed": (2000, 100 * MIB),
        "initialised": (50, 100 * MIB),
        "restarted": (1000, 100 * MIB),
        "reset": (1000, math.nan),
    }
    found = await measure([*expected, "broken", "stale", "absent"])
    assert found == {f"default/{pod}": pytest.approx(use, rel=0.03, nan_ok=True) for pod, use in expected.items()}


@pytest.mark.parametrize(("window", "millicores"), [(300, 1400), (120, 3500), (60, 7000), (3, 7000)])
async def test_cpu_is_averaged_over_the_window_or_a_minute_or_two_samples(measure, window, millicores):
    found = await measure(["woken", "seldom"], window)
    assert found["default/woken"].cpu == pytest.approx(millicores, rel=0.15)
    assert found["default/seldom"].cpu == pytest.approx(2000)


async def test_many_pods_with_long_names_fit_in_urls(measure, monkeypatch):
    query, lengths = PrometheusClient.query, []

    async def noted(self, text):
        lengths.append(len(urlencode({"query": text})))
        return await query(self, text)

    monkeypatch.setattr(PrometheusClient, "query", noted)
    names = ["meshed", *(f"p{n}" for n in range(200)), *(f"{n}.{'x' * 240}" for n in range(5))]
    assert list(await measure(names)) == ["default/meshed"]
    assert max(lengths) < 7500


def random_pod(random, name):
    """Its series, and each container's life: start, end, cores and bytes."""
    scrape, at = int(random.choice([15, 30, 60])), END - 3600 + int(random.integers(1800))
    end = min(at + int(random.choice([200, 400, 1000, 5000])), END)
    history, lives = {}, []

    def run(kind, start, stop, amounts=None):
        cores, size = amounts or (random.uniform(0.05, 2), random.uniform(20, 500) * MIB)
        lives.append((start, stop, cores, size))
        # cAdvisor read each container some seconds before the scrape.
        lag = int(random.integers(min(scrape // 3, 12)))
        times = [at - lag for at in range(-(-start // scrape) * scrape, stop + 1, scrape) if at - lag >= start]
        for job in ("kubelet", "again")[: 1 + len(name) % 2]:
            labels = {"namespace": "default", "pod": name, "container": kind, "id": start, "job": job}
            history[series(CPU_SECONDS, **labels)] = [(at, cores * (at - start)) for at in times]
            history[series(WORKING_SET, **labels)] = [(at, size) for at in times]
        return cores, size

    for number in range(random.integers(3)):
        run(f"init-{number}", at, at := at + int(random.integers(5, 200)))
        at, end = at + 1, min(end + 200, END)
    for number in range(random.integers(3)):
        run(f"sidecar-{number}", at, end)
    restart = int(random.integers(at, end)) if random.random() < 0.4 else end
    amounts = run("app", at, restart)
    if restart < end - 10:
        run("app", restart + 10, end, amounts)
    return history, np.array(lives), scrape


async def test_learned_use_is_within_a_tenth_of_the_truth_for_random_lifetimes(tmp_path):
    random = np.random.default_rng(1)
    pods = {f"p{number}": random_pod(random, f"p{number}") for number in range(150)}
    with Prometheus(tmp_path, history=merged(*(history for history, _, _ in pods.values()))) as prometheus:
        client = PrometheusClient(ProviderSettings(address=prometheus.url))
        [piece] = plan_pieces({}, END, 12, 300)
        learned = (await read_prometheus(client, piece, Census())).workloads
        await client.close()

    running, ended = [], []
    for name, (_, lives, scrape) in pods.items():
        starts, ends = lives[:, :2].T
        use = learned.use[..., learned.names.index(f"default/?/{name}")] / (1000, 1)
        # A rate needs two samples in one window.
        assert np.isfinite(use).all(axis=1).any() or (ends - starts).max() < 4 * scrape, name
        for at, sample in zip(learned.times, use, strict=True):
            # A pod that has ended shows what it last used.
            seconds = np.arange(at - 300, min(at, ends.max()) + 1)[:, None]
            truth = ((starts <= seconds) & (seconds <= ends)) @ lives[:, 2:]
            known = np.isfinite(sample)
            assert (sample[known] <= 1.1 * truth.max(axis=0, initial=0)[known]).all(), (name, at)
            # A change shows after a minute and a half and a scrape.
            last = truth[-(105 + scrape) :]
            if len(last) == 105 + scrape and last.all() and (last == last[-1]).all():
                (ended if ends.max() < at else running).append(sample == pytest.approx(last[-1], rel=0.1))
    print(f"within a tenth: {sum(running)} of {len(running)} running, {sum(ended)} of {len(ended)} ended")
    assert len(running) > 300
    assert all(running)
    # The last sample of a pod may catch only some of its containers, at their first or last scrape.
    assert np.mean(ended) > 0.8


async def test_a_live_init_container_stops_counting_when_it_ends(prometheus, exporter):
    began, meter = time.time(), PodMeter(ProviderSettings(address=prometheus.url), None, 120)

    async def shows(**containers):
        exporter.clear()
        for name, (cores, size) in containers.items():
            labels = {"namespace": "default", "pod": "web", "container": name}
            exporter.set_series(CPU_SECONDS, lambda at, cores=cores: cores * (at - began), **labels)
            exporter.set_series(WORKING_SET, size, **labels)
        expected = pytest.approx(tuple(np.sum(list(containers.values()), axis=0) * (1000, 1)), rel=0.1)
        async with asyncio.timeout(60):
            while (await meter.measure([pod], time.time())).get("default/web") != expected:
                await asyncio.sleep(0.2)

    pod = as_pod(objects.pod("web"))
    exporter.set_series(WORKING_SET, 200, namespace="default", pod="web", container="init")
    prometheus.wait_for_scrape()
    await shows(init=(0.3, 200))
    await shows(app=(0.05, 100), proxy=(0.1, 10))
    await meter.close()
