from collections import Counter

import numpy as np
import pytest
from msgspec import structs

from loadaware.core.cluster.view import Nodes
from loadaware.core.history.startups import Startups, burst_in
from tests.support.workloads import remember, replica
from tests.support.world import World, only

JAVA = "default/StatefulSet/java"
PROBED = [{"name": "app", "image": "app", "startupProbe": {"periodSeconds": 5, "failureThreshold": 36}}]
MESH_PROXY = {"name": "istio-proxy", "image": "proxy", "startupProbe": {"periodSeconds": 1, "failureThreshold": 600}}


def annotated(cpu, duration="90s", **fields):
    annotations = {"loadaware.io/startup-cpu": cpu, "loadaware.io/startup-duration": duration}
    return replica("java", annotations=annotations, **fields)


def limited(name, cpu, **fields):
    return {"name": name, "image": name, "resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": cpu}}, **fields}


def world_of(config=None, startup=None):
    world = World(config)
    world.add_node("a", (0.25, 0.1))
    history = remember(world, java=0.25)
    if startup:
        history.observe_startup(world.now, JAVA, *startup)
        history.refresh()
    return world, history


def start(world, pod):
    world.cluster.set_pod(structs.replace(pod, node_name="a", phase="Running", started_at=world.now))


def held(world):
    return Nodes.all(world.cluster).held("cpu")[0]


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        ([3000] * 3 + [250] * 20, (3000, 120)),
        ([250] * 5 + [2000, 100, 2000] + [250] * 20, (2000, 120)),
        ([3000] * 3 + [250] * 6 + [900] + [250] * 10, (3000, 120)),
        ([2000] * 20, (0, 0)),
        ([40, 60] + [5] * 20, (0, 0)),
        ([100] * 5 + [2000] * 20, (0, 0)),
        ([7], (0, 0)),
    ],
)
def test_the_burst_in_a_young_pods_use(trace, expected):
    assert burst_in(np.array(trace, float), 30) == expected


def test_the_middle_one_of_the_last_three_counts():
    startups = Startups()
    for hour, millicores in ((4, 0), (3, 2000), (2, 9000), (1, 5000)):
        assert startups.wants(hour * 3600, JAVA) == (hour > 1)
        startups.merge(JAVA, [(hour * 3600, millicores, 100)])
    assert startups.usual(JAVA) == (2000, 100, "history")
    assert (startups.wants(4.2 * 3600, JAVA), startups.wants(6 * 3600, JAVA)) == (False, True)
    startups.merge("default/Job/other", [(5 * 3600, 1, 1)])
    startups.forget(before=0, most=1)
    assert (startups.usual(JAVA), startups.usual("default/Job/other")) == (None, (1, 1, "history"))


@pytest.mark.parametrize(
    ("pod", "learned", "expected"),
    [
        (replica("java"), None, None),
        (replica("java", limits={"cpu": "16"}), None, (2000, 120, "guess")),
        (replica("java", limits={"cpu": "200m"}), None, None),
        (replica("java", containers=PROBED), None, (1000, 180, "guess")),
        (replica("java", containers=[{"name": "app", "image": "app"}, MESH_PROXY]), None, None),
        (replica("java", containers=[*PROBED, MESH_PROXY]), None, (1000, 180, "guess")),
        (replica("java", limits={"cpu": "16"}), (0, 0), None),
        (replica("java"), (3000, 100), (3000, 100, "history")),
        (replica("java", limits={"cpu": "1"}), (3000, 100), (1000, 100, "history")),
        (annotated("1500m"), (3000, 100), (1500, 90, "annotation")),
        (annotated("0"), (3000, 100), None),
        (annotated("1e9", "1w"), None, (16_000, 600, "annotation")),
        (annotated("lots"), (3000, 100), (3000, 100, "history")),
        (annotated("-1"), None, None),
        (annotated("2", "soon"), None, None),
    ],
)
def test_an_annotation_beats_history_which_beats_a_guess(pod, learned, expected):
    estimate = world_of(startup=learned)[1].estimate(pod)
    assert (estimate[:3], estimate.startup) == ((250, pytest.approx(0.1 * 2**30), "history"), expected)


@pytest.mark.parametrize(
    ("fields", "learned", "millicores"),
    [
        ({"containers": [*PROBED, limited("proxy", "100m")]}, (3000, 100), 3000),
        ({"containers": [*PROBED, limited("proxy", "100m")]}, None, 1000),
        ({"initContainers": [limited("proxy", "100m", restartPolicy="Always")]}, (3000, 100), 3000),
        ({"initContainers": [limited("setup", "100m")]}, (3000, 100), 3000),
        ({"containers": [limited("app", "1"), limited("proxy", "100m")]}, (3000, 100), 1100),
        ({"containers": [limited("app", "1")], "initContainers": [{"name": "setup"}]}, (3000, 100), 1000),
        ({"resources": {"limits": {"cpu": "1"}}}, (3000, 100), 1000),
    ],
)
def test_only_a_limit_on_the_whole_pod_caps_its_startup(fields, learned, millicores):
    assert world_of(startup=learned)[1].estimate(replica("java", **fields)).startup.cpu == millicores


def test_an_init_containers_limit_does_not_narrow_the_cpu_forecast_of_an_app_without_one():
    history = world_of()[1]
    initialised = replica("java", initContainers=[limited("setup", "100m")])
    np.testing.assert_array_equal(history.forecast(initialised)[0], history.forecast(replica("java"))[0])


def test_a_startup_is_held_from_the_decision_until_it_is_over():
    world, history = world_of(startup=(3000, 120))
    world.cluster.set_pod(pod := replica("java"))
    world.place(pod)
    world.advance(100)
    assert held(world) == 3000
    start(world, pod)
    world.advance(90)
    # A five-minute rate shows 90/300 of it by now.
    assert held(world) == pytest.approx(3000 * 0.7, abs=1)
    world.advance(60)
    assert held(world) == pytest.approx(250 * 0.5, abs=1)
    assert history.estimate(world.cluster.pods[pod.uid]).startup is None


def test_a_pod_that_never_runs_gives_up_its_startup():
    world, _ = world_of()
    world.cluster.set_pod(annotated("3", node="a"))
    world.cluster.set_pod(replica("java", 1, node="a", limits={"cpu": "2"}))
    world.advance(1)
    assert (held(world), world.cluster.holds.guessed.values.sum()) == (3250, 1750)
    world.advance(800)
    assert (held(world), world.cluster.holds.guessed.values.sum()) == (500, 0)


def test_a_node_without_metrics_counts_startups_beyond_requests():
    world, _ = world_of(startup=(3000, 120))
    world.add_node("new")
    world.place(replica("java", cpu="1"), ["new"])
    assert Nodes.all(world.cluster).used("cpu")[1] == 3000


def test_only_a_known_startup_makes_a_node_unsafe_and_never_keeps_a_pod_waiting():
    world, _ = world_of()
    world.add_node("idle", (0.0, 0.1))
    assert list(world.rejections(annotated("5"))) == ["a"]
    assert world.place(annotated("12")) == "idle"
    for number in range(1, 9):
        world.place(replica("java", number, limits={"cpu": "2"}), ["a"])
    assert "a" not in world.rejections(replica("java", 9, limits={"cpu": "2"}))
    strict = World(only("Overload", {"strict": True}, ["filter"]))
    strict.add_node("a", (0.0, 0.1))
    nodes = Nodes(strict.cluster, strict.cluster.all_rows(), strict.now, world.profile.estimate(annotated("12")))
    assert strict.profile.filter(annotated("12"), nodes, []).passed.all()


def test_packing_takes_no_notice_of_guesses():
    world = World({"profiles": [{"pluginConfig": [{"name": "OverloadRisk", "args": {"mode": "pack"}}]}]})
    world.add_node("a", (0.2, 0.1))
    world.add_node("b", (0.0, 0.1))
    remember(world, **{f"s{n}": 0.1 for n in range(8)})
    assert Counter(world.place(replica(f"s{n}", limits={"cpu": "2"})) for n in range(8)) == {"a": 8}
