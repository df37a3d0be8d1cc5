"""What the chart renders for given values."""

import json
import shutil
import subprocess
import tarfile
from importlib.metadata import version

import pytest
import yaml

from loadaware.config.loader import config_from, load_config, overridden
from loadaware.config.placer import build_placer
from loadaware.core.scoring.plugin import Plugin
from loadaware.core.scoring.registry import plugin_class, plugin_names
from loadaware.daemon.diagnosis.access import needs
from tests.support.chart import CHART, HelmError, helm, render
from tests.support.process import ROOT
from tests.support.programs import program
from watcher.settings import ProviderSettings

PROMETHEUS = {"source": {"prometheus": "http://prometheus.monitoring:9090"}}
DEPLOYMENT = ("Deployment", "loadaware")
# They store nothing.
REVIEWS = {"create tokenreviews", "create subjectaccessreviews"}
QUIET = PROMETHEUS | {"mode": "extender", "extender": {"tlsSecretName": "tls"}, "eviction": "off"}


def rights(values):
    """Those of the daemon's service account."""
    objects = render(values)
    roles = [("ClusterRole", "loadaware:loadaware"), ("Role", "loadaware")]
    rules = [rule for role in roles if role in objects for rule in objects[role]["rules"]]
    return {f"{verb} {resource}" for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}


def containers(values, *flags):
    spec = render(values, *flags)["Deployment", "loadaware"]["spec"]["template"]["spec"]
    return {each["name"]: each for each in spec.get("initContainers", []) + spec["containers"]}


def configuration(values):
    metadata = render(values)["Deployment", "loadaware"]["spec"]["template"]["metadata"]
    return config_from(yaml.safe_load(metadata["annotations"]["loadaware.io/config"]))


def trimaran(scheduler_name="trimaran", **args):
    profile = {
        "schedulerName": scheduler_name,
        "plugins": {"score": {"enabled": [{"name": "TargetLoadPacking"}]}},
        "pluginConfig": [{"name": "TargetLoadPacking", "args": args}],
    }
    return {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": [profile]}


def enabling(name):
    return {"config": {"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": name}]}}}]}}


def test_the_packaged_chart_holds_the_crd_the_alerts_and_the_dashboards(tmp_path):
    subprocess.run([program("helm"), "package", CHART, "--destination", tmp_path], check=True, capture_output=True)
    with tarfile.open(tmp_path / f"loadaware-{version('loadaware')}.tgz") as package:
        files = {name: package.extractfile(name).read() for name in package.getnames()}
    assert files["loadaware/crds/crd.yaml"] == (ROOT / "deploy" / "crd.yaml").read_bytes()
    assert files["loadaware/files/alerts.yaml"] == (ROOT / "deploy" / "alerts.yaml").read_bytes()
    assert yaml.safe_load(files["loadaware/Chart.yaml"])["appVersion"] == version("loadaware")
    assert not [name for name in files if ".py" in name]
    shipped = render({})["ConfigMap", "loadaware-dashboards"]["data"]
    dashboards = {f"loadaware-{path.name}": json.loads(path.read_text()) for path in ROOT.glob("grafana/*.json")}
    assert {name: json.loads(text) for name, text in shipped.items()} == dashboards, "run `make dashboards`"


def test_a_copy_of_the_chart_renders_the_same(tmp_path):
    copy = shutil.copytree(CHART, tmp_path / "copy", symlinks=True)
    values = {"alerts": {"enabled": True}}
    assert helm("template", copy, "--include-crds", values=values) == helm(
        "template", CHART, "--include-crds", values=values
    )


def test_with_eviction_off_it_writes_only_its_lease_checkpoint_and_node_scores():
    watched = ("nodes", "pods", "nodescores", "namespaces", "persistentvolumeclaims", "persistentvolumes", "csinodes")
    assert rights(QUIET) == {
        *(f"{verb} {resource}" for verb in ("list", "watch") for resource in (*watched, "services")),
        *("list limitranges", "list resourcequotas", "list runtimeclasses", "list storageclasses"),
        *("create nodescores", "update nodescores/status", "create leases", "get leases", "patch leases"),
        *("get nodescores", "patch nodescores", *REVIEWS),
        *("get secrets", "patch secrets"),
    }
    assert rights(PROMETHEUS | {"mode": "watcher", "eviction": "enforce"}) == {"list nodes"}


def test_a_dry_run_gains_only_the_right_to_read():
    gained = rights(QUIET | {"eviction": "dry-run", "config": {"eviction": {"taint": True}}}) - rights(QUIET)
    assert {right.split()[0] for right in gained} == {"get", "list", "watch"}


@pytest.mark.parametrize(
    ("values", "right"),
    [
        ({"eviction": "enforce"}, "create pods/eviction"),
        ({"eviction": "enforce", "config": {"eviction": {"taint": True}}}, "patch nodes"),
        ({"config": {"profiles": [{"pluginConfig": [{"name": "Overload", "args": {"strict": True}}]}]}}, "patch pods"),
        (enabling("Coscheduling"), "create pods/binding"),
        (enabling("PreemptionToleration"), "patch pods/status"),
        (
            {"rbac": {"extraRules": [{"apiGroups": [""], "resources": ["endpoints"], "verbs": ["list"]}]}},
            "list endpoints",
        ),
    ],
)
def test_a_right_comes_with_its_feature(values, right):
    assert right in rights(QUIET | values) - rights(QUIET)


@pytest.mark.parametrize(
    ("values", "needed"),
    [
        ({}, True),
        ({"config": trimaran(metricProvider={"type": "KubernetesMetricsServer"})}, True),
        (PROMETHEUS, False),
        ({"config": {"metricProvider": {"type": "Datadog"}}}, False),
        ({"config": trimaran(watcherAddress="http://watcher:2020")}, False),
    ],
)
def test_metrics_servers_nodes_are_readable_only_if_it_is_the_source(values, needed):
    rules = render(values)["ClusterRole", "loadaware:loadaware"]["rules"]
    assert any((rule["apiGroups"], rule["resources"]) == (["metrics.k8s.io"], ["nodes"]) for rule in rules) == needed


def test_every_plugin_that_can_leave_a_pod_pending_may_wake_it():
    plugins = {name: plugin_class(name) for name in plugin_names()}
    strict = {
        name
        for name, plugin in plugins.items()
        if plugin.implements("pre_filter") or (plugin.implements("filter") and plugin.strict is Plugin.strict)
    }
    assert "WorkloadPolicy" in strict
    assert {name for name in strict if "patch pods" not in rights(QUIET | enabling(name))} == set()
    assert "patch pods" not in rights(QUIET | enabling("WorkloadPolicy") | {"shadow": True})


def test_metrics_servers_pods_are_readable_only_for_history_or_eviction():
    def readable(values):
        rules = render(QUIET | values)["ClusterRole", "loadaware:loadaware"]["rules"]
        return any(rule["apiGroups"] == ["metrics.k8s.io"] for rule in rules)

    no_history = {"config": {"history": {"enabled": False}}}
    cases = [{}, no_history | {"eviction": "dry-run"}, no_history, {"config": trimaran()}]
    assert [readable(values) for values in cases] == [True, True, False, False]


@pytest.mark.parametrize("example", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.stem)
def test_the_roles_allow_all_that_doctor_asks_for(example):
    values = QUIET | {"eviction": "dry-run", "config": yaml.safe_load(example.read_text())}
    source = ProviderSettings(address=PROMETHEUS["source"]["prometheus"])
    config = overridden(load_config(example), {"leader_election.enabled": True, "metric_provider": source})
    wanted = needs(config, build_placer(config, lambda: 0), "loadaware")
    assert {f"{verb} {need.resource}" for need in wanted for verb in need.verbs.split()} <= rights(values)


def test_the_uninstall_hook_may_read_a_pod_again_that_has_changed_since_its_list():
    rules = render(PROMETHEUS)["ClusterRole", "loadaware:loadaware:back-out"]["rules"]
    assert [set(each["verbs"]) for each in rules if each["resources"] == ["pods"]] == [{"get", "list", "delete"}]


def test_a_token_stays_in_its_secret():
    source = {"source": PROMETHEUS["source"] | {"secretName": "access", "tokenKey": "bearer"}}
    assert str(configuration(source).settings.metric_provider.token_file) == "/etc/loadaware/source/bearer"
    variable = containers(source | {"config": trimaran()})["loadaware"]["env"][-1]
    assert variable == {
        "name": "METRICS_PROVIDER_TOKEN",
        "valueFrom": {"secretKeyRef": {"name": "access", "key": "bearer"}},
    }


@pytest.mark.parametrize(
    ("cluster", "tag", "probe"),
    [
        ("v1.31.4-eks-2d5f260", "v1.31.4", "/readyz"),
        ("v1.33.1+k3s1", "v1.33.1", "/readyz"),
        ("1.34", "v1.34.3", "/readyz"),
        ("1.50", "v1.50.0", "/readyz"),
        ("1.30.101-akslts", "v1.30.14", "/healthz"),
    ],
)
def test_the_schedulers_tag_is_a_release_of_the_clusters_minor(cluster, tag, probe):
    scheduler = containers({}, f"--kube-version={cluster}")["kube-scheduler"]
    assert scheduler["image"] == f"registry.k8s.io/kube-scheduler:{tag}"
    assert scheduler["readinessProbe"]["httpGet"]["path"] == probe


def test_values_reach_the_containers():
    values = {
        "config": trimaran(),
        "image": {"pullPolicy": "Never"},
        "scheduler": {"percentageOfNodesToScore": 2, "image": {"tag": "v1.34.3-own"}},
    }
    found = containers(values, "--kube-version=1.30")
    assert {each["imagePullPolicy"] for each in found.values()} == {"Never"}
    assert {"--scheduler-name=trimaran", "--percentage-of-nodes-to-score=2"} <= {*found["scheduler-config"]["args"]}
    assert found["kube-scheduler"]["readinessProbe"]["httpGet"]["path"] == "/readyz"
    variables = {each["name"]: each.get("value") for each in found["loadaware"]["env"]}
    assert (variables["LOADAWARE_STEER_TO"], variables["LOADAWARE_SCHEDULER_VERSION"]) == ("trimaran", "v1.34.3")


def test_a_proxy_for_the_source_starts_before_the_daemon_is_waited_for():
    volume, mount = {"name": "credentials", "emptyDir": {}}, {"name": "credentials", "mountPath": "/credentials"}
    values = {"extraContainers": [{"name": "proxy"}], "extraVolumes": [volume], "extraVolumeMounts": [mount]}
    objects = render(values | {"serviceAccount": {"annotations": {"role": "reader"}}})
    spec = objects["Deployment", "loadaware"]["spec"]["template"]["spec"]
    assert [each["name"] for each in spec["containers"]] == ["proxy", "loadaware", "kube-scheduler"]
    assert volume in spec["volumes"] and mount in spec["containers"][1]["volumeMounts"]
    assert objects["ServiceAccount", "loadaware"]["metadata"]["annotations"] == {"role": "reader"}


def test_rendering_twice_gives_the_same_and_leaves_the_certificate_to_the_daemon():
    objects = render({})
    assert objects == render({})
    assert "data" not in objects["Secret", "loadaware-webhook"]
    for webhook in objects["MutatingWebhookConfiguration", "loadaware.loadaware"]["webhooks"]:
        assert (webhook["failurePolicy"], webhook["timeoutSeconds"]) == ("Ignore", 2)
        service = {"name": "loadaware", "namespace": "loadaware", "port": 443}
        assert webhook["clientConfig"].keys() == {"service"}
        assert webhook["clientConfig"]["service"].items() >= service.items()
    assert {"name": "https-webhook", "port": 443, "targetPort": "webhook"} in (
        objects["Service", "loadaware"]["spec"]["ports"]
    )


def test_our_pods_have_a_priority_unless_one_is_named():
    def priority(values):
        objects = render(values)
        name = objects["Deployment", "loadaware"]["spec"]["template"]["spec"]["priorityClassName"]
        return objects.get(("PriorityClass", name), {}).get("value", name)

    assert [priority({}), priority({"priorityClassName": "theirs"})] == [1_000_000_000, "theirs"]


def test_our_pods_keep_to_linux_and_spread_over_zones():
    objects = render({"nodeSelector": {"pool": "system"}})
    daemon, hook = (objects[key]["spec"]["template"]["spec"] for key in [DEPLOYMENT, ("Job", "loadaware-back-out")])
    assert daemon["nodeSelector"] == hook["nodeSelector"] == {"pool": "system", "kubernetes.io/os": "linux"}
    spread = {rule["topologyKey"]: rule["whenUnsatisfiable"] for rule in daemon["topologySpreadConstraints"]}
    assert spread == dict.fromkeys(["kubernetes.io/hostname", "topology.kubernetes.io/zone"], "ScheduleAnyway")


def test_the_schedulers_metrics_are_a_job_of_their_own():
    objects = render({"serviceMonitor": {"enabled": True}})
    _, endpoint = objects["ServiceMonitor", "loadaware"]["spec"]["endpoints"]
    assert endpoint["port"] in {port["name"] for port in objects["Service", "loadaware"]["spec"]["ports"]}
    assert endpoint["relabelings"][0]["replacement"] == "loadaware-scheduler"


def test_the_notes_name_the_label_that_kube_prometheus_stack_wants():
    values = {"serviceMonitor": {"enabled": True}, "alerts": {"enabled": True, "labels": {"release": "stack"}}}
    notes = helm("install", "loadaware", CHART, "--dry-run=client", values=values).partition("NOTES:")[2]
    assert "serviceMonitor.labels.release" in notes and "alerts.labels" not in notes


def test_observing_runs_no_scheduler_and_may_write_only_its_own_objects():
    values = PROMETHEUS | {"mode": "observe"}
    assert [*containers(values)] == ["loadaware"]
    assert not {"MutatingWebhookConfiguration", "PriorityClass", "Job"} & {kind for kind, _ in render(values)}
    writes = {right for right in rights(values) if right.split()[0] not in ("get", "list", "watch")}
    own = {"create nodescores", "patch nodescores", "update nodescores/status", "create leases", "patch leases"}
    assert writes == own | REVIEWS | {"patch secrets"}


def test_the_second_scheduler_does_not_inherit_a_kubeconfig_path():
    config = trimaran() | {"clientConnection": {"kubeconfig": "/etc/kubernetes/scheduler.conf", "qps": 100}}
    assert configuration({"config": config}).stock["clientConnection"] == {"qps": 100}


def test_a_bare_off_in_yaml_turns_eviction_off():
    values = yaml.safe_load("{eviction: off, config: {eviction: {mode: off}}}")
    assert {"name": "LOADAWARE_EVICTION", "value": "off"} in containers(values)["loadaware"]["env"]


def test_without_node_scores_their_rights_and_their_alert_go():
    values = {"config": {"nodeScore": {"enabled": False}}, "alerts": {"enabled": True}}
    rendered = json.dumps([each for (kind, _), each in render(values).items() if kind != "ConfigMap"])
    assert "LoadawareAbsent" in rendered
    assert "nodescore" not in rendered


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mode": "sidecar"}, "mode"),
        ({"replica": 3}, "replica"),
        ({"source": {"prometheus": "http://me:secret@prometheus"}}, "prometheus"),
        ({"mode": "observe", "eviction": "enforce"}, "changes no pod"),
        ({"mode": "scores", "eviction": "enforce"}, "set config.eviction.taint=true"),
        ({"shadow": True, "eviction": "enforce"}, "set config.eviction.taint=true"),
        ({"nodeScores": {"default": {"cpu": {"evictThreshold": 80}}}}, "evictThreshold"),
        ({"mode": "extender"}, "needs extender.tlsSecretName"),
        ({"source": {"tokenKey": "token"}}, "needs source.secretName"),
        ({"config": trimaran(metricProvider={"token": "hunter2"})}, "may read pods would see"),
        ({"config": {"metricProvider": {"token": 12345}}}, "may read pods would see"),
        ({"config": {"metricProvider": {"headers": {"Authorization": "Bearer hunter2"}}}}, "may read pods would see"),
        ({"config": trimaran(watcherAddress="http://me:hunter2@watcher")}, "may read pods would see"),
        ({"config": {"eviction": {"mode": "enforce"}}}, "would have no effect"),
        ({"eviction": "enforce", "config": {"eviction": {"mode": False}}}, "would have no effect"),
        ({"scheduler": {"name": "default-scheduler"}}, "would compete"),
        ({"config": trimaran("default-scheduler")}, "would compete"),
        ({"config": trimaran(None)}, "would compete"),
    ],
)
def test_bad_values_are_refused(values, message):
    with pytest.raises(HelmError, match=message):
        helm("template", CHART, values=values)
