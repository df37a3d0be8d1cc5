"""Which nodes an autoscaler means to remove."""

from typing import Final

from loadaware.base.arrays import BoolArray
from loadaware.core.cluster.records import Node
from loadaware.core.cluster.view import Nodes

# The hard taints are here too, since they still let in a pod that tolerates everything.
_TAINTS: Final = frozenset(
    {
        # cluster-autoscaler: found unneeded, and being drained.
        "DeletionCandidateOfClusterAutoscaler",
        "ToBeDeletedByClusterAutoscaler",
        # Karpenter: v1, and v1beta1.
        "karpenter.sh/disrupted",
        "karpenter.sh/disruption",
        # GKE: about to be drained, to defragment the cluster or to move to a preferred machine type.
        "autoscaling.gke.io/defrag-soft-candidate",
        "autoscaling.gke.io/defrag-candidate",
    }
)


def is_leaving(node: Node) -> bool:
    return any(taint.key in _TAINTS for taint in node.taints)


def leaving(nodes: Nodes) -> BoolArray:
    return nodes.derive(is_leaving, is_leaving) > 0
