"""clusternet's TaintToleration, with nodes in the place of clusters."""

from collections.abc import Iterable

import msgspec

from loadaware.base.arrays import FloatArray
from loadaware.base.settings import Settings
from loadaware.core.cluster.matching import tolerates
from loadaware.core.cluster.records import Node, Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Plugin, Rejection
from loadaware.core.scoring.stock import soft_taints


class TaintToleration(Plugin[Settings]):
    also_at = ("preScore",)
    needs_metrics = False
    states_preferences = True

    @property
    def strict(self) -> bool:
        """The scheduler's own filter has removed these nodes before it calls us."""
        return False

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        tolerations = pod.constraints.tolerations

        def repels(node: Node) -> float:
            return any(
                taint.effect != "PreferNoSchedule" and not tolerates(tolerations, taint) for taint in node.taints
            )

        repelled = nodes.derive(("hard taints", msgspec.json.encode(tolerations)), repels) > 0
        yield Rejection(repelled, "the pod does not tolerate a taint of the node")

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        counts = soft_taints(pod, nodes)
        scores: FloatArray = 100 - counts * 100 // max(counts.max(), 1)
        return scores

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        return (f"PreferNoSchedule taints not tolerated: {count:.0f}" for count in soft_taints(pod, nodes).tolist())
