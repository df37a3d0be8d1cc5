import runpy
from dataclasses import replace

import numpy as np
import pytest

from loadaware.config.loader import config_from
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.replay.autoscaler import Autoscaler
from loadaware.sim.replay.logs import node_log, stays_log
from loadaware.sim.replay.policies import STOCK, Policy, baseline, with_eviction, with_floor
from loadaware.sim.replay.simulation import Simulation
from tests.support.scenarios import tiny
from tests.support.world import only

CA, KARPENTER = BOTH = Autoscaler.cluster_autoscaler, Autoscaler.karpenter


def ours(config=None):
    return Policy("loadaware", "", config_from(config or {}))


def run(scenario, autoscaler=CA, policy=None):
    return Simulation(scenario, policy or baseline(STOCK), autoscaler=autoscaler).run()


@pytest.mark.parametrize("autoscaler", BOTH)
def test_pods_that_wait_buy_as_few_nodes_as_hold_them_and_run_a_step_later(autoscaler):
    outcome = run(tiny([[1] * 5], [(0, 0, 5)] * 2 + [(0, 2, 5)] * 3, nodes=1, cpu_request=[4]), autoscaler)
    assert outcome.nodes_paid.tolist() == [1, 1, 3, 3, 3]
    assert [stay.start for stay in outcome.stays] == [0, 0, 3, 3, 3]
    figures = outcome.figures
    assert (figures.node_hours, figures.waiting_percent, figures.moved_percent_per_day) == (0.9, round(300 / 19, 3), 0)


@pytest.mark.parametrize(
    ("autoscaler", "cores", "nodes"),
    [(CA, 5, [2, 2, 2, 1]), (CA, 5.1, [2] * 4), (KARPENTER, 5, [2, 1, 1, 1]), (KARPENTER, 5.1, [2] * 4)],
)
def test_a_node_goes_if_its_pods_fit_elsewhere(autoscaler, cores, nodes):
    outcome = run(tiny([[1] * 4], [(0, 0, 4)] * 2, cpu_request=[cores], pod_node=[0, 1]), autoscaler)
    assert outcome.nodes_paid.tolist() == nodes
    assert outcome.figures.waiting_percent == 0


@pytest.mark.parametrize(("autoscaler", "nodes"), [(CA, 3), (KARPENTER, 2)])
def test_only_karpenter_drains_a_node_that_is_more_than_half_requested(autoscaler, nodes):
    scenario = tiny([[1] * 4], [(0, 0, 4)] * 18, nodes=3, pod_node=[0, 1, 2] * 6)
    assert run(scenario, autoscaler).nodes_paid[-1] == nodes


def test_cluster_autoscaler_removes_nothing_for_ten_minutes_after_it_has_added_a_node():
    more = {"node_pool": ["a", "b"], "workload_pool": ["a"], "cpu_request": [9]}
    outcome = run(tiny([[1] * 6], [(0, 0, 6), (0, 2, 6)], **more))
    assert outcome.nodes == [(0, 0, 6), (1, 0, 4), (0, 2, 6)]


def test_a_pod_without_a_controller_keeps_its_node_under_cluster_autoscaler():
    scenario = tiny([[1] * 4], [(0, 0, 4)] * 2, pod_node=[0, 1], workload_name=["default/Pod/bare"])
    assert run(scenario).nodes_paid[-1] == 2


@pytest.mark.parametrize("autoscaler", BOTH)
def test_no_node_is_bought_for_a_pod_that_only_we_refuse_or_that_fits_no_node(autoscaler):
    scenario = tiny([[9] * 6, [1] * 6, [1] * 6], [(0, 0, 6), (1, 2, 6), (2, 2, 6)], nodes=1, cpu_request=[1, 1, 11])
    outcome = run(scenario, autoscaler, ours(only("Overload", {"strict": True}, ["filter"])))
    assert (outcome.nodes_paid.max(), outcome.figures.unplaced_pods) == (1, 2)


def test_new_nodes_are_of_a_size_that_fits_and_keep_the_zones_even():
    more = {"node_cpu": [4, 16, 16], "node_zone": ["a", "a", "b"], "cpu_request": [15]}
    outcome = run(tiny([[1] * 2], [(0, 0, 2)] * 6, nodes=3, **more))
    assert sorted(life.like for life in outcome.nodes[3:]) == [1, 1, 2, 2]


def test_daemon_sets_run_on_new_nodes_take_their_room_and_go_with_their_node():
    pods = [(0, 0, 9), (1, 0, 9), (1, 1, 4), (1, 1, 4)]
    more = {"cpu_request": [2, 5], "workload_pinned": [True, False], "pod_node": [0, 0, -1, -1]}
    scenario = tiny([[3] * 9, [1] * 9], pods, nodes=1, **more)
    outcome = run(scenario)
    assert outcome.nodes_paid.tolist() == [1, 3, 3, 3, 3, 3, 1, 1, 1]
    assert outcome.cores_wanted.tolist() == [4, 4, 12, 12, 10, 10, 4, 4, 4]
    assert (outcome.figures.moved_percent_per_day, outcome.figures.unplaced_pods) == (0, 0)
    assert len(stays_log(scenario, outcome).splitlines()) == 1 + len(pods)


@pytest.mark.parametrize("autoscaler", BOTH)
def test_the_floor_keeps_the_nodes_that_requests_hide(autoscaler):
    more = {"node_cpu": [8] * 6, "cpu_request": [0.3], "warmup_steps": 3, "pod_node": list(range(6)) * 5}
    scenario = tiny([[0.9] * 24], [(0, 0, 24)] * 30, nodes=6, **more)
    policy = with_eviction(ours(), DEFAULT_THRESHOLDS)
    without, held = run(scenario, autoscaler, policy), run(scenario, autoscaler, with_floor(policy))
    assert (without.nodes_paid[-1], without.figures.hot_percent) == (2, 100)
    assert (held.nodes_paid[-1], held.figures.hot_percent) in [(5, 0), (6, 0)]


@pytest.mark.parametrize("autoscaler", BOTH)
@pytest.mark.parametrize("seed", range(3))
def test_the_judge_accepts_any_run_and_finds_the_same_figures(autoscaler, seed, shared_data, tmp_path, monkeypatch):
    random, steps = np.random.default_rng(seed), 30
    starts = np.sort(random.integers(0, steps - 1, 60))
    pods = [(random.integers(6), start, min(start + random.integers(1, 14), steps)) for start in starts]
    more = {"node_cpu": [10, 10, 6], "cpu_request": random.uniform(0.3, 5, 6).round(2), "warmup_steps": 4}
    scenario = tiny(random.uniform(0.2, 4, (6, steps)), pods, nodes=3, **more)
    policy = [baseline(STOCK), ours(), with_floor(with_eviction(ours(), DEFAULT_THRESHOLDS))][seed]
    outcome = run(scenario, autoscaler, policy)
    np.savez(tmp_path / "scenario.npz", **vars(scenario))
    (tmp_path / "stays.csv").write_text(stays_log(scenario, outcome))
    (tmp_path / "nodes.csv").write_text(node_log(scenario, outcome))

    monkeypatch.syspath_prepend(shared_data / "scenarios")
    judge = runpy.run_path(shared_data / "scenarios" / "judge_autoscaled.py")["judge_files"]
    judged = judge(*(tmp_path / name for name in ("scenario.npz", "stays.csv", "nodes.csv")))
    assert judged == {name: getattr(outcome.figures, name) for name in judged}
    assert len(outcome.nodes) > 3


def test_later_use_changes_no_earlier_floor():
    scenario = tiny([[2] * 12], [(0, 0, 12)] * 8, nodes=3)
    louder = replace(scenario, cpu=np.array([[2.0] * 6 + [4.0] * 6]))
    quiet, loud = (run(case, CA, with_floor(ours())).nodes_paid.tolist() for case in (scenario, louder))
    assert quiet[:7] == loud[:7]
    assert quiet[7] < loud[7]
