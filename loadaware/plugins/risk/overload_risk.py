"""Scores a node by how much the pod raises its risk of overload, in CPU or memory, over the coming hours."""

from collections.abc import Iterable
from functools import partial
from typing import Final, Literal

import numpy as np
from pydantic import Field

from loadaware.base.arrays import BoolArray, FloatArray
from loadaware.base.settings import Settings
from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.memo import Memo
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.history.forecast import FUTURES, NOW, REQUEST, VARIANCE, WIDTH, added_variance
from loadaware.core.history.periods import LARGEST_AMOUNT, Float32Array
from loadaware.core.scoring.plugin import Context, Plugin
from loadaware.plugins.risk.model import Outlook, scale_of, scores
from loadaware.plugins.risk.room import Room

# A smaller pod is scored as one of this size, since it would change a node's cost by less than rounding does.
_SMALLEST_POD: Final = np.array([[*[least] * VARIANCE, 0] for least in (50, 2**26)], np.float32)
# In pack mode nodes within the budget score from the first up to 100, and the others below the second. The gap is
# about what the scheduler's own preferences are worth.
_WITHIN_BUDGET: Final = 40
_OVER_BUDGET: Final = 20
# In pack mode, replicas still spread over nodes that are requested this far: cluster-autoscaler keeps those anyway.
_WELL_FILLED: Final = 0.5
# In pack mode, the variance of a pod without history counts this many times.
_PACKING_DOUBT: Final = 10
# What is left of a node's score if the pod would use up scarce room for a large pod there.
_USING_UP_ROOM: Final = 0.4


class Args(Settings):
    mode: Literal["spread", "pack"] = "spread"
    threshold: float | None = Field(
        default=None,
        ge=10,
        le=100,
        description="Percent of allocatable that counts as overload; by default each node's own",
    )
    safe_chance: float = Field(
        default=0.2, gt=0, le=1, description="Up to this chance of overload, the pod's preferences come before load"
    )
    risk_budget: float = Field(
        default=0.05, gt=0, lt=1, description="Pack mode fills a node up to this chance of overload"
    )


class OverloadRisk(Plugin[Args]):
    arguments = Args
    scores_only_load = True
    needs_history = True

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        self._threshold = args.threshold and args.threshold / 100
        self._history = context.history
        self._scores_memo, self._nodes_memo = Memo(), Memo()
        self._room = Room(context.cluster)
        # The nodes that were scored last, and their chances of overload with the pod.
        self._chances: tuple[Nodes, FloatArray] | None = None

    def estimate(self, pod: Pod) -> Estimate:
        return self._history.estimate(pod)

    def placed(self, pod: Pod, row: int) -> None:
        self._room.count(pod, 1)

    def removed(self, pod: Pod, row: int) -> None:
        self._room.count(pod, -1)

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        key = (self._history.forecast(pod).tobytes(), pod.sibling_key)
        both = self._scores_memo.get(key, nodes, partial(self._score, pod))
        result, self._chances = both[0], (nodes, both[1])
        if self.args.mode == "spread" and (wasteful := self._room.used_up_by(pod, nodes)) is not None:
            result[wasteful] *= _USING_UP_ROOM
        return np.asarray(result)

    def at_risk(self, pod: Pod, nodes: Nodes) -> BoolArray:
        chances = self._chances[1] if self._chances and self._chances[0] is nodes else self._score(pod, nodes)[1]
        return chances > (self.args.risk_budget if self.args.mode == "pack" else self.args.safe_chance)

    def packs(self, pod: Pod, nodes: Nodes) -> BoolArray | None:
        if self.args.mode != "pack":
            return None
        cpu, memory = (nodes.requested(name) >= _WELL_FILLED * nodes.allocatable(name) for name in RESOURCES)
        return cpu | memory

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        before, scale, _ = self._without_pod(nodes)
        after = before.plus(self._history.forecast(pod), scale, self._variance_times(pod, nodes))
        basis = self._history.basis(pod)
        figures = (before.risk()[1], after.risk()[1], *after.load[:, :REQUEST].max(1))
        return (
            f"chance of overload {was:.1%} -> {will:.1%}, worst case CPU {cpu:.0%} and memory {memory:.0%}, by {basis}"
            if sized
            else "the node's size is unknown"
            for sized, was, will, cpu, memory in zip(
                _sized(scale), *(values.tolist() for values in figures), strict=True
            )
        )

    def _score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        """Each node's score, then its chance of overload. A chance that is safe anyway may be given too high."""
        forecast = np.maximum(self._history.forecast(pod), _SMALLEST_POD)
        before, scale, cost = self._without_pod(nodes)
        after = before.plus(forecast, scale, self._variance_times(pod, nodes))
        cost_after, chance = self._risk(after)
        result = scores(cost_after - cost, forecast, scale, self._threshold)
        if self.args.mode == "pack":
            fullness = np.clip((after.mean() / after.threshold[:, 0]).max(0), 0, 1)
            result = np.where(
                chance <= self.args.risk_budget,
                _WITHIN_BUDGET + (100 - _WITHIN_BUDGET) * fullness,
                result * (_OVER_BUDGET / 100),
            )
        else:
            # A guess at start-ups shades the score, but is too weak a reason to overrule a preference.
            guessed = nodes.take(nodes.cluster.holds.guessed)
            if len(starting := np.logical_and(chance > self.args.safe_chance, guessed).nonzero()[0]):
                known = Outlook(
                    after.load[..., starting], after.variance[..., starting], after.threshold[..., starting]
                )
                known.load[0] -= guessed[starting] * scale[0, 0, starting]
                chance[starting] = self._risk(known)[1]
        both = np.array([result, chance])
        if np.count_nonzero(scale) < scale.size:
            both[:, ~_sized(scale)] = [[0], [1]]
        return both

    def _risk(self, outlook: Outlook) -> tuple[Float32Array, Float32Array]:
        cost, chance = outlook.risk()
        # However few hours of the day it lasts, a peak that is due counts as certain.
        chance[np.logical_or(*(outlook.load[:, :NOW].max(1) > outlook.threshold[:, 0]))] = 1
        return cost, chance

    def _without_pod(self, nodes: Nodes) -> tuple[Outlook, Float32Array, Float32Array]:
        """The nodes' outlook, scale and cost. They are the same for every pod, so they are kept, in one array."""
        kept = self._nodes_memo.get(None, nodes, self._compute_without_pod)
        return Outlook(kept[:, FUTURES], kept[:, VARIANCE:WIDTH], kept[:, WIDTH:-2]), kept[:, -2:-1], kept[0, -1]

    def _compute_without_pod(self, nodes: Nodes) -> Float32Array:
        scale = scale_of(np.array([nodes.allocatable(resource) for resource in RESOURCES], np.float32))
        # Nodes go last, because numpy is fastest along the last axis.
        sums = np.ascontiguousarray(nodes.take(self._history.node_sums).transpose(1, 2, 0))
        used = np.minimum(np.array([nodes.used(resource) for resource in RESOURCES], np.float32), LARGEST_AMOUNT)
        unexplained = used - sums[:, NOW]
        # Without fresh data `used` is only requests, which cannot prove history too high.
        np.maximum(unexplained, 0, out=unexplained, where=~nodes.fresh())
        if self.args.mode == "spread":
            unexplained[0] += nodes.take(nodes.cluster.holds.guessed)
        load = sums[:, FUTURES] + unexplained[:, None]
        load *= scale
        variance = np.maximum(sums[:, VARIANCE:], 0) * scale * scale
        threshold, cost = np.empty_like(scale), np.empty_like(scale)
        threshold[:, 0] = self._threshold or [nodes.threshold(resource) for resource in RESOURCES]
        cost[:] = Outlook(load, variance, threshold).risk()[0]
        return np.concatenate([load, variance, threshold, scale, cost], axis=1)

    def _variance_times(self, pod: Pod, nodes: Nodes) -> Float32Array | float:
        has_history = self._history.knows(pod)
        if not has_history and self.args.mode == "pack":
            # Packing leaves little slack, and if the request is too low it is so for all replicas.
            replicas = nodes.sibling_count(pod) + 1
            return np.asarray(_PACKING_DOUBT * np.square(replicas), np.float32)
        if has_history and pod.sibling_key in nodes.cluster.siblings:
            return added_variance(nodes.sibling_count(pod), has_history)
        return 1


def _sized(scale: Float32Array) -> BoolArray:
    sized: BoolArray = np.minimum(*scale[:, 0]) > 0
    return sized
