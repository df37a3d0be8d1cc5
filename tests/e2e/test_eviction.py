"""Eviction with the real API server, controller manager, scheduler and Prometheus."""

import base64
import json
import ssl
import subprocess
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from loadaware.eviction.protection import OPT_IN
from tests.support import objects, programs
from tests.support.daemon import run_loadaware
from tests.support.eviction import (
    GIB,
    HotCluster,
    budget,
    export_usage,
    planned,
    reconfigure,
    report,
    wait_for_passes,
    wait_for_stop,
)
from tests.support.waiting import wait_for

FLAGS = HotCluster.FLAGS
OURS = {"key": "loadaware.io/hot", "value": "true", "effect": "PreferNoSchedule"}
THEIRS = {"key": "theirs", "effect": "PreferNoSchedule", "timeAdded": "2024-01-01T00:00:00Z"}


@pytest.fixture
def cluster(control_plane, exporter, prometheus):
    yield HotCluster(control_plane, exporter, prometheus)
    exporter.clear()


def reasons_of_events(api):
    return {(event["involvedObject"]["kind"], event["reason"]) for event in api.list("Event")}


def test_a_hot_node_sheds_pods_within_their_budget_until_it_is_cool(
    cluster, start_daemon, controller_manager, kubelet, exporter
):
    api = cluster.api
    # Packing prefers the source, which is the fullest node, so only the ledger keeps the replacements off it.
    packing = {
        "plugins": {"multiPoint": {"disabled": [{"name": "*"}]}, "score": {"enabled": [{"name": "TargetLoadPacking"}]}},
        "pluginConfig": [{"name": "TargetLoadPacking", "args": {"targetUtilization": 90}}],
    }
    # A query whose text shows no smoothing, so that relief is due in the very next sample.
    instant = {"address": cluster.prometheus.url, "queries": {"cpu": "node_use"}}
    config = {"profiles": [packing], "metricProvider": instant, "eviction": {"minPodAge": "1s", "cooldown": "2s"}}
    idle = {"hot": 0.22, "b": 0.1, "c": 0.1}
    measured = set()

    def pods_by_node():
        """Also plays the kubelets' cAdvisor."""
        placed = api.placements()
        for name in placed.keys() - measured:
            export_usage(exporter, name, 0.15)
            measured.add(name)
        return Counter(placed.values())

    for node in idle:
        exporter.set_series(
            "node_use", lambda _, n=node: (idle[n] + 0.15 * pods_by_node()[n]) / objects.RESERVED["cpu"], instance=node
        )
    for node in "bc":
        api.patch("Node", node, {"spec": {"unschedulable": True}})
    daemon = start_daemon(*FLAGS, "--eviction=enforce", config=config)
    daemon.start_scheduler()
    api.create(budget("web", "web", maxUnavailable=1))
    # This takes the place of the scheduler's default spreading, which would keep the replacements off the source too.
    no_spread = [{"topologyKey": "none", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}]
    api.create(objects.deployment("web", 5, topologySpreadConstraints=no_spread))
    wait_for(lambda: pods_by_node()["hot"] == 5)
    wait_for(lambda: "no destination" in report(daemon)["nodes"][0]["summary"] if report(daemon)["nodes"] else None)

    # Two must go, and the budget allows one at a time. While the first replacement does not start, none follows.
    kubelet.ignore = lambda pod: "deletionTimestamp" not in pod["metadata"]
    for node in "bc":
        api.patch("Node", node, {"spec": {"unschedulable": False}})
    wait_for(lambda: (counts := pods_by_node())["hot"] == 4 and sum(counts.values()) == 5)
    wait_for(lambda: [each["state"] for each in report(daemon)["recent"]] == ["still-hot"])
    wait_for_passes(daemon)
    assert {pod["reason"] for pod in report(daemon)["nodes"][0]["pods"]} == {"disruption budget"}
    assert pods_by_node()["hot"] == 4

    kubelet.ignore = lambda pod: False
    (waiting,) = (name for name, node in api.placements().items() if node != "hot")
    api.patch("Pod", waiting, {"metadata": {"annotations": {"nudge": "the kubelet"}}})
    wait_for(lambda: (counts := pods_by_node())["hot"] == 3 and sum(counts.values()) == 5)
    wait_for(lambda: [each["state"] for each in report(daemon)["recent"]] == ["cooled", "still-hot"])
    wait_for_passes(daemon)
    final = report(daemon)
    assert (final["nodes"], final["backoffs"], pods_by_node()["hot"]) == ([], [], 3)
    assert all(each["landedOn"] in "bc" for each in final["recent"])
    assert (
        daemon.metric("loadaware_evictions_total") == daemon.metric("loadaware_evictions_total", result="evicted") == 2
    )
    assert {("Pod", "EvictedFromHotNode"), ("Node", "EvictedFromHotNode"), ("Node", "NodeCooled")} <= reasons_of_events(
        api
    )
    described = subprocess.check_output(
        [programs.program("kubectl"), "--kubeconfig", api.kubeconfig, "describe", "deployment", "web"], text=True
    )
    assert "EvictedFromHotNode" in described
    assert "loadaware.io/evict" in described
    assert "admits pods up to 100%" in final["warnings"][0]


def test_dry_run_writes_nothing_and_names_the_pods_that_enforce_then_evicts(cluster, start_daemon):
    api = cluster.api
    cluster.add_pods()
    cluster.heat()
    daemon = start_daemon(*FLAGS, config={"eviction": {"taint": True}})

    def everything():
        return [api.list(kind) for kind in ("Pod", "Node", "Event")], api.get("ConfigMap", "loadaware-evictions")

    before = everything()
    victims = wait_for(lambda: planned(daemon))
    wait_for_passes(daemon)
    assert everything() == before
    assert [pod["cpu"] for pod in victims] == pytest.approx([0.06, 0.06], abs=0.01)

    table = run_loadaware("evict", "--url", daemon.url).stdout
    assert "hot (pool default; cpu 85% -> 73%, threshold 75%): 2 to evict" in table
    assert (table.count(" evict "), table.count("not needed")) == (2, 8)
    assert json.loads(run_loadaware("evict", "--url", daemon.url, "-o", "json").stdout)["mode"] == "dry-run"

    # Measured rates differ in their last digits, so only the deletion cost makes the choice among equals certain.
    for name in ("web-3", "web-7"):
        api.patch("Pod", name, {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}})
    wait_for(lambda: sorted(pod["pod"] for pod in planned(daemon)) == ["default/web-3", "default/web-7"])
    reconfigure(daemon, "eviction: {mode: enforce}")
    wait_for(lambda: len(cluster.evicted()) >= 2)
    wait_for_passes(daemon)
    assert cluster.evicted() == ["web-3", "web-7"]

    daemon.restart()
    wait_for(lambda: [node["summary"].split()[0] for node in report(daemon)["nodes"]] == ["waiting"])
    wait_for_passes(daemon)
    assert cluster.evicted() == ["web-3", "web-7"]


def test_a_429_is_recorded_and_another_victim_goes(cluster, start_daemon):
    api = cluster.api
    cluster.add_pods("guarded", 2, 0.2)
    cluster.add_pods("plain", 2, 0.3)
    # It seems to allow a disruption, but the API server refuses while the controller has not seen this generation.
    api.create(budget("guard", "guarded", minAvailable=1))
    status = {"disruptionsAllowed": 1, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2}
    api.patch("PodDisruptionBudget", "guard", {"status": status}, "default", "status")
    cluster.heat()
    daemon = start_daemon(*FLAGS, "--eviction=enforce")
    wait_for(cluster.evicted)
    wait_for_passes(daemon)
    assert [name[:-2] for name in cluster.evicted()] == ["plain"]
    assert daemon.metric("loadaware_evictions_total", result="budget") == 1
    assert [each["workload"] for each in report(daemon)["backoffs"]] == ["default/ReplicaSet/guarded"]
    assert ("Pod", "EvictionBlocked") in reasons_of_events(api)


class Migrating(BaseHTTPRequestHandler):
    """KubeVirt's admission webhook: it starts a live migration, and refuses the eviction with 429."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        self.server.migrating.add(request["name"])
        status = {"code": 429, "message": f'Eviction triggered evacuation of VMI "default/{request["name"]}"'}
        response = {"uid": request["uid"], "allowed": False, "status": status}
        self.send_response(200)
        body = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def migrating(control_plane):
    """The names of the pods whose migration was started."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Migrating) as server:
        server.socket, server.migrating = context.wrap_socket(server.socket, server_side=True), set()
        threading.Thread(target=server.serve_forever).start()
        bundle = base64.b64encode(authority.cert_pem.bytes()).decode()
        webhook = {
            "name": "eviction-interceptor.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": bundle},
            "rules": [{"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"]}],
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
        try:
            control_plane.create(kind | {"metadata": {"name": "migrating"}, "webhooks": [webhook]})
            yield server.migrating
        finally:
            server.shutdown()


def test_a_migration_that_a_webhook_starts_counts_as_an_eviction(migrating, cluster, start_daemon):
    cluster.add_pods()
    cluster.heat()
    daemon = start_daemon(*FLAGS, "--eviction=enforce", config={"eviction": {"cooldown": "1s"}})
    wait_for(lambda: len(migrating) >= 2)
    wait_for_passes(daemon, 6)
    assert len(migrating) == daemon.metric("loadaware_evictions_total", result="handed-over") == 2


def test_a_leak_is_named_and_restarted_and_its_neighbours_stay(cluster, start_daemon):
    began = time.time()
    cluster.add_pods("steady", 6, 0.01, uses=4 * GIB, memory="3Gi")
    cluster.add_pods("leaker", 1, 0.01, uses=lambda now: (64 + (now - began) / 2) * GIB, annotations={OPT_IN: "true"})
    for node, share in (("hot", 1.03), ("b", 0.4), ("c", 0.4)):
        cluster.exporter.set(node, 0.2, share / objects.RESERVED["memory"])
    # Pods are sampled five times in this, and each sample should be of a new scrape.
    daemon = start_daemon("--evict-after=4s", "--stale-after=20s", "--eviction=enforce")
    wait_for(cluster.evicted)
    wait_for_passes(daemon)
    assert cluster.evicted() == ["leaker-0"]
    assert {("Pod", "MemoryLeak"), ("ReplicaSet", "EvictedFromHotNode")} <= reasons_of_events(cluster.api)
    assert daemon.metric("loadaware_eviction_leaking_pods", workload_namespace="default") == 1
    assert "Leak: default/leaker-0: its memory has grown by" in run_loadaware("evict", "--url", daemon.url).stdout


def test_the_taint_follows_the_heat_and_leaves_other_taints_alone(cluster, start_daemon):
    api = cluster.api
    api.patch("Node", "hot", {"spec": {"taints": [THEIRS]}})

    def wait_for_taints(*expected):
        wait_for(lambda: api.get("Node", "hot")["spec"]["taints"] == list(expected), what=f"the taints {expected}")

    cluster.heat()
    daemon = start_daemon(
        "--evict-after=1s", "--stale-after=4s", "--eviction=enforce", config="eviction: {taint: true}"
    )
    wait_for_taints(THEIRS, OURS)
    wait_for(lambda: daemon.metric("loadaware_eviction_stuck") == 1, what="a hot node with nothing to evict to alert")
    cluster.heat(0.5)
    wait_for_taints(THEIRS)
    cluster.heat()
    wait_for_taints(THEIRS, OURS)
    cluster.exporter.clear()
    wait_for_taints(THEIRS)
    wait_for_stop(daemon, "stale-metrics")

    daemon.kill()
    api.patch("Node", "hot", {"spec": {"taints": [OURS, THEIRS]}})
    turned_off = start_daemon("--eviction=off")
    wait_for_taints(THEIRS)
    turned_off.kill()

    api.patch("Node", "hot", {"spec": {"taints": [OURS, THEIRS]}})
    api.patch("Node", "b", {"spec": {"taints": [OURS]}})
    assert "from b, hot" in run_loadaware("evict", "--clear-taints", "--kubeconfig", api.kubeconfig).stdout
    assert [node["spec"].get("taints") for node in api.list("Node")] == [None, None, [THEIRS]]


def test_the_follower_keeps_the_replacement_off_the_leaders_source(cluster, start_daemon):
    cluster.add_pods()
    flags = (*FLAGS, "--eviction=enforce", "--leader-elect", "--leader-lease-duration=10m")
    leader = start_daemon(*flags)
    wait_for(lambda: report(leader)["leader"])
    follower = start_daemon(*flags)
    cluster.heat()
    wait_for(lambda: len(cluster.evicted()) == len(report(follower)["recent"]) == 2)
    cluster.heat(0.2)
    wait_for(lambda: follower.nodes()["hot"]["cpu"] < 0.3)

    def refusals(app, age=-1):
        """A replacement is known by being newer than the victim's siblings, and creation times are whole seconds."""
        pod = objects.pod(f"{app}-aged-{age}", owner=("ReplicaSet", app))
        pod["metadata"]["creationTimestamp"] = objects.timestamp(time.time() - age)
        question = {"Pod": pod, "NodeNames": ["hot", "b", "c"]}
        return follower.post("/extender/filter", question).json().get("FailedAndUnresolvableNodes") or {}

    assert refusals("other") == refusals("web", age=3600) == {}
    assert refusals("web") == {"hot": "Eviction: a pod of this workload was just evicted from it"}
    assert follower.metric("loadaware_evictions_total") == 0
    # With no --advertise-address it cannot pass the question on.
    assert ["does not hold the Lease" in str(report(each)["warnings"]) for each in (leader, follower)] == [False, True]
