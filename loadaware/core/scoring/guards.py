"""Two filters that no profile can turn off. Both are soft: they never leave a pod without a node."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Final

import numpy as np

from loadaware.base.arrays import share
from loadaware.base.settings import Settings
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Context, Plugin, Rejection
from watcher.snapshot import MEMORY

# Far above any other filter's severity. A node that runs out of CPU slows its pods; one that runs out of memory kills.
_OUT_OF_MEMORY: Final = 1e6
# Pods that were picked a node and are not bound yet. Those that were deleted instead are pushed out in time.
_MOST_PODS: Final = 10_000
_MOST_ATTEMPTS: Final = 64


class OutOfMemory(Plugin[Settings]):
    """Keeps a pod off nodes whose allocatable memory it would exceed, however busy the other nodes' CPUs are."""

    def known_use(self, pod: Pod, nodes: Nodes) -> float:
        """The profile's estimate may go by requests, as Trimaran's does, although history knows better."""
        history = self.context.history
        learned = history.estimate(pod).memory if history.tracks_nodes and history.knows(pod) else 0.0
        return max(nodes.incoming.memory, learned)

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        use = share(nodes.used(MEMORY) + self.known_use(pod, nodes), nodes.allocatable(MEMORY))
        too_full = above(use, 1)
        if pod.of_daemon_set or not np.count_nonzero(too_full):
            return ()
        return [Rejection(too_full, "memory use would pass allocatable", _OUT_OF_MEMORY * use)]


class FailedBefore(Plugin[Settings]):
    """A pod can fail after filtering, as when its volume cannot be made on the node. Its next attempt goes elsewhere.

    The scheduler breaks ties at random, which gets such a pod out. Our pick would be the same node each time.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(Settings(), context)
        # By UID: the nodes that were our one answer, in the last attempts.
        self._picks: OrderedDict[str, list[str]] = OrderedDict()

    def note_pick(self, pod: Pod, node: str) -> None:
        self._picks[pod.uid] = [*self._picks.get(pod.uid, ())[-_MOST_ATTEMPTS:], node]
        if len(self._picks) > _MOST_PODS:
            self._picks.popitem(last=False)

    def note_outcome(self, pod: Pod, _picked: str) -> None:
        if pod.node_name:
            self.forget(pod)

    def forget(self, pod: Pod) -> None:
        self._picks.pop(pod.uid, None)

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        picks = self._picks.get(pod.uid)
        # A nominated node is offered alone.
        if picks is None or len(nodes) == 1:
            return ()
        rows = nodes.cluster.rows
        failures = np.bincount(rows.find(picks), minlength=len(rows.names)).take(nodes.rows).astype(float)
        # The scheduler writes a failure into the pod's status. Without that, one repeated call proves nothing.
        failed = failures >= (1 if pod.refusal else 2)
        # As a severity, one failure counts for less than any overload, and two for more than most.
        return [Rejection(failed, "the pod could not be bound there", failures)]
