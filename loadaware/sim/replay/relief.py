"""The daemon's eviction pass, without the API server."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Final

from loadaware.config.model import Configuration
from loadaware.core.cluster import wire
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.usage import UsageOf
from loadaware.core.nodescore.objects import NodeScoreObject, spec_with
from loadaware.core.nodescore.status import Pools
from loadaware.core.scoring.placer import Placer
from loadaware.eviction.evictor import Evictor

# In a step of five minutes the daemon makes many passes. This many leave each replacement a minute to get ready.
_PASSES_PER_STEP: Final = 5
# One for both CPU and memory, or one for each, as in `DEFAULT_THRESHOLDS`.
Threshold = float | Mapping[str, float]


def by_resource(threshold: Threshold) -> Mapping[str, float]:
    return threshold if isinstance(threshold, Mapping) else dict.fromkeys(RESOURCES, threshold)


class Relief:
    """One NodeScore covers every node."""

    def __init__(self, placer: Placer, settings: Configuration, threshold: Threshold) -> None:
        # How evictions turned out: cooled, still-hot, bounced and so on.
        self.results: Counter[str] = Counter()
        self._evictor = Evictor(placer, settings.eviction)
        self._evictor.evict_after = settings.evict_after
        placer.add_filter(self._evictor.replacements)
        self._pools = Pools(placer, Mirror(NodeScoreObject))
        self._pools.objects.set(NodeScoreObject(wire.Metadata(name="default"), spec_with(by_resource(threshold))))

    def run_pass(self, usage_of: UsageOf, replace: Callable[[Pod], None]) -> None:
        """`replace` must delete the pod and place its successor."""
        self._pools.refresh(self._evictor.evict_after)
        self._review()
        for _ in range(_PASSES_PER_STEP):
            moves = self._evictor.plan(self._pools.current.values(), usage_of).moves
            if not moves:
                break
            for move in moves:
                self._evictor.record(move)
                replace(move.pod)
            self._review()

    def _review(self) -> None:
        self.results.update(notice.kind for notice in self._evictor.review(self._pools.current.values()))
