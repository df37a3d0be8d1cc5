"""What each workload's latest start-ups used, and for how long."""

from collections.abc import Iterable
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster.startup import LONGEST_STARTUP, Startup
from loadaware.core.history.owners import without_kind

# The fewest whose median survives one odd start.
_KEPT: Final = 3
# Starts closer together than this are one rollout, and one of them says enough.
_SAME_ROLLOUT: Final = 900.0
# A workload whose pods start all the time is looked at this often.
_RELEARN_AFTER: Final = 3600.0
# A pod has settled in the last three minutes of what was seen of it.
_SETTLED_SECONDS: Final = 180
# A burst is use above both this multiple of the settled use and these many millicores more. Both are a
# judgement: noise stays under them, and a JVM's start is far above.
_BURST_TIMES: Final = 1.5
_BURST_MORE: Final = 100.0

# Time, millicores and seconds.
Start = tuple[float, float, float]


def burst_in(millicores: FloatArray, step: float) -> tuple[float, float]:
    """The millicores and seconds of the start-up in a young pod's use, or zeros if it started quietly."""
    settled = np.median(millicores[-max(round(_SETTLED_SECONDS / step), 1) :])
    excess = np.cumsum([0, *millicores - max(_BURST_TIMES * settled, settled + _BURST_MORE)])
    # The run with the most excess. What precedes it may be an init container, or an earlier pod of the same name.
    end = int((excess - np.minimum.accumulate(excess)).argmax())
    if not end:
        return 0.0, 0.0
    begin = int(excess[:end].argmin())
    # A rate needs two samples, so the first step of a container's life is never seen.
    # The scrape that the burst ends in would dilute a mean.
    return float(np.quantile(millicores[begin:end], 0.75)), min((end - begin + 1) * step, LONGEST_STARTUP)


class Startups:
    def __init__(self) -> None:
        # By history key, oldest first.
        self.seen: dict[str, tuple[Start, ...]] = {}

    def wants(self, time: float, key: str) -> bool:
        """Whether a start at this time is worth a query."""
        times = [start[0] for start in self.seen.get(key, ())]
        if any(abs(time - other) < _SAME_ROLLOUT for other in times):
            return False
        return len(times) < _KEPT or time > times[-1] + _RELEARN_AFTER

    def merge(self, key: str, starts: Iterable[Start]) -> None:
        if latest := sorted({*self.seen.get(key, ()), *starts})[-_KEPT:]:
            self.seen[key] = tuple(latest)

    def usual(self, key: str) -> Startup | None:
        """The middle one by work done, so that one odd start changes nothing; of two, the greater."""
        if not (seen := self.seen.get(key) or self.seen.get(without_kind(key))):
            return None
        _, millicores, seconds = sorted(seen, key=lambda start: start[1] * start[2])[len(seen) // 2]
        return Startup(millicores, seconds, "history")

    def forget(self, *, before: float, most: int) -> None:
        """Those that have not started since then, and the oldest beyond `most`."""
        if len(self.seen) > most:
            before = max(before, sorted(seen[-1][0] for seen in self.seen.values())[-most - 1])
        for key in [key for key, seen in self.seen.items() if seen[-1][0] <= before]:
            del self.seen[key]
