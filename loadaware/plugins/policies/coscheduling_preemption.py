"""Keeps a group that cannot start from preempting again and again.

The scheduler preempts for one member at a time. When the group then gives its nodes back, the victims' controllers
fill them, and it all begins anew.
"""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import Final

from loadaware.core.cluster.demand import Amounts
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.plugins.policies.coscheduling_groups import GroupSpec

log = logging.getLogger(__name__)

# After a round that did not start the group. It doubles each time.
FIRST_PAUSE: Final = 900.0
_LONGEST_PAUSE: Final = 86400.0
_SHORTEST_ROUND: Final = 30.0
# Counting the room can take a pass over all pods.
_RECOUNT_SECONDS: Final = 10.0
_MOST_SHAPES: Final = 4


@dataclass
class _Record:
    spec: GroupSpec
    round_ends_at: float = 0.0
    barred_until: float = 0.0
    pause: float = FIRST_PAUSE
    reason: str = ""


class PreemptionRounds:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_group: dict[str, _Record] = {}

    def allows(self, key: str, spec: GroupSpec, members: Collection[Pod], wait: float) -> bool:
        """Whether a member may preempt now. The first that may begins a round."""
        now, record = self._cluster.clock(), self._by_group.get(key)
        if record is None or record.spec != spec:
            record = self._by_group[key] = _Record(spec)
        if now < record.round_ends_at:
            return True
        if now >= record.barred_until:
            if _could_fit(self._cluster, spec, members):
                record.round_ends_at = now + max(wait, _SHORTEST_ROUND)
                record.barred_until = record.round_ends_at + record.pause
                record.pause, record.reason = min(record.pause * 2, _LONGEST_PAUSE), ""
                return True
            record.barred_until = now + _RECOUNT_SECONDS
            _explain(key, record, "it would not fit even with every pod of lower priority gone")
        elif not record.reason:
            _explain(key, record, "it has preempted before and did not start")
        return False

    def reason(self, key: str) -> str:
        """Why the group was last refused, if it was."""
        return self._by_group[key].reason if key in self._by_group else ""

    def end_round(self, key: str) -> None:
        if key in self._by_group:
            self._by_group[key].round_ends_at = 0.0

    def forget(self, key: str) -> None:
        self._by_group.pop(key, None)


def _explain(key: str, record: _Record, reason: str) -> None:
    if record.reason != reason:
        record.reason = reason
        log.warning("the group %s may not preempt: %s", key, reason)


def _could_fit(cluster: Cluster, spec: GroupSpec, members: Collection[Pod]) -> bool:
    """By requests alone, so it errs only towards yes."""
    missing = [pod for pod in members if pod.uid not in cluster.row_of]
    spare, priority = len(members) - spec.min_member, max(pod.priority for pod in members)
    shapes = {id(pod.demand): pod.demand.requests for pod in missing}
    for requests in islice(shapes.values(), _MOST_SHAPES):
        # The scheduler may have been told to ignore a resource that no node has.
        shape = {name: amount for name, amount in requests.items() if amount and cluster.allocatable[name].values.any()}
        as_large = sum(all(pod.demand.requests.get(name, 0) >= shape[name] for name in shape) for pod in missing)
        if shape and not _has_room(cluster, shape, as_large - spare, priority):
            return False
    return True


def _has_room(cluster: Cluster, shape: Amounts, count: float, priority: int) -> bool:
    for name, node in cluster.nodes.items():
        if count <= 0:
            break
        there = cluster.pods_on_node(name)
        staying = [pod.demand.requests for pod in there if pod.priority >= priority and not pod.terminating]
        room = min(
            (node.allocatable.get(resource, 0) - sum(requests.get(resource, 0) for requests in staying)) // amount
            for resource, amount in shape.items()
        )
        count -= max(room, 0)
    return count <= 0
