"""The answer to "does it fit?"."""

from dataclasses import dataclass, field

import numpy as np

from loadaware.base.arrays import BoolArray
from loadaware.core.cluster.view import Nodes


@dataclass(slots=True)
class Fit:
    """Masks are over `nodes`."""

    nodes: Nodes
    feasible: BoolArray
    # By reason. Each node that is not feasible is under one: the first that applies.
    rejected: dict[str, BoolArray] = field(default_factory=dict)
    # Constraints that were left out, so that the scheduler may find fewer nodes feasible.
    unchecked: list[str] = field(default_factory=list)

    def reject(self, reason: str, mask: BoolArray | bool = True) -> None:
        newly = self.feasible & mask
        if np.count_nonzero(newly):
            self.feasible ^= newly
            self.rejected[reason] = newly | self.rejected.get(reason, False)

    def reject_rows(self, reason: str, by_row: BoolArray) -> None:
        self.reject(reason, by_row.take(self.nodes.rows))

    def cannot_check(self, constraint: str) -> None:
        if constraint not in self.unchecked:
            self.unchecked.append(constraint)
