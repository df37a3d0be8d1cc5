"""The dashboards and alerts against a real Prometheus that scrapes a busy daemon."""

import itertools
import json
import re

import pytest
import requests
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard
from prometheus_client.parser import text_string_to_metric_families

from grafana.dashboards import files
from grafana.queries import NEVER
from tests.support.objects import node, node_score, pod
from tests.support.process import ROOT, free_port
from tests.support.waiting import wait_for
from watcher.telemetry import Telemetry

DASHBOARDS = {path.name: json.loads(path.read_text()) for path in sorted(ROOT.glob("grafana/*.json"))}
ALERTS = ROOT / "deploy" / "alerts.yaml"
VARIABLES = {
    "$cluster": "",
    "$job": "loadaware",
    "$pool": "default",
    "$node": "hot",
    "$__rate_interval": "5m",
    "$__range": "3h",
}
# These have no series without a second scheduler's Lease, TLS, a history of pods, or a leak.
OPTIONAL = re.compile(r"loadaware_(?:scheduler_up|certificate_expiry_\w+|namespace_\w+|eviction_leaking_pods)")


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def expand(expression, **more):
    return re.sub(r"\$(\w+)", lambda found: more.get(found[1], VARIABLES[found[0]]), expression)


def titled(dashboard, title):
    return next(panel for panel in panels(DASHBOARDS[f"{dashboard}.json"]) if panel["title"] == title)


def ask(monitor, dashboard, title, by=None, **variables):
    """What a panel's first query gives, by the value of one label."""
    found = monitor.query(expand(titled(dashboard, title)["targets"][0]["expr"], **variables))
    return {each["metric"].get(by): float(each["value"][1]) for each in found}


def test_the_json_is_what_the_generator_builds():
    assert {path.name: json.loads(text) for path, text in files().items()} == DASHBOARDS, "run `make dashboards`"


@pytest.mark.parametrize("name", DASHBOARDS)
def test_a_dashboard_needs_no_editing(name):
    dashboard = DASHBOARDS[name]
    register_default_plugins()
    assert json.loads(json.dumps(Dashboard.from_json(dashboard), cls=JSONEncoder)) == dashboard
    declared = {f"${variable['name']}" for variable in dashboard["templating"]["list"]}
    cells = set()
    for panel in panels(dashboard):
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        for target in panel["targets"]:
            assert target["datasource"]["uid"] == "${datasource}"
            assert set(re.findall(r"\$(?!__)\w+", target["expr"])) <= declared
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        covered = set(itertools.product(range(x, x + w), range(y, y + h)))
        assert x + w <= 24
        assert not covered & cells, f"{panel['title']} overlaps another panel"
        cells |= covered


@pytest.mark.parametrize("name", DASHBOARDS)
def test_variables_are_filed_apart_and_have_a_first_value(name):
    for variable in DASHBOARDS[name]["templating"]["list"]:
        assert variable["id"] == variable["name"]
        assert isinstance(variable["current"]["value"], str)


@pytest.mark.parametrize("name", DASHBOARDS)
def test_queries_keep_to_one_cluster_and_no_graph_reads_every_node(name):
    for target in (target for panel in panels(DASHBOARDS[name]) for target in panel["targets"]):
        for metric, matchers in re.findall(r"\b((?:loadaware|scheduler)_\w+)(\{.*?\})?", target["expr"]):
            assert 'cluster="$cluster"' in matchers
            assert target["instant"] or not metric.startswith("loadaware_node_") or 'node="$node"' in matchers


def test_a_signal_that_has_never_worked_is_red():
    name = "loadaware_poll_last_success_timestamp_seconds"
    assert Telemetry(["memory"]).registry.get_sample_value(name, {"signal": "memory"}) == 0
    steps = titled("daemon", "Since the last good poll")["fieldConfig"]["defaults"]["thresholds"]["steps"]
    assert steps[-1]["color"] == "red" and steps[-1]["value"] < NEVER


def test_every_query_finds_data(control_plane, exporter, start_prometheus, start_daemon):
    address = f"127.0.0.1:{free_port()}"
    monitor = start_prometheus(targets={"loadaware": [address]}, rule_files=[ALERTS])
    for name, use in {"hot": 0.95, "warm": 0.5, "cool": 0.1}.items():
        control_plane.create(node(name))
        exporter.set(name, cpu=use, mem=0.3)
    # Half of their CPU is reserved.
    for name in ("reserved", "silent"):
        manifest = node(name, cpu=8, reserved=False)
        manifest["status"]["allocatable"] = manifest["status"]["capacity"] | {"cpu": "4"}
        control_plane.create(manifest)
    exporter.set("reserved", cpu=0.5, mem=0.3)
    spec = {"weight": 1, "evictThreshold": 0.8}
    control_plane.create(node_score(annotations={"loadaware.io/max-nodes": "40"}, cpu=spec, mem=spec))
    daemon = start_daemon("--evict-after=1s", address=address)
    scheduler = daemon.start_scheduler()
    daemon.wait_until_fresh(4)
    monitor.wait_for_scrape("loadaware")
    control_plane.create_all([pod("web", "1m"), pod("pinned", node="hot"), pod("small", "2", node="reserved")])
    control_plane.wait_until_bound(3)

    def relay_the_schedulers_metrics():
        text = requests.get(f"{scheduler.url}/metrics", verify=control_plane.ca_file, timeout=60).text
        for each in (each for family in text_string_to_metric_families(text) for each in family.samples):
            if each.name.startswith(("scheduler_schedul", "scheduler_pending")):
                monitor.exporter.set_series(each.name, each.value, job="loadaware-scheduler", **each.labels)

    # Another cluster in the same source, whose daemon has never read its memory signal.
    other = {"job": "loadaware", "cluster": "other"}
    monitor.exporter.set_series("loadaware_leader", 1, **other)
    for signal, value in (("cpu", lambda now: now), ("memory", 0)):
        monitor.exporter.set_series("loadaware_poll_last_success_timestamp_seconds", value, signal=signal, **other)
    # Of its three hot nodes that stay so, two are not worth a move.
    for name, count in (("unrelieved", 3), ("spared", 2)):
        monitor.exporter.set_series(f"loadaware_eviction_{name}_nodes", count, **other)
    for namespace, cores in {"generous": {"use": 1, "requests": 4}, "mean": {"use": 3, "requests": 1}}.items():
        for name, amount in cores.items():
            labels = other | {"workload_namespace": namespace, "resource": "cpu"}
            monitor.exporter.set_series(f"loadaware_namespace_{name}", amount, **labels)

    queries = {
        f"{name}: {panel['title']}: {target['refId']}": expand(target["expr"])
        for name, dashboard in DASHBOARDS.items()
        for panel in panels(dashboard)
        for target in panel["targets"]
    }

    # The daemon has these only beside the chart's second scheduler; test_steering.py reads them there.
    for name in ("loadaware_waiting_pods", "loadaware_waiting_pods_oldest_seconds"):
        monitor.exporter.set_series(name, 0, job="loadaware")

    declared = requests.get(f"http://{address}/metrics", timeout=60).text

    def all_answered():
        relay_the_schedulers_metrics()
        for title, query in list(queries.items()):
            found, optional = monitor.query(query), OPTIONAL.findall(query)
            # These are NaN until a pod has run for many minutes, or without --observe.
            may_be_nan = re.search("estimate_error|coverage|observed_pods|attempt_duration", query)
            if any(each["value"][1] != "NaN" or may_be_nan for each in found) or (
                optional and all(f"# TYPE {name} " in declared for name in optional)
            ):
                del queries[title]
        assert not queries
        return True

    # `or vector(0)` would hide a wrong name or label, so each selector must match by itself too.
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    variables = [each["query"] for dashboard in DASHBOARDS.values() for each in dashboard["templating"]["list"]]
    for text in [*queries.values(), *map(expand, variables), *(rule["expr"] for rule in rules)]:
        queries |= {selector: selector for selector in re.findall(r"loadaware_\w+(?:\{.*?\})?", text)}
    wait_for(all_answered, interval=1)

    def figures_are_right():
        bands = ask(monitor, "cluster", "CPU use", "band")
        assert bands == dict.fromkeys(map(str, range(0, 100, 10)), 0) | {"10": 1, "50": 1, "90": 2}
        # It uses half of its capacity, which is all 4 cores that pods can have. 2 are requested.
        assert ask(monitor, "cluster", "Hot") == {None: 2}
        assert [ask(monitor, "node", "Hot", node=name)[None] for name in ("reserved", "warm")] == [1, 0]
        assert ask(monitor, "cluster", "CPU use beyond requests", "node")["reserved"] == pytest.approx(0.5, abs=0.01)
        assert ask(monitor, "cluster", "Nodes without fresh data", "node") == {"silent": NEVER}
        assert ask(monitor, "daemon", "Leaders") == ask(monitor, "daemon", "Leaders", cluster="other") == {None: 1}
        assert ask(monitor, "daemon", "Since the last good poll")[None] < 120
        assert ask(monitor, "daemon", "Since the last good poll", cluster="other")[None] > NEVER
        assert ask(monitor, "evictions", "Beyond relief", cluster="other") == {None: 1}
        for title, gaps in {"requested but unused": {"generous": 3}, "used but not requested": {"mean": 2}}.items():
            assert ask(monitor, "cluster", f"CPU {title}", "workload_namespace", cluster="other") == gaps
        return True

    wait_for(figures_are_right)
    control_plane.delete("Node", "silent")
    monitor.exporter.clear()
    # With half of its nodes hot, the pool may well be short.
    alerts = 'ALERTS{alertname!="LoadawarePoolShort"}'
    wait_for(lambda: not monitor.query(alerts), what="no alert to be pending for a healthy daemon")
