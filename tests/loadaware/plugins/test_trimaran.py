"""Trimaran's four plugins on cases worked by hand."""

import json
import math

import pytest

from loadaware.base.errors import ConfigError
from tests.support.objects import pod
from tests.support.plugin_world import PluginWorld, arguments
from tests.support.topologies import container

LONG_AGO = 1
LOW_RISK = "LowRiskOverCommitment"
SIDECAR = container(1, name="sidecar", restartPolicy="Always")


def one_node(plugin, args=None, cores=10, cpu=0.1, memory=0.0):
    world = PluginWorld(plugin, args)
    world.add_node("n", use=(cpu, memory), cpu=cores, memory="10Gi", reserved=False)
    return world


@pytest.mark.parametrize(
    ("args", "fields", "score"),
    [
        # The node has 10 cores and uses 1. Below the target of 40 a score is 40 + 1.5 * percent.
        ({}, {"cpu": "1"}, 78),
        ({"defaultRequestsMultiplier": "2"}, {"cpu": "1"}, 85),
        ({}, {"cpu": None}, 70),
        ({"defaultRequests": {"cpu": "2"}}, {"cpu": None}, 85),
        ({"defaultRequests": {}}, {"cpu": None}, 55),
        ({}, {"cpu": "0", "limits": {"cpu": "0"}}, 55),
        ({}, {"limits": {"cpu": "3"}}, 100),
        ({}, {"limits": {"cpu": "1"}, "overhead": {"cpu": "1"}}, 85),
        ({}, {"limits": {"cpu": "1"}, "initContainers": [container(8)]}, 70),
        ({}, {"limits": {"cpu": "1"}, "initContainers": [SIDECAR]}, 85),
        ({}, {"resources": {"limits": {"cpu": "2"}}}, 85),
        # Above it, 40 * (100 - percent) / 60.
        ({}, {"limits": {"cpu": "3100m"}}, 39),
        ({}, {"limits": {"cpu": "6"}}, 20),
        ({}, {"limits": {"cpu": "10"}}, 0),
        ({"targetUtilization": 100}, {"limits": {"cpu": "9"}}, 100),
    ],
)
def test_target_load_packing(args, fields, score):
    assert one_node("TargetLoadPacking", args).scores(pod("p", **fields)) == {"n": score}


@pytest.mark.parametrize("target", [40, 100])
def test_target_load_packing_gives_nothing_to_a_node_of_unknown_size(target):
    assert one_node("TargetLoadPacking", {"targetUtilization": target}, cores=0).scores(pod("p")) == {"n": 0}


def test_target_load_packing_stops_a_burst_at_the_target():
    world = one_node("TargetLoadPacking", cpu=0.2)
    world.add_node("other", use=(0, 0), cpu=10)
    assert [world.place(pod(f"p{i}", limits={"cpu": "1"})) for i in range(4)] == ["n", "n", "other", "other"]


@pytest.mark.parametrize(
    ("args", "memory", "score"),
    [
        # CPU: a mean of 0.3, 0.1 for the pod, and a deviation of 0.16. A score is 100 - 50 * (0.4 + deviation).
        ({}, 0.0, 72),
        ({"safeVarianceSensitivity": 2}, 0.0, 60),
        ({"safeVarianceSensitivity": 0}, 0.0, 80),
        ({"safeVarianceMargin": 2}, 0.0, 64),
        ({"safeVarianceMargin": 10}, 0.0, 30),
        # Memory decides: 0.65 and 0.1 for the pod give 62.5, which rounds up.
        ({}, 0.65, 63),
    ],
)
def test_load_variation_risk_balancing(args, memory, score):
    world = one_node("LoadVariationRiskBalancing", args, cpu={"mean": 0.3, "std": 0.16}, memory=memory)
    assert world.scores(pod("p", "1", "1Gi")) == {"n": score}


def test_load_variation_risk_balancing_levels_a_burst():
    world = one_node("LoadVariationRiskBalancing", cpu=0.1)
    world.add_node("busier", use=(0.35, 0), cpu=10)
    assert [world.place(pod(f"p{i}", "1")) for i in range(5)] == ["n", "n", "n", "busier", "n"]


def cpu_pod(name, request, limit, **fields):
    return pod(name, request, None, limits={"cpu": str(limit)}, **fields)


# With the default window of 5 this is the beta distribution (2, 2), for which F(x) = 3x^2 - 2x^3.
VARYING = {"mean": 0.5, "std": 0.1}


@pytest.mark.parametrize(
    ("args", "cpu", "resident", "incoming", "score"),
    [
        # Of 4 cores. Load risk is 1 - F(1/4) / F(1/2) = 0.6875, and the limits fit.
        ({}, VARYING, (1, 2), (1, 1), 66),
        # Load risk is 1 - F(1/4) = 0.84375, and limit risk (6 - 4) / (6 - 2).
        ({}, VARYING, (1, 4), (1, 2), 33),
        ({"riskLimitWeights": {"cpu": 1}}, VARYING, (1, 4), (1, 2), 50),
        ({"riskLimitWeights": {"cpu": 0}}, VARYING, (1, 4), (1, 2), 16),
        ({"smoothingWindowSize": 20}, {"mean": 0.5, "std": 0.05}, (1, 4), (1, 2), 33),
        ({"smoothingWindowSize": {"cpu": 20}}, {"mean": 0.5, "std": 0.05}, (1, 4), (1, 2), 33),
        # The deviation is capped just short of the largest possible, where the load is 0 or 1 with even odds.
        ({}, {"mean": 0.5, "std": 0.9}, (2, 4), (1, 2), 42),
        # Steady load is either within requests or not.
        ({}, 0.25, (1, 2), (1, 1), 100),
        ({}, 0.26, (1, 2), (1, 1), 50),
        ({}, {"mean": 0.2, "std": 1e-10}, (1, 2), (1, 1), 100),
        # Upstream sees no load risk in pods that cannot burst, nor in a node with no limits at all.
        ({}, VARYING, (1, 1), (1, 1), 100),
        ({}, 0.9, (0, 0), (1, 1), 100),
    ],
)
def test_low_risk_over_commitment(args, cpu, resident, incoming, score):
    world = one_node(LOW_RISK, args, cores=4, cpu=cpu)
    world.set_pod(cpu_pod("resident", *resident, node="n", running_since=LONG_AGO))
    assert world.scores(cpu_pod("p", *incoming)) == {"n": score}


def test_low_risk_over_commitment_follows_changes_of_load_and_pods():
    world, incoming = one_node(LOW_RISK, cores=4, cpu=VARYING), cpu_pod("p", 1, 1)
    assert world.scores(incoming) == {"n": 100}
    world.set_pod(cpu_pod("resident", 1, 2, node="n", running_since=LONG_AGO))
    assert world.scores(incoming) == world.scores(incoming) == {"n": 66}
    world.measure("n", cpu=0.3)
    assert world.scores(incoming) == {"n": 50}


def test_low_risk_over_commitment_takes_the_riskier_resource():
    world, incoming = one_node(LOW_RISK), pod("p", "1", "5Gi", limits={"cpu": "11", "memory": "25Gi"})
    assert world.scores(incoming) == {"n": 63}
    assert world.reasons(incoming) == {"n": "memory risk: 0.75 from limits, 0.00 from load"}
    assert world.scores(pod("empty", None, None)) == {"n": 0}


def test_low_risk_over_commitment_does_not_take_missing_data_for_safety():
    world = one_node(LOW_RISK, cores=4, cpu=0.5)
    world.add_node("unknown", cpu=4)
    for name in ("n", "unknown"):
        world.set_pod(cpu_pod(f"on-{name}", 2, 3, node=name, running_since=LONG_AGO))
    assert world.scores(cpu_pod("p", 1, 1)) == {"n": 100, "unknown": 75}


# Power doubles with every 10%, so one core of 10 costs as much as the node draws already.
DOUBLING = {"k0": 5, "k1": 1, "k2": math.log(2) / 10}


def peaks_world(loads, model=DOUBLING):
    world = PluginWorld("Peaks", {"nodePowerModel": dict.fromkeys(loads.keys() - {"no-model"}, model)})
    for name, load in loads.items():
        world.add_node(name, use=None if load is None else (load, 0), cpu=10, reserved=False)
    return world


@pytest.mark.parametrize("k1", [1, 1e6], ids=["small", "past 64 bits"])
def test_peaks_ranks_by_the_rise_in_power(k1):
    world = peaks_world({"a": 0.0, "b": 0.1, "c": 0.2}, DOUBLING | {"k1": k1})
    assert world.scores(pod("p", "1")) == {"a": 100, "b": 67, "c": 0}
    assert world.reasons(pod("p", "1"))["c"] == f"power would change by {4 * k1:+.4g}"


def test_peaks_ranks_last_what_it_cannot_judge():
    world = peaks_world({"a": 0.0, "b": 0.1, "c": 0.2, "full": 0.95, "no-data": None, "no-model": 0.0})
    assert world.scores(pod("p", "1")) == {"a": 100, "b": 67, "c": 1, "full": 0, "no-data": 0, "no-model": 0}
    assert [world.reasons(pod("p", "1"))[name] for name in ("full", "no-data", "no-model")] == [
        "ranked last: CPU would be above 100%",
        "ranked last: no fresh CPU data",
        "ranked last: no power model",
    ]
    world.advance(121, resample=False)
    assert set(world.scores(pod("p", "1")).values()) == {0}


def test_peaks_with_equal_costs_or_a_model_that_overflows():
    assert peaks_world({"a": 0.1, "b": 0.1}).scores(pod("p", "1")) == {"a": 100, "b": 100}
    assert peaks_world({"a": 0.1, "b": 0.2}).scores(pod("p", None)) == {"a": 0, "b": 0}
    assert peaks_world({"a": 0.0, "b": 0.8}, {"k1": 1, "k2": 10}).scores(pod("p", "1")) == {"a": 100, "b": 0}


def test_peaks_counts_a_burst():
    world = peaks_world({"a": 0.0, "b": 0.15})
    assert [world.place(pod(f"p{i}", "1")) for i in range(4)] == ["a", "a", "b", "a"]


@pytest.mark.parametrize("args", [{}, {"NodePowerModel": {}}, {"WatcherAddress": "http://127.0.0.1:1"}])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_peaks_reads_the_model_file(tmp_path, monkeypatch, args, encoding):
    path = tmp_path / "model.json"
    path.write_text(json.dumps({"a": {"K0": 1, "K1": -2.5, "K2": -1e-05}}, indent="\t"), encoding, newline="\r\n")
    monkeypatch.setenv("NODE_POWER_MODEL", str(path))
    assert dict(arguments("Peaks", args).node_power_model["a"]) == {"k0": 1, "k1": -2.5, "k2": -1e-5}
    assert list(arguments("Peaks", {"nodePowerModel": {"b": DOUBLING}}).node_power_model) == ["b"]


def test_peaks_needs_a_model(tmp_path, monkeypatch):
    monkeypatch.delenv("NODE_POWER_MODEL", raising=False)
    with pytest.raises(ConfigError, match="set nodePowerModel"):
        arguments("Peaks", {})
    monkeypatch.setenv("NODE_POWER_MODEL", str(tmp_path / "absent"))
    with pytest.raises(ConfigError, match=r"NODE_POWER_MODEL: cannot read .*absent"):
        arguments("Peaks", {})
