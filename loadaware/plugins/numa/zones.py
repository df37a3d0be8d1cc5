"""Every node's NUMA zones, in arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import BoolArray, FloatArray, IntArray
from loadaware.core.cluster.demand import Amounts
from loadaware.core.cluster.rows import BLANK_ROW, Column, Rows
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.plugins.name_join import NameJoin
from loadaware.plugins.numa.topology import NumaLayout


class ZoneTable:
    """It has rows of its own, because a topology can come before its node and outlive it."""

    def __init__(self, cluster: Cluster) -> None:
        self._rows = Rows()
        self._join = NameJoin(cluster)
        # The most zones that any node has had.
        self.width = 1
        self.count = self._rows.column(dtype=np.intp)
        self.single_zone = self._rows.column(dtype=bool)
        self.pod_scope = self._rows.column(dtype=bool)
        self.most_zones = self._rows.column(fill=8)
        self.stale = self._rows.column(dtype=bool)
        self.deducted_pods = self._rows.column(dtype=np.intp)
        self.costs = self._rows.column((1, 1), np.uint8)
        self.available: dict[str, Column] = {}

    def write(self, name: str, topology: NumaLayout, deductions: list[Amounts], *, stale: bool) -> None:
        """Each deduction is taken from every zone, since we cannot know which one the kubelet will choose."""
        if name not in self._rows.index:
            self._join.set_names(self._rows.names)
        row, count = self._rows.claim(name), len(topology.costs)
        if count > self.width:
            self._widen(count)
        self.count.values[row] = count
        self.single_zone.values[row], self.pod_scope.values[row], self.most_zones.values[row] = topology.manager
        self.stale.values[row] = stale
        self.deducted_pods.values[row] = len(deductions)
        self.costs.values[row, :count, :count] = topology.costs
        for column in self.available.values():
            column.values[row] = np.nan
        if not topology.available.keys() <= self.available.keys():
            self._forget_unlisted()
        for resource, amounts in topology.available.items():
            if resource not in self.available:
                self.available[resource] = self._rows.column((self.width,), fill=np.nan)
            deducted = sum(requests.get(resource, 0.0) for requests in deductions)
            self.available[resource].values[row, :count] = np.maximum(amounts - deducted, 0)

    def erase(self, name: str) -> None:
        self._rows.free(self._rows.index[name])
        self._forget_unlisted()
        self._join.set_names(self._rows.names)

    def of(self, nodes: Nodes) -> "Zones":
        return Zones(self, nodes, np.maximum(self._join.positions(nodes), BLANK_ROW))

    def _forget_unlisted(self) -> None:
        self.available = {name: column for name, column in self.available.items() if not np.isnan(column.values).all()}

    def _widen(self, width: int) -> None:
        added, self.width = (0, width - self.width), width
        self.costs.values = np.pad(self.costs.values, ((0, 0), added, added))
        for column in self.available.values():
            column.values = np.pad(column.values, ((0, 0), added), constant_values=np.nan)


@dataclass(frozen=True, slots=True)
class Zones:
    """The table over some candidates."""

    table: ZoneTable
    nodes: Nodes
    rows: IntArray

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, which: BoolArray) -> "Zones":
        return Zones(self.table, self.nodes.subset(which), self.rows[which])

    def take(self, column: Column) -> NDArray[Any]:
        return column.values.take(self.rows, axis=0)

    def known(self) -> BoolArray:
        known: BoolArray = self.rows != BLANK_ROW
        return known

    def available(self, resources: Iterable[str]) -> dict[str, FloatArray]:
        """Copies, by zone and then by node. NaN where a zone does not list the resource, or does not exist."""
        columns = self.table.available
        return {
            resource: self.take(columns[resource]).T.copy()
            if resource in columns
            else np.full((self.table.width, len(self)), np.nan)
            for resource in resources
        }
