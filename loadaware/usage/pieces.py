"""Cuts a long read from Prometheus into queries of bounded size."""

import string
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray, IntArray
from watcher.providers.prometheus_api import LabelledSeries, PrometheusClient, aligned

# What one query may ask of Prometheus. At these sizes it needs about 500 MiB more (`benchmarks.cost.history_backfill`).
MOST_POD_SAMPLES: Final = 300_000
_MOST_PODS: Final = 10_000
_MOST_STEPS: Final = 144
_LAST_CHARACTERS: Final = string.ascii_lowercase + string.digits


@dataclass(frozen=True)
class Piece:
    """Some times, oldest first and `step` apart, in the namespaces whose names end in one of `endings`."""

    endings: str
    times: tuple[float, ...]
    step: float

    @property
    def matcher(self) -> str:
        return "" if self.endings == _LAST_CHARACTERS else f'namespace=~".*[{self.endings}]"'

    def halves(self) -> list["Piece"]:
        """Newest first. The piece itself if it is one moment."""
        middle = len(self.times) // 2
        return [replace(self, times=times) for times in (self.times[middle:], self.times[:middle]) if times]

    def steps_of(self, times: FloatArray) -> IntArray:
        """Indexes into `times`, which may be out of range."""
        return np.rint((times - self.times[0]) / self.step).astype(np.intp)

    async def ask(self, client: PrometheusClient, query: str) -> list[LabelledSeries]:
        """Raises SourceError."""
        return await client.series(query, self.times[-1], self.times[0], self.step)


def plan_pieces(
    pods_in: Mapping[str, int], end: float, steps: int, step: float, most_samples: int = MOST_POD_SAMPLES
) -> list[Piece]:
    """Pieces that cover every namespace once for `steps` samples up to `end`, newest first.

    Last characters divide namespaces more evenly than first ones, and also cover namespaces that have no pod now.
    """
    pods_by_ending: Counter[str] = Counter()
    for namespace, pods in pods_in.items():
        pods_by_ending[namespace[-1]] += pods
    groups = [("", 0)]
    for ending in _LAST_CHARACTERS:
        (endings, pods), more = groups[-1], pods_by_ending[ending]
        if pods and more and pods + more > _MOST_PODS:
            groups.append((ending, more))
        else:
            groups[-1] = (endings + ending, pods + more)

    # Query front ends move a range to multiples of its step. They leave a single moment alone.
    end = aligned(end, step) if steps > 1 else end
    times = [end - step * back for back in range(steps)]
    pieces = []
    for endings, pods in groups:
        length = min(max(most_samples // (pods or 1), 1), _MOST_STEPS)
        pieces += [Piece(endings, tuple(times[at : at + length][::-1]), step) for at in range(0, steps, length)]
    return sorted(pieces, key=lambda piece: -piece.times[-1])
