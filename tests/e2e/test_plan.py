"""`plan` beside a real API server and scheduler, for what controllers and admission do to a pod."""

from collections import Counter

import msgspec
import pytest
import yaml

from loadaware.config.workloads import read_workload
from loadaware.daemon.plan.model import PlanRequest
from tests.support.objects import deployment, node, pod
from tests.support.waiting import wait_for

CONFIG = {"profiles": [{"pluginConfig": [{"name": "Predictor", "args": {"fallBackToRequests": True}}]}]}


def kind(name, metadata, api="v1", **fields):
    return {"apiVersion": api, "kind": name, "metadata": metadata, **fields}


def stateful_set(name, replicas, storage_class, **more):
    claim = {"storageClassName": storage_class, "accessModes": ["ReadWriteOnce"]}
    claim |= {"resources": {"requests": {"storage": "1Gi"}}}
    manifest = deployment(name, replicas, "1") | {"kind": "StatefulSet"}
    manifest["spec"] |= {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}], **more}
    return manifest


def volume(name, zone, storage_class, size="1Gi"):
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]
    spec = {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], "storageClassName": storage_class}
    spec |= {
        "csi": {"driver": "disk", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    return kind("PersistentVolume", {"name": name}, spec=spec)


@pytest.fixture
def plan(control_plane, start_daemon, tmp_path):
    """Two nodes of 10 cores, in the zones a and b. A plan fills each to 80%."""
    control_plane.create_all([node(zone, cpu=10, labels={"zone": zone}) for zone in "ab"])
    daemon = start_daemon(config=CONFIG)

    def ask(manifest):
        (path := tmp_path / "workload.yaml").write_text(yaml.safe_dump(manifest))
        found = read_workload(path)
        asked = PlanRequest(found.pod, found.replicas, "zone", stateful_set=found.stateful_set)
        reply = daemon.post("/api/v1/plan", msgspec.to_builtins(asked)).json()
        return {group["name"]: group["assigned"] for group in reply["groups"] if group["assigned"]}, reply

    wait_for(lambda: daemon.post("/api/v1/plan", {"pod": pod("p")}).status_code == 200)
    return ask


def test_plans_agree_with_admission_and_with_disks(plan, control_plane):
    check_admission(plan, control_plane)
    check_disks(plan, control_plane)


def check_admission(plan, control_plane):
    def limited(namespace, **limits):
        control_plane.create_namespace(namespace)
        metadata = {"name": "rules", "namespace": namespace}
        control_plane.create(kind("LimitRange", metadata, spec={"limits": [{"type": "Container", **limits}]}))
        return metadata

    limited("defaults", defaultRequest={"cpu": "4"})
    assert plan(deployment("web", 9, None, namespace="defaults"))[0] == {"a": 2, "b": 2}
    limited("bounds", min={"cpu": "1"})
    placed, reply = plan(deployment("web", 9, "500m", namespace="bounds"))
    assert not placed and "the LimitRange rules would refuse the pod" in reply["notes"][-1]
    control_plane.create(kind("ResourceQuota", limited("quota"), spec={"hard": {"requests.cpu": "2500m", "pods": "5"}}))
    placed, reply = plan(deployment("web", 9, "1", namespace="quota"))
    assert (placed, reply["doNotFit"]) == ({"a": 1, "b": 1}, 7)
    assert reply["notes"][-1] == "the ResourceQuota rules has requests.cpu for 2 more replicas"

    sandbox = {"handler": "kata", "overhead": {"podFixed": {"cpu": "1"}}, "scheduling": {"nodeSelector": {"zone": "b"}}}
    control_plane.create(kind("RuntimeClass", {"name": "kata"}, "node.k8s.io/v1", **sandbox))
    assert plan(deployment("web", 9, "1", runtimeClassName="kata"))[0] == {"b": 4}
    assert plan(deployment("web", 9, "1", runtimeClassName="none"))[0] == {}

    agent = deployment("agent") | {"kind": "DaemonSet"}
    del agent["spec"]["replicas"]
    cordoned = node("c", labels={"zone": "c"})
    cordoned["spec"] = {"unschedulable": True}
    control_plane.create(cordoned)
    wait_for(lambda: plan(agent)[0] == {"a": 1, "b": 1, "c": 1})

    meshed = pod("mesh-0", "10m", node="c", owner=("StatefulSet", "mesh"))
    meshed["spec"]["containers"].append({"name": "proxy", "image": "proxy", "resources": {"requests": {"cpu": "3"}}})
    control_plane.create(meshed)
    wait_for(lambda: plan(deployment("mesh", 9, "1") | {"kind": "StatefulSet"})[0] == {"a": 2, "b": 2, "c": 1})


def check_disks(plan, control_plane):
    def storage_class(name, provisioner, **more):
        fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", **more}
        return kind("StorageClass", {"name": name}, "storage.k8s.io/v1", **fields)

    in_b = [{"matchLabelExpressions": [{"key": "zone", "values": ["b"]}]}]
    classes = [
        storage_class("local", "kubernetes.io/no-provisioner"),
        storage_class("in-b", "x", allowedTopologies=in_b),
    ]
    disks = [volume(f"disk-{index}", zone, "local") for index, zone in enumerate("aaab")]
    control_plane.create_all([*classes, *disks, volume("small", "b", "local", "1Mi")])
    control_plane.start_controller_manager(controllers="statefulset,persistentvolume-binder")
    control_plane.start_scheduler()
    assert plan(stateful_set("cache", 3, "in-b"))[0] == {"b": 3}

    database = stateful_set("db", 6, "local", podManagementPolicy="Parallel")
    wait_for(lambda: plan(database)[0] == {"a": 3, "b": 1})
    control_plane.create(database)
    bound = control_plane.wait_until_bound(5)
    assert Counter(zone for name, zone in bound.items() if name.startswith("db-")) == {"a": 3, "b": 1}

    # The claims outlive the pods, and each replica goes back to its own disk.
    control_plane.delete("StatefulSet", "db")
    for index in range(6):
        control_plane.delete("Pod", f"db-{index}")
    wait_for(lambda: not any(group["current"] for group in plan(database)[1]["groups"]))
    assert plan(database)[0] == {"a": 3, "b": 1}
