"""Start-ups, members and releases, with the real scheduler and a real Prometheus behind a query front end.

One daemon serves all tests. Each test has nodes of its own, which its pods select.
"""

import time
from collections import Counter

import pytest

from tests.support import objects
from tests.support.cadvisor import MIB, container, merged
from tests.support.daemon import Daemon
from tests.support.managed import ThanosProxy
from tests.support.process import Process
from tests.support.prometheus import CPU, Exporter, Prometheus, samples, series
from tests.support.waiting import wait_for

NOW, HOUR, GIB = int(time.time()), 3600, 2**30
SERVICES = 20
# By pool: each node's share of its 16 cores and of its 64 GiB.
NEW_NODE_BESIDE_FOUR = [(0.01, 0.1), *[(0.35, 0.1)] * 4]
POOLS = {
    "seen": NEW_NODE_BESIDE_FOUR,
    "settled": NEW_NODE_BESIDE_FOUR,
    "unknown": NEW_NODE_BESIDE_FOUR,
    "java": [(0.1, 0.1)],
    "db": [(0.05, 0.5), (0.72, 0.3)],
    "rollback": [((2 + 6 * 0.8) / 16, 0.1)] * 8,
    "busy": [(1.06, 0.1)],
}
# The name of an earlier pod, and then the next one's name, controller and labels.
RUNS = {
    "canary-5f7b8d6c9b-x2k4p": (
        "canary-6cf78c66c5-bcdfg",
        ("ReplicaSet", "canary-6cf78c66c5"),
        {"rollouts-pod-template-hash": "6cf78c66c5"},
    ),
    "legacy-3-x2k4p": ("legacy-4-bcdfg", ("ReplicationController", "legacy-4"), {}),
    "migrate-7xk2q-x2k4p": ("migrate-hjklm-bcdfg", ("Job", "migrate-hjklm"), {}),
    "etl-7xk2q-train-1335831723": ("etl-hjklm-train-933488787", ("Workflow", "etl-hjklm"), {}),
    "pi-8f3a2b9c0d1e4f57-driver": ("pi-00c1a2b9c0d1e4f5-driver", None, {"spark-role": "driver"}),
}


def started(pod, ago, burst, settled, seconds):
    began = NOW - ago
    return container(pod, lambda at: burst if at < began + 120 else settled, seconds, end=began + seconds, step=30)


def running(pod, cores, **more):
    """For hours. Its counter is of a pod that is old."""
    history = container(pod, cores, 4 * HOUR, end=NOW, **more)
    return {key: [(at, value + 1e5 * ("cpu" in key)) for at, value in points] for key, points in history.items()}


def past():
    def busy(at):
        return at > NOW - HOUR

    return merged(
        *(started(f"seen{n}-5f7b8d6c9b-x2k4p", 2 * HOUR + n, 2, 0.1, 1800) for n in range(SERVICES)),
        *(running(f"settled{n}-5f7b8d6c9b-x2k4p", 0.1) for n in range(SERVICES)),
        *(started(f"java-5f7b8d6c{n}b-x2k4p", (n - 3) * HOUR + 77 * n, 3, 0.25, 1800) for n in range(4, 9)),
        *(running(f"db-{n}", 0.5, size=size * GIB) for n, size in enumerate((2, 24, 2, 2))),
        running("web-5f7b8d6c9b-x2k4p", 1),
        running("starved-5f7b8d6c9b-x2k4p", lambda at: 0.075 if busy(at) else 0.2, node="busy-0"),
        {series(CPU, instance="busy-0", job="past"): samples(lambda at: 1 if busy(at) else 0.5, 4 * HOUR, end=NOW)},
        *(container(name, 1.5, 1200, end=NOW - 2 * HOUR) for name in RUNS),
    )


def replica(deployment, pool, number=0, revision="6d4b9c7f8d", **fields):
    owner, labels = f"{deployment}-{revision}", {"pod-template-hash": revision, "pool": pool}
    fields |= {"owner": ("ReplicaSet", owner), "labels": labels, "nodeSelector": {"pool": pool}}
    return objects.pod(f"{owner}-x{number:04}", **fields)


@pytest.fixture(scope="module")
def api(_worker_control_plane):
    _worker_control_plane.reset()
    _worker_control_plane.install_crd()
    return _worker_control_plane


@pytest.fixture(scope="module")
def daemon(api, tmp_path_factory):
    directory, earlier = tmp_path_factory.mktemp("workloads"), len(Process.every)
    with Exporter() as exporter, ThanosProxy(Prometheus(directory, exporter, history=past()).url) as source:
        for pool, nodes in POOLS.items():
            for number, (cpu, memory) in enumerate(nodes):
                api.create(objects.node(f"{pool}-{number}", 16, "64Gi", labels={"pool": pool}))
                # The exporter's shares are of capacity, which is larger.
                exporter.set(f"{pool}-{number}", cpu / 1.0625, memory / 1.125)
        api.create(replica("starved", "busy", node="busy-0", running_since=NOW - 4 * HOUR, cpu="10m"))
        daemon = Daemon(directory, api, source.url, config={"history": {"lookback": "1d", "interval": "3s"}})
        daemon.start_scheduler()
        daemon.wait_until_fresh(sum(map(len, POOLS.values())))
        wait_for(lambda: daemon.metric("loadaware_history_backfill_ratio") == 1)
        yield daemon
    for process in Process.every[earlier:]:
        process.kill()


def explain(daemon, pod):
    return daemon.post("/api/v1/explain", {"pod": pod}).json()


def load_with_holds(daemon, pool):
    """Shares of CPU by node."""
    explained = explain(daemon, objects.pod("probe", cpu="1m"))["nodes"]
    return {node["name"]: node["projectedCpu"] for node in explained if node["name"].startswith(f"{pool}-")}


def schedule(api, pool, pods):
    api.create_all(pods)
    return api.wait_until_bound(len(pods), labelSelector=f"pool={pool}")


@pytest.mark.parametrize(("pool", "limits"), [("seen", None), ("settled", {"cpu": "2"}), ("unknown", {"cpu": "2"})])
def test_services_that_burn_two_cores_at_start_do_not_swamp_a_new_node(api, daemon, pool, limits):
    """History has seen them start, knows only their settled use, or does not know them."""
    placed = schedule(api, pool, [replica(f"{pool}{n}", pool, limits=limits) for n in range(SERVICES)])
    count = Counter(placed.values())
    # All on the new node would be 251%, and perfectly level 78%.
    assert max(use + count[f"{pool}-{n}"] * 2 / 16 for n, (use, _) in enumerate(POOLS[pool])) < 0.9


def test_a_startup_is_learned_from_earlier_rollouts_and_held_while_it_lasts(api, daemon):
    estimate = explain(daemon, pod := replica("java", "java"))["estimate"]
    assert estimate["startup"] == {
        "cpuCores": pytest.approx(3),
        "seconds": pytest.approx(120, abs=30),
        "source": "history",
    }
    schedule(api, "java", [pod])
    wait_for(lambda: load_with_holds(daemon, "java") == {"java-0": pytest.approx(0.1 + 3 / 16, abs=0.005)})
    # Found three minutes old, another pod has only its settled use held.
    api.create(replica("java", "java", 1, node="java-0", running_since=time.time() - 180))
    wait_for(lambda: 3.01 < (load_with_holds(daemon, "java")["java-0"] - 0.1) * 16 < 3.3)


def test_a_statefulsets_member_is_sized_by_its_own_past(api, daemon):
    def member(number):
        fields = {"owner": ("StatefulSet", "db"), "labels": {"pool": "db"}, "nodeSelector": {"pool": "db"}}
        return objects.pod(f"db-{number}", **fields)

    sizes = [explain(daemon, member(number))["estimate"]["memoryBytes"] / GIB for number in (0, 1, 4)]
    assert sizes == [2, 24, 7.5]
    # The mean would fit the node with idle CPUs, at 62% of its memory. This member would take it to 88%.
    assert explain(daemon, member(4))["nodes"][0]["name"] == "db-0"
    assert schedule(api, "db", [member(1)]) == {"db-1": "db-1"}


def test_load_with_holds_stays_true_when_a_rollout_is_rolled_back_after_four_minutes(api, daemon):
    """Each node has two cores of other load, and its five-minute rate shows four fifths of its six new pods."""

    def assert_true_load():
        loads = load_with_holds(daemon, "rollback")
        assert sum(loads.values()) / 8 == pytest.approx(0.5, abs=0.05)
        return True

    began = time.time() - 240
    release = [replica("web", "rollback", n, node=f"rollback-{n % 8}", running_since=began) for n in range(48)]
    api.create_all(release)
    wait_for(assert_true_load)
    for pod in release:
        api.delete("Pod", pod["metadata"]["name"])
    schedule(api, "rollback", [replica("web", "rollback", n, "5f7b8d6c9b") for n in range(48)])
    # The daemon sees pods in order, so it has seen all of the above once it counts this one.
    api.create(objects.pod("marker", cpu="16", node="busy-0"))
    wait_for(lambda: load_with_holds(daemon, "busy")["busy-0"] > 1.5)
    assert_true_load()


@pytest.mark.parametrize(("name", "owner", "labels"), RUNS.values())
def test_history_carries_over_to_the_next_release_or_run(daemon, name, owner, labels):
    estimate = explain(daemon, objects.pod(name, owner=owner, labels=labels))["estimate"]
    assert estimate == {"cpuCores": pytest.approx(1.5), "memoryBytes": 100 * MIB, "source": "history"}


def test_an_hour_on_a_saturated_node_does_not_lower_the_forecast(daemon):
    wait_for(lambda: explain(daemon, replica("starved", "busy"))["estimate"]["cpuCores"] == pytest.approx(0.2, rel=0.1))


def test_each_namespaces_use_is_set_against_its_requests(daemon):
    figures = (
        daemon.metric(f"loadaware_namespace_{name}", workload_namespace="default", resource="memory")
        for name in ("use", "requests")
    )
    use, requests = figures
    assert use / requests == pytest.approx(100 / 128)
