import asyncio

import pytest

from loadaware.config.loader import config_from
from loadaware.config.placer import build_placer
from loadaware.daemon.diagnosis.access import needs
from loadaware.daemon.diagnosis.chart import check_replicas
from loadaware.daemon.diagnosis.scheduler import check_silence
from tests.support import objects
from tests.support.world import START, World, as_pod, only

OURS = {"profiles": [{"schedulerName": "ours"}]}


def pod(name, *, age=100, scheduled=None, refused=False, **fields):
    manifest = objects.pod(name, **{"scheduler": "ours"} | fields)
    manifest["metadata"]["creationTimestamp"] = objects.timestamp(START - age)
    if scheduled is not None or refused:
        when = objects.timestamp(START - (scheduled or 0))
        condition = {"type": "PodScheduled", "status": str(not refused), "lastTransitionTime": when}
        manifest["status"] = {"conditions": [condition | {"reason": "Unschedulable"}]}
    return as_pod(manifest)


def faults(pods, config=OURS):
    """After a minute without a call."""

    async def collect():
        return [finding async for finding in check_silence(pods, World(config).placer, START - 60, patience=30)]

    return asyncio.run(collect())


def test_pods_that_wait_for_a_scheduler_that_we_serve_are_a_fault():
    (fault,) = faults([pod("a"), pod("b")])
    assert not fault.ok and "the scheduler ours" in fault.message and "(2 pending)" in fault.message
    assert "--scheduler-name ours" in fault.fix


@pytest.mark.parametrize(
    "fields", [{"age": 10}, {"scheduler": "other"}, {"refused": True}, {"schedulingGates": [{"name": "quota"}]}]
)
def test_a_pod_that_waits_for_another_reason_is_none(fields):
    assert faults([pod("a", **fields)]) == []


def test_a_scheduler_that_places_pods_without_calling_is_a_fault():
    def bound(count=3, **fields):
        return [pod(f"p{number}", **{"node": "n", "scheduled": 10} | fields) for number in range(count)]

    (fault,) = faults(bound())
    assert "the scheduler ours places pods without calling us (3 so far)" in fault.message
    assert faults(bound(2)) == []
    assert faults(bound(scheduled=90)) == []
    assert faults(bound(owner=("DaemonSet", "agent"))) == []
    assert faults(bound(nodeSelector={"kubernetes.io/hostname": "n"})) == []
    assert faults(bound(), config={}) == []


def test_a_replica_that_runs_and_is_not_ready_is_named():
    def replica(name, ready, namespace="ops", kind="ReplicaSet"):
        labels = {"app.kubernetes.io/name": "loadaware"}
        manifest = objects.pod(name, node="a", running_since=1, namespace=namespace, labels=labels, owner=(kind, "x"))
        manifest["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]
        return as_pod(manifest)

    pods = [
        replica("well", True),
        replica("dead", False),
        replica("copy", False, "shop"),
        replica("hook", False, kind="Job"),
    ]
    (fault,) = check_replicas(pods, "ops")
    assert not fault.ok and "the replica dead " in fault.message


def rules(document):
    config = config_from({"metricProvider": {"address": "http://127.0.0.1:1"}} | document)
    wanted = needs(config, build_placer(config, lambda: START), "ns")
    return {f"{verb} {need.resource}" for need in wanted for verb in need.verbs.split()}


SECOND_SCHEDULER = {"secondScheduler": {"leaseName": "scheduler"}}
STRICT = {"profiles": [{"pluginConfig": [{"name": "Overload", "args": {"strict": True}}]}]}


@pytest.mark.parametrize(
    ("document", "more"),
    [
        (STRICT, {"patch pods"}),
        (STRICT | {"extender": {"shadow": True}}, set()),
        (STRICT | {"listen": "0.0.0.0:2020"}, {"create tokenreviews", "create subjectaccessreviews"}),
        (
            only("PreemptionToleration", points=("postFilter",)),
            {"patch pods/status", "list priorityclasses", "watch priorityclasses"},
        ),
        ({"leaderElection": {"enabled": True}}, {"create leases", "get leases", "patch leases"}),
        (SECOND_SCHEDULER, {"list leases", "watch leases", "patch pods/status"}),
        (
            SECOND_SCHEDULER | {"leaderElection": {"enabled": True}, "extender": {"shadow": True}},
            {f"{verb} leases" for verb in ("list", "watch", "create", "get", "patch", "update")},
        ),
        (
            {"eviction": {"mode": "enforce", "taint": True}},
            {"create pods/eviction", "create events", "get replicasets", "get nodes", "patch nodes"}
            | {"create configmaps", "get configmaps", "update configmaps"},
        ),
        (
            only("NodeResourceTopologyMatch", points=("filter",)),
            {"patch pods", "list noderesourcetopologies", "watch noderesourcetopologies"},
        ),
    ],
)
def test_a_right_is_asked_for_only_with_the_feature_that_needs_it(document, more):
    assert rules(document) - rules({}) == more
