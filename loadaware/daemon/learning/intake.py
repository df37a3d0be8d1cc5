"""Takes what was read into the history, a little at a time."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import product
from typing import Final

import numpy as np

from loadaware.base.pacing import paced
from loadaware.core.cluster.workload import name_prefix
from loadaware.core.history.model import History
from loadaware.core.history.owners import Census
from loadaware.core.history.periods import MEAN, Periods
from loadaware.core.history.starvation import unstarved
from loadaware.usage.samples import Reading, Samples

_NAMES_A_STEP: Final = 200

# For each time of a reading, the namespace and name of each pod that was on a saturated node.
Starved = Sequence[Collection[tuple[str, str]]]


async def make_up_for_starvation(history: History, census: Census, reading: Reading, starved: Starved) -> None:
    """Changes the reading in place."""
    by_workload = [Counter([census.key(at, name_prefix(name)) async for at, name in paced(pods)]) for pods in starved]
    by_member = [Counter[str | None]([f"{at}/{name}" async for at, name in paced(pods)]) for pods in starved]
    await _raise_starved(reading.workloads, by_workload, history.periods, history, census)
    await _raise_starved(reading.members, by_member, history.members, history, census)


async def learn(history: History, reading: Reading, weight: float = 1) -> None:
    for samples, observe in zip(reading, (history.observe, history.observe_members), strict=True):
        firsts = range(0, len(samples.names), _NAMES_A_STEP)
        async for (at, use), first in paced(product(zip(samples.times, samples.use, strict=True), firsts)):
            some = slice(first, first + _NAMES_A_STEP)
            observe(at, samples.names[some], use[0, some], use[1, some], weight=weight)


async def _raise_starved(
    samples: Samples, starved: list[Counter[str | None]], past: Periods, history: History, census: Census
) -> None:
    affected = set[str | None]().union(*starved)
    async for column, name in paced(enumerate(samples.names) if affected else ()):
        if name in affected:
            pods = np.array([[counts[name]] for counts in starved])
            # After a restart the level itself may have been learned from a starved sample.
            level = np.maximum(past.levels([name]), past.levels([name], MEAN))[:, 0]
            example = census.examples.get(name) or census.members.get(name)
            expected = np.nan_to_num(level, nan=history.estimate(example).cpu if example else 0.0).astype(float)
            cpu = samples.use[:, 0, column : column + 1]
            cpu[:] = unstarved(cpu, np.minimum(pods / max(census.replicas[name], 1), 1), expected)
