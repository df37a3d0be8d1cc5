"""The real API server calls the chart's webhook, on loopback."""

import asyncio
import base64
import json
import re
import socket
import ssl
import time
from functools import partial
from unittest.mock import AsyncMock

import pytest
import trustme
from aiohttp import web
from prometheus_client import CollectorRegistry

from loadaware.base.changes import Changes
from loadaware.base.kube.client import KubeApi
from loadaware.base.serving import listening
from loadaware.config.steering import WebhookSettings
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.steering.certificate import WebhookCertificate
from loadaware.daemon.tls import expiry_gauge
from loadaware.daemon.waker import WAKE_ANNOTATION, Waker
from loadaware.daemon.watching.watches import Watches
from tests.support.chart import Release
from tests.support.daemon import run_loadaware
from tests.support.objects import deployment, node, pod
from tests.support.other_webhooks import claiming_webhooks
from tests.support.programs import KUBERNETES_MINOR
from tests.support.waiting import wait_for
from tests.support.world import World, as_pod

STEER = "loadaware.io/steer"
OURS, DEFAULT = "loadaware", "default-scheduler"
WEBHOOK = ("MutatingWebhookConfiguration", "loadaware.loadaware")
HOT_TAINT = {"key": "loadaware.io/hot", "value": "true", "effect": "PreferNoSchedule"}


@pytest.fixture
def release(control_plane, tmp_path):
    control_plane.create_all([node("a", cpu=64), node("b", cpu=64)])
    return Release(control_plane, tmp_path)


@pytest.fixture
def values(prometheus):
    # The chart's own pods stay unbound, so the API server has no kubelet to ask for the hook's log.
    return {"source": {"prometheus": prometheus.url}, "nodeSelector": {"no": "node"}}


@pytest.fixture
def scheduler_for(control_plane):
    def ask(namespace, **fields):
        """The scheduler that a new pod would get."""
        manifest, pods = pod("p", namespace=namespace, **fields), control_plane.path("Pod", namespace=namespace)
        return control_plane.request("POST", pods, manifest, dryRun="All")["spec"]["schedulerName"]

    return ask


def test_a_label_steers_and_every_fault_and_the_uninstall_leave_pods_scheduled(
    release, values, control_plane, controller_manager, kubelet, scheduler_for
):
    def roll():
        """The schedulers of a Deployment's new pods, once they are bound."""
        stamp = str(time.time_ns())
        control_plane.apply(deployment("web", 2, namespace="shop", labels={"roll": stamp}))
        control_plane.wait_until_bound(2, labelSelector=f"roll={stamp}")
        return {each["spec"]["schedulerName"] for each in control_plane.list("Pod", labelSelector=f"roll={stamp}")}

    def label(namespace, value):
        control_plane.patch("Namespace", namespace, {"metadata": {"labels": {STEER: value}}})

    def steers(expected):
        wait_for(lambda: scheduler_for("shop") == expected, what=f"new pods to go to {expected}")

    control_plane.start_scheduler()
    control_plane.create_namespace("shop", {STEER: "true"})
    label(release.namespace, "true")
    tainting = {"eviction": "enforce", "config": {"eviction": {"taint": True}}}
    release.apply(values | tainting | {"steering": {"timeoutSeconds": 5}})

    # From nothing: the webhook is registered, and no replica runs.
    own = wait_for(lambda: control_plane.list("Pod", release.namespace))
    assert {each["spec"]["schedulerName"] for each in own} == {DEFAULT}
    assert roll() == {DEFAULT}

    replica = release.start_replica()
    steers(OURS)
    assert roll() == {OURS}
    label("shop", None)
    steers(DEFAULT)
    assert roll() == {DEFAULT}
    label("shop", "true")
    steers(OURS)

    replica.daemon.freeze()
    control_plane.create(pod("while-frozen", namespace="shop", labels={"fault": "daemon"}))
    replica.daemon.kill()
    control_plane.create(pod("while-dead", namespace="shop", labels={"fault": "daemon"}))
    control_plane.wait_until_bound(2, labelSelector="fault=daemon")
    assert {each["spec"]["schedulerName"] for each in control_plane.list("Pod", labelSelector="fault")} == {DEFAULT}
    doctor = replica.exec("doctor")
    assert doctor.returncode == 1 and f"The daemon of the replica {socket.gethostname()} is dead" in doctor.stdout
    replica.daemon.start()
    steers(OURS)

    # These pods are steered, and too large for any node, so they are waiting whenever the scheduler goes.
    control_plane.create(deployment("late", 3, "100", namespace="shop"))
    late = wait_for(lambda: len(found := control_plane.list("Pod", labelSelector="app=late")) == 3 and found)
    assert {each["spec"]["schedulerName"] for each in late} == {OURS}
    assert replica.exec("back-out").stdout.count("its namespace is still steered") == 3
    wait_for(lambda: replica.metric("loadaware_waiting_pods") == 0, what="pods that fit nowhere not to count")
    replica.scheduler.freeze()
    control_plane.create(pod("named", namespace="shop", scheduler=OURS))
    wait_for(lambda: scheduler_for("shop") == DEFAULT, timeout=30)
    wait_for(lambda: replica.metric("loadaware_waiting_pods") == 4)
    assert replica.metric("loadaware_waiting_pods_oldest_seconds") > 5
    control_plane.delete("Pod", "named", "shop")
    wait_for(lambda: replica.exec("back-out", "--dry-run").stdout.count("would delete") == 3)
    assert roll() == {DEFAULT}
    replica.assert_never_refused()

    replica.daemon.kill()
    replica.scheduler.kill()
    control_plane.create(node("large", cpu=400, taints=[HOT_TAINT]))
    assert release.uninstall().count("deleted") == 3
    control_plane.wait_until_bound(3, labelSelector="app=late")
    assert "taints" not in control_plane.get("Node", "large")["spec"]
    assert control_plane.list("Pod", fieldSelector=f"spec.schedulerName={OURS},spec.nodeName=") == []
    assert not [role for role in control_plane.list("ClusterRole") if "loadaware" in role["metadata"]["name"]]


def served_certificate(port):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(("127.0.0.1", port)) as plain, context.wrap_socket(plain) as secured:
        return ssl.DER_cert_to_PEM_cert(secured.getpeercert(binary_form=True))


def test_what_is_left_alone_when_all_is_steered_and_how_the_certificate_is_kept(
    release, values, control_plane, scheduler_for
):
    def bundle():
        return base64.b64decode(release.get(*WEBHOOK)["webhooks"][0]["clientConfig"].get("caBundle", "")).decode()

    def declined():
        return replica.metric("loadaware_steering_reviews_total", result="scheduler_down")

    for name, labels in {"out": {STEER: "false"}, "listed": {STEER: "true"}, "gke-gmp": {}, "kube-system": {}}.items():
        control_plane.create_namespace(name, labels)
    steering = {"namespaces": "all", "excludedNamespaces": ["listed"], "timeoutSeconds": 10}
    values |= {"steering": steering, "config": {"webhook": {"certificateLifetime": "9s"}}}
    # One minor behind the API server, as after an upgrade of the cluster.
    values["scheduler"] = {"image": {"tag": f"v1.{KUBERNETES_MINOR - 1}.0"}}
    release.apply(values)
    replica = release.start_replica()
    wait_for(lambda: scheduler_for("default") == OURS)
    first, declined_at_first = served_certificate(release.webhook_port), declined()

    assert {scheduler_for(namespace) for namespace in ("out", "listed", "gke-gmp", "kube-system")} == {DEFAULT}
    assert scheduler_for("default", labels={STEER: "false"}) == DEFAULT
    assert scheduler_for("default", labels={"app.kubernetes.io/name": "loadaware"}) == DEFAULT
    assert scheduler_for("default", owner=("DaemonSet", "agent")) == DEFAULT
    assert scheduler_for("default", node="a") == DEFAULT
    assert scheduler_for("default", scheduler="volcano") == "volcano"
    assert scheduler_for("default", limits={"nvidia.com/gpumem": "3000"}) == DEFAULT
    assert scheduler_for("default", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]) == DEFAULT
    reviews = partial(replica.metric, "loadaware_steering_reviews_total")
    assert reviews(result="exempt") + reviews(result="unplaceable") == 0, "matchConditions spare them the call"
    assert scheduler_for("default", resources={"requests": {"memory": "1Gi"}}) == DEFAULT

    # Other webhooks, which skip a pod that has a scheduler, get their pods whether they come before ours or after.
    with claiming_webhooks(control_plane, "aaa", "zzz"):
        for name in ("aaa", "zzz"):
            wait_for(lambda name=name: scheduler_for("default", labels={"claim": name}) == name)
        assert scheduler_for("default") == OURS
        control_plane.create_namespace("claimed", {STEER: "true"})
        claimed = control_plane.create(pod("p", namespace="claimed", labels={"claim": "zzz"}))["metadata"]
        assert (claimed["labels"], claimed.get("annotations")) == ({"claim": "zzz"}, None)
    findings = json.loads(replica.exec("doctor", "-o", "json").stdout)["findings"]
    faults = "\n".join(finding["message"] for finding in findings if not finding["ok"])
    assert re.search(r"namespace claimed are not steered: .* the scheduler zzz", faults)
    assert re.search(r"namespace listed are not steered: .*excludedNamespaces", faults)
    assert "so pods with newer fields, such as pod-level resources, are not steered" in faults

    # An upgrade leaves what the daemon wrote, and a tool that takes it out does no lasting harm.
    release.apply(values)
    assert bundle() and release.get("Secret", "loadaware-webhook")["data"]
    removal = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    control_plane.request(
        "PATCH", control_plane.path(*WEBHOOK), removal, {"Content-Type": "application/json-patch+json"}
    )
    wait_for(bundle)

    replica.scheduler.kill()
    wait_for(lambda: scheduler_for("default") == DEFAULT and declined() > declined_at_first, timeout=30)
    wait_for(lambda: served_certificate(release.webhook_port) != first, what="a renewal")
    before = declined()
    wait_for(lambda: served_certificate(release.webhook_port) in bundle())
    wait_for(lambda: scheduler_for("default") and declined() > before, what="a call after the renewal")
    assert "PRIVATE KEY" not in replica.daemon.log()
    replica.assert_never_refused()


def test_a_secret_of_the_users_own_is_served_and_followed_and_never_written(release, values, control_plane):
    def store(host):
        authority = trustme.CA()
        issued = authority.issue_cert(host)
        files = {"ca.crt": authority.cert_pem, "tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
        metadata = {"name": "own", "namespace": release.namespace}
        data = {name: base64.b64encode(pem.bytes()).decode() for name, pem in files.items()}
        return control_plane.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})

    def webhook_finding():
        findings = json.loads(replica.exec("doctor", "-o", "json").stdout)["findings"]
        return next(each for each in findings if each["check"] == "webhook")

    store("misnamed.test")
    release.apply(values | {"steering": {"tlsSecretName": "own", "timeoutSeconds": 10}})
    template = release.template()
    # The scheduler plays no part here.
    del template["spec"]["initContainers"], template["spec"]["containers"][1]
    replica = release.start_replica(template)
    wait_for(lambda: "the webhook's certificate is valid until" in replica.daemon.log())
    assert not webhook_finding()["ok"]
    stored = store("127.0.0.1")
    wait_for(lambda: webhook_finding()["ok"])
    assert release.get("Secret", "own") == stored
    assert release.get("Secret", "loadaware-webhook") is None


async def test_replicas_that_start_together_agree_on_one_certificate_for_the_service(control_plane):
    # With no rules, the API server never calls this Service.
    entry = {"name": "steer.loadaware.io", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    entry["clientConfig"] = {"service": {"name": "loadaware", "namespace": "ops"}}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": WEBHOOK[0], "metadata": {"name": "loadaware"}}
    control_plane.create(head | {"webhooks": [entry]})
    control_plane.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "loadaware-webhook"}})
    kube = await KubeApi.connect(control_plane.kubeconfig)
    settings = WebhookSettings(listen="127.0.0.1:0", issue_certificate=True)
    replicas = [WebhookCertificate(settings, kube, Watches(kube), "default", expiry_gauge(None)) for _ in range(3)]
    tasks = [asyncio.create_task(each.run()) for each in replicas]
    try:
        await asyncio.to_thread(
            wait_for, lambda: all([each.ok for each in one.findings()] == [True] for one in replicas)
        )
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await kube.close()
    bundle = base64.b64decode(control_plane.get(WEBHOOK[0], "loadaware")["webhooks"][0]["clientConfig"]["caBundle"])
    trust = ssl.create_default_context(cadata=bundle.decode())
    assert bundle.count(b"BEGIN") == 1
    for replica in replicas:
        async with listening(web.Application(), "127.0.0.1", 0, ssl_context=replica.context) as port:
            _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust, server_hostname="loadaware.ops.svc")
            writer.close()
            await writer.wait_closed()


async def test_the_default_rights_suffice_to_wake_a_pod_that_has_yielded(release, values, control_plane):
    release.apply(values)
    waiting = as_pod(control_plane.create(pod("p", scheduler=OURS)))
    kube = await KubeApi.connect(control_plane.kubeconfig_for("loadaware", release.namespace))
    world = World()
    waker = Waker(LiveConfig(world.config), world.placer, AsyncMock(polls=Changes()), kube, CollectorRegistry())
    job = asyncio.create_task(waker.run())

    async def woken():
        waker.wake(waiting)
        return await asyncio.to_thread(lambda: control_plane.get("Pod", "p")["metadata"].get("annotations"))

    try:
        # The API server takes a moment to learn of new roles.
        async with asyncio.timeout(60):
            while not (annotations := await woken()):
                await asyncio.sleep(0.05)
        assert list(annotations) == [WAKE_ANNOTATION]
    finally:
        job.cancel()
        await asyncio.wait([job])
        await kube.close()


def test_back_out_deletes_only_unbound_pods_that_would_come_back_to_the_default_scheduler(control_plane):
    def controller(kind, name, scheduler=DEFAULT, **spec):
        manifest = deployment(name, scheduler=scheduler) | {"kind": kind}
        if kind == "Job":
            template = manifest["spec"]["template"]
            template["spec"]["restartPolicy"] = "Never"
            manifest |= {"apiVersion": "batch/v1", "spec": {"template": template, **spec}}
        return control_plane.create(manifest)

    replica_set = controller("ReplicaSet", "web")
    owners = {
        "replica": replica_set,
        "member": controller("StatefulSet", "db"),
        "retried": controller("Job", "retries"),
        "opted-in": controller("ReplicaSet", "named", OURS),
        "orphan": ("ReplicaSet", "gone"),
        "step": ("Workflow", "nightly"),
        "bare": None,
    }
    control_plane.create_all([pod(name, scheduler=OURS, owner=owner) for name, owner in owners.items()])
    control_plane.create(pod("bound", scheduler=OURS, owner=replica_set, node="a"))
    control_plane.create(pod("not-ours", owner=replica_set))

    control_plane.create_namespace("other")
    control_plane.create(pod("elsewhere", namespace="other", scheduler=OURS))

    def back_out(*flags):
        result = run_loadaware(
            "back-out", "--kubeconfig", control_plane.kubeconfig, "-n", "default", "-o", "json", *flags
        )
        actions = {each["pod"].removeprefix("default/"): each["action"] for each in json.loads(result.stdout)["pods"]}
        return actions, {each["metadata"]["name"] for each in control_plane.list("Pod")}

    replaced, everything = {"replica", "member", "retried"}, {*owners, "bound", "not-ours", "elsewhere"}
    left = dict.fromkeys(owners, "left")
    assert back_out("--dry-run") == (left | dict.fromkeys(replaced, "would delete"), everything)
    assert back_out() == (left | dict.fromkeys(replaced, "deleted"), everything - replaced)


def test_back_out_spends_none_of_a_jobs_retries(release, values, control_plane, controller_manager):
    def pods():
        return {member["metadata"]["uid"] for member in control_plane.list("Pod", "default")}

    release.apply(values)
    template = deployment("batch")["spec"]["template"]
    template["spec"]["restartPolicy"] = "Never"
    spec = {"parallelism": 6, "backoffLimit": 0, "template": template}
    with claiming_webhooks(control_plane, OURS):
        template["metadata"]["labels"]["claim"] = OURS
        probe, path = pod("p", labels={"claim": OURS}), control_plane.path("Pod")
        wait_for(lambda: control_plane.request("POST", path, probe, dryRun="All")["spec"]["schedulerName"] == OURS)
        control_plane.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "batch"}, "spec": spec})
        wait_for(lambda: len(pods()) == 6)
        # As a person, and then with the chart's rights.
        for kubeconfig in (control_plane.kubeconfig, control_plane.kubeconfig_for("loadaware", release.namespace)):
            before = pods()
            assert run_loadaware("back-out", "--kubeconfig", kubeconfig).stdout.count("deleted") == 6
            wait_for(lambda before=before: len(pods() - before) == 6)
    status = control_plane.get("Job", "batch")["status"]
    assert not (status.get("failed") or status.get("conditions") or status.get("uncountedTerminatedPods"))
