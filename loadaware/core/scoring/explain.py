"""Why each node would or would not get a pod. Holds nothing."""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import FloatArray, round_half_up
from loadaware.base.pacing import paced
from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility.fit import Fit
from loadaware.core.history.model import HISTORY
from loadaware.core.scoring.choice import Overruling, Stage
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.plugin import Plugin
from loadaware.core.scoring.preferences import POINTS_PER_SCORE
from loadaware.core.scoring.profile import Profile, Verdict
from watcher.snapshot import CPU, MEMORY


class PodStartup(msgspec.Struct, rename="camel"):
    cpu_cores: float
    seconds: float
    source: str


class PodEstimate(msgspec.Struct, rename="camel", omit_defaults=True):
    cpu_cores: float
    memory_bytes: float
    source: str
    startup: PodStartup | None = None

    @classmethod
    def of(cls, estimate: Estimate) -> "PodEstimate":
        first = estimate.startup
        startup = PodStartup(round(first.cpu / 1000, 4), first.seconds, first.source) if first else None
        return cls(round(estimate.cpu / 1000, 4), round(estimate.memory), estimate.source, startup)


class NodeExplanation(msgspec.Struct, rename="camel", gc=False):
    name: str
    score: int
    plugins: dict[str, int]
    # "Plugin: reason" if a filter, ours or kube-scheduler's, turns the node down.
    rejected: str | None
    state: str
    # Shares of allocatable with holds and the pod added.
    projected_cpu: float
    projected_mem: float
    signals: dict[str, float | None]
    reasons: dict[str, str]
    # The points that the scheduler is expected to add for the pod's preferences, on our scale.
    preference: float = 0.0
    # Why those cannot take the pod to a node that passed the filters.
    set_aside: str | None = None


class Explanation(msgspec.Struct, rename="camel"):
    profile: str
    estimate: PodEstimate
    # Best first; rejected nodes come last.
    nodes: list[NodeExplanation]
    # The node that the extender would name, and the constraints that could not be checked.
    pick: str | None = None
    unjudged: list[str] = []
    # Set if load would keep the pod off the node that its preferences favour.
    overruled_by_load: Overruling | None = None
    # How much history the estimate rests on.
    history_seconds: int = 0


async def explain(placer: Placer, profile: Profile, pod: Pod) -> Explanation:
    """All figures are of one moment. Only turning them into text and rows gives way to other tasks."""
    await placer.feasibility.prepare(pod)
    pick = placer.pick(pod, profile)
    nodes, rejected = pick.fit.nodes, rejections(pick.fit, pick.verdict)
    passed, picked = rejected == "", np.zeros(len(nodes), bool)
    total, by_plugin = profile.score(pod, nodes)
    preference, set_aside = np.zeros(len(nodes)), np.full(len(nodes), None, object)
    # What the stages of the pick go by, the last first.
    ranks = np.array([total, np.zeros(len(nodes)), np.zeros(len(nodes))])
    if decision := pick.decision:
        # Some plugins normalise over their candidates, and are shown only those that passed.
        scored, picked = np.isin(nodes.rows, decision.nodes.rows), nodes.rows == decision.row
        total[scored], choice = decision.scores.total, decision.choice
        ranks[:, scored] = choice.merit, choice.liking, choice.eligible
        preference[scored] = choice.preferences.points / POINTS_PER_SCORE
        why = np.where(choice.left[1], Stage.STAYING.value, Stage.SAFE.value).astype(object)
        why[choice.eligible] = None
        set_aside[scored] = why
        by_plugin = {name: scores.copy() for name, scores in by_plugin.items()}
        for name, scores in decision.scores.by_plugin.items():
            by_plugin[name][scored] = scores
    rejected[passed] = None

    cpu = nodes.projected(CPU)
    signals = {name: or_null(nodes.measured(name)) for name in placer.cluster.load.signals if name not in RESOURCES}
    figures = (
        nodes.names(),
        _whole(total),
        _by_node({name: _whole(scores) for name, scores in by_plugin.items()}),
        rejected.tolist(),
        nodes.states(),
        cpu.round(4).tolist(),
        nodes.projected(MEMORY).round(4).tolist(),
        _by_node(signals),
    )
    reasons = {
        name: texts
        for name, plugin in profile.plugins.items()
        if (texts := await _reasons(profile, plugin, pod, nodes))
    }
    weighed = (preference.round(1) + 0.0).tolist(), set_aside.tolist()
    explained = [node async for node in paced(map(NodeExplanation, *figures, _by_node(reasons), *weighed))]
    listed = [explained[index] for index in np.lexsort((cpu, *-ranks, ~picked, ~passed)).tolist()]
    overruled = decision.overruled if decision else None
    estimate = PodEstimate.of(nodes.incoming)
    known = round(placer.context.history.seconds_known(pod)) if estimate.source == HISTORY else 0
    return Explanation(profile.name, estimate, listed, pick.node, pick.fit.unchecked, overruled, known)


def rejections(fit: Fit, verdict: Verdict) -> NDArray[Any]:
    """For each node "Filter: reason", or "" if it passed. `verdict` is over the feasible nodes."""
    reasons, offered = np.full(len(fit.feasible), "", object), np.flatnonzero(fit.feasible)
    for reason, mask in fit.rejected.items():
        reasons[mask] = f"kube-scheduler: {reason}"
    for plugin, reason, mask in verdict.rejected:
        reasons[offered[mask]] = f"{plugin}: {reason}"
    return reasons


def or_null(values: FloatArray, digits: int = 6) -> list[float | None]:
    """For JSON, which has no NaN or infinity."""
    column = values.round(digits).astype(object)
    column[~np.isfinite(values)] = None
    nullable: list[float | None] = column.tolist()
    return nullable


async def _reasons(profile: Profile, plugin: Plugin[Any], pod: Pod, nodes: Nodes) -> list[str]:
    await asyncio.sleep(0)
    try:
        described: Iterable[str] = (plugin.describe(pod, nodes) or ()) if len(nodes) else ()
        reasons = [str(reason) async for reason in paced(described)]
        if reasons and len(reasons) != len(nodes):
            raise ValueError("describe must give one reason for each node")
    except Exception:
        profile.report_failure(plugin)
        return []
    return reasons


def _whole(scores: FloatArray) -> list[int]:
    whole: list[int] = round_half_up(scores).astype(int).tolist()
    return whole


def _by_node(columns: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    rows = zip(*columns.values(), strict=True) if columns else repeat(())
    return (dict(zip(columns, row, strict=True)) for row in rows)
