"""Trimaran's Peaks: the node whose power draw the pod would raise least."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Final

import numpy as np
from pydantic import AliasChoices, Field, model_validator

from loadaware.base.arrays import FloatArray, share
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Context, Plugin
from loadaware.plugins.arguments import UpstreamArgs
from loadaware.plugins.name_join import ABSENT, NameJoin
from loadaware.plugins.trimaran.common import WINDOW, TrimaranArgs
from watcher.snapshot import CPU

MODEL_VARIABLE: Final = "NODE_POWER_MODEL"
_MODEL_KEYS: Final = ("nodePowerModel", "NodePowerModel")
# Upstream keeps a cost as a whole number of these parts of a unit of power.
COST_SCALE: Final = 1e15
# Leaves room to subtract two costs and multiply by 100.
_LARGEST_COST: Final = 1e300


class PowerModel(UpstreamArgs):
    """Power at a CPU percentage x is `k0 + k1 * exp(k2 * x)`."""

    k0: float = Field(default=0, validation_alias=AliasChoices("k0", "K0"))
    k1: float = Field(default=0, validation_alias=AliasChoices("k1", "K1"))
    k2: float = Field(default=0, validation_alias=AliasChoices("k2", "K2"))


class Args(TrimaranArgs):
    node_power_model: dict[str, PowerModel] = Field(min_length=1, validation_alias=AliasChoices(*_MODEL_KEYS))

    @model_validator(mode="before")
    @classmethod
    def _models_from_file(cls, data: Any) -> Any:
        if not isinstance(data, dict) or any(map(data.get, _MODEL_KEYS)):
            return data
        if not (path := os.environ.get(MODEL_VARIABLE)):
            raise ValueError(f"Peaks needs power models: set nodePowerModel, or name a JSON file in ${MODEL_VARIABLE}")
        try:
            models = json.loads(Path(path).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise ValueError(f"${MODEL_VARIABLE}: cannot read {path} as JSON: {error}") from None
        return {key: value for key, value in data.items() if key not in _MODEL_KEYS} | {_MODEL_KEYS[0]: models}


class Peaks(Plugin[Args]):
    arguments = Args
    scores_only_load = True

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        self._join = NameJoin(context.cluster, list(args.node_power_model))
        models = [(model.k1, model.k2) for model in args.node_power_model.values()]
        self._k1, self._k2 = np.array([*models, (np.nan, np.nan)]).T

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        return normalize(self.costs(pod, nodes))

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        costs = self.costs(pod, nodes)
        faults = np.select(
            [
                self._join.positions(nodes) == ABSENT,
                ~nodes.fresh(CPU),
                self._percents(pod, nodes)[1] > 100,
                np.isnan(costs),
            ],
            ["no power model", "no fresh CPU data", "CPU would be above 100%", "the power model overflows"],
            "",
        )
        return (
            f"ranked last: {fault}" if fault else f"power would change by {cost / COST_SCALE:+.4g}"
            for fault, cost in zip(faults.tolist(), costs.tolist(), strict=True)
        )

    def costs(self, pod: Pod, nodes: Nodes) -> FloatArray:
        """The rise in power; NaN for a node that cannot be judged or that the pod would overfill."""
        positions = self._join.positions(nodes)
        k1, k2 = self._k1[positions], self._k2[positions]
        before, after = self._percents(pod, nodes)
        with np.errstate(over="ignore", invalid="ignore"):
            costs = np.trunc(k1 * (np.exp(k2 * after) - np.exp(k2 * before)) * COST_SCALE)
        return np.where(nodes.fresh(CPU) & (after <= 100) & (np.abs(costs) < _LARGEST_COST), costs, np.nan)

    def _percents(self, pod: Pod, nodes: Nodes) -> tuple[FloatArray, FloatArray]:
        size, used = nodes.capacity(CPU), nodes.used(CPU, WINDOW)
        with_pod = used + pod.demand.requests.get(CPU, 0.0)
        return share(100 * used, size), share(100 * with_pod, size, otherwise=np.inf)


def normalize(costs: FloatArray) -> FloatArray:
    """The cheapest node gets 100 and the dearest 0. Nodes without a cost get 0, and then every other at least 1."""
    known = ~np.isnan(costs)
    scores = np.zeros(len(costs))
    if known.any():
        lowest, highest = costs[known].min(), costs[known].max()
        if lowest < highest:
            scores[known] = 100 - np.trunc(100 * (costs[known] - lowest) / (highest - lowest))
        elif lowest != 0:
            scores[known] = 100
    return scores if known.all() else np.maximum(scores, known)
