"""A finished study, as the table, the JSON, the CSV and the report all present it."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Final

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.base.findings import listing
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.objects import GIB
from loadaware.sim.pages import Bar, Table
from loadaware.sim.replay.scenario import Names
from loadaware.sim.replay.summary import counted, scenario_json, synthetic_notes
from loadaware.sim.savings.advice import MIB, Advice, mark_of
from loadaware.sim.savings.pools import node_weights
from loadaware.sim.savings.study import Loss, Option, Study, prices_of
from watcher.snapshot import CPU, MEMORY

_HOURS_A_MONTH: Final = 730
_DAYS_TO_TRUST: Final = 7
# An autoscaler that leaves pods waiting for more of their time, in percent, has not done its job.
_MOST_WAITING: Final = 1.0
UNSEEN: Final = (
    "Replay cannot see latency, uneven replicas, affinity, taints, volumes, disruption budgets, a rollout's surge, "
    "or load that the recording did not have."
)
# A spreadsheet takes a cell that begins so for a formula.
_FORMULA_STARTS: Final = tuple("=+-@")
_COLUMNS: Final[dict[str, Callable[[Advice], str]]] = {
    "Workload": lambda row: row.workload,
    "Container": lambda row: row.container or "(all)",
    "Marks": lambda row: " ".join(row.marks) or "-",
    "Why": lambda row: _why(row),
    "Pods": lambda row: f"{row.pods:,.1f}",
    "CPU now": lambda row: _millicores(row.cpu_request),
    "CPU proposed": lambda row: _millicores(row.cpu_proposed),
    "CPU with the floor only": lambda row: _millicores(row.cpu_with_floor),
    "CPU limit": lambda row: _millicores(row.cpu_limit),
    "Memory now": lambda row: _mebibytes(row.memory_request),
    "Memory proposed": lambda row: _mebibytes(row.memory_proposed),
    "Memory limit": lambda row: _mebibytes(row.memory_limit),
    "Memory peak": lambda row: _mebibytes(row.memory_peak),
    "Days learned": lambda row: f"{row.days:.1f}",
    "Later over CPU": lambda row: _share(row.cpu_passed_percent),
    "Later over memory": lambda row: _share(row.memory_passed_percent),
}
_BRIEF: Final = ("Workload", "Container", "Marks", "Pods", "CPU now", "CPU proposed", "Memory now", "Memory proposed")


@dataclass(frozen=True)
class Summary:
    source: str
    study: Study
    # A node's price for an hour, by pool. Empty if none was given.
    prices: dict[str, float]

    @property
    def conclusion(self) -> str:
        now, *others = self._headline_options
        within = f"at most {100 * self.study.question.budget:g}% of node time hot"
        if (best := self.best) is None:
            return f"No number of nodes was found that places every pod with {within}."
        if best is now:
            return f"Keep the cluster as it is: nothing that was tried costs less than its {self._size(now)}."
        change = f"{self._size(best)} in place of {self._nodes(now)}, {self._saving(now, best)}"
        heat = f"{best.hot:.2%} of node time is hot, against {now.hot:.2%} now."
        lead = "Best" if self._is_cool(best) else f"No row has {within}. Coolest"
        theirs = [option for option in (now, *others) if not option.row.ours and self._is_cool(option)]
        if not best.row.ours:
            credit = "None of this needs loadaware."
        elif not theirs:
            credit = "No row without loadaware keeps within the budget of hot time."
        else:
            rival = min(theirs, key=self._cost)
            part = self._cost(rival) - self._cost(best)
            amount = f"{part:,.0f} a month" if self.prices else f"{part / self._cost(rival):.0%} of the cost"
            credit = f'loadaware saves {amount} beyond the best row without it, "{rival.row.title}".'
        return f'{lead} is "{best.row.title}": {change}. {heat} {credit}'

    @cached_property
    def best(self) -> Option | None:
        """The cheapest that keeps within the budget. Failing that, an autoscaler's coolest."""
        cool = [option for option in self._headline_options if self._is_cool(option)]
        coolest = min(self.study.autoscaled, key=lambda row: (row.waiting > _MOST_WAITING, row.hot), default=None)
        return min(cool, key=self._cost, default=coolest)

    @property
    def bars(self) -> list[Bar]:
        sized = [option for option in self._headline_options if option.counts is not None]
        most = max(map(self._cost, sized)) or 1
        return [
            Bar(option.row.title, 100 * self._cost(option) / most, 0, f"{self._size(option)}, {option.hot:.2%} hot")
            for option in sized
        ]

    @property
    def clusters(self) -> Iterator[tuple[str, Table]]:
        """Titles and tables."""
        study = self.study
        if study.autoscaled:
            yield f"With {study.question.autoscaler}, over {self._hours:,.0f} h", self._table(study.autoscaled)
        yield "At a fixed size, for the busiest time", self._table(study.fixed)
        if len(pools := np.unique(study.scenario.node_pool).tolist()) > 1:
            counts = [_count(option, study.scenario.node_pool) for option in study.fixed]
            rows = [
                [pool or "(none)", *(f"{by_pool.get(pool, 0):,.0f}" if by_pool else "-" for by_pool in counts)]
                for pool in pools
            ]
            yield "Nodes by pool, at a fixed size", Table(["Pool", *(option.row.title for option in study.fixed)], rows)

    @cached_property
    def wasteful(self) -> list[Advice]:
        return self._ranked(lambda row: (row.cpu_request - row.cpu_proposed, row.memory_request - row.memory_proposed))

    @cached_property
    def too_small(self) -> list[Advice]:
        # Memory that lacks only the margin is not too little.
        return self._ranked(lambda row: (row.cpu_proposed - row.cpu_request, row.memory_peak - row.memory_request))

    def lists(self, most: int) -> Iterator[tuple[str, Table]]:
        """For the terminal. With `most` 0, every row."""
        for title, found in (("Waste the most", self.wasteful), ("Ask too little", self.too_small)):
            if shown := found[: most or None]:
                yield f"{title} ({len(shown):,} of {len(found):,})", _advice_table(shown, _BRIEF)

    @property
    def containers(self) -> Table:
        """For the report: all of them, the most wasteful first."""
        hidden = ("Marks",) if self.study.autoscaled else ("Marks", "CPU with the floor only")
        ordered = {id(row): row for row in (*self.wasteful, *self.too_small, *self.study.advice)}.values()
        return _advice_table(ordered, [heading for heading in _COLUMNS if heading not in hidden])

    @property
    def settings(self) -> dict[str, str]:
        scenario, question, rules = self.study.scenario, self.study.question, self.study.question.rules
        start, later, end = (
            f"{datetime.fromtimestamp(scenario.time_of(step), UTC):%Y-%m-%d %H:%M}"
            for step in (0, scenario.warmup_steps, scenario.steps)
        )
        prices = ", ".join(f"{price:g} in {pool}" if pool else f"{price:g}" for pool, price in self.prices.items())
        spares = "no spare nodes" if question.survive is Loss.nothing else f"room for the loss of a {question.survive}"
        priced = f"{prices} for an hour of a mean node, in the currency of --node-price. A month has {_HOURS_A_MONTH} h"
        spreading = f"{'with' if question.spread else 'without'} the default spreading"
        return {
            "Scenario": f"{self.source}, with {len(scenario.cpu):,} workloads; seed {question.seed}",
            "Dates": f"requests are learned from {start} to {later} UTC, and tried from then to {end} UTC",
            "Requests": f"CPU at its percentile {rules.cpu_percentile:g}, and memory at its peak and "
            f"{100 * rules.memory_margin:g}%. No limit is lowered",
            "Placement": f"{question.ours.title}, {spreading}; {spares}",
            "Hot": f"above {DEFAULT_THRESHOLDS[CPU]:.0%} of a node's allocatable CPU or "
            f"{DEFAULT_THRESHOLDS[MEMORY]:.0%} of its memory. The budget is {100 * question.budget:g}% of node time",
            "Prices": priced if prices else "none were given (--node-price), so cost follows the nodes' size",
        }

    @cached_property
    def notes(self) -> list[str]:
        scenario, advice, notes = self.study.scenario, self.study.advice, list(self.study.notes)
        if not self.study.fixed[0].placed_all:
            notes.append("Now: some pods found no room, so the hot time in that row is too low.")
        if self.study.autoscaled:
            _, requests, _, both, mean = self.study.autoscaled
            if not self._is_cool(requests):
                notes.append(
                    f"With the proposed requests and no floor, {requests.hot:.1%} of node time is hot: the autoscaler "
                    "fills nodes by requests. Enforce the floor before you apply them."
                )
            notes.append(
                f"With the floor, CPU at its mean is {self._saving(both, mean)}, and {mean.hot:.1%} of node time is "
                "hot. Never use it without the floor. The CSV has it as cpu_with_floor."
            )
        if (days := max(row.days for row in advice)) < _DAYS_TO_TRUST:
            notes.append(f"The requests rest on at most {24 * days:.0f} h, and miss weekly peaks: record more.")
        alike = (scenario.cpu_request == scenario.cpu_limit) & (scenario.mem_request == scenario.mem_limit)
        if unsure := np.count_nonzero(alike & (scenario.cpu_limit > 0) & (scenario.workload_qos == "")):
            notes.append(
                f"{unsure:,} workloads request their limits, and the file does not give their QoS class. "
                "If they are Guaranteed, these requests make them Burstable."
            )
        for mark, count in Counter(mark for row in advice for mark in row.marks).most_common():
            keeps, why = mark_of(mark)
            kept = f", so its {' and '.join(keeps).replace(CPU, 'CPU')} stay{'s' * (len(keeps) == 1)}" if keeps else ""
            names = listing([_name(row, mark) for row in advice if mark in row.marks])
            notes.append(f"Marked {mark} ({count:,}): {why}{kept}. See {names}.")
        cores = sum(row.pods * max(row.cpu_request - (row.cpu_if_burstable or np.inf), 0) for row in advice)
        size = sum(row.pods * max(row.memory_request - (row.memory_if_burstable or np.inf), 0) for row in advice)
        if cores or size:
            notes.append(
                f"Giving up the Guaranteed class would free {cores:,.1f} more cores and {size / GIB:,.1f} GiB."
            )
        return notes + synthetic_notes(scenario)

    def as_json(self) -> dict[str, Any]:
        question = self.study.question
        now, stock, requests, placement, both = map(self._option_json, self.study.fixed)
        return {
            "conclusion": self.conclusion,
            "best": self.best.row.name if self.best else None,
            "options": [now, placement, requests, both],
            "stock": stock,
            "autoscaled": [
                self._option_json(option)
                | {"moved_percent_per_day": round(option.moved, 1), "waiting_percent": round(option.waiting, 3)}
                for option in self.study.autoscaled
            ],
            "wasteful": [{"workload": row.workload, "container": row.container} for row in self.wasteful],
            "too_small": [{"workload": row.workload, "container": row.container} for row in self.too_small],
            "containers": list(map(asdict, self.study.advice)),
            "scenario": scenario_json(self.source, self.study.scenario),
            "settings": {
                "hot_percent": 100 * question.budget,
                "survive": question.survive.value,
                "cpu_percentile": question.rules.cpu_percentile,
                "memory_margin_percent": 100 * question.rules.memory_margin,
                "seed": question.seed,
                "spread": question.spread,
                "autoscaler": question.autoscaler.value,
                "node_prices": self.prices,
            },
            "notes": [*self.notes, UNSEEN],
        }

    def as_csv(self) -> str:
        """One row for each container."""
        text = io.StringIO()
        names = [field.name for field in fields(Advice)]
        writer = csv.DictWriter(text, names, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writeheader()
        for row in self.study.advice:
            texts = {"workload": row.workload, "container": row.container, "marks": " ".join(row.marks)}
            writer.writerow(vars(row) | {name: _inert(text) for name, text in texts.items()})
        return text.getvalue()

    @property
    def _headline_options(self) -> list[Option]:
        return self.study.autoscaled or self.study.fixed

    @property
    def _hours(self) -> float:
        scenario = self.study.scenario
        return (scenario.steps - scenario.warmup_steps) * scenario.step_seconds / 3600

    @cached_property
    def _monthly_prices(self) -> FloatArray:
        """Without prices, figures that only serve to compare."""
        scenario = self.study.scenario
        return _HOURS_A_MONTH * (prices_of(scenario, self.prices) if self.prices else node_weights(scenario))

    def _is_cool(self, option: Option) -> bool:
        works = option.counts is not None and option.placed_all and option.waiting <= _MOST_WAITING
        return works and option.hot <= self.study.question.budget

    def _cost(self, option: Option) -> float:
        return round(_total(option, self._monthly_prices), 2)

    def _nodes(self, option: Option) -> str:
        return f"{_total(option, 1):,.{int(option in self.study.autoscaled)}f}"

    def _size(self, option: Option) -> str:
        nodes = self._nodes(option)
        return f"{nodes} node{'s' * (nodes != '1')}{' on average' * bool(self.study.autoscaled)}"

    def _saving(self, before: Option, after: Option) -> str:
        was, saved = self._cost(before), self._cost(before) - self._cost(after)
        money = f" ({self._cost(after):,.0f} a month in place of {was:,.0f})" if self.prices else ""
        return f"{abs(saved) / (was or 1):.0%} {'dearer' if saved < 0 else 'cheaper'}{money}"

    def _table(self, options: list[Option]) -> Table:
        """Each is compared with the first. One for which no number of nodes would do has no figures."""
        rows = [self._cells(option, self._cost(options[0])) for option in options]
        shown = [
            [option.row.title, *("-" if option.counts is None else cell for cell in cells.values())]
            for option, cells in zip(options, rows, strict=True)
        ]
        return Table(["Cluster", *rows[0]], shown)

    def _cells(self, option: Option, cost_now: float) -> dict[str, str]:
        """By heading."""
        scenario, cost, autoscaled = self.study.scenario, self._cost(option), option in self.study.autoscaled
        cells = {"Mean nodes" if autoscaled else "Nodes": self._nodes(option)}
        if autoscaled:
            cells["Node-hours"] = f"{_total(option, self._hours):,.0f}"
        cells["Cores"] = f"{_total(option, scenario.node_cpu):,.0f}"
        cells["Memory GiB"] = f"{_total(option, scenario.node_mem) / GIB:,.0f}"
        cells["Cost change"] = "-" if cost == cost_now else f"{cost / (cost_now or cost) - 1:+.0%}"
        cells["Hot time"] = f"{option.hot:.2%}"
        if self.prices:
            cells |= {"Cost a month": f"{cost:,.0f}", "Saved a month": f"{cost_now - cost:,.0f}"}
        if autoscaled:
            cells |= {"Pods moved a day": f"{option.moved:.1f}%", "Pod time waiting": f"{option.waiting:.2f}%"}
        return cells

    def _option_json(self, option: Option) -> dict[str, Any]:
        scenario = self.study.scenario
        sizes = {"nodes": 1, "node_hours": self._hours, "cores": scenario.node_cpu, "memory": scenario.node_mem}
        totals = {name: _tidy(_total(option, size)) for name, size in sizes.items()}
        totals["monthly_cost"] = self._cost(option)
        return {
            "name": option.row.name,
            "title": option.row.title,
            **(dict.fromkeys(totals) if option.counts is None else totals),
            **({} if self.prices else {"monthly_cost": None}),
            "hot_percent": round(100 * option.hot, 3),
            "placed_all": option.placed_all,
            "nodes_by_pool": _count(option, scenario.node_pool),
            "nodes_by_zone": _count(option, scenario.node_zone),
        }

    def _ranked(self, gaps: Callable[[Advice], tuple[float, float]]) -> list[Advice]:
        """By how many nodes' worth of CPU or memory the gap comes to, over all of a container's pods."""
        cores, size = self.study.scenario.node_cpu.mean(), self.study.scenario.node_mem.mean()

        def nodes_worth(advice: Advice) -> float:
            cpu, memory = gaps(advice)
            return float(max(advice.pods, 0.01) * max(cpu / cores, memory / size))

        return sorted((row for row in self.study.advice if nodes_worth(row) > 0), key=nodes_worth, reverse=True)


def _advice_table(advice: Iterable[Advice], headings: Sequence[str]) -> Table:
    return Table(headings, [[_COLUMNS[heading](row) for heading in headings] for row in advice], texts=3)


def _total(option: Option, by_node: Any) -> float:
    return 0.0 if option.counts is None else float((option.counts * by_node).sum())


def _tidy(amount: float) -> float:
    return round(amount) if amount.is_integer() else round(amount, 2)


def _count(option: Option, by: Names) -> dict[str, float]:
    counts = {name: _total(option, by == name) for name in np.unique(by).tolist()}
    return {name: _tidy(count) for name, count in counts.items() if count}


def _why(row: Advice) -> str:
    parts = [row.why, counted(row.oom_kills, "OOM kill") if row.oom_kills else ""]
    if row.memory_limit_proposed > row.memory_limit:
        parts.append(f"new memory limit {_mebibytes(row.memory_limit_proposed)}")
    if row.cpu_if_burstable is not None and row.memory_if_burstable is not None:
        cores, size = _millicores(row.cpu_if_burstable), _mebibytes(row.memory_if_burstable)
        parts.append(f"as Burstable it could request {cores} and {size}")
    return "; ".join(filter(None, parts))


def _name(row: Advice, mark: str) -> str:
    detail = {
        "oom-killed": f" ({counted(row.oom_kills, 'kill')})",
        "outgrown": f" ({_mebibytes(row.later_memory_peak or 0)})",
        "limit-raised": f" ({_mebibytes(row.memory_limit_proposed)})",
    }
    return (f"{row.container} of {row.workload}" if row.container else row.workload) + detail.get(mark, "")


def _millicores(cores: float) -> str:
    return f"{cores * 1000:.0f}m" if cores else "none"


def _mebibytes(size: float) -> str:
    return f"{-(-size // MIB):.0f}Mi" if size else "none"


def _share(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:.3g}%"


def _inert(name: str) -> str:
    """Text that neither a spreadsheet nor a terminal acts on."""
    name = name if name.isprintable() else ascii(name)[1:-1]
    return f"'{name}" if name.lstrip().startswith(_FORMULA_STARTS) else name
