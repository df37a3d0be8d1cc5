"""The service against sources that fail, and against metrics-server, which cannot run without kubelets."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from loadaware.base.kube.errors import KubeError
from loadaware.core.history.owners import Census
from loadaware.core.history.periods import SAMPLES
from loadaware.daemon.learning.backlog import Backlog
from loadaware.daemon.learning.intake import learn, make_up_for_starvation
from loadaware.daemon.learning.learner import Learner
from loadaware.daemon.learning.telemetry import Telemetry
from loadaware.sim.demo.api_server import SimulatedApi
from loadaware.usage import meter
from loadaware.usage.samples import Reading, Samples
from tests.support import objects
from tests.support.learning import learning_job
from tests.support.workloads import DAY, GIB, HOUR, remember, replica, run
from tests.support.world import World
from watcher.providers import SourceError
from watcher.providers.prometheus_api import LabelledSeries

WEB = "default/StatefulSet/web"


class Source:
    """Stands for Prometheus and for the API server."""

    def __init__(self):
        self.down = False
        self.most_steps = 1000
        self.has_series = True
        self.prefix = "web"
        self.cores = 1.0
        self.pod_metrics = KubeError("no such API", status=404)

    async def series(self, query, end, start=None, step=0):
        if start is None:
            return []
        times = np.arange(start, end + 1, step)
        if self.down or len(times) > self.most_steps:
            raise SourceError("too many samples")
        found = LabelledSeries({"namespace": "default", "prefix": self.prefix}, times, np.full(len(times), self.cores))
        return [found] if self.has_series else []

    async def close(self):
        pass

    async def request(self, method, path, timeout):
        assert path == "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods"
        if isinstance(self.pod_metrics, Exception):
            raise self.pod_metrics
        return self.pod_metrics


@pytest.fixture
def source(monkeypatch):
    source = Source()
    monkeypatch.setattr(meter, "PrometheusClient", lambda _: source)
    return source


@asynccontextmanager
async def running(source, provider="Prometheus"):
    config = {"metricProvider": {"type": provider}, "pollInterval": "2ms", "history": {"lookback": "1d", "interval": 1}}
    world = World(config)
    world.add_node("a")
    for number in range(4):
        run(world, "web", "a", number)
    parts = SimpleNamespace(history=world.placer.context.history, registry=CollectorRegistry())
    reader = meter.PodMeter(world.config.settings.metric_provider, source, 120)
    learner = Learner(parts.history, reader, None, parts.registry)
    feeder = learning_job(world, learner, SimulatedApi(), parts.registry)
    task = asyncio.create_task(feeder.run())
    try:
        yield world, parts, feeder
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


def samples(history):
    return history.periods.summaries[history.periods.find(WEB), 0, SAMPLES]


def failing(feeder):
    return [finding.message for finding in feeder.findings() if not finding.ok]


async def test_a_piece_that_is_too_large_is_read_in_halves(source):
    source.most_steps = 40
    async with running(source) as (_, parts, feeder):
        await until(lambda: parts.registry.get_sample_value("loadaware_history_backfill_ratio") == 1)
        assert parts.registry.get_sample_value("loadaware_history_read_failures_total") >= 4
        assert samples(parts.history) == pytest.approx(DAY, abs=1500)
        assert not failing(feeder)


async def test_a_fault_in_learning_is_reported_and_does_not_stop_the_daemon(source):
    source.cores = "a bug"
    async with running(source) as (_, parts, feeder):
        await until(lambda: failing(feeder))
        assert failing(feeder)[0].startswith("learning failed: ")
        source.cores = 1.0
        await until(lambda: samples(parts.history) and not failing(feeder))


def test_startups_that_cannot_be_read_do_not_hold_up_the_past_use():
    world, census = World({"history": {"lookback": "1d"}}), Census()
    backlog, read = Backlog(world.config.settings.history), 0
    for _ in range(4):
        backlog.extend_to(world.now, census)
        if (first := backlog.reads.popleft()).subject == "startups":
            backlog.retry(first)
        else:
            read += len(first.piece.times) * first.piece.step
        world.now += 300
    assert read == pytest.approx(DAY, abs=1500)


async def test_the_samples_of_an_outage_are_read_afterwards(source):
    async with running(source) as (world, parts, feeder):
        await until(lambda: parts.registry.get_sample_value("loadaware_history_backfill_ratio") == 1)
        source.down = True
        await until(lambda: failing(feeder))
        assert failing(feeder) == ["cannot read pods' use: too many samples"]
        world.advance(20 * HOUR)
        await until(lambda: samples(parts.history) < 10 * HOUR)
        source.down = False
        await until(lambda: samples(parts.history) >= DAY - 3000)
        assert not failing(feeder)


@pytest.mark.parametrize("provider", ["Prometheus", "KubernetesMetricsServer", "SignalFx"])
async def test_learns_from_metrics_server_when_the_source_has_no_pod_series(source, provider):
    def item(name, age, *cpu):
        containers = [{"usage": {"cpu": each, "memory": "1Gi"}} for each in cpu]
        return {"metadata": {"name": name}, "timestamp": objects.timestamp(World().now - age), "containers": containers}

    items = [item("web-0", 10, "250000000n", "750m"), item("web-1", 10, "2"), item("web-2", 900, "9")]
    source.has_series = False
    source.pod_metrics = json.dumps({"items": [*items, item("web-3", 10, "much"), item("gone", 10, "9")]}).encode()
    async with running(source, provider) as (_, parts, _):
        await until(lambda: samples(parts.history))
        assert parts.history.estimate(replica("web", 7))[:3] == (1500, 1.5 * GIB, "history")
        await until(lambda: parts.history.estimate(replica("web", 1))[:3] == (2000, GIB, "history"))


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (KubeError("no such API", status=404), "estimates come from requests and limits"),
        (KubeError("pods is forbidden", status=403), "pods is forbidden"),
        (b"<html>\xff", "not a list of pod metrics"),
    ],
)
async def test_with_no_source_estimates_are_requests_and_the_finding_says_why(source, reply, message):
    source.pod_metrics = reply
    async with running(source, "KubernetesMetricsServer") as (_, parts, feeder):
        await until(lambda: list(feeder.findings()))
        assert [(each.ok, message in each.message) for each in feeder.findings()] == [(False, True)]
        assert parts.registry.get_sample_value("loadaware_history_silent") == 1
        assert parts.history.estimate(replica("web")).source == "requests"


async def test_series_that_match_no_running_pod_are_a_fault_until_they_do(source):
    source.prefix = "of-another-cluster"
    async with running(source) as (_, parts, feeder):
        await until(lambda: failing(feeder))
        assert "such as default/?/of-another-cluster, match 0 of the 4 running pods" in failing(feeder)[0]
        figures = ("loadaware_history_silent", "loadaware_history_coverage_ratio")
        assert list(map(parts.registry.get_sample_value, figures)) == [1, 0]
        source.prefix = "web"
        await until(lambda: not failing(feeder))
        assert list(map(parts.registry.get_sample_value, figures)) == [0, 1]


async def test_silence_is_no_fault_while_no_pod_has_run_for_long(source):
    async with running(source, "KubernetesMetricsServer") as (world, _, feeder):
        for number in range(4):
            world.cluster.set_pod(replica("web", number, node="a", running_since=world.now - 30))
        await until(lambda: list(feeder.findings()))
        assert not failing(feeder)


async def test_use_on_a_saturated_node_raises_a_forecast_but_does_not_lower_it(source):
    async def millicores_after(cores, node_use):
        source.cores = cores
        world.advance(1)
        world.measure("a", cpu=node_use, memory=0.1)
        enough = samples(parts.history) + 2
        await until(lambda: samples(parts.history) >= enough)
        return parts.history.estimate(replica("web")).cpu

    source.cores = 0.2
    async with running(source) as (world, parts, _):
        await until(lambda: parts.registry.get_sample_value("loadaware_history_backfill_ratio") == 1)
        assert await millicores_after(0.075, 1.06) == 200
        assert await millicores_after(0.5, 1.06) == 500
        assert await millicores_after(0.075, 0.6) == 75


@pytest.mark.parametrize(("peers_cores", "millicores"), [(None, 500), (0.2, 200)])
async def test_a_member_that_is_first_seen_starved_keeps_its_forecast(peers_cores, millicores):
    world, census = World(), Census()
    world.add_node("a")
    history = remember(world, **({"web": peers_cores} if peers_cores else {"other": 1}))
    census.add(member := run(world, "web", "a", cpu="500m"))
    reading = Reading(*(Samples([world.now], [name], np.array([[[75.0], [GIB]]])) for name in (WEB, member.key)))

    await make_up_for_starvation(history, census, reading, [[("default", "web-0")]])
    await learn(history, reading)
    history.refresh()

    assert history.basis(member).startswith("history of the pod default/web-0")
    assert history.estimate(member).cpu == millicores


async def test_only_the_largest_namespaces_have_series_of_their_own():
    world, registry = World(), CollectorRegistry()
    history, numbers = world.placer.context.history, np.arange(1, 104)
    world.add_node("a")
    for number in numbers:
        run(world, "web", "a", namespace=f"team-{number}", cpu=f"{2 * number}")
    run(world, "unknown", "a", namespace="team-103")
    world.cluster.set_pod(replica("web", 1, namespace="team-103"))
    history.observe(world.now, [f"team-{n}/StatefulSet/web" for n in numbers], numbers * 1000.0, numbers * 1.0)
    history.refresh()
    await Telemetry(history, registry).publish_namespaces()
    use, requests = (
        {each.labels["workload_namespace"]: each.value for each in family.samples if each.labels["resource"] == "cpu"}
        for family in registry.collect()
        if family.name.startswith("loadaware_namespace_")
    )
    assert use == {f"team-{n}": n for n in numbers[3:]} | {"(other)": 1 + 2 + 3}
    assert requests == {namespace: 2 * cores for namespace, cores in use.items()}
