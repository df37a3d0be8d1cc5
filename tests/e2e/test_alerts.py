"""Runs the rules, as the chart renders them, on made-up series in promtool."""

import re
import subprocess

import pytest
import yaml

from tests.support.chart import render
from tests.support.process import ROOT
from tests.support.programs import program

HOUR = 60
NOW = f"0+60x{HOUR}"


def steady(value):
    return f"{value}+0x{HOUR}"


def latencies(fast, slow):
    name = 'loadaware_extender_duration_seconds_bucket{verb="prioritize",le="%s"}'
    return {name % "0.1": f"0+{fast}x{HOUR}"} | {name % le: f"0+{fast + slow}x{HOUR}" for le in ("1.0", "+Inf")}


def states(fresh, stale):
    return {'loadaware_nodes{state="fresh"}': steady(fresh), 'loadaware_nodes{state="stale"}': steady(stale)}


def replicas(name, *values):
    return {f'{name}{{instance="{number}"}}': each for number, each in enumerate(values)}


def pool(**series):
    return {f'loadaware_capacity_{name}{{pool="general"}}': values for name, values in series.items()}


POLLING = replicas("loadaware_polls_total", NOW)
WRITING = POLLING | {'loadaware_watch_up{resource="nodescores"}': steady(1)}

# For each alert: an hour of samples at whose end it fires, and the nearest healthy hour, in which it never may.
CASES = {
    "LoadawareAbsent": (replicas("up", steady(0), "1+0x40 stale"), replicas("up", steady(0), "1+0x30 0 0 0 1+0x30")),
    "LoadawareSchedulerDown": (
        replicas("loadaware_scheduler_up", "1+0x55 0+0x5", "1+0x55 0+0x5"),
        replicas("loadaware_scheduler_up", steady(0), "1+0x30 0 1+0x30"),
    ),
    "LoadawarePodsWaiting": (
        replicas("loadaware_waiting_pods_oldest_seconds", steady(0), "0+0x54 0+60x6"),
        replicas("loadaware_waiting_pods_oldest_seconds", steady(20), "0+0x30 60 120 0+0x30"),
    ),
    "LoadawareNodeOverbooked": (
        replicas("loadaware_overbooked_pods_total", steady(0), "0+0x50 1+0x10"),
        replicas("loadaware_overbooked_pods_total", steady(0), "3+0x30 0+0x30"),
    ),
    "LoadawareCertificateFault": (
        {'loadaware_findings{check="certificate"}': "0+0x40 1+0x20"},
        {'loadaware_findings{check="certificate"}': "0+0x30 1 1 0+0x30", 'loadaware_findings{check="join"}': steady(1)},
    ),
    "LoadawareSourceDown": (
        POLLING | replicas("loadaware_poll_last_success_timestamp_seconds", steady(0), "0+60x40 2400+0x20"),
        POLLING | replicas("loadaware_poll_last_success_timestamp_seconds", steady(0), NOW),
    ),
    "LoadawareMetricsStale": (states(fresh=89, stale=11), states(fresh=91, stale=9)),
    "LoadawareNodesUnmatched": (
        replicas("loadaware_unmatched_nodes", steady(1)),
        replicas("loadaware_unmatched_nodes", "0+0x30 3+0x10 0+0x20"),
    ),
    "LoadawareNodeScoreNotWritten": (
        WRITING | replicas("loadaware_nodescore_last_success_timestamp_seconds", steady(0), steady(0)),
        WRITING
        | replicas("loadaware_nodescore_last_success_timestamp_seconds", "0+60x29 1740+0x30", "0+0x30 1860+60x30"),
    ),
    "LoadawareEveryCandidateHot": (
        replicas("loadaware_all_candidates_hot_total", "0+0x55 1+0x5"),
        replicas("loadaware_all_candidates_hot_total", "7+0x30 0+0x30"),
    ),
    "LoadawarePoolShort": (
        pool(needed_nodes=steady(9), nodes=steady(8)),
        pool(needed_nodes="8+0x30 12+0x30", nodes="8+0x45 12+0x15"),
    ),
    "LoadawarePoolAtMaximum": (
        pool(needed_nodes="9+0x40 11+0x20", max_nodes=steady(10)),
        pool(needed_nodes=steady(10), max_nodes=steady(10)),
    ),
    "LoadawareFloorNotHeld": (
        replicas("loadaware_capacity_faults", steady(0), "0+0x40 1+0x20"),
        replicas("loadaware_capacity_faults", steady(0), "0+0x30 1 1 0+0x30"),
    ),
    "LoadawarePodsRefused": (
        replicas("loadaware_pods_refused_total", f"0+1x{HOUR}"),
        replicas("loadaware_pods_refused_total", "0+0x20 5+5x5 30+0x35"),
    ),
    "LoadawareExtenderSlow": (latencies(fast=950, slow=50), latencies(fast=995, slow=5)),
    "LoadawareEvictionStuck": (
        replicas("loadaware_eviction_stuck", steady(0), steady(1)),
        replicas("loadaware_eviction_stuck", steady(0), "0+0x30 1+0x20 0+0x10"),
    ),
    "LoadawareMemoryLeak": (
        replicas("loadaware_eviction_leaking_pods", "_x50 1+0x10"),
        replicas("loadaware_eviction_leaking_pods", "_x30 1 1 stale"),
    ),
    "LoadawareReloadFailed": (
        replicas("loadaware_config_last_reload_successful", steady(1), "1+0x50 0+0x10"),
        replicas("loadaware_config_last_reload_successful", steady(1), "1+0x30 0 0 1+0x30"),
    ),
    "LoadawareWatchDown": (
        replicas("loadaware_watch_up", steady(1), "1+0x40 0+0x20"),
        replicas("loadaware_watch_up", steady(1), "1+0x30 0+0x5 1+0x25"),
    ),
    "LoadawareHistorySilent": (
        replicas("loadaware_history_silent", steady(0), "0+0x20 1+0x40"),
        replicas("loadaware_history_silent", steady(0), "0+0x20 1+0x20 0+0x20"),
    ),
    "LoadawareHistoryFault": (
        {'loadaware_findings{check="history"}': steady(1)} | replicas("loadaware_history_silent", steady(0)),
        {'loadaware_findings{check="history"}': steady(1)} | replicas("loadaware_history_silent", steady(1)),
    ),
}


@pytest.fixture(scope="module")
def rules():
    values = {"alerts": {"enabled": True, "runbookUrl": "https://wiki.example/runbook"}}
    return render(values, release="prod", namespace="ops")["PrometheusRule", "prod-loadaware"]["spec"]


def test_every_alert_has_a_case_and_a_runbook_entry(rules):
    links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in rules["groups"][0]["rules"]}
    assert links == {alert: f"https://wiki.example/runbook#{alert.lower()}" for alert in CASES}
    assert re.findall(r"^## (Loadaware\w+)", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE) == list(links)


def scraped(series, namespace="ops"):
    labels = f'{{job="prod-loadaware",namespace="{namespace}",'
    return [{"series": name.replace("{", labels), "values": values} for name, values in series.items()]


def expect(expression, *values):
    return [{"expr": expression, "eval_time": "1h", "exp_samples": [{"value": value} for value in values]}]


def run_in_promtool(rules, tests, tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    suite = {"rule_files": ["rules.yaml"], "tests": [{"interval": "1m", **test} for test in tests]}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(suite))
    command = [program("promtool"), "test", "rules", "tests.yaml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("alert", CASES)
def test_an_alert_fires_on_its_fault_and_is_quiet_otherwise(alert, rules, tmp_path):
    fault, health = CASES[alert]
    firing = f'ALERTS{{alertname="{alert}",alertstate="firing"}}'
    # Another release's series, in the opposite state, must change nothing.
    tests = [
        {"input_series": scraped(fault) + scraped(health, "other"), "promql_expr_test": expect(f"count({firing})", 1)},
        {
            "input_series": scraped(health) + scraped(fault, "other"),
            "promql_expr_test": expect(f"count(count_over_time({firing}[1h]))"),
        },
    ]
    run_in_promtool(rules, tests, tmp_path)


def test_no_alert_fires_for_work_that_is_turned_off(rules, tmp_path):
    unwritten = replicas("up", steady(1)) | replicas("loadaware_nodescore_last_success_timestamp_seconds", steady(0))
    unpolled = replicas("loadaware_polls_total", steady(0))
    unpolled |= replicas("loadaware_poll_last_success_timestamp_seconds", steady(0))
    reader, scorer = unwritten | WRITING | unpolled, unwritten | POLLING
    tests = [{"input_series": scraped(each), "promql_expr_test": expect("count(ALERTS)")} for each in (reader, scorer)]
    run_in_promtool(rules, tests, tmp_path)
