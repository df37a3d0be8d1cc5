"""What `GET /api/v1/capacity` answers."""

import msgspec

from loadaware.base.settings import Mode
from loadaware.capacity.floor import Limit


class PoolReport(msgspec.Struct, rename="camel"):
    name: str
    # Those that can take pods: ready, not cordoned and not being drained.
    nodes: int
    # None while the metrics are stale.
    needed: int | None
    # How many nodes the pods' requests fill, which is all that an autoscaler sees.
    requested: int | None
    # Both are None for a pool without a maximum. In a dry run, the floor is the one that would be held.
    floor: int | None
    maximum: int | None
    limit: Limit | None
    why: str


class Report(msgspec.Struct, rename="camel"):
    mode: Mode
    # Of the last pass, in Unix seconds; 0 before the first.
    time: float = 0.0
    pools: list[PoolReport] = []
    # Why the floors are not as the pools say.
    warnings: list[str] = []
