import numpy as np

from loadaware.core.cluster import memo
from tests.support.world import World

NAMES = [f"n{index}" for index in range(420)]


def burst(remember):
    """Where the default profile puts replicas of two workloads, while pods leave and load changes."""
    rng, world, picks = np.random.default_rng(1), World(), []
    for name in NAMES:
        world.add_node(name, cpu=int(rng.choice([4, 8])))
    for name in NAMES[:60]:
        world.measure(name, cpu=rng.uniform(0, 0.9), memory=rng.uniform(0, 0.9))
    for index in range(300):
        pod = world.add_pod(f"p{index}", cpu=1 + index // 40 % 2, owner=("StatefulSet", f"s{index // 40 % 2}"))
        decision = world.decide(pod, rng.choice(NAMES, 50, replace=False).tolist())
        picks.append((decision.node, decision.verdict.passed.tolist(), decision.scores.total))
        if index % 7 == 0:
            world.cluster.delete_pod(f"uid-default-p{rng.integers(index + 1)}")
        if index % 50 == 0:
            world.measure(decision.node, cpu=0.95, memory=0.1)
    assert not world.profile.failures
    assert (
        any(entry.values is not None for entry in world.profile.plugins["Overload"]._memo._entries.values()) == remember
    )
    return picks


def test_remembered_results_are_those_that_computing_anew_gives(monkeypatch):
    remembered = burst(remember=True)
    monkeypatch.setattr(memo, "_FEWEST_ROWS", 10**9)
    for (node, passed, scores), anew in zip(remembered, burst(remember=False), strict=True):
        assert (node, passed) == anew[:2]
        assert np.allclose(scores, anew[2], atol=1e-3)
