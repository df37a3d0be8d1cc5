import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadaware.base.errors import ConfigError
from loadaware.plugins.koordinator.load_aware_scheduling import FACTORS_ANNOTATION, THRESHOLDS_ANNOTATION
from tests.support.world import World, only
from watcher.windows import Windows

CPU_TOO_HIGH = "cpu usage exceeds threshold"


def koordinator(**args):
    return World(only("LoadAwareScheduling", args, ("filter", "score")))


def sized_pod(world, name="p", **fields):
    """Estimated at 1,700 millicores and 2.8 GiB."""
    return world.add_pod(name, cpu="1", memory="4Gi", limits={"cpu": "2", "memory": "4Gi"}, **fields)


def add_node(world, name, cpu, memory=0.5, thresholds=None):
    text = thresholds if isinstance(thresholds, str) else json.dumps(thresholds)
    annotations = {THRESHOLDS_ANNOTATION: text} if thresholds else {}
    world.add_node(name, (cpu, memory), cpu="16", memory="64Gi", annotations=annotations, reserved=False)


def feed(world, cpu_by_node):
    """One sample a minute, the last of them now."""
    windows = Windows(cpu_by_node, retention=1800)
    for ago, values in reversed(list(enumerate(reversed(list(zip(*cpu_by_node.values(), strict=True)))))):
        windows.append(world.now - 60 * ago, {"cpu": values, "memory": 0.5})
    world.cluster.set_load(windows.snapshot(world.now))


def test_one_pod_passes_a_half_full_node_and_its_hold_turns_the_next_away():
    world = koordinator()
    add_node(world, "a", 0.5)
    first = sized_pod(world, "first")
    # CPU: 6,300 of 16,000 free is 39; memory: 29.2 of 64 is 45.
    assert world.scores(first) == {"a": 42}
    assert world.place(first) == "a"
    assert world.rejections(sized_pod(world, "second")) == {"a": CPU_TOO_HIGH}
    assert world.profile.strict


@pytest.mark.parametrize(
    ("args", "fields", "expected"),
    [
        ({}, {"cpu": "1", "memory": "1000", "limits": {"cpu": "2"}}, (1700, 700)),
        ({}, {"cpu": "10m", "memory": "5"}, (9, 4)),
        ({}, {"cpu": "0", "memory": "0"}, (250, 200 * 2**20)),
        ({"estimatedScalingFactors": {"cpu": 50}}, {"cpu": "1", "memory": "1000"}, (500, 700)),
        ({}, {"cpu": "1", "memory": "1000", "annotations": {FACTORS_ANNOTATION: '{"cpu": 10}'}}, (850, 700)),
        (
            {"allowCustomizeEstimation": True, "estimatedScalingFactors": {"memory": 20}},
            {"cpu": "1", "memory": "1000", "annotations": {FACTORS_ANNOTATION: '{"cpu": 10}'}},
            (100, 200),
        ),
    ],
)
def test_estimate(args, fields, expected):
    world = koordinator(**args)
    assert world.profile.estimate(world.add_pod("p", **fields))[:2] == expected


def test_the_filter_rounds_to_whole_percents():
    world = koordinator()
    add_node(world, "65.49", (10_479 - 1700) / 16_000)
    add_node(world, "65.5", (10_480 - 1700) / 16_000)
    add_node(world, "memory", 0.1, 0.92)
    assert world.rejections(sized_pod(world)) == {"65.5": CPU_TOO_HIGH, "memory": "memory usage exceeds threshold"}
    assert world.rejections(sized_pod(world, "agent", owner=("DaemonSet", "agent"))) == {}


def test_thresholds_that_name_one_resource_leave_the_other_unchecked():
    world = koordinator(usageThresholds={"cpu": 90})
    add_node(world, "a", 0.7, 0.99)
    assert world.rejections(sized_pod(world)) == {}


def test_a_nodes_annotation_beats_the_arguments_and_is_followed_when_it_changes(caplog):
    world = koordinator()
    add_node(world, "lenient", 0.7, thresholds={"usageThresholds": {"cpu": 90}})
    add_node(world, "cautious", 0.2, thresholds={"usageThresholds": {"cpu": 30}})
    add_node(world, "garbled", 0.7, thresholds='{"usageThresholds": {"cpu": 9')
    pod = sized_pod(world)
    assert set(world.rejections(pod)) == {"cautious", "garbled"}
    assert "ignoring the Koordinator annotation" in caplog.text
    add_node(world, "lenient", 0.7)
    assert set(world.rejections(pod)) == {"lenient", "cautious", "garbled"}


@pytest.mark.parametrize(
    ("statistic", "duration", "cpu_percent"),
    [
        ("p50", "10m", 10),
        ("p95", "5m", 10),
        ("p95", "10m", 60),
        ("avg", "10m", 20),
        ("p99", "30m", 80),
        ("p99", "0s", 80),
    ],
)
def test_scores_by_a_statistic(statistic, duration, cpu_percent):
    aggregated = {"scoreAggregationType": statistic, "scoreAggregatedDuration": duration}
    world = koordinator(aggregated=aggregated, resourceWeights={"cpu": 1})
    add_node(world, "a", 0.1)
    feed(world, {"a": [0.8] * 20 + [0.6] * 2 + [0.1] * 8})
    # The pod takes 10.6%.
    assert world.scores(sized_pod(world)) == {"a": 89 - cpu_percent}


def test_filters_by_a_percentile_with_each_nodes_own_choice():
    world = koordinator(aggregated={"usageThresholds": {"cpu": 50}, "usageAggregationType": "p95"})
    median = {"usageThresholds": {"cpu": 50}, "usageAggregationType": "p50", "usageAggregatedDuration": "10m0s"}
    add_node(world, "spiky", 0.1)
    add_node(world, "by-median", 0.1, thresholds={"aggregatedUsage": median})
    spikes = [0.9, 0.9] + [0.1] * 8
    feed(world, {"spiky": spikes, "by-median": spikes})
    pod = sized_pod(world)
    assert world.rejections(pod) == {"spiky": CPU_TOO_HIGH}
    feed(world, {"spiky": [0.1] * 10, "by-median": [0.9] * 10})
    assert world.rejections(pod) == {"by-median": CPU_TOO_HIGH}


def test_the_mean_stands_in_when_the_source_has_no_samples():
    world = koordinator(aggregated={"scoreAggregationType": "p95"}, resourceWeights={"cpu": 1})
    add_node(world, "a", {"latest": 0.1, "mean": 0.3})
    assert world.scores(sized_pod(world)) == {"a": 59}


def test_the_watcher_keeps_as_many_samples_as_the_percentile_needs():
    assert koordinator(aggregated={"scoreAggregationType": "p95"}).config.retention >= 1800
    assert koordinator().config.retention < 1800


def test_expired_nodes_are_avoided_but_an_outage_stops_no_pod():
    world = koordinator()
    add_node(world, "a", 0.1)
    add_node(world, "b", 0.1)
    world.add_node("new")
    world.advance(180, resample=False)
    world.measure("b", cpu=0.1, memory=0.1)
    pod = sized_pod(world)
    assert world.rejections(pod) == {"a": "the node's metrics have expired"}
    world.advance(180, resample=False)
    assert world.place(pod, ["a", "b"]) is not None


@pytest.mark.parametrize("args", [{"enableScheduleWhenNodeMetricsExpired": True}, {"filterExpiredNodeMetrics": False}])
def test_expired_nodes_may_be_let_through_and_are_scored_from_requests(args):
    world = koordinator(resourceWeights={"cpu": 1}, **args)
    add_node(world, "a", 0.9)
    world.add_pod("old", cpu="12", node="a", running_since=1)
    world.advance(600, resample=False)
    pod = sized_pod(world)
    assert (world.rejections(pod), world.scores(pod)) == ({}, {"a": 14})


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"prodUsageThresholds": {"cpu": 55}}, "node agent"),
        ({"scoreAccordingProdUsage": True}, "node agent"),
        ({"estimatedSecondsAfterInitialized": 60}, "held until"),
        ({"usageThresholds": {"cpu": 101}}, "usageThresholds.cpu"),
        ({"usageThresholds": {"nvidia.com/gpu": 50}}, "unknown key"),
        ({"aggregated": {"scoreAggregationType": "p75"}}, "p95"),
        ({"aggregated": {"scoreAggregationType": "p95", "scoreAggregatedDuration": "7m"}}, "5m, 10m, 15m, 30m"),
        ({"aggregated": {"usageAggregationType": "avg", "usageAggregatedDuration": "30m"}}, "avg can be taken"),
    ],
)
def test_bad_arguments_are_refused(args, message):
    with pytest.raises(ConfigError, match=message):
        koordinator(**args)


@settings(max_examples=40)
@given(st.integers(0, 16_000), st.integers(0, 64 * 2**30), st.integers(1, 100), st.integers(0, 100), st.integers(0, 9))
def test_the_score_equals_the_formula_in_whole_numbers(millicores, used_bytes, cpu_weight, memory_weight, dominant):
    world = koordinator(resourceWeights={"cpu": cpu_weight, "memory": memory_weight}, dominantResourceWeight=dominant)
    size = 64 * 2**30
    add_node(world, "a", millicores / 16_000, used_bytes / size)
    cpu = max(16_000 - millicores - 1700, 0) * 100 // 16_000
    memory = max(size - used_bytes - round(4 * 2**30 * 0.7), 0) * 100 // size
    total = cpu * cpu_weight + memory * memory_weight + min(cpu, memory) * dominant
    assert world.scores(sized_pod(world)) == {"a": total // (cpu_weight + memory_weight + dominant)}
