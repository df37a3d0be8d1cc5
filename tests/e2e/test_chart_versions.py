"""The default chart from install to uninstall. `make test-versions` runs this on several releases of Kubernetes."""

import json

import pytest

from tests.support.chart import Release
from tests.support.objects import deployment, node, pod
from tests.support.other_webhooks import claiming_webhooks
from tests.support.programs import KUBERNETES
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_the_default_chart_steers_places_by_load_and_leaves(control_plane, controller_manager, prometheus, tmp_path):
    def scheduler_for(**fields):
        manifest, pods = pod("p", namespace="shop", **fields), control_plane.path("Pod", namespace="shop")
        return control_plane.request("POST", pods, manifest, dryRun="All")["spec"]["schedulerName"]

    def job_pods():
        return control_plane.list("Pod", "shop", labelSelector="app=batch")

    def doctor_passes():
        findings = json.loads(replica.exec("doctor", "-o", "json").stdout)["findings"]
        # No kubelet reports what pods use.
        assert [finding for finding in findings if not finding["ok"] and finding["check"] != "history"] == []
        return [finding["message"] for finding in findings]

    assert control_plane.request("GET", "/version")["gitVersion"].startswith(f"v{KUBERNETES}")
    # By requests, `hot` is the emptier node.
    control_plane.create_all([node("hot"), node("cool"), pod("tenant", "4", "16Gi", node="cool", running_since=1)])
    prometheus.exporter.set("hot", cpu=0.95, mem=0.5)
    prometheus.exporter.set("cool", cpu=0.1, mem=0.1)
    prometheus.wait_for_scrape()
    control_plane.create_namespace("shop", {"loadaware.io/steer": "true"})
    control_plane.delete_crd()
    release = Release(control_plane, tmp_path)
    # No kubelet runs the chart's pods, so they must stay unbound.
    values = {"source": {"prometheus": prometheus.url}, "nodeSelector": {"no": "node"}}
    release.apply(values)
    replica = release.start_replica()
    wait_for(lambda: scheduler_for() == "loadaware")
    assert scheduler_for(limits={"nvidia.com/gpu": "1"}) == "default-scheduler"
    with claiming_webhooks(control_plane, "zzz"):
        wait_for(lambda: scheduler_for(labels={"claim": "zzz"}) == "zzz")

    control_plane.create(deployment("web", 3, namespace="shop"))
    assert set(control_plane.wait_until_bound(3, namespace="shop").values()) == {"cool"}
    wait_for(lambda: release.get("NodeScore", "default")["status"]["resourceNodeScore"].keys() == {"hot", "cool"})
    assert "the API server reaches the webhook" in wait_for(doctor_passes)
    replica.assert_never_refused()

    # These fit nowhere, so they still wait for our scheduler when it is uninstalled.
    template = deployment("batch", 1, "100")["spec"]["template"]
    template["spec"]["restartPolicy"] = "Never"
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "batch", "namespace": "shop"}}
    control_plane.create(job | {"spec": {"parallelism": 6, "backoffLimit": 0, "template": template}})
    wait_for(lambda: [member["spec"]["schedulerName"] for member in job_pods()] == ["loadaware"] * 6)
    replica.daemon.kill()
    replica.scheduler.kill()
    assert release.uninstall().count("deleted") == 6
    wait_for(lambda: [member["spec"]["schedulerName"] for member in job_pods()] == ["default-scheduler"] * 6)
    assert not control_plane.get("Job", "batch", "shop")["status"].get("failed")
