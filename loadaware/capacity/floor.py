"""From the nodes that a pool needs to the floor that is held for it. A floor spends money, so it has limits."""

from typing import Final, Literal

import msgspec
from msgspec.structs import replace

from loadaware.capacity.node_size import NodeSize

# What keeps a floor from following the need.
Limit = Literal["maximum", "growth", "nodes-missing", "stale-metrics", "invalid"]

HOUR: Final = 3600.0
# A pool may double in an hour. A small one may gain this many nodes, or one node could only become two.
_LEAST_GROWTH: Final = 4
# cluster-autoscaler's --max-node-provision-time, and Karpenter's time for a node to register.
NODE_PATIENCE: Final = 900.0

# The scheduler tries a waiting pod within seconds of a node's arrival.
_MISFIT_PATIENCE: Final = 60.0


class Floor(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """All that must outlive a daemon. It is stored with the placeholders."""

    nodes: int = 0
    # About when the load last needed that many.
    needed_at: float = 0.0
    # Each raise of the last hour that asked for new nodes: when, and for how many.
    purchases: tuple[tuple[float, int], ...] = ()
    # While the pool is below its floor: when a node last came, or was first asked for, and the pool's size then.
    waiting: tuple[float, int] | None = None
    # While placeholders wait although their nodes have come: since when, and how many are not in that state.
    misfits: tuple[float, int] | None = None
    # Under Karpenter: the least size of a node that counts.
    node_size: NodeSize | None = None


def next_floor(floor: Floor, needed: int | None, present: int, maximum: int, now: float) -> tuple[Floor, Limit | None]:
    """`needed` is None while the metrics are stale. `present` counts the nodes that can take pods.

    floor = min(needed, maximum, size + allowance)
    size = max(present, the old floor)
    allowance = max(the size an hour ago, 4) - the nodes asked for since
    """
    purchases = tuple((time, count) for time, count in floor.purchases if abs(now - time) < HOUR)
    size, bought = max(present, floor.nodes), sum(count for _, count in purchases)
    overdue = floor.waiting is not None and present <= floor.waiting[1] and now - floor.waiting[0] >= NODE_PATIENCE
    allowance = 0 if overdue else max(max(size - bought, _LEAST_GROWTH) - bought, 0)

    nodes = min(floor.nodes if needed is None else needed, maximum, size + allowance)
    if nodes > size:
        purchases += ((now, nodes - size),)
    waiting = None
    if nodes > present:
        waiting = floor.waiting if floor.waiting and present <= floor.waiting[1] else (now, present)

    limit: Limit | None = None
    if overdue and waiting:
        limit = "nodes-missing"
    elif needed is None:
        limit = "stale-metrics"
    elif nodes < needed:
        limit = "maximum" if nodes == maximum else "growth"
    return replace(floor, nodes=nodes, purchases=purchases, waiting=waiting), limit


def placeholders_for(floor: Floor, present: int, full: int, refused: int, now: float) -> tuple[Floor, int]:
    """How many placeholders hold the floor. One that fits on no node buys another, whatever the maximum.

    `full` counts the nodes whose own pods take every slot, which need no placeholder. `refused` counts the placeholders
    that the scheduler has found no node for. If those outnumber the missing nodes, something else keeps them off, and
    may well keep them off the next node too. They are then withdrawn for an hour.
    """
    wanted = max(floor.nodes - full, 0)
    since, fitting = floor.misfits or (now, wanted)
    if _MISFIT_PATIENCE <= now - since < HOUR:
        return floor, min(wanted, fitting)
    misfits = refused - max(floor.nodes - present, 0)
    is_suspect = misfits > 0 and 0 <= now - since < HOUR
    return replace(floor, misfits=(since, max(wanted - misfits, 0)) if is_suspect else None), wanted
