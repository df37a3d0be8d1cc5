"""History outlives its replicas, as the chart installs them, with metrics-server as the source."""

import time

import pytest
import requests

from tests.support import objects
from tests.support.chart import Release
from tests.support.daemon import LEASE_SECONDS
from tests.support.waiting import wait_for

GIB, SAVED = 2**30, "loadaware_history_checkpoint_timestamp_seconds"
VALUES = {
    "mode": "scores",
    "extraArgs": ["--poll-interval=0.5s", f"--leader-lease-duration={LEASE_SECONDS}s", "--stale-after=10m"],
    "config": {"history": {"interval": "1s"}},
}


def serve_metrics_api(api):
    """metrics-server needs kubelets. A CRD gives the same routes, behind the real API server's RBAC."""
    for plural, kind, scope in (("nodes", "NodeMetrics", "Cluster"), ("pods", "PodMetrics", "Namespaced")):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        annotations = {"api-approved.kubernetes.io": "unapproved, for a test"}
        version = {"name": "v1beta1", "served": True, "storage": True, "schema": schema}
        spec = {"group": "metrics.k8s.io", "names": {"plural": plural, "kind": kind}, "scope": scope}
        api.create(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.metrics.k8s.io", "annotations": annotations},
                "spec": spec | {"versions": [version]},
            }
        )


def report(api, kind, name, **fields):
    path = "/apis/metrics.k8s.io/v1beta1/" + ("nodes" if kind == "NodeMetrics" else "namespaces/default/pods")
    body = {"apiVersion": "metrics.k8s.io/v1beta1", "kind": kind, "metadata": {"name": name}, "window": "20s"}

    def stored():
        reply = requests.patch(
            f"{api.url}{path}/{name}?fieldManager=test",
            json=body | {"timestamp": objects.timestamp()} | fields,
            headers={"Authorization": f"Bearer {api.token}", "Content-Type": "application/apply-patch+yaml"},
            verify=api.ca_file,
            timeout=60,
        )
        return reply.ok

    wait_for(stored, what=f"the {kind} API")


def cache(number, **fields):
    owner, labels = ("ReplicaSet", "cache-6d4b9c7f8d"), {"pod-template-hash": "6d4b9c7f8d"}
    return objects.pod(f"cache-6d4b9c7f8d-x000{number}", memory="128Mi", owner=owner, labels=labels, **fields)


def explain(replica):
    return requests.post(f"{replica.url}/api/v1/explain", json={"pod": cache(1)}, timeout=60).json()


@pytest.fixture
def api(control_plane):
    serve_metrics_api(control_plane)
    yield control_plane
    for plural in ("nodes", "pods"):
        control_plane.delete_crd(f"{plural}.metrics.k8s.io")


def test_an_estimate_survives_a_failover_an_upgrade_a_restart_and_a_kill(api, tmp_path):
    # `tight` has idle CPUs and 6.1 GiB free, so it is the better node for a pod of 128 MiB.
    for name, cores, used in (("tight", "100m", "26522Mi"), ("roomy", "5500m", "8Gi")):
        api.create(objects.node(name, 8, "32Gi"))
        report(api, "NodeMetrics", name, usage={"cpu": cores, "memory": used})
    api.create(running := cache(0, node="roomy", running_since=time.time() - 3600))

    def use(*memory):
        containers = [{"name": "main", "usage": {"cpu": "500m", "memory": size}} for size in memory]
        report(api, "PodMetrics", running["metadata"]["name"], containers=containers)

    def assert_remembered(replica):
        explained = explain(replica)
        assert explained["estimate"] == {"cpuCores": 0.5, "memoryBytes": 7 * GIB, "source": "history"}
        assert (explained["pick"], explained["historySeconds"] > 0) == ("roomy", True)
        replica.assert_never_refused()

    use("1Gi")
    release = Release(api, tmp_path)
    release.apply(VALUES)
    first = release.start_replica()
    saved_at = wait_for(lambda: first.metric(SAVED))

    # No checkpoint has this yet. From here on the source has nothing, so it can only come from the leader.
    use("7Gi")
    wait_for(lambda: explain(first)["estimate"]["memoryBytes"] == 7 * GIB)
    use()
    second = release.start_replica()
    in_use = {"workload_namespace": "default", "resource": "memory"}
    wait_for(lambda: "loadaware_namespace_use{" in requests.get(f"{second.url}/metrics", timeout=60).text)
    wait_for(lambda: second.metric("loadaware_namespace_use", **in_use) == 7 * GIB)
    assert first.metric(SAVED) == saved_at
    first.daemon.kill()
    wait_for(lambda: second.metric("loadaware_leader") == 1)
    assert_remembered(second)

    before = release.get("Secret", "loadaware-history-0")["data"]
    release.apply(VALUES | {"replicas": 3})
    assert release.get("Secret", "loadaware-history-0")["data"] == before
    assert second.daemon.stop() == 0
    third = release.start_replica()
    assert_remembered(third)
    third.daemon.kill()
    assert_remembered(release.start_replica())
