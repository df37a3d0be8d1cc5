"""The dashboards and alerts against a real Prometheus that scrapes a busy daemon."""

import itertools
import json
import re

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.dashboards import files
from tests.support.objects import node, pod
from tests.support.process import ROOT, free_port
from tests.support.waiting import wait_for

DASHBOARDS = {path.name: json.loads(path.read_text()) for path in sorted(ROOT.glob("grafana/*.json"))}
ALERTS = ROOT / "deploy" / "alerts.yaml"
VARIABLES = {"$job": "loadaware", "$pool": "default", "$node": "hot", "$__rate_interval": "5m", "$__range": "3h"}


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def expand(expression):
    return re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], expression)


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


def test_every_query_finds_data(control_plane, exporter, start_prometheus, start_daemon):
    address = f"127.0.0.1:{free_port()}"
    monitor = start_prometheus(targets={"loadaware": [address]}, rule_files=[ALERTS])
    for name, use in {"hot": 0.95, "warm": 0.5, "cool": 0.1}.items():
        control_plane.create(node(name))
        exporter.set(name, cpu=use, mem=0.3)
    daemon = start_daemon("--evict-after=1s", address=address)
    daemon.start_scheduler()
    daemon.wait_until_fresh(3)
    monitor.wait_for_scrape("loadaware")
    control_plane.create_all([pod("web"), pod("pinned", node="hot")])
    control_plane.wait_until_bound(2)

    queries = {
        f"{name}: {panel['title']}: {target['refId']}": expand(target["expr"])
        for name, dashboard in DASHBOARDS.items()
        for panel in panels(dashboard)
        for target in panel["targets"]
    }

    def all_answered():
        for title, query in list(queries.items()):
            # An estimate's error is NaN until its pod has run for many minutes.
            if any(each["value"][1] != "NaN" or "estimate_error" in query for each in monitor.query(query)):
                del queries[title]
        assert not queries
        return True

    # `or vector(0)` would hide a wrong name or label, so each selector must match by itself too.
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    variables = [each["query"] for dashboard in DASHBOARDS.values() for each in dashboard["templating"]["list"]]
    for text in [*queries.values(), *map(expand, variables), *(rule["expr"] for rule in rules)]:
        queries |= {selector: selector for selector in re.findall(r"loadaware_\w+(?:\{.*?\})?", text)}
    wait_for(all_answered, interval=1)

    heat_map = next(panel for panel in panels(DASHBOARDS["cluster.json"]) if panel["title"] == "CPU use")
    bands = {each["legendFormat"]: monitor.query(expand(each["expr"]))[0]["value"][1] for each in heat_map["targets"]}
    assert {band: count for band, count in bands.items() if count != "0"} == {"10": "1", "50": "1", "90": "1"}
    wait_for(lambda: not monitor.query("ALERTS"), what="no alert to be pending for a healthy daemon")
