import csv
import io
import json
from html import escape

import numpy as np
import pytest
from typer.testing import CliRunner

from loadaware.base.errors import ConfigError
from loadaware.cli import build_app
from loadaware.cli import savings as module
from loadaware.sim.objects import GIB
from loadaware.sim.replay.scenario import load_scenario, save_scenario
from loadaware.sim.savings.advice import MIB
from tests.support.scenarios import tiny

NAMES = ['=cmd|"x"/Deployment/<script>alert(1)', "shop/Deployment/a,b\n+1\x1b[2J"]


@pytest.fixture
def scenario(tmp_path):
    """The first workload asks for too much, and the second for too little."""
    random, path = np.random.default_rng(0), tmp_path / "cluster.npz"
    cpu = random.uniform(0.5, 1.5, (2, 24))
    pods = [(row, start, start + 12) for start in (0, 12) for row in (0, 1) for _ in range(6)]
    more = {"node_zone": list("abc" * 3), "node_pool": ["<b>"] * 9, "workload_name": NAMES, "cpu_request": [4, 0.1]}
    save_scenario(
        tiny(cpu, pods, nodes=9, warmup_steps=20, step_seconds=3600, mem_request=[GIB, GIB // 10], **more), path
    )
    return path


def run(name, *arguments):
    command = [name, "--jobs", "1", *map(str, arguments)]
    result = CliRunner().invoke(build_app((name,)), command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_the_resized_scenario_replays_as_promised(scenario, tmp_path):
    out = tmp_path / "resized.npz"
    reply = json.loads(run("savings", scenario, "--out", out, "--node-price", 2, "-o", "json").stdout)
    now, _, _, both = reply["options"]
    assert (now["nodes"], now["cores"], now["monthly_cost"]) == (9, 90, 9 * 2 * 730)
    assert both["nodes"] < 9 and f"({both['nodes'] * 1460:,} a month in place of 13,140)" in reply["conclusion"]
    assert [each["workload"] for each in reply["wasteful"]] == NAMES[:1]
    assert [each["workload"] for each in reply["too_small"]] == NAMES[1:]

    before, after = load_scenario(scenario), load_scenario(out)
    assert after.nodes == both["nodes"]
    assert after.cpu_request.tolist() == [each["cpu_proposed"] for each in reply["containers"]]
    for name in ("cpu", "mem", "workload_name", "pod_workload", "pod_start", "pod_end"):
        np.testing.assert_array_equal(getattr(after, name), getattr(before, name))
    (replayed,) = json.loads(run("replay", out, "--no-baselines", "-o", "json").stdout)["policies"]
    assert replayed["unplaced_pods"] == 0
    assert 100 * replayed["hot_node_minutes"] / replayed["node_minutes"] == pytest.approx(both["hot_percent"], abs=1e-3)


def test_the_answer_comes_in_order_and_names_stay_text(scenario, tmp_path):
    result = run("savings", scenario, "--html", tmp_path / "report.html", "--node-price", "<b>=1")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text, parts in (
        (result.stdout, ("nodes in place of 9", "COST A MONTH", "Waste the most", "Ask too little", "Replay cannot")),
        (page, ("nodes in place of 9", "Cost a month", "Replay cannot", "2024-01-01 20:00 UTC", "Memory limit")),
    ):
        assert sorted(parts, key=text.index) == list(parts)
    assert "Both, pool <b>: On " in result.stderr and "\x1b" not in result.stdout
    assert page.count("<script") == 1 and escape("<script>alert(1)") in page

    rows = list(csv.DictReader(io.StringIO(run("savings", scenario, "-o", "csv").stdout)))
    assert [each["workload"] for each in rows] == [f"'{NAMES[0]}", r"shop/Deployment/a,b\n+1\x1b[2J"]
    assert [float(each["cpu_request"]) for each in rows] == [4, 0.1]


def test_the_notes_name_what_the_tables_do_not_show(tmp_path):
    """With only its requests changed, `capped` would become Guaranteed."""
    arrays = {
        "workload_name": [f"shop/Deployment/{name}" for name in ("creeps", "leaps", "capped")],
        "workload_qos": ["Burstable"] * 3,
        "mem": np.array([[100] * 20 + [later] for later in (120, 300, 100)]) * MIB,
        "cpu_request": [0.5] * 3,
        "cpu_limit": [0, 0, 1],
        "mem_request": [64 * MIB] * 3,
        "mem_limit": [0, 0, 110 * MIB],
    }
    path = tmp_path / "cluster.npz"
    save_scenario(
        tiny(np.ones((3, 21)), [(row, 0, 21) for row in range(3)], warmup_steps=20, step_seconds=3600, **arrays), path
    )
    shown = run("savings", path).stdout
    assert "check it first. See shop/Deployment/creeps (120Mi), shop/Deployment/leaps (300Mi).\n" in shown
    assert "or to stay Burstable. See shop/Deployment/capped (111Mi).\n" in shown


def test_a_cluster_whose_nodes_came_and_went_is_replayed_with_an_autoscaler(tmp_path):
    """The pods request 0.5 cores and use 1.9, so an autoscaler that goes by requests leaves them too few nodes."""
    path, pods = tmp_path / "cluster.npz", [(0, start, start + 12) for start in (0, 12, 24) for _ in range(15)]
    arrays = {"warmup_steps": 24, "step_seconds": 1800, "cpu_request": [0.5], "nodes_varied": True}
    save_scenario(tiny([[1.9] * 36], pods, nodes=3, **arrays), path)
    reply = json.loads(run("savings", path, "--node-price", 1, "-o", "json").stdout)
    rows = {row["name"]: row for row in reply["autoscaled"]}
    assert list(rows) == ["today", "requests", "floor", "both", "mean"]
    assert rows["today"]["hot_percent"] > 40 and rows["today"]["nodes"] < 3 <= rows["both"]["nodes"]
    assert rows["both"]["hot_percent"] == 0
    assert rows["both"]["node_hours"] == pytest.approx(6 * rows["both"]["nodes"], abs=0.1)
    assert rows["both"]["monthly_cost"] == pytest.approx(730 * rows["both"]["nodes"], rel=0.01)
    assert rows[reply["best"]]["hot_percent"] <= 1 and "dearer" in reply["conclusion"]
    # Five such pods fill a node to 95%, even with honest requests.
    assert rows["requests"]["hot_percent"] > 1 and "Enforce the floor before you apply" in reply["notes"][0]


def test_with_no_file_it_says_that_the_data_is_synthetic(monkeypatch):
    monkeypatch.setattr(
        module, "synthetic_scenario", lambda *_, **__: tiny([[1, 1]], [(0, 0, 2)], warmup_steps=1, synthetic=True)
    )
    assert "This scenario is synthetic" in run("savings").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--hot-percent", "nan"], "--hot-percent is nan; it must be from 0 to 100"),
        (["--memory-margin", "-1"], "from 0 to 1000"),
        (["--cpu-percentile", "101"], "from 0 to 100"),
        (["--node-price", "1,5"], "it must be a number such as 1.25"),
        (["--node-price", "inf"], "it must be a number"),
        (["--node-price", "gpu=3"], "has no pool gpu"),
        (["--warmup", "1d"], "--warmup must cover at least one of the 24 steps, and leave one"),
        (["--out", "cluster.npz"], "would be overwritten"),
    ],
)
def test_mistakes_are_refused_before_the_work(scenario, monkeypatch, arguments, message):
    monkeypatch.chdir(scenario.parent)
    monkeypatch.delattr(module, "study")
    with pytest.raises(ConfigError, match=message):
        run("savings", scenario, *arguments)
