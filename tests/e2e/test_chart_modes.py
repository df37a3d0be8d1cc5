"""Installs each mode with Helm, then runs its pod under the chart's own service account."""

import json

import msgspec
import pytest
import requests
import trustme
import yaml
from kubernetes.aio.config import incluster_config

from loadaware.base.kube.client import KubeApi
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.eviction.protection import HOT_TAINT
from tests.support.chart import CHART, Release, helm
from tests.support.daemon import run_loadaware, with_patience
from tests.support.objects import node, node_score, pod
from tests.support.waiting import wait_for

NAMESPACE = Release.namespace


@pytest.fixture
def release(control_plane, exporter, tmp_path):
    # The stock scheduler prefers `busy`, whose pods ask for nothing; by load, `idle` is the better node.
    tenant = pod("tenant", cpu="4", memory="16Gi", node="idle", running_since=1)
    control_plane.create_all([node("busy"), node("idle"), tenant])
    exporter.set("busy", cpu=0.7, mem=0.7)
    exporter.set("idle", cpu=0.1, mem=0.1)
    return Release(control_plane, tmp_path)


@pytest.fixture
def install(release, control_plane, prometheus):
    def install(values, *flags, run=True):
        if run:
            values = {"source": {"prometheus": prometheus.url}, "extraArgs": ["--poll-interval=0.5s"]} | values
        release.apply(values, *flags)
        # The namespace admits a pod only if it meets the restricted Pod Security Standard.
        replica = {"metadata": {"name": "replica"}, "spec": release.template()["spec"]}
        control_plane.request("POST", control_plane.path("Pod", namespace=NAMESPACE), replica, dryRun="All")
        return release.start_replica() if run else None

    return install


def wait_for_scores(control_plane):
    def written():
        status = (control_plane.get("NodeScore", "default", NAMESPACE) or {}).get("status", {})
        # 70% and 10% of capacity are, on average over CPU and memory, 77% and 11% of allocatable.
        assert status.get("resourceNodeScore", {}).items() >= {"busy": 23, "idle": 89}.items(), status
        return True

    wait_for(written)


def secret(name, files):
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "stringData": files,
    }


def any_schema_crd(group, kind, plural):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def test_it_installs_with_no_values_on_a_bare_cluster(install, control_plane):
    control_plane.delete_crd()
    helm("lint", "--strict", CHART, values={})
    install({}, run=False)
    assert control_plane.list("NodeScore") == []
    assert control_plane.get("PodDisruptionBudget", "loadaware", NAMESPACE)


def test_a_cold_start_places_its_backlog_by_load_and_steers_no_unlabelled_pod(release, control_plane, prometheus):
    values = {"source": {"prometheus": prometheus.url}, "extraArgs": ["--poll-interval=0.5s"], "eviction": "enforce"}
    release.apply(values | {"config": {"eviction": {"taint": True}, "history": {"enabled": False}}})
    control_plane.create_all([node("hot"), *(pod(f"opted-in-{each}", scheduler="loadaware") for each in range(20))])
    prometheus.exporter.set("hot", cpu=0.99, mem=0.5)
    prometheus.wait_for_scrape()
    replica = release.start_replica()
    assert replica.ready_before_scheduler
    assert "hot" not in control_plane.wait_until_bound(21).values()
    wait_for_scores(control_plane)

    def sound():
        doctor = replica.exec("doctor")
        assert doctor.returncode == 0 and "renews its Lease" in doctor.stdout, doctor.stdout + doctor.stderr
        return doctor.stdout

    assert "the API server reaches the webhook" in wait_for(sound)
    assert control_plane.create(pod("left-alone"))["spec"]["schedulerName"] == "default-scheduler"
    leases = {lease["metadata"]["name"] for lease in control_plane.list("Lease", NAMESPACE)}
    assert leases == {"loadaware", "loadaware-scheduler"}
    assert control_plane.get("Lease", "kube-scheduler", "kube-system") is None
    replica.assert_never_refused()


def test_a_bad_configuration_reaches_only_the_new_replicas(release, prometheus):
    values = {"source": {"prometheus": prometheus.url}, "mode": "scores"}
    release.apply(values)
    old = release.template()
    release.apply(values | {"config": {"eviction": {"evictLocalStorge": True}}})
    with pytest.raises(RuntimeError, match="did you mean evictLocalStorage"):
        release.start_replica()
    assert release.start_replica(old).daemon.running


def test_one_upgrade_changes_the_thresholds_of_a_default_that_the_daemon_made(release, control_plane):
    release.apply({})
    earlier = {"weight": 1, "evictThreshold": 0.9}
    control_plane.create(node_score(namespace=NAMESPACE, cpu=earlier, mem=earlier))
    batch = {"nodeSelector": "pool in (a,b)", "maxNodes": 40, "cpu": {}}
    for cpu in (0.7, 0.75):
        pools = {"default": {"cpu": {"evictThreshold": cpu}, "mem": {"weight": 2}}, "batch": batch}
        release.apply({"nodeScores": pools})
        stored = {score["metadata"]["name"]: score for score in control_plane.list("NodeScore")}
        assert {name: score["spec"] for name, score in stored.items()} == {
            "default": {
                "cpu": {"weight": 1, "evictThreshold": cpu},
                "mem": {"weight": 2, "evictThreshold": DEFAULT_THRESHOLDS["memory"]},
            },
            "batch": {"cpu": {"weight": 1, "evictThreshold": DEFAULT_THRESHOLDS["cpu"]}},
        }
    marks = {"loadaware.io/node-selector": "pool in (a,b)", "loadaware.io/max-nodes": "40"}
    assert stored["batch"]["metadata"]["annotations"].items() >= marks.items()


def test_the_right_to_take_taints_off_lasts_as_long_as_a_taint_does(release, control_plane):
    def may_patch_nodes():
        rules = release.get("ClusterRole", "loadaware:loadaware")["rules"]
        return any(rule["resources"] == ["nodes"] and "patch" in rule["verbs"] for rule in rules)

    release.apply({"mode": "scores", "eviction": "enforce", "config": {"eviction": {"taint": True}}})
    control_plane.patch("Node", "busy", {"spec": {"taints": [msgspec.to_builtins(HOT_TAINT)]}})
    release.apply({"mode": "scores"})
    assert may_patch_nodes()
    control_plane.patch("Node", "busy", {"spec": {"taints": None}})
    release.apply({"mode": "scores"})
    assert not may_patch_nodes()


def test_your_own_scheduler_calls_the_extender_over_mutual_tls(install, control_plane, tmp_path):
    authority = trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("kube-scheduler")
    files = {"ca.crt": authority.cert_pem, "tls.crt": server.cert_chain_pems[0], "tls.key": server.private_key_pem}
    control_plane.create(secret("tls", {name: pem.bytes().decode() for name, pem in files.items()}))
    ca_file, client_file = tmp_path / "ca.pem", tmp_path / "client.pem"
    authority.cert_pem.write_to_path(ca_file)
    client.private_key_and_cert_chain_pem.write_to_path(client_file)

    replica = install({"mode": "extender", "extender": {"tlsSecretName": "tls"}})
    url = f"https://{replica.extender_address}"
    tls = ["--ca-file", ca_file, "--cert-file", client_file, "--key-file", client_file]
    configuration = yaml.safe_load(run_loadaware("scheduler-config", "--url", url, *tls).stdout)
    control_plane.start_scheduler(with_patience(configuration))
    wait_for_scores(control_plane)
    control_plane.create(pod("web"))
    assert control_plane.wait_until_bound(2)["web"] == "idle"
    with pytest.raises(requests.ConnectionError):
        requests.post(f"{url}/extender/prioritize", json={}, verify=ca_file, timeout=60)
    replica.assert_never_refused()


def test_scores_only_with_all_monitoring_and_the_plugins_that_watch(install, control_plane):
    for kind in ("ServiceMonitor", "PrometheusRule", "Prometheus"):
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        control_plane.install_crd(any_schema_crd("monitoring.coreos.com", kind, plural))
    # As kube-prometheus-stack makes it.
    stack = {"matchLabels": {"release": "stack"}}
    selectors = {"serviceMonitorSelector": stack, "ruleSelector": stack}
    selectors |= {"serviceMonitorNamespaceSelector": {}, "ruleNamespaceSelector": {}}
    server = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "metadata": {"name": "main"}}
    control_plane.create(server | {"spec": selectors})
    everything = {key: {"enabled": True} for key in ("serviceMonitor", "alerts", "networkPolicy")}
    everything["alerts"]["labels"] = {"release": "stack"}
    readers = ["Coscheduling", "NodeResourceTopologyMatch", "PreemptionToleration", "WorkloadPolicy"]
    config = {"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": name} for name in readers]}}}]}
    replica = install({"mode": "scores", "config": config} | everything)
    wait_for_scores(control_plane)
    assert all(
        control_plane.get(kind, "loadaware", NAMESPACE)
        for kind in ("ServiceMonitor", "PrometheusRule", "NetworkPolicy")
    )
    assert replica.scheduler is None
    findings = json.loads(replica.exec("doctor", "-o", "json").stdout)["findings"]
    assert [(each["ok"], each["fix"]) for each in findings if each["check"] == "monitoring"] == [
        (False, 'For default/main, set the value serviceMonitor.labels to {"release":"stack"}.'),
        (True, ""),
    ]
    replica.assert_never_refused()


def test_observing_has_the_rights_that_it_needs(install, control_plane):
    replica = install({"mode": "observe"})
    wait_for_scores(control_plane)
    report = replica.exec("observed", "--url", replica.url)
    assert report.returncode == 0 and replica.scheduler is None, report.stdout + report.stderr
    replica.assert_never_refused()


def test_watcher_only(install, control_plane, prometheus):
    control_plane.create(secret("access", {"token": "unchecked"}))
    source = {"prometheus": prometheus.url, "secretName": "access", "tokenKey": "token"}
    replica = install({"mode": "watcher", "source": source})

    def nodes():
        reply = requests.get(f"{replica.url}/watcher", timeout=60)
        return reply.ok and set(reply.json()["data"]["NodeMetricsMap"]) == {"busy", "idle"}

    wait_for(nodes)
    assert control_plane.list("NodeScore") == []
    replica.assert_never_refused()


async def test_in_a_pod_the_mounted_token_is_used(control_plane, tmp_path, monkeypatch):
    """The one part of a pod's surroundings that `LocalPod` replaces."""
    kubeconfig = yaml.safe_load(control_plane.kubeconfig_for("mounted").read_text())
    (tmp_path / "token").write_text(kubeconfig["users"][0]["user"]["token"])
    (tmp_path / "namespace").write_text("default")
    monkeypatch.setattr("loadaware.base.kube.access.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(control_plane.ca_file))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", control_plane.url.rpartition(":")[2])
    kube = await KubeApi.connect(None)
    try:
        who = await kube.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    finally:
        await kube.close()
    assert b"system:serviceaccount:default:mounted" in who
