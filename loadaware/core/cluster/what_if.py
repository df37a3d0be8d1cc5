"""The cluster as it would be after some pods had come and gone."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from loadaware.core.cluster.holds import BEYOND_REQUEST, Estimate
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster


class Arrival(NamedTuple):
    """A pod that comes to a node, and what it will use if not its estimate. With no pod, load alone."""

    node: str
    pod: Pod | None = None
    use: Estimate | None = None


class Departure(NamedTuple):
    """A pod that leaves its node, and what metrics show of it if not its estimate."""

    uid: str
    use: Estimate | None = None


@contextmanager
def what_if(cluster: Cluster, arrivals: Sequence[Arrival] = (), departures: Sequence[Departure] = ()) -> Iterator[None]:
    """Inside the block every reader sees the changes. After it, every figure is what it was, to the bit.

    The block must not await or yield, or other tasks would see them too. Unknown nodes and pods are passed over, and a
    pod that arrives while it is on a node leaves that node first.
    """
    arrivals = [arrival for arrival in arrivals if arrival.node in cluster.nodes]
    uses = {arrival.pod.uid: None for arrival in arrivals if arrival.pod} | dict(departures)
    leaving = {uid: cluster.row_of[uid] for uid in uses if uid in cluster.row_of}
    rows = list({*leaving.values(), *(cluster.rows.index[arrival.node] for arrival in arrivals)})
    if not rows:
        yield
        return

    with ExitStack() as undo:
        # Adding a number and taking it away again leaves a rounding error, so the old figures are put back.
        before = [(column, column.values[rows]) for column in cluster.rows.columns()]

        def put_back() -> None:
            for column, values in before:
                column.values[rows] = values
            for row in rows:
                cluster.rows.touch(row)

        undo.callback(put_back)
        for uid, row in leaving.items():
            pod = cluster.pods_on[row][uid]
            _take_load(cluster, pod, row, uses[uid])
            undo.enter_context(cluster.supposing(pod, row, -1))
        for node, arriving, use in arrivals:
            row = cluster.rows.index[node]
            if use := use or (cluster.estimator(arriving) if arriving else None):
                _add_load(cluster, arriving, row, use)
            if arriving:
                undo.enter_context(cluster.supposing(arriving, row, 1))
        # Other columns may be caches, which the block is free to fill.
        before = [(column, values) for column, values in before if column.values[rows].tobytes() != values.tobytes()]
        yield


def _add_load(cluster: Cluster, pod: Pod | None, row: int, use: Estimate) -> None:
    held, amounts = cluster.holds.total.values[row], np.array([use.cpu_at_start, use.memory])
    requests = [pod.demand.nonzero[resource] if pod else 0.0 for resource in RESOURCES]
    held[:, :BEYOND_REQUEST] += amounts[:, None]
    held[:, BEYOND_REQUEST] += np.maximum(amounts - requests, 0)
    if startup := use.startup:
        cluster.holds.guessed.values[row] += startup.cpu - use.cpu_at_start
    cluster.rows.touch(row)


def _take_load(cluster: Cluster, pod: Pod, row: int, measured: Estimate | None) -> None:
    """A pod's load is what metrics show of it and what is still held for it, which add up to its estimate."""
    holds = cluster.holds
    held, hold = holds.total.values[row], holds.by_key.get(pod.uid)
    use = measured[:2] if measured else holds.in_full(hold) if hold else cluster.estimator(pod)[:2]
    held[:, :BEYOND_REQUEST] -= np.array(use)[:, None]
    if hold:
        spans = slice(None if measured else BEYOND_REQUEST, None)
        held[:, spans] -= holds.counted(hold)[:, spans]
        holds.guessed.values[row] -= holds.guess(hold)
