import json
from types import SimpleNamespace

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from loadaware.core.cluster import wire
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.steering.registration import Registration
from loadaware.daemon.steering.rules import Versions
from loadaware.daemon.steering.service import Steering
from tests.support.objects import pod, timestamp
from tests.support.policies import enabling
from tests.support.world import START, World, as_pod

STEER, DEFAULT, OURS = "loadaware.io/steer", "default-scheduler", "loadaware"
GKE = "gke.io/optimize-utilization-scheduler"
POD_LEVEL = {"resources": {"requests": {"cpu": "1"}}}
LABELLED = {"name": "steer", "clientConfig": {}, "namespaceSelector": {"matchLabels": {STEER: "true"}}}


class Cluster(World):
    def __init__(self, versions=(34, 34), config=None, **namespaces):
        chart = {"webhook": {"listen": "127.0.0.1:0"}, "secondScheduler": {"leaseName": "scheduler"}}
        super().__init__(chart | (config or {}))
        self.scheduler, self.registry = SimpleNamespace(leading=True), CollectorRegistry()
        certificate = SimpleNamespace(registration=msgspec.convert({"webhooks": [LABELLED]}, Registration))
        self.steering = Steering(LiveConfig(self.config), self.placer, self.scheduler, certificate, None, self.registry)
        self.steering._versions = versions and Versions(*versions)
        mirror = self.placer.feasibility.related.namespaces
        mirror.synced = True
        for name, label in namespaces.items():
            mirror.set(wire.Object(wire.Metadata(name, labels=label and {STEER: label})))

    def decide(self, **fields):
        manifest = pod("p", **fields)
        return self.steering.decide(as_pod(manifest), manifest["spec"].keys())

    def create(self, name, age, **fields):
        manifest = pod(name, **fields)
        manifest["metadata"]["creationTimestamp"] = timestamp(START - age)
        self.cluster.set_pod(record := as_pod(manifest))
        return record


@pytest.mark.parametrize(
    ("fields", "result"),
    [
        ({}, "steered"),
        ({"limits": {"hugepages-2Mi": "2Mi"}}, "steered"),
        (POD_LEVEL, "steered"),
        ({"labels": {STEER: "false"}}, "exempt"),
        ({"labels": {"app.kubernetes.io/name": "loadaware"}}, "exempt"),
        ({"priorityClassName": "system-cluster-critical"}, "exempt"),
        ({"namespace": "kube-flannel"}, "exempt"),
        ({"owner": ("DaemonSet", "agent")}, "exempt"),
        ({"node": "a"}, "exempt"),
        ({"scheduler": GKE}, "exempt"),
        ({"limits": {"nvidia.com/gpu": "1"}}, "unplaceable"),
        ({"limits": {"deviceclass.resource.kubernetes.io/gpu": "1"}}, "unplaceable"),
        ({"resourceClaims": [{"name": "gpu"}]}, "unplaceable"),
        ({"workloadRef": {"name": "training", "podGroup": "workers"}}, "unplaceable"),
        ({"schedulingGroup": {"podGroupName": "workers"}}, "unplaceable"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "workers"}}, "unplaceable"),
        ({"tolerations": [{"key": "sla", "operator": "Gt", "value": "950"}]}, "unplaceable"),
        ({"labels": {str(number): "" for number in range(300)}}, "unplaceable"),
    ],
)
def test_it_does_not_rely_on_the_charts_conditions_to_leave_pods_alone(fields, result):
    assert Cluster().decide(**fields) == result


@pytest.mark.parametrize(
    ("versions", "steered"),
    [
        ((34, 34), [True, True, True]),
        ((33, 33), [True, False, True]),
        ((34, 35), [True, False, False]),
        (None, [True, False, False]),
        ((27, 28), [False, False, False]),
        ((32, 34), [False, False, False]),
        ((35, 34), [False, False, False]),
    ],
)
def test_a_scheduler_of_another_version_gets_only_pods_that_it_surely_understands(versions, steered):
    cluster = Cluster(versions)
    assert [cluster.decide(**fields) == "steered" for fields in ({}, POD_LEVEL, {"futureField": 1})] == steered
    assert all(finding.ok == (versions[0] == versions[1]) for finding in cluster.steering.findings())


@pytest.mark.parametrize(("reply", "minor"), [({"minor": "30+"}, 30), ({"minor": "34", "emulationMinor": "33"}, 33)])
async def test_the_api_servers_version_is_the_one_that_it_acts_as(reply, minor):
    async def request(method, path):
        return json.dumps(reply).encode()

    assert await Versions.read(SimpleNamespace(request=request), "v1.34.3") == Versions(34, minor)


def test_with_coscheduling_a_gangs_member_is_steered_even_while_our_scheduler_is_down():
    cluster = Cluster(config=enabling("Coscheduling"))
    cluster.scheduler.leading = False
    members = [as_pod(pod("p", **fields)) for fields in ({}, {"scheduler": GKE}, {"labels": {STEER: "false"}})]
    assert list(map(cluster.steering.steers_gang_member, members)) == [True, False, False]
    assert list(map(cluster.steering.has_coscheduling, (OURS, DEFAULT))) == [True, False]
    assert not Cluster().steering.steers_gang_member(members[0])


def test_a_replacement_goes_by_its_namespace_as_it_is_now():
    cluster = Cluster(labelled="true", bare=None)

    def next_scheduler(namespace, **fields):
        return cluster.steering.next_scheduler(as_pod(pod("p", namespace=namespace, node="a", **fields)))

    steered = {"scheduler": OURS, "annotations": {"loadaware.io/steered": "true"}}
    assert next_scheduler("labelled") == next_scheduler("labelled", **steered) == OURS
    assert next_scheduler("bare") == next_scheduler("bare", **steered) == DEFAULT
    assert next_scheduler("bare", scheduler=OURS) == OURS
    assert next_scheduler("labelled", scheduler=GKE) == GKE
    assert next_scheduler("labelled", labels={STEER: "false"}) == DEFAULT
    assert next_scheduler("labelled", limits={"nvidia.com/gpu": "1"}) == DEFAULT
    cluster.scheduler.leading = False
    assert next_scheduler("labelled", **steered) == DEFAULT


async def test_each_labelled_namespace_that_is_not_steered_is_named_with_its_reason():
    labelled = dict.fromkeys(["well", "just-labelled", "taken", "mixed", "kube-tools"], "true")
    cluster = Cluster(misspelt="True", bare=None, out="false", **labelled)
    cluster.create("old", 90, namespace="well", scheduler=GKE)
    cluster.create("new", 10, namespace="well", scheduler=OURS)
    cluster.create("agent", 5, namespace="well", scheduler=GKE, owner=("DaemonSet", "agent"))
    cluster.create("old", 90, namespace="just-labelled")
    cluster.create("new", 10, namespace="taken", scheduler=GKE)
    cluster.create("new", 10, namespace="bare", scheduler=GKE)
    cluster.create("web", 90, namespace="mixed", scheduler=OURS)
    cluster.create("model", 10, namespace="mixed", limits={"nvidia.com/gpu": "1"})
    expected = [
        ("kube-tools", False, "the cluster's own"),
        ("misspelt", False, "is 'True'"),
        ("mixed", True, "nvidia.com/gpu"),
        ("taken", False, GKE),
    ]
    for finding, (name, ok, reason) in zip(await cluster.steering.check_namespaces(), expected, strict=True):
        assert finding.ok == ok and f"namespace {name} " in finding.message and reason in finding.message

    cluster.scheduler.leading = False
    assert sum("no second scheduler leads" in found.message for found in await cluster.steering.check_namespaces()) == 4


def test_pods_count_as_waiting_until_they_are_bound_or_gone():
    def waiting():
        return [cluster.registry.get_sample_value(f"loadaware_waiting_pods{end}") for end in ("", "_oldest_seconds")]

    cluster = Cluster()
    cluster.create("not-ours", 500)
    cluster.create("gated", 400, scheduler=OURS, schedulingGates=[{"name": "quota"}])
    first = cluster.create("first", 90, scheduler=OURS)
    cluster.create("second", 30, scheduler=OURS)
    assert waiting() == [2, 90]
    cluster.cluster.delete_pod(first.uid)
    assert waiting() == [1, 30]
    cluster.create("second", 30, scheduler=OURS, node="a")
    assert waiting() == [0, 0]
