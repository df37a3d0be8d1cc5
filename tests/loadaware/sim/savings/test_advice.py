from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from loadaware.sim.objects import GIB
from loadaware.sim.replay.scenario import load_scenario
from loadaware.sim.replay.synthetic import synthetic_scenario
from loadaware.sim.savings.advice import MIB, Rules, advise
from tests.support.scenarios import tiny

PROPOSALS = ("cpu_proposed", "memory_proposed", "cpu_limit_proposed", "memory_limit_proposed")
HOURLY = {"step_seconds": 3600, "warmup_steps": 24}
AS_IT_IS = (4, 8 * GIB, 4, 8 * GIB)


def service(**more):
    """Two pods. In the day of warm-up they use 0.5 cores on average, and at most 0.8 and 1,000 MiB."""
    arrays = HOURLY | {"mem": np.array([[500, 1000, 700, 700] * 6 + [1100, 1200]]) * MIB}
    arrays |= {"cpu_request": [4], "cpu_limit": [4], "mem_request": [8 * GIB], "mem_limit": [8 * GIB]}
    return tiny([[0.2, 0.8, 0.5, 0.5] * 6 + [0.4, 3]], [(0, 0, 26)] * 2, **arrays | more)


def proposals(advice):
    return [tuple(getattr(row, name) for name in PROPOSALS) for row in advice]


def test_figures_worked_by_hand():
    (advice,), followed, with_floor = advise(service(), Rules())
    assert proposals([advice]) == [(0.8, 1150 * MIB, 4, 8 * GIB)]
    assert (advice.pods, advice.days, advice.marks) == (2, 1, ("outgrown",))
    assert (advice.memory_peak, advice.later_memory_peak) == (1000 * MIB, 1200 * MIB)
    assert (advice.cpu_passed_percent, advice.memory_passed_percent) == (50, 50)
    assert (followed.cpu_request[0], followed.mem_request[0], followed.cpu_limit[0]) == (0.8, 1150 * MIB, 4)
    assert advice.cpu_with_floor == with_floor.cpu_request[0] == 0.5
    assert proposals(advise(service(), Rules(50, 0)).advice) == [(0.5, 1000 * MIB, 4, 8 * GIB)]


@pytest.mark.parametrize(
    ("more", "proposed", "marks"),
    [
        ({"hpa_cpu": [True]}, AS_IT_IS, {"autoscaled"}),
        ({"workload_qos": ["Guaranteed"]}, AS_IT_IS, {"guaranteed"}),
        ({"workload_doubts": ["from-a-later-release"]}, AS_IT_IS, {"from-a-later-release"}),
        ({"workload_doubts": ["limits-unknown"]}, AS_IT_IS, {"limits-unknown", "class-unknown"}),
        ({"pod_start": [24, 24]}, AS_IT_IS, {"no-data"}),
        ({"pod_start": [20, 20]}, AS_IT_IS, {"few-samples"}),
        ({"step_seconds": 300}, AS_IT_IS, {"few-samples"}),
        ({"pod_workload": [0] * 26, "pod_start": range(26), "pod_end": range(1, 27)}, AS_IT_IS, {"short-lived"}),
        ({"pod_node": [0, 1]}, (0.8, 8 * GIB, 4, 8 * GIB), {"mean-only"}),
        ({"startup_cpu": [3], "startup_seconds": [60]}, (4, 1150 * MIB, 4, 8 * GIB), {"startup-cpu"}),
        # The margin gives way to the limit, and the limit to the peak.
        ({"mem_limit": [1100 * MIB]}, (0.8, 1100 * MIB, 4, 1100 * MIB), set()),
        ({"mem_limit": [900 * MIB]}, (0.8, 1000 * MIB, 4, 1000 * MIB), {"limit-raised"}),
        (
            {"workload_qos": ["Burstable"], "cpu_limit": [0.4], "mem_limit": [1100 * MIB]},
            (0.4, 1100 * MIB, 0.4, 1101 * MIB),
            {"limit-raised"},
        ),
    ],
)
def test_doubt_changes_nothing_and_limits_stay_valid(more, proposed, marks):
    (advice,), followed, _ = advise(service(**more), Rules())
    assert (proposals([advice]), set(advice.marks) - {"outgrown"}) == ([proposed], marks)
    assert (followed.cpu_request[0], followed.mem_request[0], followed.cpu_limit[0], followed.mem_limit[0]) == proposed


def test_a_guaranteed_container_is_told_what_it_could_save():
    (advice,) = advise(service(workload_qos=["Guaranteed"]), Rules()).advice
    assert (advice.cpu_if_burstable, advice.memory_if_burstable) == (0.8, 1150 * MIB)


def test_an_old_recording_gets_no_advice_on_memory():
    api, web = advise(load_scenario(Path(__file__).with_name("released_with_containers.npz")), Rules()).advice
    assert proposals([api, web]) == [(2, 4 * GIB, 0, 8 * GIB), (0.25, 4 * GIB, 0, 8 * GIB)]
    assert web.marks == ("old-recording",)


def test_containers_are_sized_apart_and_versions_of_a_workload_together():
    scenario = tiny(
        [[1.1] * 26, [2.1] * 26],
        [(0, 0, 12), (1, 12, 26)],
        **HOURLY,
        workload_name=["shop/Deployment/web"] * 2,
        cpu_request=[3, 5],
        mem_request=[2 * GIB] * 2,
        container_workload=[0, 0, 1, 1],
        container_name=["app", "proxy"] * 2,
        container_cpu=np.repeat([[1], [0.1], [2], [0.1]], 26, axis=1),
        container_mem_peak=np.repeat([[400], [20], [200], [20]], 26, axis=1) * MIB,
        container_cpu_request=[2, 1, 4, 1],
        container_mem_request=[GIB] * 4,
        container_cpu_limit=[0] * 4,
        container_mem_limit=[0] * 4,
    )
    advice, followed, _ = advise(scenario, Rules())
    assert [(row.container, row.cpu_request) for row in advice] == [("app", 4), ("proxy", 1)]
    assert proposals(advice) == [(2, 460 * MIB, 0, 0), (0.1, 23 * MIB, 0, 0)]
    assert followed.cpu_request.tolist() == [2.1, 2.1]
    assert followed.container_cpu_request.tolist() == [2, 0.1] * 2


@pytest.mark.parametrize("seed", range(3))
def test_later_use_changes_no_proposal(seed):
    scenario, random = synthetic_scenario(seed, workloads=20), np.random.default_rng(seed)
    noise = np.where(np.arange(scenario.steps) < scenario.warmup_steps, 1, random.uniform(0, 5, scenario.cpu.shape))
    other = replace(scenario, cpu=scenario.cpu * noise, mem=scenario.mem * noise)
    advice, other_advice = (advise(variant, Rules()).advice for variant in (scenario, other))
    assert proposals(advice) == proposals(other_advice) and advice != other_advice


@pytest.mark.parametrize("seed", range(10))
def test_no_advice_lowers_a_limit_or_leaves_memory_below_use(seed):
    random, count = np.random.default_rng(seed), 60

    def sometimes(values):
        return values * (random.random(count) < 0.6)

    cpu, memory = random.lognormal(-1, 1, (count, 26)), random.lognormal(20, 0.5, (count, 26))
    sizes = {}
    for resource, use in (("cpu", cpu), ("mem", memory)):
        request = (use.mean(axis=1) * random.lognormal(0, 1, count)).round(3 if resource == "cpu" else 0)
        sizes[f"{resource}_request"] = sometimes(request)
        sizes[f"{resource}_limit"] = sometimes(request * random.choice([1, 2, 4], count))
    bounds = {
        "container_mem_min": sometimes(sizes["mem_request"] / 2),
        "container_mem_max": sometimes(sizes["mem_limit"]),
    }
    containers = {f"container_{name}": values for name, values in sizes.items()}
    containers |= {"container_workload": range(count), "container_name": ["app"] * count}
    containers |= {"container_cpu": cpu, "container_mem_peak": memory}
    qos = random.choice(["", "Guaranteed", "Burstable"], count)
    pods = [(row, 0, 26) for row in range(count)]
    scenario = tiny(cpu, pods, mem=memory / 2, workload_qos=qos, **HOURLY, **sizes, **containers, **bounds)

    advice = advise(scenario, Rules(random.uniform(0, 100), random.uniform(0, 0.3))).advice
    assert sum(row.memory_proposed != row.memory_request for row in advice) > count / 3
    for index, row in enumerate(advice):
        assert row.cpu_limit_proposed == row.cpu_limit and row.cpu_proposed <= (row.cpu_limit or np.inf)
        assert row.memory_limit_proposed >= row.memory_limit and bool(row.memory_limit_proposed) == bool(
            row.memory_limit
        )
        assert row.memory_proposed <= (row.memory_limit_proposed or np.inf)
        assert row.memory_limit_proposed <= (bounds["container_mem_max"][index] or np.inf)
        if row.memory_proposed != row.memory_request:
            assert row.memory_proposed >= max(memory[index, :24].max(), bounds["container_mem_min"][index])
        else:
            assert row.why or row.memory_request >= memory[index, :24].max()
