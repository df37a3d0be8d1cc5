import json
import re
import subprocess
import sys
from dataclasses import replace
from unittest.mock import ANY

import numpy as np
import pytest
from typer.testing import CliRunner

from loadaware.base.errors import ConfigError
from loadaware.cli import build_app
from loadaware.cli import replay as module
from loadaware.sim.replay.policies import BASELINES
from loadaware.sim.replay.report import colours_of
from loadaware.sim.replay.scenario import save_scenario
from loadaware.sim.replay.synthetic import synthetic_scenario
from tests.support.daemon import LOADAWARE
from tests.support.scenarios import tiny


def short_scenario(seed=0):
    """Four hours around a small cluster's busiest time, which begin with one node full whatever the policy."""
    whole = synthetic_scenario(seed, workloads=14, days=1)
    kept = (whole.pod_start < 190) & (whole.pod_end > 142)
    return replace(
        whole,
        warmup_steps=1,
        cpu=whole.cpu[:, 142:190],
        mem=whole.mem[:, 142:190],
        pod_workload=whole.pod_workload[kept],
        pod_start=np.maximum(whole.pod_start[kept] - 142, 0),
        pod_end=np.minimum(whole.pod_end[kept] - 142, 48),
        pod_node=np.where(whole.pod_start[kept] <= 142, 0, -1),
    )


@pytest.fixture
def scenario(tmp_path):
    path = tmp_path / "<b>[red]day.npz"
    save_scenario(short_scenario(), path)
    return path


def replay(*arguments, env=None):
    command = ["replay", "--jobs", "1", *map(str, arguments)]
    result = CliRunner().invoke(build_app(("replay",)), command, catch_exceptions=False, env=env)
    assert result.exit_code == 0, result.output
    return result


def policies(*arguments):
    return {each["name"]: each for each in json.loads(replay(*arguments, "-o", "json").stdout)["policies"]}


def test_several_processes_give_what_one_does(scenario):
    evicting = (scenario, "--eviction", "enforce")
    alone = policies(*evicting)
    assert list(alone) == ["loadaware", "loadaware+eviction", *BASELINES, "best-peer+descheduler"]
    assert alone["best-peer+descheduler"]["evictions"] > 0
    assert alone["loadaware"]["evictions"] == 0 < alone["loadaware+eviction"]["evictions"]
    assert policies(*evicting, "--jobs", 2) == alone


def test_our_figures_equal_the_judges(scenario, shared_data, tmp_path):
    csv = tmp_path / "placements.csv"
    (ours,) = policies(scenario, "--placements", csv).values()
    judge = [sys.executable, shared_data / "scenarios" / "judge.py", scenario, csv]
    judged = json.loads(subprocess.run(judge, capture_output=True, check=True).stdout)
    assert judged == {name: ours[name] for name in judged}
    assert judged["hot_node_minutes"] > 0


def test_the_table_and_the_report_show_the_same_figures_and_names_stay_text(scenario, tmp_path):
    result = replay(scenario, "--html", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert result.stdout.startswith("<b>[red]day.npz: ")
    assert result.stderr == ""
    assert "&lt;b&gt;[red]day.npz" in page
    for row in result.stdout.splitlines()[2 : 3 + len(BASELINES)]:
        title, *cells = re.split(r"\s{2,}", row)
        assert f">{title}</th>" in page
        assert "".join(f"<td>{cell}</td>" for cell in cells) in re.sub(' data-label="[^"]*"', "", page)
    conclusion = result.stdout.splitlines()[3 + len(BASELINES)]
    assert re.fullmatch(r"With loadaware, nodes were hot for \d+ minutes, .* with the stock scheduler.*", conclusion)
    for text in (conclusion, "Trimaran", "Koordinator", "OverloadRisk", "seed 0", "Replicas spread"):
        assert text in page

    assert not re.search(r"src=|href=|url\(", page)
    maps = re.findall(r"<svg.*?</svg>", page, re.DOTALL)
    assert len(maps) == 1 + len(BASELINES)
    hot_strokes = re.findall(r"M(\d+) [\d.]+H(\d+)", maps[0].partition("#f08c00")[2])
    assert f"hot for {5 * sum(int(end) - int(start) for start, end in hot_strokes)} minutes" in conclusion


def test_the_conclusion_is_about_the_run_that_evicts(scenario):
    reply = json.loads(replay(scenario, "--eviction", "enforce", "--no-baselines", "-o", "json").stdout)
    plain, evicting = (policy["hot_node_minutes"] for policy in reply["policies"])
    assert plain != evicting
    assert reply["conclusion"].startswith(f"With loadaware + eviction, nodes were hot for {evicting} minutes")


def test_one_pod_is_not_plural(tmp_path):
    save_scenario(tiny([[1]], [(0, 0, 1)], nodes=1, cpu_request=[11]), tmp_path / "one.npz")
    printed = replay(tmp_path / "one.npz", "--no-baselines").stdout
    assert "1 node, 1 workload, 1 pod;" in printed
    assert "But 1 pod found" in printed


def test_with_an_autoscaler_every_policy_gets_a_cost_and_a_chart(scenario, tmp_path):
    flags = (scenario, "--autoscaler", "cluster-autoscaler", "--capacity", "enforce", "--eviction", "enforce")
    runs = policies(*flags, "--html", tmp_path / "report.html")
    assert list(runs) == ["loadaware", "loadaware+eviction", "loadaware+eviction+floor", *BASELINES, ANY]
    ours, page = runs["loadaware+eviction+floor"], (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ours["node_hours"] > runs["stock"]["node_hours"]
    assert f"With loadaware + eviction + floor, the cluster took {ours['node_hours']:.0f} node-hours" in page
    assert page.count('aria-label="Nodes and load over time') == len(runs)

    stays, nodes = tmp_path / "stays.csv", tmp_path / "nodes.csv"
    assert policies(*flags, "--placements", stays, "--node-log", nodes) == {ours["name"]: ours}
    assert stays.read_text().startswith("pod,node,start,end\n0,")
    assert nodes.read_text().startswith("node,cpu,mem,start,end\n0,16.0,")


def test_a_cluster_whose_nodes_came_and_went_is_told_of_the_flag(scenario, tmp_path):
    save_scenario(replace(short_scenario(), nodes_varied=True), varied := tmp_path / "varied.npz")
    assert "flatters loadaware" not in replay(scenario, "--no-baselines").stdout
    assert re.search("flatters loadaware.* --autoscaler", replay(varied, "--no-baselines").stdout)
    assert "flatters loadaware" not in replay(varied, "--no-baselines", "--autoscaler", "karpenter").stdout


def test_the_report_is_written_though_nobody_reads_the_table(scenario, tmp_path):
    command = [*LOADAWARE, "replay", scenario, "--no-baselines", "--html", tmp_path / "report.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert (tmp_path / "report.html").read_text(encoding="utf-8").rstrip().endswith("</html>")


def test_a_shrunken_heat_map_keeps_every_hot_cell():
    load = np.full((1000, 2000), 1, np.float32)
    load[0, 0], load[999, 1999], load[500:504] = 1.01, np.inf, np.nan
    colours = colours_of(load)
    assert colours.shape == (250, 500)
    assert (colours[125, 0], colours[1, 1], colours[0, 0], colours[-1, -1]) == (-1, 2, 3, 4)


def test_with_no_scenario_it_says_that_the_data_is_synthetic(monkeypatch):
    monkeypatch.setattr(module, "synthetic_scenario", short_scenario)
    result = replay("--no-baselines", env={"TTY_COMPATIBLE": "1", "TERM": "xterm"})
    assert "This scenario is synthetic" in result.stdout
    assert "Replaying" in result.stderr


def test_fewer_nodes(scenario):
    reply = json.loads(replay(scenario, "--no-baselines", "--nodes", 1, "-o", "json").stdout)
    assert reply["scenario"]["nodes"] == 1
    assert reply["policies"][0]["unplaced_pods"] > 0
    assert "An unplaced pod adds no load" in reply["notes"][0]


def test_the_named_profile_is_the_one_replayed(scenario, tmp_path):
    packing = {"multiPoint": {"disabled": [{"name": "*"}], "enabled": [{"name": "TargetLoadPacking"}]}}
    config = tmp_path / "two.yaml"
    config.write_text(json.dumps({"profiles": [{}, {"schedulerName": "packer", "plugins": packing}]}))

    def placements(*arguments):
        replay(scenario, "--placements", tmp_path / "out.csv", *arguments)
        return (tmp_path / "out.csv").read_text()

    assert placements() == placements("--config", config) != placements("--config", config, "--profile", "packer")
    with pytest.raises(ConfigError, match="no profile packr; did you mean packer"):
        placements("--config", config, "--profile", "packr")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--evict-threshold", "80"], "from 0.5 to 1"),
        (["--evict-threshold", "nan"], "from 0.5 to 1"),
        (["--placements", "out.csv", "--eviction", "enforce"], "cannot be used with --eviction"),
        (["--html", "nowhere/report.html"], "cannot write nowhere/report.html"),
        (["--html", "."], "it is a directory"),
        (["--html", "<b>[red]day.npz"], "would be overwritten"),
        (["--html", "same", "--placements", "same"], "named twice"),
        (["--capacity", "enforce"], "--capacity enforce needs --autoscaler"),
        (["--node-log", "nodes.csv"], "--node-log needs --autoscaler"),
        (["--autoscaler", "karpenter", "--node-log", "same", "--placements", "same"], "named twice"),
        (["--nodes", "999"], "has only"),
    ],
)
def test_mistakes_are_refused_before_the_work(scenario, monkeypatch, arguments, message):
    monkeypatch.chdir(scenario.parent)
    monkeypatch.delattr(module, "progress_bar")
    with pytest.raises(ConfigError, match=message):
        replay(scenario, *arguments)
    assert list(scenario.parent.iterdir()) == [scenario]
