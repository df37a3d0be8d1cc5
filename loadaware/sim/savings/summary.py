"""A finished study, as the table, the JSON, the CSV and the report all present it."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, astuple, dataclass, fields
from functools import cached_property
from typing import Any, Final, NamedTuple

import numpy as np

from loadaware.base.findings import listing
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.objects import GIB
from loadaware.sim.pages import Bar, Table
from loadaware.sim.replay.scenario import Names
from loadaware.sim.replay.summary import describe_scenario, scenario_json, synthetic_notes
from loadaware.sim.savings.advice import BEST_EFFORT, GUARANTEED, HPA_CPU, HPA_MEMORY, MIB, NO_DATA, Advice
from loadaware.sim.savings.study import BOTH, NOW, TITLES, Loss, Option, Study
from watcher.snapshot import CPU, MEMORY

_HOURS_A_MONTH: Final = 730
_DAYS_TO_TRUST: Final = 7
_MARKS: Final = {
    HPA_CPU: "an HPA scales on its CPU utilisation, so its CPU request stays",
    HPA_MEMORY: "an HPA scales on its memory utilisation, so its memory request stays",
    GUARANTEED: "set its limits to the proposed requests too, so that it stays Guaranteed",
    BEST_EFFORT: "with requests it becomes Burstable",
    NO_DATA: "it did not run in the warm-up, so its requests stay",
}
UNSEEN: Final = (
    "Replay cannot see latency, throttling, OOM kills, uneven replicas, affinity, taints, volumes, disruption budgets, "
    "a rollout's surge, or load that the recording did not have. The counts are fixed sizes for the busiest time: "
    "an autoscaler runs fewer nodes on average."
)
# A spreadsheet takes a cell that begins so for a formula.
_FORMULA_STARTS: Final = tuple("=+-@")


class Size(NamedTuple):
    nodes: int
    cores: float
    memory: float
    monthly_cost: float | None


@dataclass(frozen=True)
class Summary:
    source: str
    study: Study
    # A node's price for an hour, by pool. Empty if none was given.
    prices: Mapping[str, float]

    @property
    def conclusion(self) -> str:
        now, both = self._size(self.study.options[NOW]), self._size(self.study.options[BOTH])
        within = f"every pod placed and at most {100 * self.study.question.budget:g}% of node time hot"
        if now is None or both is None:
            return f"No number of nodes was found that keeps {within}."
        fewer, means = now.nodes - both.nodes, "With the proposed requests and loadaware's placement"
        if fewer <= 0:
            needs = f"{both.nodes:,} nodes, {-fewer:,} more than it has," if fewer else f"its {now.nodes:,} nodes"
            return f"{means}, this cluster still needs {needs} to keep {within}."
        saved = (now.monthly_cost or 0) - (both.monthly_cost or 0)
        money = f", saving {saved:,.0f} a month" if saved > 0 else ""
        change = f"{both.nodes:,} nodes would do in place of {now.nodes:,} ({fewer / now.nodes:.0%} fewer{money})"
        return f"{means}, {change}, with {within}."

    @property
    def options(self) -> Table:
        now, rows = self._size(self.study.options[NOW]), []
        for option in self.study.options.values():
            size, cells = self._size(option), ["-"] * (7 if self.prices else 5)
            if size and now:
                cells = [f"{size.nodes:,}", f"{size.cores:,.0f}", f"{size.memory / GIB:,.0f}"]
                cells += ["-" if size.nodes == now.nodes else f"{size.nodes / now.nodes - 1:+.0%}", f"{option.hot:.2%}"]
                if size.monthly_cost is not None and now.monthly_cost is not None:
                    cells += [f"{size.monthly_cost:,.0f}", f"{now.monthly_cost - size.monthly_cost:,.0f}"]
            rows.append([TITLES[option.name], *cells])
        money = ["Cost a month", "Saved a month"] if self.prices else []
        return Table(["Cluster", "Nodes", "Cores", "Memory GiB", "Change", "Hot time", *money], rows)

    @property
    def bars(self) -> list[Bar]:
        counts = {name: len(each.nodes) for name, each in self.study.options.items() if each.nodes is not None}
        return [Bar(TITLES[name], count, 0, f"{count:,} nodes") for name, count in counts.items()]

    @property
    def pools(self) -> Table | None:
        names, options = np.unique(self.study.scenario.node_pool).tolist(), self.study.options.values()
        if len(names) < 2:
            return None
        counts = [self._count(option, self.study.scenario.node_pool) for option in options]
        rows = [[name or "(none)", *(f"{each[name]:,}" if each else "-" for each in counts)] for name in names]
        return Table(["Pool", *TITLES.values()], rows)

    @cached_property
    def wasteful(self) -> list[Advice]:
        return self._ranked(
            lambda each: (each.cpu_request - each.cpu_proposed, each.memory_request - each.memory_proposed)
        )

    @cached_property
    def too_small(self) -> list[Advice]:
        # Memory that lacks only the margin is not too little.
        return self._ranked(lambda each: (each.cpu_proposed - each.cpu_request, each.memory_peak - each.memory_request))

    def lists(self, most: int) -> list[tuple[str, Table]]:
        """Titles and tables. With `most` 0, every row."""
        headings = [
            "Workload",
            "Container",
            "Marks",
            "Pods",
            "CPU now",
            "CPU proposed",
            "Memory now",
            "Memory proposed",
        ]
        headings += ["Days", "CPU passed", "Memory passed"]
        return [
            (f"{title} ({len(shown):,} of {len(found):,})", Table(headings, list(map(_advice_row, shown)), texts=3))
            for title, found in (("Waste the most", self.wasteful), ("Ask too little", self.too_small))
            if (shown := found[: most or None])
        ]

    @property
    def settings(self) -> str:
        question, rules = self.study.question, self.study.question.rules
        cpu = "its mean" if rules.cpu_percentile is None else f"its percentile {rules.cpu_percentile:g}"
        room = "no spare nodes" if question.survive is Loss.nothing else f"room for the loss of a {question.survive}"
        return (
            f"{describe_scenario(self.source, self.study.scenario, question.seed)}. "
            f"Placement by {question.ours.title}, "
            f"{'with' if question.spread else 'without'} the default spreading of replicas; {room}. "
            f"CPU is requested at {cpu} in the warm-up, and memory at its peak and {100 * rules.memory_margin:g}%. "
            f"A node is hot above {DEFAULT_THRESHOLDS[CPU]:.0%} of CPU or {DEFAULT_THRESHOLDS[MEMORY]:.0%} of memory. "
            '"Passed" is the share of the later steps in which a container used more than is proposed.'
        )

    @property
    def notes(self) -> list[str]:
        scenario, advice, now = self.study.scenario, self.study.advice, self.study.options[NOW]
        notes = list(self.study.notes)
        if not now.placed_all:
            notes.append("Now: some pods found no room, so the hot time in that row is too low.")
        if passed := [each for each in advice if each.memory_passed_percent]:
            passed.sort(key=lambda each: each.memory_proposed / (each.later_memory_peak or 1))
            names = listing([f"{_name(each)} ({_mebibytes(each.later_memory_peak or 0)})" for each in passed])
            notes.append(
                f"{len(passed):,} of {len(advice):,} containers later used more memory than is proposed: {names}."
            )
        # The tables show no limits, and a Guaranteed container's mark speaks of them already.
        raised = [
            each for each in advice if each.memory_limit_proposed > each.memory_limit and GUARANTEED not in each.marks
        ]
        if raised:
            names = listing([f"{_name(each)} ({_mebibytes(each.memory_limit_proposed)})" for each in raised])
            notes.append(
                f"{len(raised):,} containers need a higher memory limit too, to stay Burstable or to hold their peak: "
                f"{names}."
            )
        if (days := max(each.days for each in advice)) < _DAYS_TO_TRUST:
            notes.append(f"The requests rest on at most {24 * days:.0f} h, and miss weekly peaks: record more.")
        alike = (scenario.cpu_request == scenario.cpu_limit) & (scenario.mem_request == scenario.mem_limit)
        if unsure := np.count_nonzero(alike & (scenario.cpu_limit > 0) & (scenario.workload_qos == "")):
            notes.append(
                f"{unsure:,} workloads request their limits, and the file does not give their QoS class. "
                "If they are Guaranteed, these requests make them Burstable."
            )
        marks = Counter(mark for each in advice for mark in each.marks)
        notes += [f"Marked {mark} ({count:,}): {_MARKS[mark]}." for mark, count in marks.items()]
        return notes + synthetic_notes(scenario)

    def as_json(self) -> dict[str, Any]:
        question = self.study.question
        return {
            "conclusion": self.conclusion,
            "options": [self._option_json(option) for option in self.study.options.values()],
            "wasteful": [{"workload": each.workload, "container": each.container} for each in self.wasteful],
            "too_small": [{"workload": each.workload, "container": each.container} for each in self.too_small],
            "containers": list(map(asdict, self.study.advice)),
            "scenario": scenario_json(self.source, self.study.scenario),
            "settings": {
                "hot_percent": 100 * question.budget,
                "survive": question.survive.value,
                "cpu_percentile": question.rules.cpu_percentile,
                "memory_margin_percent": 100 * question.rules.memory_margin,
                "seed": question.seed,
                "spread": question.spread,
            },
            "notes": [*self.notes, UNSEEN],
        }

    def as_csv(self) -> str:
        """One row for each container."""
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(field.name for field in fields(Advice))
        for workload, container, *figures, marks in map(astuple, self.study.advice):
            writer.writerow([_inert(workload), _inert(container), *figures, " ".join(marks)])
        return text.getvalue()

    def _size(self, option: Option) -> Size | None:
        scenario, nodes = self.study.scenario, option.nodes
        if nodes is None:
            return None
        hourly = sum(self.prices[pool] for pool in scenario.node_pool[nodes].tolist()) if self.prices else None
        cost = None if hourly is None else round(hourly * _HOURS_A_MONTH, 2)
        return Size(len(nodes), float(scenario.node_cpu[nodes].sum()), float(scenario.node_mem[nodes].sum()), cost)

    def _count(self, option: Option, by: Names) -> Counter[str]:
        return Counter(() if option.nodes is None else by[option.nodes].tolist())

    def _option_json(self, option: Option) -> dict[str, Any]:
        size, scenario = self._size(option), self.study.scenario
        return {
            "name": option.name,
            "title": TITLES[option.name],
            **(size._asdict() if size else dict.fromkeys(Size._fields)),
            "hot_percent": round(100 * option.hot, 3),
            "placed_all": option.placed_all,
            "nodes_by_pool": self._count(option, scenario.node_pool),
            "nodes_by_zone": self._count(option, scenario.node_zone),
        }

    def _ranked(self, gaps: Callable[[Advice], tuple[float, float]]) -> list[Advice]:
        """By how many nodes' worth of CPU or memory the gap comes to, over all of a container's pods."""
        cores, size = self.study.scenario.node_cpu.mean(), self.study.scenario.node_mem.mean()

        def nodes_worth(advice: Advice) -> float:
            cpu, memory = gaps(advice)
            return float(max(advice.pods, 0.01) * max(cpu / cores, memory / size))

        return sorted((each for each in self.study.advice if nodes_worth(each) > 0), key=nodes_worth, reverse=True)


def _advice_row(advice: Advice) -> list[str]:
    passed = (advice.cpu_passed_percent, advice.memory_passed_percent)
    return [
        advice.workload,
        advice.container or "(all)",
        " ".join(advice.marks) or "-",
        f"{advice.pods:,.1f}",
        *(f"{cores * 1000:.0f}m" for cores in (advice.cpu_request, advice.cpu_proposed)),
        *map(_mebibytes, (advice.memory_request, advice.memory_proposed)),
        f"{advice.days:.2g}",
        *("-" if each is None else f"{each:.3g}%" for each in passed),
    ]


def _name(advice: Advice) -> str:
    return f"{advice.container} of {advice.workload}" if advice.container else advice.workload


def _mebibytes(size: float) -> str:
    return f"{-(-size // MIB):.0f}Mi"


def _inert(name: str) -> str:
    """Text that neither a spreadsheet nor a terminal acts on."""
    name = name if name.isprintable() else ascii(name)[1:-1]
    return f"'{name}" if name.lstrip().startswith(_FORMULA_STARTS) else name
