"""Runs the points `prePredict`, `predict`, `preAssign` and `assign`.

A profile with no plugin there, such as one from a KubeSchedulerConfiguration, borrows the built-in ones.
"""

from typing import Any

import numpy as np

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.base.settings import Settings
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Context, Division, Plugin
from loadaware.core.scoring.profile import Profile
from loadaware.daemon.plan.model import MOST_REPLICAS, PlanError
from loadaware.plugins.clusternet.assigners import DynamicAssigner, StaticAssigner
from loadaware.plugins.clusternet.predictor import Args, Predictor


def predict(profile: Profile, context: Context, pod: Pod, nodes: Nodes) -> FloatArray:
    """The least room that any plugin sees on each node; NaN where one cannot tell."""
    if not len(nodes):
        return np.zeros(0)
    profile.notify("prePredict", pod, nodes)
    answers = [profile.guarded(plugin, _checked_room, plugin, pod, nodes) for plugin in profile.at["predict"]]
    rooms = [room for room in answers if room is not None] or [Predictor(Args(), context).predict(pod, nodes)]
    room: FloatArray = np.floor(np.minimum(np.min(rooms, axis=0), MOST_REPLICAS))
    return room


def assign(profile: Profile, context: Context, pod: Pod, division: Division) -> tuple[str, IntArray]:
    """The first plugin that answers, and its answer."""
    profile.notify("preAssign", pod, division)
    plugins = profile.at["assign"] or [StaticAssigner(Settings(), context), DynamicAssigner(Settings(), context)]
    for plugin in plugins:
        if (assigned := profile.guarded(plugin, _checked_assignment, plugin, pod, division)) is not None:
            return plugin.name, assigned
    way = "predicted room" if division.weights is None else "static weights"
    names = ", ".join(plugin.name for plugin in plugins)
    raise PlanError(f"no assign plugin of the profile {profile.name} ({names}) divided the replicas by {way}")


def _checked_room(plugin: Plugin[Any], pod: Pod, nodes: Nodes) -> FloatArray | None:
    if (result := plugin.predict(pod, nodes)) is None:
        return None
    room = np.asarray(result, dtype=np.float64)
    if room.shape != (len(nodes),) or (room < 0).any():
        raise ValueError("predict must give one number for each node, none of them negative")
    return room


def _checked_assignment(plugin: Plugin[Any], pod: Pod, division: Division) -> IntArray | None:
    if (result := plugin.assign(pod, division)) is None:
        return None
    counts = np.asarray(result, dtype=np.float64)
    whole = counts.shape == (len(division.groups),) and ((counts >= 0) & (counts == np.floor(counts))).all()
    if not whole or counts.sum() > division.wanted:
        raise ValueError("assign must give a whole number for each group, and no more in all than are wanted")
    return counts.astype(np.intp)
