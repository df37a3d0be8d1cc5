"""A finished replay, as the table, the JSON and the report all present it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Final

from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.pages import Bar, Table
from loadaware.sim.replay.autoscaler import Autoscaler
from loadaware.sim.replay.comparison import Conditions
from loadaware.sim.replay.figures import Outcome
from loadaware.sim.replay.policies import BASELINES, STOCK, YOURS, Policy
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
_AUTOSCALER_COLUMNS: Final = {
    "node_hours": ("Node-hours", ",.0f"),
    "mean_nodes": ("Mean nodes", ",.1f"),
    "hot_percent": ("% hot", ".2f"),
    "saturated_percent": ("% saturated", ".2f"),
    "moved_percent_per_day": ("% moved a day", ".1f"),
    "waiting_percent": ("% waiting", ".3f"),
}


@dataclass(frozen=True)
class Summary:
    source: str
    conditions: Conditions
    outcomes: Sequence[Outcome]
    replayed: Sequence[Policy]
    # More settings for the report to show, by title.
    options: Mapping[str, str]

    @property
    def scenario(self) -> Scenario:
        return self.conditions.scenario

    @property
    def is_autoscaled(self) -> bool:
        return self.conditions.autoscaler is not Autoscaler.none

    @property
    def headline(self) -> str:
        scenario, hours = self.scenario, self.scenario.step_seconds / 3600
        judged, warmup = (scenario.steps - scenario.warmup_steps) * hours, scenario.warmup_steps * hours
        return (
            f"{self.source}: {counted(scenario.nodes, 'node')}, {counted(len(scenario.cpu), 'workload')}, "
            f"{counted(scenario.pods, 'pod')}; "
            f"{judged:.4g} h judged after {warmup:.4g} h of warm-up; seed {self.conditions.seed}"
        )

    @property
    def conclusion(self) -> str:
        """About the last of our runs, which has all that the user switched on."""
        ours = [outcome for outcome in self.outcomes if outcome.name.startswith(YOURS)][-1]
        figures, stock = ours.figures, next((outcome for outcome in self.outcomes if outcome.name == STOCK), None)
        if self.is_autoscaled:
            text = f"With {ours.title}, {_cost_and_heat(ours)}"
            return f"{text}. With the stock scheduler, {_cost_and_heat(stock)}." if stock else f"{text}."
        hot = figures.hot_node_minutes
        text = (
            f"With {ours.title}, nodes were hot for {counted(hot, 'minute')}, {figures.hot_percent:.1f}% of their time"
        )
        if stock:
            text += f": {_against(ours, stock)} the stock scheduler"
            if (best := best_peer(self.outcomes)) is not stock:
                text += f", and {_against(ours, best)} the best of the others, {best.title}"
        unplaced = figures.unplaced_pods
        return f"{text}." + (f" But {counted(unplaced, 'pod')} found no node, which flatters that." if unplaced else "")

    @property
    def meaning_of_hot(self) -> str:
        cpu, memory = DEFAULT_THRESHOLDS[CPU], DEFAULT_THRESHOLDS[MEMORY]
        return f"A node is hot above {cpu:.0%} of its CPU or {memory:.0%} of its memory, and saturated above 100%."

    @property
    def settings(self) -> list[tuple[str, str]]:
        zones = len(set(self.scenario.node_zone.tolist()) - {""})
        spread = (f"over hosts and {zones} zones" if zones else "over hosts") + ", for every policy"
        return [
            ("Scenario", self.headline),
            ("Replicas spread", spread if self.conditions.spread else "no"),
            ("Autoscaler", f"a model of {self.conditions.autoscaler}" if self.is_autoscaled else "none"),
            *self.options.items(),
        ]

    @property
    def notes(self) -> list[str]:
        notes = [note for outcome in self.outcomes for note in outcome.notes]
        if self.is_autoscaled:
            notes.append("A pod that waits for a node adds no load. The autoscaler is a model of its default rules.")
        elif any(outcome.figures.unplaced_pods for outcome in self.outcomes):
            notes.append("An unplaced pod adds no load, so the other figures in its row are too good.")
        if self.scenario.nodes_varied and not self.is_autoscaled:
            notes.append(
                "This cluster's nodes came and went, but this replay keeps them all, which flatters loadaware: an "
                "autoscaler removes the nodes that it places onto. Add --autoscaler cluster-autoscaler or karpenter."
            )
        return notes + synthetic_notes(self.scenario)

    @property
    def table(self) -> Table:
        evicts = any(policy.evict_threshold for policy in self.replayed)
        columns = _AUTOSCALER_COLUMNS if self.is_autoscaled else _COLUMNS | _EVICTION_COLUMNS if evicts else _COLUMNS
        rows = [
            [outcome.title, *(format(getattr(outcome.figures, name), form) for name, (_, form) in columns.items())]
            for outcome in self.outcomes
        ]
        return Table(["Policy", *(heading for heading, _ in columns.values())], rows)

    @property
    def bars(self) -> list[Bar]:
        runs = ((run.title, run.figures.hot_node_minutes, run.figures.saturated_node_minutes) for run in self.outcomes)
        return [Bar(title, hot, saturated, f"{hot:,}") for title, hot, saturated in runs]

    def as_json(self) -> dict[str, Any]:
        return {
            "conclusion": self.conclusion,
            "scenario": scenario_json(self.source, self.scenario),
            "seed": self.conditions.seed,
            "spread": self.conditions.spread,
            "autoscaler": self.conditions.autoscaler.value,
            "policies": [{"name": run.name, "title": run.title, **asdict(run.figures)} for run in self.outcomes],
            "notes": self.notes,
        }


def best_peer(outcomes: Sequence[Outcome]) -> Outcome:
    peers = [outcome for outcome in outcomes if outcome.name in BASELINES]
    return min(peers, key=lambda peer: peer.figures.hot_node_minutes / max(peer.figures.node_minutes, 1))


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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def _cost_and_heat(outcome: Outcome) -> str:
    figures = outcome.figures
    return f"the cluster took {figures.node_hours:,.0f} node-hours, and {figures.hot_percent:.2f}% of them were hot"


def _against(ours: Outcome, other: Outcome) -> str:
    mine, theirs = ours.figures.hot_node_minutes, other.figures.hot_node_minutes
    if mine == theirs:
        return "the same as with"
    if mine > theirs:
        return f"{counted(mine - theirs, 'minute')} more than with"
    # Rounded down, so that only none at all reads as 100%.
    return f"{max(100 * (theirs - mine) // theirs, 1)}% less than with"
