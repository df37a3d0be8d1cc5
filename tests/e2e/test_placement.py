"""An unmodified kube-scheduler, wired by `scheduler-config`, follows the daemon's advice."""

import time
from collections import Counter

import pytest

from tests.support.bursts import ZONE, build_cluster, packing_at, zone_of
from tests.support.daemon import run_loadaware, with_patience
from tests.support.objects import deployment, node, pod
from tests.support.waiting import wait_for

LONG_AGO = time.time() - 7200


def measure(prometheus, **cpu_by_node):
    for name, cpu in cpu_by_node.items():
        prometheus.exporter.set(name, cpu, 0.2)
    prometheus.wait_for_scrape()


def placed_on(control_plane, manifest):
    control_plane.create(manifest)
    return wait_for(lambda: control_plane.placements().get(manifest["metadata"]["name"]))


def explained(daemon, name):
    return run_loadaware("explain", f"default/{name}", "--url", daemon.url).stdout


@pytest.fixture
def misleading_requests(control_plane, prometheus):
    """`a` is 20% requested and 60% used, `b` the reverse."""
    control_plane.create_all([node("a", 10), node("b", 10)])
    control_plane.create(pod("on-a", 2, "6Gi", node="a", running_since=LONG_AGO))
    control_plane.create(pod("on-b", 6, "19Gi", node="b", running_since=LONG_AGO))
    measure(prometheus, a=0.6, b=0.2)


@pytest.mark.usefixtures("misleading_requests")
def test_use_beats_requests_in_one_call_and_through_the_wirings_of_earlier_releases(control_plane, start_daemon):
    daemon = start_daemon()
    daemon.wait_until_fresh(2)
    today = with_patience(daemon.scheduler_config())
    both = today["extenders"][0] | {"prioritizeVerb": "prioritize", "weight": 1}
    request_scorers = [{"name": "NodeResourcesFit"}, {"name": "NodeResourcesBalancedAllocation"}]
    earlier = today | {"profiles": [{"plugins": {"score": {"disabled": request_scorers}}}]}
    wirings = [today, earlier | {"extenders": [both]}, earlier | {"extenders": [both | {"filterVerb": ""}]}]

    for count, wiring in enumerate(wirings):
        with control_plane.start_scheduler(wiring):
            assert placed_on(control_plane, pod(f"new-{count}")) == "b"
    wait_for(lambda: daemon.metric("loadaware_placements_total", outcome="followed") == 3)
    assert daemon.metric("loadaware_extender_duration_seconds_count") == 3


@pytest.mark.usefixtures("misleading_requests")
def test_shadow_mode_leaves_the_choice_to_the_scheduler_and_counts_the_difference(control_plane, start_daemon):
    daemon = start_daemon(config={"extender": {"shadow": True}})
    daemon.wait_until_fresh(2)
    daemon.start_scheduler()

    assert placed_on(control_plane, pod("new")) == "a"
    wait_for(lambda: daemon.metric("loadaware_placements_total", outcome="overruled") == 1)
    assert daemon.metric("loadaware_shadow_mode") == 1
    assert "only observed. The scheduler chose a, and we would have picked b" in explained(daemon, "new")


def test_soft_preferences_decide_between_like_nodes_but_not_for_a_hot_one(control_plane, prometheus, start_daemon):
    taint = {"key": "spot", "effect": "PreferNoSchedule"}
    control_plane.create_all(
        [
            node("coolest", 32, taints=[taint]),
            node("plain", 32),
            node("ssd", 32, labels={"disk": "ssd"}),
            node("friend", 32),
            node("hot", 32, labels={"disk": "nvme"}),
        ]
    )
    control_plane.create_namespace("caches")
    control_plane.create(
        pod("cache", node="friend", namespace="caches", labels={"app": "cache"}, running_since=LONG_AGO)
    )
    measure(prometheus, coolest=0.28, plain=0.3, ssd=0.33, friend=0.34, hot=0.95)
    daemon = start_daemon()
    daemon.wait_until_fresh(5)
    daemon.start_scheduler()

    def preferring(disk):
        term = {"matchExpressions": [{"key": "disk", "operator": "In", "values": [disk]}]}
        return {
            "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
        }

    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "cache"}}}
    term["namespaceSelector"] = {}
    near_cache = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]}

    assert placed_on(control_plane, pod("untolerating")) == "plain"
    assert placed_on(control_plane, pod("likes-ssd", affinity=preferring("ssd"))) == "ssd"
    assert placed_on(control_plane, pod("likes-nvme", affinity=preferring("nvme"))) == "plain"
    assert daemon.metric("loadaware_placements_total", outcome="overruled") == 0
    # We cannot work this one out. The scheduler chooses among the safe nodes, and the hold follows the pod.
    assert placed_on(control_plane, pod("likes-cache", 4, affinity={"podAffinity": near_cache})) == "friend"
    wait_for(lambda: daemon.metric("loadaware_placements_total", outcome="overruled") == 1)
    nodes = daemon.nodes()
    assert nodes["friend"]["cpuHeld"] > 0.1 > nodes["plain"]["cpuHeld"]
    assert "bound to friend: the scheduler overruled us, for we picked plain" in explained(daemon, "likes-cache")


@pytest.mark.usefixtures("controller_manager")
def test_a_packing_profile_keeps_replicas_spread_over_like_zones(control_plane, prometheus, start_daemon):
    build_cluster(control_plane, prometheus, [0.2] * 12)
    daemon = start_daemon(config=packing_at(70))
    daemon.wait_until_fresh(12)
    daemon.start_scheduler()
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}

    control_plane.create(deployment("web", 12, "500m", topologySpreadConstraints=[spread]))

    per_zone = Counter(map(zone_of, control_plane.wait_until_bound(12).values()))
    assert sorted(per_zone.values()) == [4, 4, 4]


@pytest.mark.slow
def test_a_pod_that_cannot_be_bound_to_our_pick_goes_elsewhere(control_plane, prometheus, start_daemon):
    control_plane.create_all([node("broken"), node("busier")])
    measure(prometheus, broken=0.1, busier=0.5)
    api, version = "/apis/admissionregistration.k8s.io/v1", {"apiVersion": "admissionregistration.k8s.io/v1"}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.target.name != 'broken'"}],
    }
    for path, kind, spec in (
        ("validatingadmissionpolicies", "ValidatingAdmissionPolicy", policy),
        (
            "validatingadmissionpolicybindings",
            "ValidatingAdmissionPolicyBinding",
            {"policyName": "broken", "validationActions": ["Deny"]},
        ),
    ):
        control_plane.request(
            "POST", f"{api}/{path}", version | {"kind": kind, "metadata": {"name": "broken"}, "spec": spec}
        )
    daemon = start_daemon()
    daemon.wait_until_fresh(2)
    daemon.start_scheduler()

    assert placed_on(control_plane, pod("p")) == "busier"
    assert "1 rejected by FailedBefore" in explained(daemon, "p")


def test_when_every_node_is_hot_the_least_bad_is_admitted(control_plane, prometheus, start_daemon):
    control_plane.create_all([node("a"), node("b"), node("c")])
    measure(prometheus, a=0.97, b=0.9, c=0.99)
    daemon = start_daemon()
    daemon.wait_until_fresh(3)
    daemon.start_scheduler()

    assert placed_on(control_plane, pod("p")) == "b"
    assert daemon.metric("loadaware_all_candidates_hot_total") == 1


def test_in_strict_mode_the_pod_waits_and_is_woken_when_a_node_cools(control_plane, prometheus, start_daemon):
    control_plane.create_all([node("a"), node("b")])
    measure(prometheus, a=0.95, b=0.9)
    daemon = start_daemon(config={"profiles": [{"pluginConfig": [{"name": "Overload", "args": {"strict": True}}]}]})
    daemon.wait_until_fresh(2)
    daemon.start_scheduler()
    control_plane.create(pod("p"))

    conditions = wait_for(lambda: control_plane.get("Pod", "p")["status"].get("conditions"))
    assert "2 Overload: CPU would be above 80%" in conditions[0]["message"]

    measure(prometheus, a=0.3)
    assert control_plane.wait_until_bound(1) == {"p": "a"}
    assert "loadaware.io/woken-at" in control_plane.get("Pod", "p")["metadata"]["annotations"]
