"""Replay's HTML report, with a heat map for each policy."""

from datetime import UTC, datetime
from typing import Final

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import FloatArray
from loadaware.sim.pages import render
from loadaware.sim.replay.summary import Summary

# Fewer than the page gives a map, so that a browser never drops a row or a column, and a hot cell with it.
_MOST_ROWS: Final = 264
_MOST_COLUMNS: Final = 576
# Each colour, and the most heat that it stands for.
_COLOURS: Final = {"#e3ecf5": 1 / 3, "#b4cae0": 2 / 3, "#749bc2": 1, "#f08c00": 1e30, "#a50f15": np.inf}


def render_report(summary: Summary) -> str:
    scenario = summary.scenario
    ticks = np.linspace(scenario.warmup_steps, scenario.steps, 5)
    maps = [colours_of(outcome.heat[:, scenario.warmup_steps :]) for outcome in summary.outcomes]
    return render(
        "replay/report.html",
        summary=summary,
        maps=[(colours.shape, _paths(colours)) for colours in maps],
        height=_MOST_ROWS,
        charts=_charts(summary) if summary.is_autoscaled else [],
        ticks=[f"{datetime.fromtimestamp(scenario.time_of(round(step)), UTC):%a %H:%M}" for step in ticks],
        colours=list(_COLOURS),
    )


def _charts(summary: Summary) -> list[tuple[str, str, int, int]]:
    """For each policy: SVG paths of the cores paid for and wanted, 100 high, and its fewest and most nodes."""
    judged = slice(summary.scenario.warmup_steps, None)
    top = 1.05 * max(max(run.cores_paid[judged].max(), run.cores_wanted[judged].max(), 1) for run in summary.outcomes)

    def line(cores: FloatArray) -> str:
        heights = 100 - 100 * cores[judged] / top
        return "M0 100" + "".join(f"V{height:.1f}h1" for height in heights.tolist()) + "V100"

    return [
        (line(run.cores_paid), line(run.cores_wanted), run.nodes_paid[judged].min(), run.nodes_paid[judged].max())
        for run in summary.outcomes
    ]


def colours_of(heat: NDArray[np.float32]) -> NDArray[np.int8]:
    """Indexes into the colours, and -1 for none. Where several cells share a pixel, the hottest shows."""
    colours = np.where(np.isnan(heat), -1, np.searchsorted(list(_COLOURS.values()), heat)).astype(np.int8)
    for axis, most in enumerate((_MOST_ROWS, _MOST_COLUMNS)):
        length = colours.shape[axis]
        colours = np.maximum.reduceat(colours, np.arange(0, length, -(-length // most)), axis)
    return colours


def _paths(colours: NDArray[np.int8]) -> list[str]:
    """For each colour, an SVG path with a stroke along every run of its cells."""
    paths = []
    for colour in range(len(_COLOURS)):
        rows, edges = np.nonzero(np.diff(colours == colour, prepend=False, append=False))
        paths.append("".join(map("M{} {}.5H{}".format, edges[::2], rows[::2], edges[1::2])))
    return paths
