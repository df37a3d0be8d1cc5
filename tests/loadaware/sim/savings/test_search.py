import numpy as np
import pytest

from loadaware.base.errors import ConfigError
from loadaware.config.loader import config_from
from loadaware.sim.replay.policies import Policy
from loadaware.sim.savings import pools
from loadaware.sim.savings.search import Search, Trial, next_count
from loadaware.sim.savings.study import Loss, Question, study
from loadaware.sim.savings.summary import Summary
from tests.support.scenarios import tiny

OURS = Policy("ours", "Ours", config_from({}))
# Just enough to learn requests from.
STEPS, WARM_UP = 21, {"warmup_steps": 20, "step_seconds": 1500}


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("loadaware.sim.savings.study._MOST_DRAWS", 2)


def counts(result):
    """Now, then resizing alone, requests alone, loadaware alone, and both."""
    return [None if option.counts is None else option.counts.sum() for option in result.fixed]


def steady(pods=24, nodes=15, **more):
    """Each pod requests half a node and uses a fifth, so four are as many as stay cool."""
    arrays = WARM_UP | {"cpu_request": [5]} | more
    return tiny([[1.99] * STEPS], [(0, 0, STEPS)] * pods, nodes=nodes, **arrays)


@pytest.mark.parametrize("seed", range(40))
def test_the_search_ends_soon_beside_a_cluster_that_fails(seed):
    random = np.random.default_rng(seed)
    enough, fits = (int(each) for each in 10 ** random.uniform(0.5, 3) * random.uniform(0.7, 1.3, 2))
    steepness, noise = random.uniform(4, 40), random.choice([0, 0.2])
    trials, count = [], round(enough * random.uniform(0.7, 1.4))
    while count is not None:
        assert 1 <= count <= 10_000 and count not in [each.nodes for each in trials]
        hot = min(0.01 * (enough / count) ** steepness * random.lognormal(0, noise), 1)
        trials.append(Trial(count, round(hot, 4), count >= fits))
        count = next_count(trials, 0.01, 1, 10_000)
    best = min(each.nodes for each in trials if each.passes(0.01))
    assert any(best - max(1, best * 3 // 100) <= each.nodes < best for each in trials)
    assert len(trials) <= 12


def test_the_clusters_worked_by_hand():
    result = study(steady(), Question(OURS))
    assert counts(result) == [15, 12, 6, 12, 6]
    assert (result.resized.nodes, result.resized.cpu_request[0]) == (6, 1.99)
    conclusion = Summary("", result, {}).conclusion
    assert conclusion.startswith('Best is "Proposed requests alone": 6 nodes in place of 15, 60% cheaper.')
    assert conclusion.endswith("None of this needs loadaware.")


def test_a_cluster_that_is_too_small_is_told_to_grow():
    assert counts(study(steady(nodes=5, cpu_request=[1]), Question(OURS))) == [5, 6, 6, 6, 6]


@pytest.mark.parametrize(("survive", "by_zone"), [("nothing", [3, 2, 2]), ("node", [3, 3, 2]), ("zone", [4, 4, 3])])
def test_zones_stay_balanced_and_a_loss_leaves_enough(survive, by_zone):
    scenario = steady(28, node_zone=list("aaaaaaaaaabbbcc"))
    resized = study(scenario, Question(OURS, survive=Loss(survive))).resized
    assert np.unique(resized.node_zone, return_counts=True)[1].tolist() == by_zone
    assert len(set(resized.node_name)) == resized.nodes


def test_pools_stay_apart_and_daemon_sets_go_with_their_nodes():
    names = ["big"] * 4 + ["small"] * 4 + ["control"]
    daemons = [(2, 0, STEPS)] * 9
    scenario = tiny(
        [[3.5] * STEPS, [0.1] * STEPS, [0.5] * STEPS],
        daemons + [(0, 0, STEPS)] * 5 + [(1, 0, STEPS)] * 4,
        nodes=9,
        **WARM_UP,
        node_pool=names,
        # The second names no pool, and stays where it ran.
        workload_pool=["big", "", ""],
        workload_pinned=[False, False, True],
        pod_node=[*range(9), 0, 0, 1, 2, 3, 4, 5, 6, 7],
    )
    resized = study(scenario, Question(OURS)).resized
    assert resized.node_pool.tolist() == ["big"] * 3 + ["small", "control"]
    assert resized.workload_pool.tolist() == ["big", "small", ""]
    assert resized.pod_node.tolist() == [*range(5)] + [-1] * 9


def test_a_pod_that_fits_no_node_is_not_hidden():
    result = study(steady(2, nodes=2, cpu_request=[11], hpa_cpu=[True]), Question(OURS))
    assert (counts(result), result.resized) == ([2, None, None, None, None], None)
    assert result.notes[0] == "No node can hold the present requests of default/Deployment/workload-0."
    assert "no number of nodes would do" in result.notes[1] and "a pod found no room" in result.notes[1]


def test_a_cool_cluster_of_three_zones_survives_one_on_three_nodes():
    assert counts(study(steady(2, 6, node_zone=list("aabbcc")), Question(OURS, survive=Loss.zone)))[1:] == [3] * 4


@pytest.mark.parametrize(("pods", "cores"), [(3, [4] * 3), (12, [32])])
def test_mixed_sizes_are_chosen_by_cost_in_any_order(pods, cores):
    for sizes in ([4] * 6 + [32] * 3, [32] * 3 + [4] * 6):
        scenario = steady(pods, cpu_request=[2], node_cpu=sizes, node_mem=np.multiply(sizes, 2**32))
        assert study(scenario, Question(OURS)).resized.node_cpu.tolist() == cores


def test_a_pod_that_fills_a_node_is_named_and_not_diluted():
    memory = np.repeat([[8.2], [0.5]], STEPS, axis=1) * 2**30
    names = ["shop/StatefulSet/cache", "shop/Deployment/web"]
    pods = [(0, 0, STEPS)] + [(1, 0, STEPS)] * 20
    result = study(tiny(np.ones((2, STEPS)), pods, 27, mem=memory, workload_name=names, **WARM_UP), Question(OURS))
    assert counts(result) == [27, 4, 4, 4, 4]
    assert result.notes[0].startswith("Each pod of shop/StatefulSet/cache nearly fills a node")
    assert result.resized.workload_pool.tolist() == ["+oversized", ""]
    assert result.resized.node_pool.tolist() == ["", "", "", "+oversized"]


def test_the_headline_goes_by_cost_and_not_by_the_count():
    """The cheap pool can shrink from 8 nodes to 1, and the dear one must grow from 1 to 2."""
    places = {"node_pool": ["cheap"] * 8 + ["dear"], "workload_pool": ["cheap", "dear"]}
    scenario = tiny([[1] * STEPS, [4.5] * STEPS], [(row, 0, STEPS) for row in (0, 1, 1)], 9, **places, **WARM_UP)
    conclusion = Summary("", study(scenario, Question(OURS)), {"cheap": 1, "dear": 10}).conclusion
    assert "3 nodes in place of 9, 17% dearer (15,330 a month in place of 13,140)" in conclusion


def test_the_answer_holds_on_draws_that_the_search_did_not_use(monkeypatch):
    def attempt(self, count, _, seed):
        noise = np.random.default_rng([seed, count]).lognormal(0, 0.2)
        return Trial(count, 0.01 * (100 / count) ** 8 * noise, True)

    monkeypatch.setattr(Search, "attempt", attempt)
    searches = [Search(steady(nodes=100), OURS, 0.01, seed * 10_000) for seed in range(100)]
    found = [search.run().trial.nodes for search in searches]
    assert sum(attempt(None, count, True, seed + 7).passes(0.01) for seed, count in enumerate(found)) >= 95
    assert np.median(found) <= 108


def test_a_large_cluster_is_sampled_and_scaled_up(monkeypatch):
    monkeypatch.setattr(pools, "MOST_WORK", 300)
    monkeypatch.setattr(pools, "SAMPLE_WORK", 100)
    pods = [(row, 0, 72) for row in range(200)]
    scenario = tiny(np.full((200, 72), 1.99), pods, 120, cpu_request=[5] * 200, step_seconds=3600, warmup_steps=24)
    result = study(scenario, Question(OURS))
    assert "a sample of 25.5% of its workloads, over its busiest 24 h" in result.notes[0]
    assert counts(result) == pytest.approx([120, 100, 50, 100, 50], rel=0.04)
    assert (len(result.advice), result.resized.pods, result.resized.nodes) == (200, 200, counts(result)[-1])


@pytest.mark.parametrize(
    ("more", "survive", "message"),
    [
        ({"warmup_steps": 0}, "node", "no warm-up to learn requests from"),
        ({}, "zone", "needs a scenario with at least two zones"),
        ({"workload_pinned": [True], "pod_node": [0] * 24}, "node", "nothing to place"),
        ({"nodes": 201, "node_pool": np.arange(201).astype(str)}, "node", "201 pools are more than the limit of 200"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(more, survive, message):
    with pytest.raises(ConfigError, match=message):
        study(steady(**more), Question(OURS, survive=Loss(survive)))
