"""The image and the chart on two real kubelets. The host's load shows as the guests', so leave the machine alone."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import requests

from tests.node import build
from tests.node.cluster import API_NODE_PORT, WEBHOOK_NODE_PORT, two_nodes
from tests.node.guest import PROMETHEUS
from tests.support import objects
from tests.support.chart import CHART, helm
from tests.support.programs import program
from tests.support.waiting import wait_for

# A kubelet signs its own certificate.
pytestmark = [pytest.mark.timeout(3600), pytest.mark.filterwarnings("ignore:Unverified HTTPS request")]

HOT, COOL, NAMESPACE = "node-1", "node-2", "shop"
REPLICAS = "app.kubernetes.io/instance=loadaware"
THRESHOLD = 0.8
BURN = 0.35
BURNER = ["busybox", "sh", "-c", "while :; do :; done"]


def values(webhook_address):
    return {
        "image": {"repository": build.PRODUCT, "tag": build.TAG, "pullPolicy": "Never"},
        "scheduler": {"image": {"repository": build.SCHEDULER, "tag": build.SCHEDULER_TAG}},
        "replicas": 1,
        "nodeSelector": {"kubernetes.io/hostname": HOT},
        "source": {"prometheus": "http://{}:{}".format(*PROMETHEUS)},
        "steering": {"url": f"https://{webhook_address}", "timeoutSeconds": 10},
        "eviction": "enforce",
        "capacity": "enforce",
        "nodeScores": {"default": {"cpu": {"evictThreshold": THRESHOLD}, "maxNodes": 2}},
        "config": {
            "capacity": {"image": f"{build.BUSYBOX}:{build.TAG}"},
            "evictAfter": "1m",
            "metricProvider": {"rateRange": "1m"},
            "history": {"interval": "1m", "lookback": "1d"},
            "eviction": {"minPodAge": "1m", "cooldown": "1m", "labelSelector": "movable=true"},
        },
    }


def workload(name, replicas, command=None, limits=None):
    deployment = objects.deployment(name, replicas, "10m", "8Mi", namespace=NAMESPACE, limits=limits)
    spec = deployment["spec"]["template"]["spec"]
    spec["terminationGracePeriodSeconds"] = 1
    spec["containers"][0] |= objects.present(image=f"{build.BUSYBOX}:{build.TAG}", command=command)
    return deployment


def node_ports():
    ports = {"http": API_NODE_PORT, "webhook": WEBHOOK_NODE_PORT}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "from-the-host", "namespace": "loadaware"},
        "spec": {
            "type": "NodePort",
            "selector": {"app.kubernetes.io/name": "loadaware"},
            "ports": [
                {"name": name, "port": port, "nodePort": port, "targetPort": name} for name, port in ports.items()
            ],
        },
    }


@pytest.fixture
def cluster(tmp_path):
    with two_nodes(tmp_path) as running:
        yield running
        for pod in running.api.list("Pod", "loadaware", labelSelector=REPLICAS):
            print(running.guests[0].logs("loadaware", pod["metadata"]["name"], "loadaware")[-6000:])


def test_a_hot_node_is_avoided_and_then_relieved(cluster):
    api, first, began = cluster.api, cluster.guests[0], time.monotonic()

    def step(what, condition, timeout=600):
        result = wait_for(condition, timeout, what, interval=5)
        print(f"{time.monotonic() - began:4.0f} s  {what}: {result}", flush=True)
        return result

    def ask(path, body=None):
        try:
            url, token = f"http://{first.address(API_NODE_PORT)}{path}", {"Authorization": f"Bearer {api.token}"}
            reply = requests.request("POST" if body else "GET", url, json=body, headers=token, timeout=30)
        except requests.RequestException as error:
            raise AssertionError(error) from None
        assert reply.ok, reply.text
        return reply.json()

    def kubectl(*arguments):
        """Gives the exit status and all output. The plugin is found beside this Python."""
        path = [str(Path(program("kubectl")).parent), str(Path(sys.executable).parent), os.environ["PATH"]]
        environment = os.environ | {"PATH": os.pathsep.join(path), "KUBECONFIG": str(api.kubeconfig)}
        done = subprocess.run(["kubectl", *arguments], env=environment, capture_output=True, text=True, timeout=600)
        return done.returncode, done.stdout + done.stderr

    def cpu():
        return {node["name"]: node["cpu"] for node in ask("/api/v1/nodes")["nodes"] if node["state"] == "fresh"}

    def running(app, count):
        pods = [
            pod
            for pod in api.list("Pod", NAMESPACE, labelSelector=f"app={app}")
            if "deletionTimestamp" not in pod["metadata"]
        ]
        assert [pod["status"]["phase"] for pod in pods] == ["Running"] * count, [pod["status"] for pod in pods]
        return sorted((pod["spec"]["nodeName"], pod["spec"]["schedulerName"]) for pod in pods)

    def steered():
        probe = objects.pod("probe", namespace=NAMESPACE)
        return (
            api.request("POST", api.path("Pod", namespace=NAMESPACE), probe, dryRun="All")["spec"]["schedulerName"]
            == "loadaware"
        )

    options = ("--namespace=loadaware", "--create-namespace", f"--kubeconfig={api.kubeconfig}")
    helm("install", "loadaware", CHART, *options, values=values(first.address(WEBHOOK_NODE_PORT)))
    api.create(node_ports())
    api.create_namespace(NAMESPACE, {"loadaware.io/steer": "true"})
    step("the chart is ready", lambda: api.get("Deployment", "loadaware", "loadaware")["status"].get("readyReplicas"))
    step("the webhook steers", steered)
    step("both nodes have fresh load", lambda: len(use := cpu()) == 2 and use)

    api.patch("Node", COOL, {"spec": {"unschedulable": True}})
    api.create(workload("burner", 2, BURNER, {"cpu": str(BURN)}))
    assert step("the burners run", lambda: running("burner", 2)) == [(HOT, "loadaware")] * 2
    api.patch("Node", COOL, {"spec": {"unschedulable": False}})
    hot = step("one node is hot", lambda: (use := cpu()).get(HOT, 0) > THRESHOLD and use)
    assert hot[COOL] < THRESHOLD - BURN

    api.create(workload("web", 3))
    assert step("a labelled Deployment lands", lambda: running("web", 3)) == [(COOL, "loadaware")] * 3

    burners = api.list("Pod", NAMESPACE, labelSelector="app=burner")

    def learned():
        estimate = ask("/api/v1/explain", {"pod": burners[0]})["estimate"]
        assert estimate["source"] == "history" and BURN / 2 < estimate["cpuCores"] < BURN * 1.2, estimate
        return estimate

    step("history has learned the burner", learned)

    # Only now may eviction act, so that the steps above see a hot node.
    for pod in burners:
        api.patch("Pod", pod["metadata"]["name"], {"metadata": {"labels": {"movable": "true"}}}, NAMESPACE)

    def moved():
        report = ask("/api/v1/evictions")
        assert any(each["landedOn"] for each in report["recent"]), report
        return report["recent"]

    assert [(each["node"], each["landedOn"]) for each in step("a burner is moved", moved)] == [(HOT, COOL)]
    assert step("its replacement runs", lambda: running("burner", 2)) == [(HOT, "loadaware"), (COOL, "loadaware")]
    cooled = step("the node has cooled", lambda: (use := cpu()).get(HOT, 1) < THRESHOLD and use)
    assert cooled[COOL] < THRESHOLD
    (replica,) = api.list("Pod", "loadaware", labelSelector=REPLICAS)
    assert [container["restartCount"] for container in replica["status"]["containerStatuses"]] == [0, 0]

    def floor_is_held():
        (held,) = api.list("Deployment", "loadaware", labelSelector="loadaware.io/placeholder")
        pods = api.list("Pod", "loadaware", labelSelector="loadaware.io/placeholder")
        nodes = sorted({pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"})
        assert len(nodes) == held["spec"]["replicas"] > 0, pods
        return nodes

    step("the placeholders run, one to a node", floor_is_held)

    # What follows starts more Pythons under emulation, which need the burners' CPU.
    api.delete("Deployment", "burner", NAMESPACE)
    tenant = api.list("Pod", NAMESPACE, labelSelector="app=web")[0]["metadata"]["name"]
    fetch = ("exec", "-n", NAMESPACE, tenant, "--", "busybox", "wget", "-qO-")
    daemon = f"http://{replica['status']['podIP']}:2020"
    assert kubectl(*fetch, f"{daemon}/healthz")[0] == 0
    assert "401" in kubectl(*fetch, f"{daemon}/api/v1/nodes")[1]

    status, top = kubectl("loadaware", "top")
    assert status == 0 and HOT in top and COOL in top, top
    doctor = kubectl("loadaware", "doctor")[1]
    print(doctor)
    assert "the API server reaches the webhook" in doctor and "a daemon answers" in doctor

    api.patch("Deployment", "loadaware", {"spec": {"replicas": 2}}, "loadaware")
    step(
        "a follower is ready",
        lambda: api.get("Deployment", "loadaware", "loadaware")["status"].get("readyReplicas") == 2,
    )
    pods = api.list("Pod", "loadaware", labelSelector=REPLICAS)
    (follower,) = (pod for pod in pods if pod["metadata"]["uid"] != replica["metadata"]["uid"])

    def ask_follower(path):
        header = f"--header=Authorization: Bearer {api.token}"
        status, output = kubectl(*fetch, header, f"http://{follower['status']['podIP']}:2020{path}")
        assert status == 0, output
        return json.loads(output)

    # The leader answers these only if the follower proves to it that it is a replica.
    assert [ask_follower(f"/api/v1/findings{end}")["leader"] for end in ("", "/leader")] == [False, True]
    assert [(past["node"], past["landedOn"]) for past in ask_follower("/api/v1/evictions")["recent"]] == [(HOT, COOL)]
