"""History from a real Prometheus, and placement by it with the real scheduler."""

import time
from functools import partial

import numpy as np
import pytest

from loadaware.core.history.owners import Census
from loadaware.core.history.startups import Startups
from loadaware.usage.pieces import plan_pieces
from loadaware.usage.queries import CPU_SECONDS as CPU
from loadaware.usage.queries import WORKING_SET as MEMORY
from loadaware.usage.samples import has_pod_cgroups, read_prometheus
from loadaware.usage.startups import read_startups
from tests.support import objects
from tests.support.cadvisor import container, merged
from tests.support.daemon import run_loadaware
from tests.support.managed import AzureProxy, GoogleProxy, Proxy, ThanosProxy
from tests.support.prometheus import Prometheus, samples, series
from tests.support.waiting import wait_for
from tests.support.world import as_pod
from watcher.providers.prometheus_api import PrometheusClient
from watcher.settings import ProviderSettings

HOUR, DAY, MIB = 3600, 86400, 2**20


def replica(deployment, suffix, revision="6d4b9c7f8d", **fields):
    owner = f"{deployment}-{revision}"
    return objects.pod(
        f"{owner}-{suffix}", owner=("ReplicaSet", owner), labels={"pod-template-hash": revision}, **fields
    )


def explain(daemon, pod):
    reply = daemon.post("/api/v1/explain", {"pod": pod})
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_workloads_that_peak_together_are_kept_apart_and_others_share(
    control_plane, exporter, prometheus, start_prometheus, start_daemon
):
    now = int(time.time())

    def peak_in(hours):
        return lambda at: 4.0 if (at - now - hours * HOUR) % DAY < 4 * HOUR else 0.2

    history = {}
    for name, hours in (("shop", 4), ("search", 4), ("backup", 16), ("reports", 16)):
        # An earlier rollout, of which no pod is left.
        history |= container(f"{name}-5f7b8d6c9b-x2k4p", peak_in(hours), 2 * DAY, end=now, step=120)
    source = start_prometheus(history=history)

    # Nothing about the present tells the nodes apart, but for a slight lead that points to the wrong node.
    control_plane.create_all([objects.node("a"), objects.node("b")])
    control_plane.create(replica("shop", "bcdfg", node="a", running_since=now - DAY))
    control_plane.create(replica("backup", "bcdfg", node="b", running_since=now - DAY))
    source.exporter.set("a", 0.05, 0.1)
    source.exporter.set("b", 0.10, 0.1)
    daemon = start_daemon(prometheus_url=source.url)
    daemon.start_scheduler()
    daemon.wait_until_fresh(2)
    wait_for(lambda: daemon.metric("loadaware_history_backfill_ratio") == 1)
    assert daemon.metric("loadaware_history_workloads") == 4

    assert explain(daemon, replica("stranger", "bcdfg"))["nodes"][0]["name"] == "a"
    explained = explain(daemon, replica("search", "bcdfg"))
    assert explained["estimate"] == {"cpuCores": pytest.approx(0.2), "memoryBytes": 100 * MIB, "source": "history"}
    assert "history of default/Deployment/search" in explained["nodes"][0]["reasons"]["OverloadRisk"]
    assert explained["historySeconds"] == pytest.approx(2 * DAY, abs=HOUR)

    control_plane.create(replica("search", "bcdfg"))
    control_plane.wait_until_bound(3)
    control_plane.create(replica("reports", "bcdfg"))
    node_of = {pod.partition("-")[0]: node for pod, node in control_plane.wait_until_bound(4).items()}
    assert node_of == {"shop": "a", "reports": "a", "backup": "b", "search": "b"}


def test_learns_as_pods_run_reports_its_error_and_outlives_prometheus(
    control_plane, exporter, prometheus, start_daemon
):
    control_plane.create(objects.node("a"))
    exporter.set("a", 0.3, 0.3)
    pod = replica("web", "bcdfg", cpu="3", node="a", running_since=time.time() - HOUR)
    control_plane.create(pod)
    daemon = start_daemon(config={"history": {"interval": "1s", "lookback": "1d"}})
    assert explain(daemon, replica("web", "hjklm", cpu="3"))["estimate"]["source"] == "requests"
    wait_for(lambda: daemon.metric("loadaware_history_silent") == 1)
    reach = ["--kubeconfig", control_plane.kubeconfig, "--prometheus", prometheus.url]
    told = run_loadaware("doctor", *reach, "--listen", daemon.address, check=False)
    assert (told.returncode, "no pod's use is measured" in told.stdout) == (1, True)
    on_status_page = daemon.get("/api/v1/status").json()["findings"]
    assert [each["ok"] for each in on_status_page if "no pod's use is measured" in each["message"]] == [False]

    began, labels = time.time(), {"namespace": "default", "pod": pod["metadata"]["name"], "container": "main"}
    exporter.set_series(CPU, lambda at: 1.5 * (at - began), **labels)
    exporter.set_series(MEMORY, 64 * MIB, **labels)

    def learned():
        estimate = explain(daemon, replica("web", "hjklm"))["estimate"]
        assert estimate == {"cpuCores": pytest.approx(1.5, rel=0.1), "memoryBytes": 64 * MIB, "source": "history"}
        error = "loadaware_estimate_error_ratio"
        assert daemon.metric(error, resource="cpu", source="history") < 0.1
        assert daemon.metric(error, resource="cpu", source="requests") == pytest.approx(1, rel=0.25)
        return True

    wait_for(learned)
    prometheus.kill()
    wait_for(lambda: daemon.metric("loadaware_history_read_failures_total") >= 2)
    assert daemon.metric("loadaware_findings", check="history") == 1
    assert explain(daemon, replica("web", "hjklm"))["estimate"]["source"] == "history"
    assert daemon.log().count("cannot read pods' use") == 1
    prometheus.start()
    wait_for(lambda: daemon.metric("loadaware_findings", check="history") == 0)


END = int(time.time()) - 60
LABEL = {"label_loadaware_io_workload": "Reports"}
LONG_NAME = "a" * 60


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    def owned(pod, kind, name, **labels):
        key = series("kube_pod_owner", namespace="default", pod=pod, owner_kind=kind, owner_name=name, **labels)
        return {key: samples(1, HOUR, end=END)}

    def ran(pod, cores, seconds=HOUR, end=END, **more):
        return container(pod, cores, seconds, end=end, **more)

    parts = [
        # A rollout in mid-window; a sidecar; the pod's cgroup, its sandbox and a second scrape, none of which count.
        ran("web-5f7b8d6c9b-x2k4p", 1.0, HOUR // 2, END - HOUR // 2 - 120),
        ran("web-6d4b9c7f8d-bcdfg", 0.75, HOUR // 2 + 120),
        ran("web-6d4b9c7f8d-bcdfg", 0.25, HOUR // 2 + 120, container="proxy"),
        ran("web-6d4b9c7f8d-bcdfg", 1.0, container="", image=""),
        ran("web-6d4b9c7f8d-bcdfg", 1.0, container="POD"),
        ran("web-6d4b9c7f8d-bcdfg", 0.75, HOUR // 2 + 120, job="second"),
        ran("web-migrate-x2k4p", 7.0),
        ran("db-0", 1.0),
        ran("db-1", 3.0),
        ran("agent-zzzzz", 0.1),
        ran("nightly-29000000-x2k4p", 5.0),
        ran(f"{LONG_NAME[:58]}x2k4p", 0.3),
        # Only kube-state-metrics, here scraped twice, can tell whose this is.
        ran("executor-of-tuesday", 6.0),
        owned("executor-of-tuesday", "SparkApplication", "etl", owner_is_controller="true"),
        owned("executor-of-tuesday", "SparkApplication", "etl", owner_is_controller="true", job="second"),
        ran("named-by-whim", 0.8),
        {series("kube_pod_labels", namespace="default", pod="named-by-whim", **LABEL): samples(1, HOUR, end=END)},
        ran("api-7c9d8b6f5d-x2k4p", 0.4),
        owned("api-7c9d8b6f5d-x2k4p", "ReplicaSet", "api-7c9d8b6f5d", owner_is_controller="true"),
        ran("db-0", 0.5, namespace="team-z", cluster="east"),
        ran("db-0", 0.6, namespace="team-z", cluster="west"),
        ran("slow-6d4b9c7f8d-bcdfg", 0.5, 2 * HOUR, step=300, cluster="seldom"),
        ran("slow-6d4b9c7f8d-bcdfg", 0.2, 2 * HOUR, step=300, cluster="seldom", container="proxy"),
    ]
    history = {key: points for part in parts for key, points in part.items()}
    with Prometheus(tmp_path_factory.mktemp("archive"), history=history) as prometheus:
        yield prometheus


async def read(source, pods_in=None, **settings):
    census = Census()
    for name, owner in (
        ("db-0", ("StatefulSet", "db")),
        ("agent-bcdfg", ("DaemonSet", "agent")),
        (f"{LONG_NAME[:58]}bcdfg", ("DaemonSet", LONG_NAME)),
    ):
        census.add(as_pod(objects.pod(name, owner=owner)))
    client, found = PrometheusClient(ProviderSettings(address=source.url, **settings)), {}
    try:
        for piece in plan_pieces(pods_in or {}, END - 1, 10, 300):
            answer = (await read_prometheus(client, piece, census)).workloads
            assert not found.keys() & set(answer.names)
            found |= dict(zip(answer.names, answer.use[:, 0].T.tolist(), strict=True))
    finally:
        await client.close()
    return found


@pytest.mark.parametrize(
    ("proxy", "pods_in"),
    [
        (Proxy, {}),
        (Proxy, {"default": 8000, "team-z": 8000}),
        (ThanosProxy, {}),
        (GoogleProxy, {}),
        (AzureProxy, {}),
        (partial(AzureProxy, recase=str.upper), {}),
    ],
)
async def test_series_are_filed_under_their_workloads_with_or_without_kube_state_metrics(archive, proxy, pods_in):
    with proxy(archive.url) as source:
        found = await read(source, pods_in)
    found.pop("default/Deployment/slow", None)
    millicores = {
        "default/Deployment/web": 1000,
        "default/?/web-migrate": 7000,
        "default/StatefulSet/db": 2000,
        "default/DaemonSet/agent": 100,
        "default/CronJob/nightly": 5000,
        f"default/DaemonSet/{LONG_NAME}": 300,
        "default/SparkApplication/etl": 6000,
        "default/Workload/reports": 800,
        "default/Deployment/api": 400,
        "team-z/?/db": 600,
    }
    assert found == {workload: pytest.approx([use] * 10) for workload, use in millicores.items()}


async def test_reads_only_the_named_cluster(archive):
    assert await read(archive, cluster_name="east") == {"team-z/?/db": pytest.approx([500] * 10)}


async def test_copes_with_scrapes_five_minutes_apart(archive):
    assert await read(archive, cluster_name="seldom") == {"default/Deployment/slow": pytest.approx([700] * 10)}


async def test_the_past_is_the_same_from_pods_cgroups_and_coarse_steps_miss_no_peak_of_memory(tmp_path):
    end = END // 1500 * 1500

    def pod(name, cores, seconds, ago=0, size=lambda at: 100 * MIB):
        """With a sidecar, and the cgroup that holds their sum."""
        ran = partial(container, name, seconds=seconds, end=end - ago, step=30)
        whole = ran(lambda at: cores(at) + 0.1, size=lambda at: size(at) + MIB, container="", image="")
        return merged(ran(cores, size=size), ran(0.1, size=MIB, container="proxy"), whole)

    owner = {"namespace": "default", "pod": "on-a-whim", "owner_kind": "Job", "owner_name": "etl"}
    history = merged(
        pod("web-6d4b9c7f8d-bcdfg", lambda at: 0.9, 3 * HOUR, size=lambda at: MIB * (900 if at == end - 2400 else 100)),
        pod("java-6d4b9c7f8d-bcdfg", lambda at: 2.9 if at < end - 2280 else 0.2, 2400),
        # It begins and ends between two steps.
        pod("on-a-whim", lambda at: 1, 300, ago=2400),
        {series("kube_pod_owner", **owner): samples(1, 300, end=end - 2400)},
        container("bare-0", 1, HOUR, end=end, namespace="team-z"),
    )
    with Prometheus(tmp_path, history=history) as prometheus:
        client, pods_in = PrometheusClient(ProviderSettings(address=prometheus.url)), {"default": 8000, "team-z": 8000}
        (piece, without), (fine, _) = (plan_pieces(pods_in, end, steps, step) for steps, step in ((4, 1500), (12, 300)))
        assert [await has_pod_cgroups(client, asked) for asked in (piece, without)] == [True, False]
        for by_cgroup in (True, False):
            found = (await read_prometheus(client, piece, Census(), by_cgroup)).workloads
            cpu, memory = found.use[..., found.names.index("default/Deployment/web")].T
            assert (cpu, memory / MIB) == (pytest.approx([1000] * 4), pytest.approx([101, 101, 901, 101]))
            job = np.nanmax(found.use[..., found.names.index("default/Job/etl")], axis=0)
            assert job == pytest.approx([1100, 101 * MIB], rel=0.1)
            starts = {key: rest async for _, key, *rest in read_startups(client, fine, Census(), Startups(), by_cgroup)}
            assert starts["default/Deployment/java"] == [pytest.approx(3000), pytest.approx(120, abs=30)]
        await client.close()
