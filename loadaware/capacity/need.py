"""How many nodes one pool needs for its load.

    load   = the load now, or the forecast for the next half hour if that is more
    usable = threshold * allocatable - the DaemonSets' use - room for bursts and for pods that do not divide evenly
    nodes  = load / usable, for CPU or memory, whichever is more

So many are bought at once. Removing a node restarts its pods, so the number falls slowly: see `Sizing._kept`.
`python -m benchmarks.replays.autoscaled` shows what the tuned constants trade: node-hours, hot time and moved pods.
"""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.capacity import survey
from loadaware.capacity.outlook import Outlook
from loadaware.core.cluster.hot import SATURATED
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.view import Nodes
from watcher.snapshot import CPU

# How long a peak keeps its nodes, in seconds. With less, the autoscaler drains nodes that are soon bought again.
PATIENCE: Final = 3 * 3600.0
# A node starts in a few minutes and may take fifteen. The rest is for new and evicted pods to reach it.
_LOOK_AHEAD: Final = 1800
# The share of the nodes that may go in one `patience`. By default that drains 8% of the pods a day.
_FALL: Final = 0.01
# After a deep fall in load, that would take weeks. So no more is kept than these multiples of the nodes that the peak
# needs: that of the last `patience`, and that of the last eight, which by default are a day.
_MOST_KEPT: Final = 2.0
_MOST_KEPT_LONG: Final = 1.3
_LONG: Final = 8
# The room that a node keeps: this many standard deviations of its load, and at least these shares of its size, with
# history and without.
_DEVIATIONS: Final = 0.6
_LEAST_ROOM: Final = 0.055
_BLIND_ROOM: Final = 0.1
# Nobody can tell how much more a saturated node's pods want. Too little is made up for once the new nodes fill.
_HIDDEN_DEMAND: Final = 1.25
# Whatever DaemonSets and bursts take, a node is counted on for this share of its threshold, which bounds the bill.
_LEAST_USABLE: Final = 0.4
_ROUNDING: Final = 1e-6


@dataclass(frozen=True)
class Need:
    nodes: int
    # How many nodes the pods' requests fill, which is all that an autoscaler sees.
    by_requests: int
    # The resource that needs the most nodes.
    resource: str
    # Allocatable millicores and bytes of a node that is added.
    node_size: tuple[float, float]
    # How much of `resource` such a node is counted on for.
    usable: float


class Sizing:
    """Follows one pool. `patience` is how long a peak keeps its nodes, in seconds, and sets the pace of every fall."""

    def __init__(self, pods: survey.Survey, patience: float = PATIENCE) -> None:
        self._pods, self._patience, self._outlook = pods, patience, Outlook(patience)
        # The last answer, in parts of a node too, and its time.
        self._last: tuple[float, float] | None = None

    def need(self, nodes: Nodes, node_size: tuple[float, float] | None = None) -> Need | None:
        """With `node_size`, in nodes of that size. None unless most nodes have fresh metrics."""
        fresh = nodes.fresh()
        if 2 * np.count_nonzero(fresh) <= len(nodes):
            return None
        sums = self._pods.of(nodes)
        total, typical = sums.sum(axis=0), sums.mean(axis=0)
        sizes = np.stack([nodes.allocatable(resource) for resource in RESOURCES], axis=1)
        thresholds = np.array([nodes.threshold(resource).mean() for resource in RESOURCES])
        new_size = np.maximum(node_size or sizes.mean(axis=0), 1)
        sizes = sizes if node_size is None else sizes[:0]

        # A node without metrics may keep itself, but its guessed load neither buys another nor counts as a peak.
        guessed = np.minimum(sums[~fresh, :, survey.EXPECTED], thresholds * new_size / 2).sum(axis=0)
        measured = _load(nodes.subset(fresh), sums[fresh]).sum(axis=0)
        outlook = self._outlook
        outlook.record(nodes.now, measured, total[:, survey.SHAPE])

        def usable(load: FloatArray, size: FloatArray) -> FloatArray:
            below_threshold = thresholds * size - typical[:, survey.DAEMON_USE]
            room = _room(load, size, np.maximum(below_threshold, 1), total)
            return np.asarray(np.maximum(below_threshold - room, _LEAST_USABLE * thresholds * size), float)

        def nodes_for(load: FloatArray) -> FloatArray:
            return _nodes_for(load, usable(load, sizes), usable(load, new_size))

        soon = np.maximum(measured, outlook.forecast(_LOOK_AHEAD))
        recent = np.maximum(outlook.peak(self._patience), outlook.forecast(self._patience))
        for_recent, for_long = nodes_for(recent), nodes_for(np.maximum(recent, outlook.peak(_LONG * self._patience)))
        needed = max(nodes_for(soon).max(), self._kept(nodes.now, for_recent.max(), for_long.max()))
        self._last = needed, nodes.now

        unrequested = np.maximum(new_size - typical[:, survey.DAEMON_REQUESTED], 1)
        binding = int(for_recent.argmax())
        return Need(
            nodes=math.ceil(max(needed, nodes_for(measured + guessed).max()) - _ROUNDING),
            by_requests=math.ceil((total[:, survey.REQUESTED] / unrequested).max() - _ROUNDING),
            resource=RESOURCES[binding],
            node_size=(float(new_size[0]), float(new_size[1])),
            usable=float(usable(soon, new_size)[binding]),
        )

    def _kept(self, now: float, for_recent: float, for_long: float) -> float:
        """How many of the nodes that were needed still are: all that the recent peak needs, or one that is near."""
        before, then = self._last or (for_long, now)
        fallen = before * math.exp(-_FALL * abs(now - then) / max(self._patience, 1e-3))
        return min(before, max(fallen, for_recent), _MOST_KEPT * for_recent, _MOST_KEPT_LONG * for_long)


def _load(nodes: Nodes, sums: FloatArray) -> FloatArray:
    """By node and resource: the load that more nodes could share."""
    use = np.stack([nodes.measured(resource) * nodes.capacity(resource) for resource in RESOURCES], axis=1)
    load = np.maximum(use - sums[..., survey.DAEMON_USE], 0)
    expected, suspect = sums[..., survey.EXPECTED], sums[..., survey.UNDESERVING] > 0

    cpu, saturated = RESOURCES.index(CPU), nodes.utilization(CPU) >= SATURATED
    wanted = np.minimum(np.maximum(_HIDDEN_DEMAND * load[:, cpu], expected[:, cpu]), sums[:, cpu, survey.CEILING])
    load[saturated, cpu] = wanted[saturated]
    suspect[:, cpu] |= saturated & (sums[:, cpu, survey.BURNERS] > 0)
    # Where some of the load deserves no node, the other pods count by their history.
    load = np.where(suspect, np.minimum(load, expected), load)
    return np.where(sums[..., survey.PODS] > 0, load, 0.0)


def _room(load: FloatArray, size: FloatArray, below_threshold: FloatArray, total: FloatArray) -> FloatArray:
    """What a node keeps free under its threshold: the most of half a pod, a least share, and room for bursts.

    Over n nodes, a pool whose pods' variances add up to V has a deviation of sqrt(V / n) on each. So n solves
    n * below_threshold = load + _DEVIATIONS * sqrt(V * n).
    """
    pods = np.maximum(total[:, survey.PODS], 1)
    least = size * (_LEAST_ROOM + (_BLIND_ROOM - _LEAST_ROOM) * total[:, survey.UNKNOWN] / pods)
    bursts = _DEVIATIONS * np.sqrt(total[:, survey.VARIANCE])
    root_of_nodes = (bursts + np.sqrt(bursts**2 + 4 * below_threshold * load)) / (2 * below_threshold)
    return np.maximum(np.maximum(least, load / pods / 2), bursts / np.maximum(root_of_nodes, 1))


def _nodes_for(load: FloatArray, usable: FloatArray, usable_of_new: FloatArray) -> FloatArray:
    """By resource. The autoscaler may remove any node, so the smallest must do. Beyond those, nodes are new."""
    counts = []
    for wanted, amounts, of_new in zip(load, usable.T, usable_of_new, strict=True):
        held = np.append(0.0, np.sort(amounts).cumsum())
        counts.append(np.interp(wanted, held, np.arange(len(held))) + max(wanted - held[-1], 0) / of_new)
    return np.array(counts)
