"""Reads a recording from cAdvisor's and kube-state-metrics' series, one bounded query at a time.

A first pass reads which pods there were and what they asked for. That gives the scenario's size, so one past the limits
is refused before the long second pass, which reads use.
"""

from collections.abc import Callable
from typing import Final

import numpy as np

from loadaware.sim.replay.record_evidence import Evidence
from loadaware.sim.replay.record_source import LOOKBACK, Source, labels_of
from loadaware.sim.replay.record_specs import POD_KEY, Specs, finished, seen_within
from loadaware.sim.replay.record_tables import Points
from loadaware.sim.replay.recording import Recording, check_recordable
from loadaware.usage import queries
from loadaware.usage.startups import WATCHED, read_bursts
from watcher.providers import promql
from watcher.providers.prometheus_api import LabelledSeries
from watcher.snapshot import CPU, MEMORY

# What one query may give back, and the longest time that it may read.
MOST_POINTS: Final = 300_000
_LONGEST_SECONDS: Final = 6 * 3600
# A slope needs two samples, even of series that are scraped once a minute.
_SHORTEST_WINDOW: Final = 120


class Recorder:
    """A pod counts in a step if it exists, unfinished, at the step's end, or if it began and ended within it."""

    def __init__(self, source: Source, step_seconds: int, node_regex: str = ".+") -> None:
        self._source = source
        self._step = step_seconds
        self._on_nodes = f'node!="",node=~{promql.quote(node_regex)}'

    async def record(
        self, steps: int, advance: Callable[[int], None] = lambda steps: None, until: float | None = None
    ) -> Recording:
        """The last `steps` whole steps before `until`, or else now by the server's clock. Advances twice over them."""
        end = int(until or await self._source.client.now()) // self._step * self._step
        # Recent enough to be cheap, and long enough to bridge a restart.
        await self._source.check_series(end, self._step + 3 * LOOKBACK)
        specs, evidence, span = Specs(), Evidence(), max(_LONGEST_SECONDS // self._step, 1)
        workload_of: dict[tuple[str, str], str] = {}
        for ago in range(0, steps, span):
            count = min(span, steps - ago)
            at, seconds = end - ago * self._step, count * self._step + LOOKBACK
            await self._source.check_one_cluster(at)
            new = await specs.read(self._source, at, seconds, self._on_nodes)
            workload_of |= {pod[:2]: shape.workload for pod, shape in new.items()}
            check_recordable("nodes", len(await self._source.ask(self._sizes("cpu"), at)), steps)
            check_recordable("pods", len(specs.pods))
            check_recordable("workloads", len(specs.shapes), steps)
            check_recordable("containers", sum(max(len(shape.containers), 1) for shape in specs.shapes), steps)
            await evidence.read(self._source, at, seconds, workload_of)
            advance(count)
        del workload_of

        recording, first = Recording(end - steps * self._step, self._step, steps, specs, evidence), 0
        while first < steps:
            count = await self._steps_that_fit(recording, first, min(span, steps - first))
            await self._read_use(recording, *self._ends_of(recording, first, count))
            first += count
            advance(count)
        await self._read_startups(recording)
        return recording

    async def _steps_that_fit(self, recording: Recording, first: int, count: int) -> int:
        containers = f"count({queries.container_use(MEMORY, max(self._step, _SHORTEST_WINDOW))})"
        # One step first, so that in a large cluster the counting is bounded too.
        for at_most in (1, count):
            start, end = self._ends_of(recording, first, min(count, at_most))
            found = await self._source.ask(containers, end, start, self._step)
            count = int(np.clip(MOST_POINTS // max((series.values.max() for series in found), default=1), 1, count))
        return count

    async def _read_use(self, recording: Recording, start: int, end: int) -> None:
        step, window = self._step, max(self._step, _SHORTEST_WINDOW)

        async def of_pods(use: str, pods: str) -> tuple[list[LabelledSeries], Points]:
            found = await self._source.ask(
                f"{use} * on (namespace, pod) group_left (uid, node) {pods}", end, start, step
            )
            return found, recording.points(found, [recording.pod_index.get(labels_of(s, *POD_KEY), -1) for s in found])

        for series in await self._source.ask(self._sizes("cpu|memory|pods"), end, start, step):
            node, resource = labels_of(series, "node", "resource")
            if len(series.values) and 0 < (amount := series.values.max()) < np.inf:
                recording.add_node(node, resource, recording.steps_of(series.times), amount)

        info, not_finished = f"kube_pod_info{{{self._on_nodes}}}", f"unless on (namespace, pod) {finished(0)}"
        # Of two pods with one name, the one that was scraped last.
        running = f"(group by ({', '.join(POD_KEY)}) (topk by (namespace, pod) (1, timestamp({info}))) {not_finished})"
        seen = f"topk by (namespace, pod) (1, {seen_within(step, self._on_nodes)})"
        at_an_edge = f"({seen} unless on (namespace, pod) ({info} and {info} offset {step}s {not_finished}))"
        for resource, edge_use in ((CPU, queries.pod_work(step)), (MEMORY, queries.pod_use(MEMORY, step))):
            recording.add_use(resource, (await of_pods(queries.pod_use(resource, window), running))[1])
            recording.add_edges(resource, (await of_pods(edge_use, at_an_edge))[1])
            found, points = await of_pods(queries.container_use(resource, window), seen)
            recording.add_containers(resource, points, [labels_of(series, "container")[0] for series in found])

    async def _read_startups(self, recording: Recording) -> None:
        """Each workload's latest. A step's mean would hide a burst of a minute."""
        for step, pods in sorted(recording.latest_starts(WATCHED).items()):
            start = recording.start + step * self._step - _SHORTEST_WINDOW
            async for pod, millicores, seconds in read_bursts(
                self._source.ask, pods, start, start + self._step + WATCHED
            ):
                recording.startups[pods[pod]] = (millicores / 1000, seconds)

    def _sizes(self, resources: str) -> str:
        return f'max by (node, resource) (kube_node_status_allocatable{{{self._on_nodes},resource=~"{resources}"}})'

    def _ends_of(self, recording: Recording, first: int, count: int) -> tuple[int, int]:
        """When the first and the last of these steps end."""
        return recording.start + (first + 1) * self._step, recording.start + (first + count) * self._step
