from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadaware.config.loader import config_from
from loadaware.plugins.trimaran.target_load_packing import TargetLoadPacking
from loadaware.sim.replay.figures import measure, stays_of
from loadaware.sim.replay.policies import BASELINES, Policy, baseline
from loadaware.sim.replay.simulation import Simulation
from loadaware.sim.replay.synthetic import synthetic_scenario
from tests.support.scenarios import tiny
from tests.support.world import only

GIB = 2**30


def policy(config=None, **more):
    return Policy("ours", "Ours", config_from(config or {}), **more)


def busy(steps=48):
    """Pods arrive at every step, and some nodes are hot."""
    random = np.random.default_rng(1)
    cpu = random.uniform(0.3, 2.2, (8, 1)) * random.uniform(0.3, 1.7, (8, steps // 4)).repeat(4, axis=1)
    pods = [(random.integers(8), step, step + 12) for step in range(steps) for _ in range(3)]
    return tiny(cpu, pods, nodes=7, mem=random.uniform(0.1, 1, cpu.shape) * GIB)


POLICIES = {
    "default": policy,
    "evicting": lambda: policy({"evictAfter": "1m"}, evict_threshold=0.7),
    **{name: lambda name=name: baseline(name) for name in BASELINES if name != "stock"},
}


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("step", [9, 30])
def test_the_future_changes_no_placement(name, step):
    """Usage from `step` on is unknown to placements up to and including `step`, and so are pods' ends."""
    scenario = busy()
    cpu, mem = scenario.cpu.copy(), scenario.mem.copy()
    cpu[:, step:], mem[:, step:] = cpu[::-1, step:] * 1.5, mem[::-1, step:]
    other_use = replace(scenario, cpu=cpu, mem=mem)
    other_ends = replace(other_use, pod_end=np.where(scenario.pod_end > step, scenario.steps, scenario.pod_end))

    def stays(scenario):
        simulation = Simulation(scenario, POLICIES[name](), seed=3)
        assert not any("failed" in note for note in simulation.run().notes)
        begun = [(stay.pod, stay.node, stay.start) for stay in simulation.stays]
        return [each for each in begun if each[2] <= step], [each for each in begun if each[2] > step]

    before, after = stays(scenario)
    assert stays(other_ends)[0] == before
    # The policy does look at usage, once that is past.
    same, different = stays(other_use)
    assert same == before
    assert different != after


def test_the_newest_step_is_seen_at_once():
    # Workload 0 wakes in step 3, and the pod of step 4 keeps away from it.
    scenario = tiny([[1, 1, 1, 8, 8], [3] * 5, [1] * 5], [(0, 0, 5), (1, 0, 5), (2, 3, 4), (2, 4, 5)])
    waker, steady, before, after = Simulation(scenario, baseline("load-aware-scheduling")).run().placements
    assert (before, after) == (waker, steady)
    assert waker != steady


def test_a_seed_fixes_the_result_and_another_changes_it():
    first, again, other = (Simulation(busy(), policy(), seed=seed).run().placements.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_the_stock_scheduler_gives_ties_to_chance_and_not_to_the_cooler_node():
    scenario = tiny([[9] * 9, [1] * 9], [(0, 0, 9), (1, 0, 9), (1, 8, 9)])

    def joins_the_hot_pod(policy):
        runs = (Simulation(scenario, policy, seed=seed).run().placements for seed in range(8))
        return {bool(placements[2] == placements[0]) for placements in runs}

    assert joins_the_hot_pod(baseline("stock")) == {True, False}
    assert joins_the_hot_pod(replace(baseline("stock"), in_scheduler=False)) == {False}


@pytest.mark.parametrize(("spread", "nodes_in_use"), [(False, 1), (True, 2)])
def test_replicas_are_spread_only_when_asked(spread, nodes_in_use):
    scenario = tiny([[0.1]], [(0, 0, 1)] * 2, cpu_request=[0.1])
    outcome = Simulation(scenario, baseline("target-load-packing"), spread=spread).run()
    assert outcome.figures.mean_nodes_in_use == nodes_in_use


@pytest.mark.parametrize("name", ["default", "load-variation-risk-balancing", "load-aware-scheduling"])
def test_with_zones_replicas_are_spread_over_them_unless_that_is_turned_off(name):
    """Zone c, of one node, is a little busier than the seven nodes of the other two."""
    pods = [(1, 0, 3), *[(0, 2, 3)] * 6]
    zones = np.array(list("aaaaaabc"))
    more = {"node_zone": zones, "cpu_request": [0.1, 0.1], "pod_node": [7] + [-1] * 6}
    scenario = tiny([[0.1] * 3, [0.3] * 3], pods, nodes=8, **more)

    def zones_used(**options):
        return set(zones[Simulation(scenario, POLICIES[name](), **options).run().placements[1:]])

    assert zones_used() == {"a", "b", "c"} != zones_used(spread=False)


def test_pods_that_do_not_fit_or_that_a_strict_filter_refuses_are_unplaced():
    scenario = tiny([[9] * 3, [1] * 3], [(0, 0, 3), (1, 2, 3), (1, 2, 3)], nodes=1, cpu_request=[1, 5])
    assert Simulation(scenario, policy()).run().placements.tolist() == [0, 0, -1]
    strict = Simulation(scenario, policy(only("Overload", {"strict": True}, ["filter"]))).run()
    assert (strict.placements.tolist(), strict.figures.unplaced_pods) == ([0, -1, -1], 2)
    assert Simulation(replace(scenario, node_pods=np.array([1])), policy()).run().placements.tolist() == [0, -1, -1]


@settings(max_examples=25)
@given(st.lists(st.sampled_from([0, 0.0004, 1.49, 2.5, 3.3334, 11]), min_size=3, max_size=3), st.randoms())
def test_requests_always_fit_and_no_pod_that_fits_is_left_out(requests, random):
    pods = [(random.randrange(3), step, step + random.randint(1, 4)) for step in range(4) for _ in range(4)]
    scenario = tiny(np.ones((3, 4)), pods, cpu_request=requests)
    asked = np.zeros((2, 8))
    for (workload, start, end), node in zip(pods, Simulation(scenario, policy()).run().placements, strict=True):
        if node < 0:
            # Kubernetes rounds each request up to a whole millicore.
            assert asked[:, start].min() + requests[workload] > 10 - 0.016
        else:
            asked[node, start:end] += requests[workload]
    assert asked.max() <= 10 + 1e-9


def test_a_recording_begins_as_it_was_and_pinned_pods_stay():
    pods = [(0, 0, 4), (0, 0, 4), (0, 2, 4), (1, 2, 4)]
    scenario = tiny([[3] * 4, [1] * 4], pods, pod_node=[1, 1, 1, 1], workload_pinned=[False, True])
    assert Simulation(scenario, policy()).run().placements.tolist() == [1, 1, 0, 1]


def test_eviction_moves_a_pod_once_the_node_has_been_hot_for_long_enough():
    scenario = tiny([[2] * 4 + [4.5] * 8], [(0, 0, 12)] * 2, nodes=3, pod_node=[0, 0])
    assert Simulation(scenario, policy()).run().figures.hot_node_minutes == 40

    simulation = Simulation(scenario, policy(evict_threshold=0.8))
    figures = simulation.run().figures
    replacement = simulation.stays[-1]
    assert (replacement.start, replacement.end, replacement.node > 0) == (6, 12, True)
    # One move in an hour of two pods.
    assert (figures.hot_node_minutes, figures.evictions, figures.evicted_percent_per_day) == (10, 1, 1200)
    higher = Simulation(scenario, policy(evict_threshold=0.95)).run()
    assert higher.figures.evictions == 0


def test_a_failing_plugin_is_reported(monkeypatch):
    monkeypatch.setattr(TargetLoadPacking, "score", lambda *_: 1 / 0)
    outcome = Simulation(tiny([[1]], [(0, 0, 1)] * 2), policy(only("TargetLoadPacking"))).run()
    assert outcome.notes == ("Ours: the plugin TargetLoadPacking failed 2 times, and was left out each time.",)


def test_figures_worked_by_hand():
    scenario = tiny(
        [[16, 8, 8.5, 16], [0.1] * 4, [0.1] * 4],
        [(0, 0, 4), (1, 0, 2), (2, 0, 4), (0, 0, 1)],
        nodes=3,
        warmup_steps=1,
        mem=np.array([[1] * 4, [9] * 4, [1] * 4]) * GIB,
        workload_pinned=[False, False, True],
        pod_node=[0, 1, 2, -1],
    )
    figures = measure("", "", scenario, stays_of(scenario, scenario.pod_node)).figures
    assert vars(figures) == {
        "hot_node_minutes": 15,
        "saturated_node_minutes": 5,
        "unserved_core_hours": 0.5,
        "node_minutes": 45,
        "unplaced_pods": 1,
        "mean_nodes_in_use": 1.3,
        "evictions": 0,
        "evicted_percent_per_day": 0,
        "node_hours": 0.8,
        "core_hours": 8,
        "mean_nodes": 3,
        "hot_percent": 33.33,
        "saturated_percent": 11.11,
        "moved_percent_per_day": 0,
        "waiting_percent": 0,
    }


@pytest.mark.parametrize(("cores", "gib", "minutes"), [(8, 8.4, 0), (8.1, 1, 5), (1, 8.6, 5)])
def test_hot_means_what_it_does_in_a_default_install(cores, gib, minutes):
    scenario = tiny([[cores]], [(0, 0, 1)], mem=[[gib * GIB]])
    assert Simulation(scenario, policy()).run().figures.hot_node_minutes == minutes


def test_a_start_up_counts_for_the_minutes_that_it_lasts():
    more = {"startup_cpu": [6], "startup_seconds": [420], "pod_node": [0, 0, 0, 1]}
    scenario = tiny([[1] * 4], [(0, 0, 4), (0, 1, 4), (0, 1, 4), (0, 3, 4)], **more)
    figures = measure("", "", scenario, stays_of(scenario, scenario.pod_node)).figures
    # Node 0 wants 1 + 6 + 6 of its 10 cores for seven minutes.
    assert (figures.saturated_node_minutes, figures.hot_node_minutes, figures.unserved_core_hours) == (7, 7, 0.3)


@pytest.mark.parametrize("seed", range(5))
def test_a_synthetic_cluster_has_room_for_its_load(seed):
    scenario = synthetic_scenario(seed)
    replicas = np.bincount(scenario.pod_workload[scenario.pod_end == scenario.steps])
    assert scenario.synthetic
    assert 0.5 < (replicas @ scenario.cpu).max() / scenario.node_cpu.sum() < 0.7
    assert replicas @ scenario.cpu_request < 0.9 * scenario.node_cpu.sum()
