import numpy as np
import pytest
import stamina
from typer.testing import CliRunner

from loadaware.base.errors import ConfigError
from loadaware.cli import build_app
from loadaware.sim.replay.record_evidence import Evidence
from loadaware.sim.replay.record_source import Source
from loadaware.sim.replay.record_specs import PodKey, Shape, Specs
from loadaware.sim.replay.record_tables import Points
from loadaware.sim.replay.recorder import Recorder
from loadaware.sim.replay.recording import Recording
from loadaware.sim.replay.scenario import Resources
from tests.support.process import free_port
from watcher.providers.base import SourceError

START = 1_800_000_000
WEB = Shape("shop/Deployment/web", (("app", Resources(1)),))


def recorded(steps, nodes, pods):
    """`nodes` are (name, first step, last step, cores, memory), and `pods` (shape, node, use by step)."""
    shapes = {PodKey("shop", str(index), "", node): shape for index, (shape, node, _) in enumerate(pods)}
    recording = Recording(START, 300, steps, Specs(shapes, {shape: shape for shape in shapes.values()}), Evidence())
    for name, first, last, cores, memory in nodes:
        recording.add_node(name, "cpu", np.array([first, last]), cores)
        recording.add_node(name, "memory", np.array([first, last]), memory)
    samples = [(index, index, step, use) for index, (*_, by_step) in enumerate(pods) for step, use in by_step.items()]
    points = Points(*map(np.array, zip(*samples, strict=True)))
    for resource in ("cpu", "memory"):
        recording.add_use(resource, points)
        recording.add_containers(resource, points, ["app"] * len(pods))
    return recording


def test_a_gap_repeats_the_step_before_and_is_reported():
    pods = [(WEB, "a", {2: 1, 3: 2, 6: 5, 7: 5}), (WEB, "a", {3: 4}), (WEB, "unknown", {2: 1})]
    recording = recorded(8, [("a", 2, 7, 8, 2**35)], pods)
    scenario = recording.scenario()
    assert (scenario.cpu.tolist(), scenario.start_unix) == ([[1, 3, 3, 3, 5, 5]], START + 600)
    assert (scenario.container_mem_peak.tolist(), scenario.nodes_varied) == ([[1, 4, 4, 4, 5, 5]], False)
    assert (scenario.pod_start.tolist(), scenario.pod_end.tolist()) == ([0, 1], [6, 2])
    assert [note.split()[0] for note in recording.notes] == ["1", "The", "2", "No"]


def test_a_container_that_was_seldom_scraped_gets_no_advice():
    scenario = recorded(9, [("a", 0, 8, 8, 2**35)], [(WEB, "a", {0: 1, 4: 1, 8: 1})]).scenario()
    assert "unmeasured" in scenario.workload_doubts[0] and scenario.cpu_request[0] == 1


def test_only_a_node_of_the_same_size_that_has_gone_is_replaced():
    nodes = [("old", 0, 3, 8, 2**35), ("overlapping", 3, 7, 8, 2**35), ("large", 4, 7, 16, 2**35)]
    scenario = recorded(8, [*nodes, ("new", 4, 7, 8, 2**35 + 4096)], [(WEB, "new", {5: 1, 6: 1})]).scenario()
    assert scenario.node_name.tolist() == ["old", "overlapping", "large"]
    assert (scenario.pod_node.tolist(), scenario.node_mem[0], scenario.nodes_varied) == ([0], 2**35 + 4096, True)


def test_use_on_a_saturated_node_is_raised_to_the_usual_use():
    pods = [(WEB, "a", {0: 0.2, 1: 0.075, 2: 0.2, 3: 0.2}), (Shape("shop/Job/hog"), "a", {0: 1, 1: 7.9, 2: 1})]
    recording = recorded(4, [("a", 0, 3, 8, 2**35)], pods)
    scenario = recording.scenario()
    for cpu in (scenario.cpu, scenario.container_cpu):
        np.testing.assert_allclose(cpu, [[0.2] * 4, [1, 7.9, 1, 1]], rtol=1e-6)
    assert recording.notes[0].startswith("Nodes were saturated for 5 minutes")


@pytest.mark.parametrize(
    ("steps", "asked", "warmup"), [(864, None, 288), (100, None, 50), (100, 3600, 12), (9, 1e6, 4)]
)
def test_warmup(steps, asked, warmup):
    recording = recorded(steps, [("a", 0, steps - 1, 8, 2**35)], [(WEB, "a", dict.fromkeys(range(steps), 1))])
    assert recording.scenario(asked).warmup_steps == warmup
    assert any("--warmup" in note for note in recording.notes) == (asked == 1e6)


@pytest.mark.parametrize(("transient", "calls"), [(True, 4), (False, 1)])
async def test_only_passing_faults_are_retried(transient, calls):
    class Failing:
        calls = 0

        async def now(self):
            return START

        async def series(self, *_, **__):
            self.calls += 1
            raise SourceError("busy", transient=transient)

    client = Failing()
    with stamina.set_testing(True, attempts=10, cap=True), pytest.raises(SourceError):
        await Recorder(Source(client), 300).record(10)
    assert client.calls == calls


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--step", "90s"], "whole minutes"),
        (["--since", "5m"], "at least two steps"),
        (["--since", "365d"], "more than the limit of 50,000; give a longer --step"),
        (["--cluster", "=prod"], "give a name, or LABEL=VALUE"),
        (["--until", "yesterday"], "give a time such as"),
        (["--until", "2025-13-01"], "give a time such as"),
        (["--until", "2999-01-01T00:00:00+02:00"], "in the future"),
        (["--until", "9000w"], "too long ago"),
        (["--out", "kept.npz"], "kept.npz exists"),
        (["--out", "kept.npz", "--force"], "cannot read Prometheus"),
        (["--prometheus", ""], "give --prometheus URL"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.npz").write_text("an earlier recording")
    command = ["record", "--prometheus", f"http://127.0.0.1:{free_port()}", *arguments]
    with pytest.raises(ConfigError, match=message):
        CliRunner().invoke(build_app(("record",)), command, catch_exceptions=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["an earlier recording"]
