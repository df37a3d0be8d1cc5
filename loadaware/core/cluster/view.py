"""What a plugin sees: arrays over some candidate nodes at one moment."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Final, Self

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import BoolArray, FloatArray, IntArray, share
from loadaware.core.cluster.holds import BEYOND_REQUEST, Estimate
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.load import LATEST, RESOURCES, SPANS
from loadaware.core.cluster.records import Node, Pod
from loadaware.core.cluster.rows import Column
from loadaware.core.cluster.state import Cluster
from watcher.snapshot import CPU

NO_POD: Final = Estimate(0.0, 0.0, "none")


class Nodes:
    """Every method returns a new array with one entry per candidate.

    A `resource` is "cpu" (millicores), "memory" (bytes) or, for sizes and requests, any other Kubernetes resource.
    A `window` is 0 for the newest sample, or 300, 600 or 900 seconds.
    """

    __slots__ = ("cluster", "incoming", "now", "rows")

    def __init__(self, cluster: Cluster, rows: IntArray, now: float, incoming: Estimate = NO_POD) -> None:
        self.cluster = cluster
        self.rows = rows
        self.now = now
        # What the pod being placed is expected to use.
        self.incoming = incoming

    @classmethod
    def all(cls, cluster: Cluster) -> Self:
        return cls(cluster, cluster.all_rows(), cluster.clock())

    @classmethod
    def named(cls, cluster: Cluster, names: Sequence[str]) -> Self:
        return cls(cluster, cluster.rows.find(names), cluster.clock())

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, which: BoolArray | IntArray) -> "Nodes":
        return Nodes(self.cluster, self.rows[which], self.now, self.incoming)

    def names(self) -> list[str]:
        return list(map(self.cluster.rows.names.__getitem__, self.rows.tolist()))

    def take(self, column: Column) -> NDArray[Any]:
        return column.values.take(self.rows, axis=0)

    def derive(self, key: Hashable, compute: Callable[[Node], float]) -> FloatArray:
        """A number computed from each node's record, cached under `key` until that node changes."""
        return self.take(self.cluster.derive(key, compute))

    def capacity(self, resource: str) -> FloatArray:
        return self.take(self.cluster.capacity[resource])

    def allocatable(self, resource: str) -> FloatArray:
        return self.take(self.cluster.allocatable[resource])

    def requested(self, resource: str, *, stand_ins: bool = False) -> FloatArray:
        """By the pods bound to each node or decided for it. Stand-ins replace absent CPU and memory requests."""
        table = self.cluster.nonzero_requested if stand_ins and resource in RESOURCES else self.cluster.requested
        return self.take(table[resource])

    def limits(self, resource: str) -> FloatArray:
        """The sum of those pods' CPU or memory limits, each raised to the pod's request."""
        return self.take(self.cluster.limits[resource])

    def pod_count(self) -> FloatArray:
        return self.take(self.cluster.pod_count)

    def sibling_count(self, pod: Pod) -> IntArray:
        """How many pods of the same controller each node has, terminating ones left out."""
        return np.bincount(self.cluster.sibling_rows(pod), minlength=len(self.cluster.rows.names)).take(self.rows)

    def sample_age(self, signal: str | None = None) -> FloatArray:
        """Seconds since the newest sample, infinite without one. With no signal, the older of CPU and memory."""
        if signal is None:
            return np.maximum(*map(self.sample_age, RESOURCES))
        load = self.cluster.load.signals.get(signal)
        return self.now - self.take(load.sampled_at) if load else np.full(len(self), np.inf)

    def fresh(self, signal: str | None = None) -> BoolArray:
        # A sample from far in the future means that a clock was stepped, and says nothing of the present.
        if signal is None:
            return np.logical_and(*map(self.fresh, RESOURCES))
        return np.abs(self.sample_age(signal)) <= self.cluster.load.stale_after

    def states(self) -> list[str]:
        """`fresh`, `stale` or `unknown`."""
        states: list[str] = np.select(
            [self.fresh(), np.isfinite(self.sample_age())], ["fresh", "stale"], "unknown"
        ).tolist()
        return states

    def reported(self, signal: str, window: int = LATEST) -> FloatArray:
        """What the source last said, however long ago: CPU and memory as shares of capacity. NaN if it never did."""
        load = self.cluster.load.signals.get(signal)
        return self.take(load.mean[window]) if load else np.full(len(self), np.nan)

    def measured(self, signal: str, window: int = LATEST) -> FloatArray:
        """As `reported`, but NaN unless fresh."""
        return np.where(self.fresh(signal), self.reported(signal, window), np.nan)

    def utilization(self, resource: str, window: int = LATEST) -> FloatArray:
        """Measured use as a share of allocatable, as `kubectl top` shows it. NaN unless fresh."""
        in_use = self.measured(resource, window) * self.capacity(resource)
        return share(in_use, self.allocatable(resource), otherwise=np.nan)

    def threshold(self, resource: str) -> FloatArray:
        """The share of allocatable above which the node is hot."""
        return self.take(self.cluster.thresholds.columns[resource])

    def hot(self) -> BoolArray:
        """Whether the newest sample of CPU or of memory is above the node's threshold."""
        return np.logical_or(*(above(self.utilization(resource), self.threshold(resource)) for resource in RESOURCES))

    def deviation(self, resource: str, window: int) -> FloatArray:
        """The window's standard deviation as a share of capacity; 0 unless fresh."""
        return np.where(self.fresh(resource), self.take(self.cluster.load.signals[resource].std[window]), 0.0)

    def held(self, resource: str, window: int = LATEST) -> FloatArray:
        """Load of recently placed pods that the window does not show yet."""
        return self._held(resource, SPANS.index(window))

    def used(self, resource: str, window: int = LATEST, *, size: FloatArray | None = None) -> FloatArray:
        """Measured load plus holds, or requests on a node without fresh data. Never NaN.

        Measured shares are taken of the node's capacity, or of `size` if given.
        """
        used = self.reported(resource, window)
        used *= self.capacity(resource) if size is None else size
        used += self.held(resource, window)
        fresh = self.fresh(resource)
        if np.count_nonzero(fresh) < len(fresh):
            used = np.where(
                fresh, used, self.requested(resource, stand_ins=True) + self._held(resource, BEYOND_REQUEST)
            )
        return np.maximum(used, 0.0, out=used)

    def projected(self, resource: str, window: int = LATEST) -> FloatArray:
        """`used` with the incoming pod added, as a share of allocatable; 0 for a node of unknown size."""
        incoming = self.incoming.cpu if resource == CPU else self.incoming.memory
        return share(self.used(resource, window) + incoming, self.allocatable(resource))

    def _held(self, resource: str, slot: int) -> FloatArray:
        held: FloatArray = self.cluster.holds.total.values[:, RESOURCES.index(resource), slot][self.rows]
        return held
