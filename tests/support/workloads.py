"""Gives a `World` workloads with a past."""

import numpy as np

from tests.support import objects
from tests.support.world import as_pod

HOUR, DAY, GIB = 3600, 86400, 2**30


def remember(world, **cores_or_both):
    """A day of StatefulSets' use: cores or (cores, GiB), each a number or a function of the hours from now, 0-24."""
    history = world.placer.context.history
    names = [f"default/StatefulSet/{name}" for name in cores_or_both]
    uses = [each if isinstance(each, tuple) else (each, 0.1) for each in cores_or_both.values()]
    for ago in range(0, DAY, 900):
        hour = -ago % DAY / HOUR
        cores, size = np.array([[each(hour) if callable(each) else each for each in use] for use in uses]).T
        history.observe(world.now - ago, names, cores * 1000, size * GIB)
    history.refresh()
    return history


def peak(start, high, low=0.2, hours=4):
    return lambda hour: high if start <= hour < start + hours else low


def replica(name, number=0, **fields):
    return as_pod(objects.pod(f"{name}-{number}", owner=("StatefulSet", name), **fields))


def run(world, name, node, number=0, **fields):
    pod = replica(name, number, node=node, running_since=world.now - DAY, **fields)
    world.cluster.set_pod(pod)
    return pod
