"""Gangs, preemption and quotas on the real scheduler, each from a file written for the upstream plugin."""

import time
from collections import Counter
from contextlib import suppress

import pytest
import yaml

from tests.support.api_client import ApiError
from tests.support.chart import Release
from tests.support.daemon import with_patience
from tests.support.objects import node, pod
from tests.support.policies import GROUP_LABEL, POLICY_LABEL, crd, member, pod_group, priority_class, workload_policy
from tests.support.process import ROOT
from tests.support.programs import KUBERNETES_MINOR
from tests.support.waiting import wait_for

GANGS = """
apiVersion: kubescheduler.config.k8s.io/v1beta3
kind: KubeSchedulerConfiguration
podMaxBackoffSeconds: 1
profiles:
- schedulerName: default-scheduler
  plugins:
    queueSort: {enabled: [{name: Coscheduling}], disabled: [{name: "*"}]}
    preFilter: {enabled: [{name: Coscheduling}]}
    postFilter: {enabled: [{name: Coscheduling}]}
    permit: {enabled: [{name: Coscheduling}]}
    reserve: {enabled: [{name: Coscheduling}]}
    postBind: {enabled: [{name: Coscheduling}]}
  pluginConfig:
  - {name: Coscheduling, args: {permitWaitingTimeSeconds: 300, podGroupRejectPercentage: 100}}
"""
SECOND_SCHEDULER = """
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: second
  plugins:
    multiPoint: {enabled: [{name: Coscheduling}]}
    queueSort: {enabled: [{name: Coscheduling}], disabled: [{name: "*"}]}
"""
QUOTAS = """
apiVersion: kubescheduler.config.k8s.io/v1beta1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: default-scheduler
  plugins:
    preFilter: {enabled: [{name: LeafNodeWorkloadPolicy}]}
    filter: {enabled: [{name: LeafNodeWorkloadPolicy}]}
    score: {enabled: [{name: LeafNodeWorkloadPolicy}]}
    reserve: {enabled: [{name: LeafNodeWorkloadPolicy}]}
  pluginConfig:
  - {name: LeafNodeWorkloadPolicy, args: {kubeConfigPath: /etc/kubernetes/kubeconfig}}
"""
POD_GROUPS = crd("scheduling.x-k8s.io", "PodGroup", "podgroups")


def refusal(control_plane, name):
    conditions = control_plane.get("Pod", name)["status"].get("conditions", [])
    return "".join(each.get("message", "") for each in conditions)


def wait_until_held(daemon, count):
    wait_for(lambda: daemon.metric("loadaware_binds_in_progress") == count, what=f"{count} held binds")


def start(control_plane, start_daemon, config, resource, **options):
    daemon = start_daemon(config=config, prometheus_url=None)
    wait_for(lambda: daemon.metric("loadaware_watch_up", resource=resource), what=f"the watch of {resource}")
    # As the chart does. Nothing else makes that release retry a vetoed preemptor.
    flags = ["--feature-gates=SchedulerQueueingHints=false"] if KUBERNETES_MINOR == 32 else []
    control_plane.start_scheduler(with_patience(daemon.scheduler_config()), *flags, **options)
    return daemon


def test_a_gang_binds_together_or_not_at_all_across_a_time_out_and_a_restart(control_plane, start_daemon):
    control_plane.install_crd(POD_GROUPS)
    control_plane.create_all([node("a", cpu=4), node("b", cpu=4), pod_group("g", 3, scheduleTimeoutSeconds=2)])
    daemon = start(control_plane, start_daemon, GANGS, "podgroups")

    control_plane.create_all([member(f"g{number}", "g", cpu="3") for number in range(2)])
    wait_for(lambda: "fewer than 3 pods" in refusal(control_plane, "g0"))

    # Three members, and room for two.
    control_plane.create(member("g2", "g", cpu="3"))
    wait_for(lambda: "did not gather 3 members in 2s" in daemon.log())
    assert control_plane.placements() == {}
    control_plane.patch("PodGroup", "g", {"spec": {"scheduleTimeoutSeconds": None}})
    wait_until_held(daemon, 2)

    daemon.kill()
    control_plane.create(pod("bystander"))
    assert set(control_plane.wait_until_bound(1)) == {"bystander"}
    daemon.start()
    wait_until_held(daemon, 2)
    assert set(control_plane.placements()) == {"bystander"}

    control_plane.create(node("c", cpu=4))
    placed = control_plane.wait_until_bound(4)
    assert sorted(placed[f"g{number}"] for number in range(3)) == ["a", "b", "c"]

    # The bound members are counted anew from the API server, so one more need not wait.
    daemon.restart()
    control_plane.create(member("g3", "g"))
    assert "g3" in control_plane.wait_until_bound(5)
    assert daemon.metric("loadaware_plugin_failures_total") == 0


def test_in_a_second_scheduler_members_need_no_marker_and_a_deletion_sends_all_back(control_plane, start_daemon):
    control_plane.install_crd(POD_GROUPS)
    control_plane.create_all([node("a", cpu=4), pod_group("g", 3)])
    daemon = start(control_plane, start_daemon, SECOND_SCHEDULER, "podgroups")
    second = {"scheduler": "second", "limits": None}
    control_plane.create_all([member(f"g{n}", "g", cpu=cpu, **second) for n, cpu in enumerate(["1", "1", "9"])])
    wait_until_held(daemon, 2)

    control_plane.delete("Pod", "g0")
    wait_for(lambda: "Coscheduling: " in refusal(control_plane, "g1"))
    wait_until_held(daemon, 0)
    assert control_plane.placements() == {}
    control_plane.create_all([member(name, "g", **second) for name in ("g3", "g4")])
    assert set(control_plane.wait_until_bound(3)) == {"g1", "g3", "g4"}


@pytest.mark.slow
def test_in_the_chart_only_gangs_wait_for_a_dead_daemon_and_they_start_whole(control_plane, prometheus, tmp_path):
    control_plane.install_crd(POD_GROUPS)
    control_plane.create_all([node("a"), pod_group("g", 3)])
    control_plane.patch("Namespace", "default", {"metadata": {"labels": {"loadaware.io/steer": "true"}}})
    release, config = Release(control_plane, tmp_path), yaml.safe_load((ROOT / "config/coscheduling.yaml").read_text())
    release.apply({"source": {"prometheus": prometheus.url}, "config": config, "steering": {"timeoutSeconds": 10}})
    replica, pods = release.start_replica(), control_plane.path("Pod")
    gated = {"limits": None, "schedulingGates": [{"name": "test/gate"}]}

    def admits_members():
        with suppress(ApiError):
            return control_plane.request("POST", pods, member("probe", "g"), dryRun="All")

    try:
        wait_for(admits_members)
        # One names our scheduler itself, and one asks for what would keep an ordinary pod from being steered.
        control_plane.create(member("g0", "g", scheduler="loadaware", **gated))
        control_plane.create(member("g1", "g", **gated | {"limits": {"example.com/device": "0"}}))
        control_plane.create(member("g2", "g", **gated))

        replica.daemon.kill()
        with pytest.raises(ApiError, match="gang"):
            control_plane.create(member("g3", "g", limits=None))
        for name in ("g0", "g1", "g2"):
            control_plane.patch("Pod", name, {"spec": {"schedulingGates": None}})
        control_plane.create(pod("ordinary", scheduler="loadaware"))
        wait_for(lambda: all("/extender/bind" in refusal(control_plane, name) for name in ("g0", "g1", "g2")))
        assert set(control_plane.wait_until_bound(1)) == {"ordinary"}

        replica.daemon.start()
        assert set(control_plane.wait_until_bound(4)) == {"ordinary", "g0", "g1", "g2"}
    finally:
        control_plane.patch("Namespace", "default", {"metadata": {"labels": {"loadaware.io/steer": None}}})


def test_a_gang_that_cannot_fit_preempts_nothing_and_one_that_can_starts(control_plane, start_daemon, kubelet):
    control_plane.install_crd(POD_GROUPS)
    names = [f"n{number}" for number in range(10)]
    control_plane.create_all([*(node(name, cpu=32) for name in names), priority_class("high", 100), pod_group("g", 12)])
    control_plane.create_all([pod(f"victim-{name}", cpu="30", node=name, owner=("ReplicaSet", "rs")) for name in names])
    daemon = start(control_plane, start_daemon, GANGS, "podgroups")

    control_plane.create_all([member(f"g{number}", "g", cpu="20", priorityClassName="high") for number in range(12)])
    wait_for(lambda: "default/g may not preempt: it would not fit" in daemon.log())
    wait_for(lambda: all(refusal(control_plane, f"g{number}") for number in range(12)))
    assert daemon.metric("loadaware_preemption_reviews_total", outcome="allowed") == 0
    assert set(control_plane.placements()) == {f"victim-{name}" for name in names}

    control_plane.patch("PodGroup", "g", {"spec": {"minMember": 10}})
    control_plane.delete("Pod", "victim-n0")
    control_plane.wait_until_bound(10, labelSelector=GROUP_LABEL)


def test_a_protected_pod_survives_a_preemptor_until_its_toleration_ends(control_plane, start_daemon, kubelet):
    hour, started_at = 3600, int(time.time())
    control_plane.create_all([node("a", cpu=4), priority_class("low", 10, 1000, hour), priority_class("high", 100)])
    control_plane.create(pod("victim", cpu="3", node="a", running_since=started_at, priorityClassName="low"))
    daemon = start(control_plane, start_daemon, ROOT / "config/preemption-toleration.yaml", "priorityclasses")

    def victim_is_gone():
        victim = control_plane.get("Pod", "victim")
        return victim is None or "deletionTimestamp" in victim["metadata"]

    control_plane.create(pod("preemptor", cpu="3", priorityClassName="high"))
    wait_for(lambda: refusal(control_plane, "preemptor"))
    assert daemon.metric("loadaware_preemption_reviews_total", outcome="vetoed") >= 1
    assert not victim_is_gone()

    # A new daemon knows of no veto, so it has the scheduler ask again.
    daemon.restart()
    wait_for(lambda: daemon.metric("loadaware_preemption_reviews_total", outcome="vetoed"), what="another veto")
    assert not victim_is_gone()

    # No event marks the end, and by itself the scheduler would try again only after five minutes.
    ends_at = int(time.time()) + 4
    control_plane.patch("PriorityClass", "low", priority_class("low", 10, 1000, ends_at - started_at))
    wait_for(victim_is_gone)
    assert time.time() >= ends_at
    wait_for(lambda: control_plane.placements() == {"preemptor": "a"})


def test_a_burst_keeps_required_quotas(control_plane, start_daemon):
    control_plane.install_crd(crd("kosmos.io", "WorkloadPolicy", "workloadpolicies"))
    nodes = [node(f"{zone}{number}", labels={"zone": zone}) for zone in "abcd" for number in range(2)]
    control_plane.create_all([*nodes, workload_policy({"a": 2, "b": 5, "c": 9})])
    # The scheduler's own scorers pull every pod towards zone a, for a reason that we do not foresee.
    control_plane.create(pod("cache", node="a0", labels={"app": "cache"}))
    term = {
        "weight": 100,
        "podAffinityTerm": {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "cache"}}},
    }
    affinity = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    labels = {"app": "web", POLICY_LABEL: "web"}
    control_plane.create_all([pod(f"web{number}", labels=labels, affinity=affinity) for number in range(20)])
    # At this rate the bindings lag far behind the decisions.
    start(control_plane, start_daemon, QUOTAS, "workloadpolicies", qps=20)

    def zones_once_settled(bound):
        placed = control_plane.wait_until_bound(bound, labelSelector="app=web")
        waiting = {f"web{number}" for number in range(20)} - placed.keys()
        wait_for(lambda: all("WorkloadPolicy: the quota" in refusal(control_plane, name) for name in waiting))
        return Counter(name[0] for name in placed.values())

    assert zones_once_settled(16) == {"a": 2, "b": 5, "c": 9}
    control_plane.patch("WorkloadPolicy", "web", workload_policy({"a": 2, "b": 5, "c": 9, "d": 3}))
    assert zones_once_settled(19) == {"a": 2, "b": 5, "c": 9, "d": 3}
