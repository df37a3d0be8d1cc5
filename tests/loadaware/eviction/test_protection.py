import msgspec
import pytest

from loadaware.base.errors import ConfigError
from loadaware.config.loader import config_from, load_config
from loadaware.core.cluster import wire
from loadaware.eviction.protection import DO_NOT_DISRUPT, OPT_IN, OPT_OUT, SAFE_TO_EVICT, SAFE_VOLUMES
from tests.support.eviction import SIZE, HotWorld

SCRATCH = {"volumes": [{"name": "v", "emptyDir": {}}]}
IN_MEMORY = {"name": "istio-envoy", "emptyDir": {"medium": "Memory"}}
ISTIO = [IN_MEMORY, *({"name": name, "emptyDir": {}} for name in ("workload-socket", "workload-certs", "istio-data"))]
TWO_ON_DISK = {"volumes": [{"name": "tmp", "emptyDir": {}}, {"name": "logs", "hostPath": {"path": "/x"}}]}
# What Volcano puts on the pods of a workload that names no group.
BY_OWNER = {"scheduling.k8s.io/group-name": "podgroup-uid-p"}
OURS_ONLY = {"profiles": [{"schedulerName": "loadaware"}]}


def reason(pod=None, settings=None, config=None):
    world = HotWorld(config=config, settings=settings, hot=0.85, b=0.1)
    world.run("p", "hot", 0.2, **(pod or {}))
    return world.reasons()["p"]


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({}, "hot node"),
        ({"owner": None}, "no owner"),
        ({"owner": ("DaemonSet", "d")}, "protected owner"),
        ({"owner": ("Job", "j")}, "protected owner"),
        ({"annotations": {"kubernetes.io/config.mirror": "x"}}, "static pod"),
        ({"annotations": {"kubernetes.io/config.source": "file"}}, "static pod"),
        ({"priority": 2_000_000_000}, "protected priority"),
        ({"priority": 1_999_999_999}, "hot node"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, "gang member"),
        ({"labels": {"pod-group.scheduling.sigs.k8s.io": "g"}}, "gang member"),
        ({"labels": {"kueue.x-k8s.io/pod-group-name": "g"}}, "gang member"),
        ({"labels": {"leaderworkerset.sigs.k8s.io/group-key": "g"}}, "gang member"),
        ({"annotations": {"kueue.x-k8s.io/pod-group-name": "g"}}, "gang member"),
        ({"annotations": {"gang.scheduling.koordinator.sh/name": "g"}}, "gang member"),
        ({"annotations": {"scheduling.k8s.io/group-name": "g"}}, "gang member"),
        ({"annotations": BY_OWNER}, "gang member"),
        ({"workloadRef": {"name": "train", "podGroup": "workers"}}, "gang member"),
        ({"schedulingGroup": {"podGroupName": "g"}}, "gang member"),
        ({"namespace": "kube-system"}, "namespace not selected"),
        ({"annotations": {OPT_OUT: ""}}, "opted out"),
        ({"labels": {"loadaware.io/evict": "false"}}, "opted out"),
        ({"annotations": {"loadaware.io/evict": "False", OPT_IN: "true"}}, "opted out"),
        ({"labels": {"loadaware.io/evict": "true"}}, "hot node"),
        (SCRATCH, "local storage"),
        ({"volumes": [{"name": "v", "hostPath": {"path": "/x"}}]}, "local storage"),
        ({"age": 299}, "too young"),
        ({"age": 300}, "hot node"),
        ({"app": "alone"}, "single replica"),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]}, "volume claim"),
        ({"containers": [{"name": "c", "image": "i", "ports": [{"hostPort": 80}]}]}, "hot node"),
        ({"resourceClaims": [{"name": "gpu"}]}, "constraint not evaluated"),
    ],
)
def test_defaults(pod, expected):
    assert reason(pod) == expected


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        (SCRATCH, "hot node"),
        ({"app": "alone"}, "hot node"),
        ({"annotations": BY_OWNER}, "hot node"),
        ({"annotations": BY_OWNER, "labels": {"kueue.x-k8s.io/pod-group-name": "g"}}, "gang member"),
        ({"annotations": {"scheduling.k8s.io/group-name": "g"}}, "gang member"),
        ({"owner": None}, "no owner"),
        ({"namespace": "kube-system"}, "namespace not selected"),
        ({"priority": 2_000_000_000}, "protected priority"),
    ],
)
def test_opting_in_gives_up_only_what_is_the_workloads_own(pod, expected):
    assert reason(pod | {"annotations": pod.get("annotations", {}) | {OPT_IN: "true"}}) == expected


@pytest.mark.parametrize(
    ("settings", "pod", "expected"),
    [
        ({"namespaces": ["team-*"]}, {}, "namespace not selected"),
        ({"namespaces": ["team-*"]}, {"namespace": "team-a"}, "hot node"),
        ({"namespaces": ["team-*"], "excludedNamespaces": ["*-a"]}, {"namespace": "team-a"}, "namespace not selected"),
        ({"labelSelector": "tier=web"}, {}, "labels not selected"),
        ({"labelSelector": "tier=web"}, {"labels": {"tier": "web"}}, "hot node"),
        ({"evictLocalStorage": True}, SCRATCH, "hot node"),
        ({"minReplicas": 3}, {}, "single replica"),
        ({"protectedPriority": 100}, {"priority": 100}, "protected priority"),
        ({"protectedOwnerKinds": []}, {"owner": ("DaemonSet", "d")}, "protected owner"),
        ({"schedulerNames": ["loadaware"]}, {}, "not steered"),
        ({"schedulerNames": ["loadaware"]}, {"scheduler": "loadaware"}, "hot node"),
    ],
)
def test_settings(settings, pod, expected):
    assert reason(pod, settings) == expected


@pytest.mark.parametrize(
    ("pod", "marks", "expected"),
    [
        ({}, {DO_NOT_DISRUPT: "true"}, "opted out"),
        ({}, {DO_NOT_DISRUPT: "false"}, "hot node"),
        ({"age": 3599}, {DO_NOT_DISRUPT: "1h"}, "opted out"),
        ({"age": 3600}, {DO_NOT_DISRUPT: "1h"}, "hot node"),
        *(({}, {DO_NOT_DISRUPT: misspelt}, "opted out") for misspelt in ("True", "", "1", "0s", "9" * 9999 + "s")),
        ({}, {"karpenter.sh/do-not-evict": "true"}, "opted out"),
        ({}, {SAFE_TO_EVICT: "false"}, "opted out"),
        ({}, {SAFE_TO_EVICT: "on-completion"}, "opted out"),
        ({}, {SAFE_TO_EVICT: "false", OPT_IN: "true"}, "opted out"),
        ({}, {SAFE_TO_EVICT: "true", DO_NOT_DISRUPT: "true"}, "opted out"),
        ({"volumes": [IN_MEMORY]}, {}, "hot node"),
        ({"volumes": ISTIO}, {}, "hot node"),
        ({"volumes": ISTIO + SCRATCH["volumes"]}, {}, "local storage"),
        (TWO_ON_DISK, {SAFE_TO_EVICT: "true"}, "hot node"),
        (TWO_ON_DISK, {SAFE_VOLUMES: "logs,tmp"}, "hot node"),
        (TWO_ON_DISK, {SAFE_VOLUMES: "tmp"}, "local storage"),
        ({"app": "alone"}, {SAFE_TO_EVICT: "true"}, "single replica"),
        ({"namespace": "kube-system"}, {SAFE_TO_EVICT: "true"}, "namespace not selected"),
    ],
    ids=lambda value: str(value)[:80],
)
def test_the_autoscalers_marks_hold_in_both_directions(pod, marks, expected):
    assert reason(pod | {"annotations": marks}) == expected


@pytest.mark.parametrize("access", ["ReadWriteOnce", "ReadWriteOncePod"])
@pytest.mark.parametrize("mark", [OPT_IN, SAFE_TO_EVICT])
def test_a_pod_that_opts_in_goes_where_its_volume_can_follow(mark, access):
    world = HotWorld(hot=0.85, idle=0.0)
    world.add_node("near", (0.3, 0.1), labels={"zone": "a"}, **SIZE)
    in_zone = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}]}
    related = world.placer.feasibility.related
    for mirror, metadata, spec in (
        (related.claims, {"namespace": "default", "name": "data"}, {"volumeName": "disk", "accessModes": [access]}),
        (related.volumes, {"name": "disk"}, {"nodeAffinity": {"required": in_zone}}),
    ):
        mirror.set(msgspec.convert({"metadata": metadata, "spec": spec}, mirror.kind))
        mirror.synced = True
    claim = {"name": "v", "persistentVolumeClaim": {"claimName": "data"}}
    world.run("p", "hot", 0.2, volumes=[claim], annotations={mark: "true"})
    assert world.moves() == {"p": "near"}


def test_karpenters_mark_on_a_node_covers_its_pods():
    world = HotWorld(b=0.1)
    world.add_node("hot", (0.85, 0.1), annotations={DO_NOT_DISRUPT: "true"}, **SIZE)
    world.run("p", "hot", 0.2)
    assert world.reasons() == {"p": "opted out"}


def test_namespaces_are_selected_by_label_and_none_is_while_they_are_unknown():
    world = HotWorld(settings={"namespaceSelector": "env notin (prod)"}, hot=0.85, b=0.1)
    namespaces = world.placer.feasibility.related.namespaces
    for env in ("dev", "prod"):
        world.run(env, "hot", 0.2, namespace=env)
        namespaces.set(wire.Object(wire.Metadata(env, labels={"env": env})))
    assert world.reasons() == dict.fromkeys(["dev", "prod"], "namespace not selected")
    namespaces.synced = True
    assert world.reasons() == {"dev": "hot node", "prod": "namespace not selected"}


def test_a_pod_of_another_scheduler_goes_only_if_the_taint_would_keep_it_away():
    assert reason(config=OURS_ONLY) == "not steered"
    assert reason(settings={"taint": True}, config=OURS_ONLY) == "hot node"
    assert reason({"tolerations": [{"operator": "Exists"}]}, {"taint": True}, OURS_ONLY) == "not steered"


@pytest.mark.parametrize(
    ("now", "next_time", "expected"),
    [("default-scheduler", "loadaware", "hot node"), ("loadaware", "default-scheduler", "not steered")],
)
def test_it_is_the_replacements_scheduler_that_counts(now, next_time, expected):
    world = HotWorld(config=OURS_ONLY, hot=0.85, b=0.1)
    world.evictor.scheduler_of = lambda _: next_time
    world.run("p", "hot", 0.2, scheduler=now)
    assert world.reasons() == {"p": expected}


@pytest.mark.parametrize("change", [{"ready": False}, {"terminating": True}, {"phase": "Pending"}])
def test_a_sibling_that_does_not_serve_is_no_second_replica(change):
    world = HotWorld(hot=0.85, b=0.1)
    world.run("p", "hot", 0.2, app="web")
    world.cluster.set_pod(msgspec.structs.replace(world.run("q", "b", 0.0, app="web"), **change))
    assert world.reasons() == {"p": "single replica"}


def test_a_bare_off_in_yaml_is_the_mode_off(tmp_path):
    (tmp_path / "c.yaml").write_text("eviction:\n  mode: off\n")
    assert load_config(tmp_path / "c.yaml").settings.eviction.mode == "off"


def test_a_bad_selector_is_refused_with_its_place():
    with pytest.raises(ConfigError, match=r"eviction\.labelSelector.*not a label requirement"):
        config_from({"eviction": {"labelSelector": "tier in web"}})
