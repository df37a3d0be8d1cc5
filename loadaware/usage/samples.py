"""Reads what the pods of each workload use, from Prometheus or from metrics-server."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.base.pacing import paced
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.usage import Usage
from loadaware.core.history.owners import MEMBER_PATTERN, Census
from loadaware.core.history.periods import LARGEST_AMOUNT
from loadaware.usage import queries
from loadaware.usage.pieces import Piece
from watcher.providers.prometheus_api import LabelledSeries, PrometheusClient

# For a Prometheus that scrapes too seldom to have two samples in the usual window.
_WIDE_WINDOW: Final = 900.0
# A pod that is starting or ending may show its containers a scrape before or after its cgroup.
_NEARLY_ALL: Final = 0.95
_UNITS: Final = (1000, 1)


@dataclass(frozen=True)
class Samples:
    """`use` is by time, resource and name: one pod's millicores and bytes, or NaN."""

    times: list[float]
    names: list[str]
    use: FloatArray


class Reading(NamedTuple):
    workloads: Samples
    # The pods that are named by an ordinal, each by "namespace/name".
    members: Samples


async def has_pod_cgroups(client: PrometheusClient, piece: Piece) -> bool:
    """Whether the piece can be read from the pods' own cgroups, which costs far less. Raises SourceError."""
    found = await client.series(queries.share_with_cgroup(piece.matcher), piece.times[-1])
    return any(series.values[0] >= _NEARLY_ALL for series in found)


async def read_prometheus(client: PrometheusClient, piece: Piece, census: Census, by_cgroup: bool = False) -> Reading:
    """Raises SourceError."""

    async def ask(window: float) -> list[list[LabelledSeries]]:
        # It reaches back to the step before, so that no Job and no peak of memory falls between two steps.
        window = max(window, piece.step)
        return [await piece.ask(client, queries.mean_use(name, window, piece.matcher, by_cgroup)) for name in RESOURCES]

    cpu, memory = await ask(queries.USUAL_WINDOW)
    if memory and not cpu:
        cpu, memory = await ask(_WIDE_WINDOW)

    return Reading(
        await _average(piece, (cpu, memory), census.key_of_series), await _average(piece, (cpu, memory), _member_of)
    )


def _member_of(labels: Mapping[str, str]) -> str | None:
    return f"{labels.get('namespace')}/{labels['member']}".lower() if labels.get("member") else None


async def _average(
    piece: Piece, by_resource: Sequence[list[LabelledSeries]], name_of: Callable[[Mapping[str, str]], str | None]
) -> Samples:
    """A workload has a series for each revision, and one for each member."""
    column_of: dict[str, int] = {}
    totals, counts = np.zeros((2, len(piece.times), len(RESOURCES), sum(map(len, by_resource))))
    for resource, answer in enumerate(by_resource):
        async for series in paced(answer):
            if name := name_of(series.labels):
                steps = piece.steps_of(series.times)
                valid = (steps >= 0) & (steps < len(piece.times)) & (np.abs(series.values) < LARGEST_AMOUNT)
                at = (steps[valid], resource, column_of.setdefault(name, len(column_of)))
                totals[at] += series.values[valid] * _UNITS[resource]
                counts[at] += 1
    totals, counts = totals[..., : len(column_of)], counts[..., : len(column_of)]
    return Samples(list(piece.times), list(column_of), totals / np.where(counts > 0, counts, np.nan))


async def average_by_workload(pods: Sequence[Pod], measured: Mapping[str, Usage], now: float) -> Reading:
    """`measured` is by "namespace/name"."""
    by_workload, by_member = defaultdict(list), {}
    async for pod in paced(pods):
        if use := measured.get(pod.key):
            by_workload[pod.history_key].append(use)
            if re.fullmatch(MEMBER_PATTERN, pod.name):
                by_member[pod.key] = [use]
    found = []
    for by_name in (by_workload, by_member):
        means = [np.mean(uses, axis=0) async for uses in paced(by_name.values())]
        found.append(Samples([now], list(by_name), np.reshape(means, (-1, len(RESOURCES))).T[None]))
    return Reading(*found)
