"""How much a pod prefers each node: the points of kube-scheduler's own plugins, as the pick weighs them."""

from functools import reduce
from typing import Final, NamedTuple

import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, IntArray
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.profile import Profile
from loadaware.core.scoring.stock import SPREAD, StockScorers

# Where scores and preferences are added up, our 100 counts as 1,000 of the scheduler's points, as an extender's does.
POINTS_PER_SCORE: Final = 10


class Preferences(NamedTuple):
    # All that the scheduler's plugins would add.
    points: FloatArray
    # The part of it that ranks ahead of load, in all and by plugin. Only a scorer that packs leaves any out.
    ahead_of_load: FloatArray
    by_plugin: dict[str, FloatArray]
    # Under a scorer that packs, this ranks next: the lowest first.
    crowding: IntArray | None = None

    @classmethod
    def of(cls, pod: Pod, profile: Profile, nodes: Nodes, stock: StockScorers) -> "Preferences":
        """`nodes` are all that the scheduler offers, since its plugins scale their points over those."""
        weights = profile.spec.stock_weights
        by_plugin = stock.points(pod, nodes, weights)
        points = reduce(np.add, by_plugin.values()) if by_plugin else np.zeros(len(nodes))
        by_default = SPREAD in by_plugin and not profile.spec.load_first and stock.spreads_by_default(pod)
        if by_default and (filled := profile.packs(pod, nodes)) is not None:
            # The default spread over hosts would undo the packing. That over zones stays.
            by_plugin[SPREAD] = weights[SPREAD] * stock.default_zone_spread(pod, nodes)
            return cls(points, reduce(np.add, by_plugin.values()), by_plugin, _crowding(pod, nodes, filled))
        return cls(points, points, by_plugin)

    def subset(self, which: BoolArray) -> "Preferences":
        by_plugin = {name: points[which] for name, points in self.by_plugin.items()}
        crowding = None if self.crowding is None else self.crowding[which]
        return Preferences(self.points[which], self.ahead_of_load[which], by_plugin, crowding)

    def liking(self, stated: FloatArray | None) -> FloatArray:
        """Orders the nodes, the highest first. `stated` is the score of our plugins that state preferences."""
        liking = self.ahead_of_load if stated is None else np.rint(self.ahead_of_load + stated * POINTS_PER_SCORE)
        return liking if self.crowding is None else liking * (self.crowding.max() + 1) - self.crowding

    def favouring(self, node: int, other: int) -> list[str]:
        """The plugins that give the first node more points than the other."""
        return [name for name, points in self.by_plugin.items() if points.item(node) > points.item(other)]


def _crowding(pod: Pod, nodes: Nodes, filled: BoolArray) -> IntArray:
    """Replicas spread over the `filled` nodes, then go where the scorer says. They are never all on one node."""
    replicas = nodes.sibling_count(pod)
    beyond = replicas.max() + 1
    crowding = np.where(filled, replicas, beyond)
    crowding[replicas == max(len(nodes.cluster.sibling_rows(pod)), 1)] = beyond + 1
    return crowding
