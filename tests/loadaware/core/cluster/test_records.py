import msgspec
import pytest

from loadaware.core.cluster import wire
from loadaware.core.cluster.records import node_record
from tests.support.objects import node, pod
from tests.support.world import as_pod


def container(cpu=None, **more):
    return {"name": more.pop("name", "c"), "resources": {"requests": {"cpu": cpu} if cpu else {}}, **more}


def sidecar(cpu):
    return container(cpu, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container("1"), container(0.25)]}, 1250),
        ({"containers": [container("1")], "initContainers": [container("3")]}, 3000),
        ({"containers": [container("1")], "initContainers": [sidecar("500m")]}, 1500),
        ({"containers": [container("1")], "initContainers": [sidecar("500m"), container("2")]}, 2500),
        ({"containers": [container("1")], "initContainers": [container("2"), sidecar("500m")]}, 2000),
        ({"containers": [container("1")], "resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "10m"}}, 4010),
        ({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}, 2000),
        ({"containers": [container("100500u")]}, 101),
    ],
)
def test_effective_requests(spec, millicores):
    assert as_pod({"spec": spec}).demand.requests["cpu"] == millicores


@pytest.mark.parametrize(("reason", "millicores"), [("Deferred", 8000), ("Infeasible", 2000)])
def test_a_resize_counts_the_larger_figure_unless_it_can_never_happen(reason, millicores):
    actual = {"name": "c", "resources": {"requests": {"cpu": "1"}}, "allocatedResources": {"cpu": "2"}}
    status = {"containerStatuses": [actual], "conditions": [{"type": "PodResizePending", "reason": reason}]}
    assert as_pod({"spec": {"containers": [container("8")]}, "status": status}).demand.requests["cpu"] == millicores


@pytest.mark.parametrize(
    ("asked", "reason", "millicores"), [("8", "Deferred", 8100), ("8", "Infeasible", 2100), ("500m", "", 2100)]
)
def test_so_does_a_resize_of_pod_level_requests(asked, reason, millicores):
    spec = {"containers": [container()], "resources": {"requests": {"cpu": asked}}, "overhead": {"cpu": "100m"}}
    status = {"resources": {"requests": {"cpu": "1100m"}}, "allocatedResources": {"cpu": "2100m"}}
    status["conditions"] = [{"type": "PodResizePending", "reason": reason}]
    assert as_pod({"spec": spec, "status": status}).demand.requests["cpu"] == millicores


@pytest.mark.parametrize(
    "fields",
    [{"workloadRef": {"name": "train", "podGroup": "workers"}}, {"schedulingGroup": {"podGroupName": "train"}}],
)
def test_both_spellings_of_kubernetes_own_gangs_are_read(fields):
    assert (as_pod(pod("p", **fields)).scheduling_group, as_pod(pod("p")).scheduling_group) == ("train", "")


def test_stand_ins_replace_absent_requests_but_not_zeros():
    demand = as_pod({"spec": {"containers": [container(), container("0")]}}).demand
    assert (demand.nonzero, demand.qos) == ({"cpu": 100, "memory": 400 * 2**20}, "BestEffort")


@pytest.mark.parametrize("quantity", ["lots", "-1", "NaN", ""])
def test_a_bad_quantity_is_a_value_error(quantity):
    with pytest.raises(ValueError, match="quantity"):
        as_pod({"spec": {"containers": [{"resources": {"requests": {"cpu": quantity}}}]}})


@pytest.mark.parametrize(
    ("owner", "labels", "workload"),
    [
        (("ReplicaSet", "web-5d9c7"), {"pod-template-hash": "5d9c7"}, "default/Deployment/web"),
        (("ReplicaSet", "web-5d9c7"), {}, "default/ReplicaSet/web-5d9c7"),
        (("Job", "backup-29000160"), {}, "default/CronJob/backup"),
        (("Job", "migrate-2"), {}, "default/Job/migrate-2"),
        (("StatefulSet", "db"), {}, "default/StatefulSet/db"),
        (None, {}, "default/Pod/p"),
    ],
)
def test_workloads_outlive_rollouts_and_runs(owner, labels, workload):
    assert as_pod(pod("p", owner=owner, labels=labels)).workload == workload


def test_replicas_share_their_parts():
    first, second = (as_pod(pod(name, node=name, labels={"app": "web"}, annotations={"ip": name})) for name in "ab")
    assert first.demand is second.demand
    assert first.labels is second.labels
    assert first.constraints is second.constraints
    assert first.annotations == {}


def test_unknown_fields_and_nulls_are_ignored():
    manifest = pod("p", futureField={"a": [1]}, tolerations=None) | {"extra": 1}
    manifest["metadata"] |= {"creationTimestamp": None, "labels": None}
    assert as_pod(manifest) == as_pod(pod("p"))
    assert node_record(msgspec.convert(node("n", futureField=1), wire.NodeObject)).allocatable["cpu"] == 8000
