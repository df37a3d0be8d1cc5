"""A finished replay, as the table, the JSON and the report all present it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Final

from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.pages import Bar, Table
from loadaware.sim.replay.figures import Outcome
from loadaware.sim.replay.policies import BASELINES, STOCK, WITH_EVICTION, Policy
from loadaware.sim.replay.scenario import Scenario
from watcher.snapshot import CPU, MEMORY

# Each figure's heading and format.
_COLUMNS: Final = {
    "hot_node_minutes": ("Hot node-min", ","),
    "saturated_node_minutes": ("Saturated node-min", ","),
    "unserved_core_hours": ("Unserved core-h", ",.1f"),
    "mean_nodes_in_use": ("Nodes in use", ",.1f"),
    "unplaced_pods": ("Unplaced", ","),
}
_EVICTION_COLUMNS: Final = {"evictions": ("Evictions", ","), "evicted_percent_per_day": ("% of pods a day", ".2f")}


@dataclass(frozen=True)
class Summary:
    source: str
    scenario: Scenario
    seed: int
    spread: bool
    # The user's own comes first.
    outcomes: Sequence[Outcome]
    replayed: Sequence[Policy] = ()
    # More settings for the report to show, by title.
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def headline(self) -> str:
        return describe_scenario(self.source, self.scenario, self.seed)

    @property
    def conclusion(self) -> str:
        ours, by_name = self.outcomes[0], {each.name: each for each in self.outcomes}
        hot = ours.figures.hot_node_minutes
        share = hot / ours.figures.node_minutes
        text = f"With {ours.title}, nodes were hot for {hot:,} minutes, {share:.1%} of their time"
        if peers := [by_name[name] for name in BASELINES if name in by_name]:
            best = min(peers, key=lambda each: each.figures.hot_node_minutes)
            text += f": {_against(ours, by_name[STOCK])} the stock scheduler"
            if best.name != STOCK:
                text += f", and {_against(ours, best)} the best of the others, {best.title}"
        unplaced = ours.figures.unplaced_pods
        return f"{text}." + (f" But {unplaced:,} pods found no node, which flatters that." if unplaced else "")

    @property
    def meaning_of_hot(self) -> str:
        cpu, memory = DEFAULT_THRESHOLDS[CPU], DEFAULT_THRESHOLDS[MEMORY]
        return f"A node is hot above {cpu:.0%} of its CPU or {memory:.0%} of its memory, and saturated above 100%."

    @property
    def policies(self) -> list[tuple[str, str]]:
        return [(each.title, each.description) for each in self.replayed if each.description]

    @property
    def settings(self) -> list[tuple[str, str]]:
        zones = len(set(self.scenario.node_zone.tolist()) - {""})
        spread = (f"over hosts and {zones} zones" if zones else "over hosts") + ", for every policy"
        return [
            ("Scenario", self.headline),
            ("Replicas spread", spread if self.spread else "no"),
            *self.options.items(),
        ]

    @property
    def notes(self) -> list[str]:
        notes = [note for outcome in self.outcomes for note in outcome.notes]
        if any(outcome.figures.unplaced_pods for outcome in self.outcomes):
            notes.append("An unplaced pod adds no load, so the other figures in its row are too good.")
        return notes + synthetic_notes(self.scenario)

    @property
    def table(self) -> Table:
        evicting = any(outcome.name == WITH_EVICTION for outcome in self.outcomes)
        columns = _COLUMNS | _EVICTION_COLUMNS if evicting else _COLUMNS
        rows = [
            [each.title, *(format(getattr(each.figures, name), form) for name, (_, form) in columns.items())]
            for each in self.outcomes
        ]
        return Table(["Policy", *(heading for heading, _ in columns.values())], rows)

    @property
    def bars(self) -> list[Bar]:
        return [
            Bar(each.title, hot := each.figures.hot_node_minutes, each.figures.saturated_node_minutes, f"{hot:,}")
            for each in self.outcomes
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "conclusion": self.conclusion,
            "scenario": scenario_json(self.source, self.scenario),
            "seed": self.seed,
            "spread": self.spread,
            "policies": [{"name": each.name, "title": each.title, **asdict(each.figures)} for each in self.outcomes],
            "notes": self.notes,
        }


def describe_scenario(source: str, scenario: Scenario, seed: int) -> str:
    hours = scenario.step_seconds / 3600
    judged, warmup = (scenario.steps - scenario.warmup_steps) * hours, scenario.warmup_steps * hours
    return (
        f"{source}: {scenario.nodes:,} nodes, {len(scenario.cpu):,} workloads, {scenario.pods:,} pods; "
        f"{judged:.4g} h judged after {warmup:.4g} h of warm-up; seed {seed}"
    )


def scenario_json(source: str, scenario: Scenario) -> dict[str, Any]:
    return {
        "source": source,
        "synthetic": scenario.synthetic,
        "nodes": scenario.nodes,
        "workloads": len(scenario.cpu),
        "pods": scenario.pods,
        "steps": scenario.steps,
        "warmup_steps": scenario.warmup_steps,
        "step_seconds": scenario.step_seconds,
    }


def synthetic_notes(scenario: Scenario) -> list[str]:
    note = "This scenario is synthetic, and says nothing of your cluster: `loadaware record` makes yours."
    return [note] if scenario.synthetic else []


def _against(ours: Outcome, other: Outcome) -> str:
    mine, theirs = ours.figures.hot_node_minutes, other.figures.hot_node_minutes
    if mine == theirs:
        return "the same as with"
    if mine > theirs:
        return f"{mine - theirs:,} minutes more than with"
    # Rounded down, so that only none at all reads as 100%.
    return f"{max(100 * (theirs - mine) // theirs, 1)}% less than with"
