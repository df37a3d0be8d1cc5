"""Placeholders: the idle pods, one to a node, with which the daemon keeps an autoscaler from removing nodes.

They take a pod slot on their node and nothing else, so whatever looks at workloads leaves them out.
"""

from typing import Final

import numpy as np

from loadaware.base.arrays import IntArray
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes

# Its value names the pool.
PLACEHOLDER_LABEL: Final = "loadaware.io/placeholder"
# Begins the name of each pool's Deployment, and so of its pods: all that a metrics source knows of a pod is its name.
PLACEHOLDER_PREFIX: Final = "loadaware-floor-"


def is_placeholder(pod: Pod) -> bool:
    """Anyone can set the label. A pod that requests something is a workload whatever it calls itself."""
    return PLACEHOLDER_LABEL in pod.labels and not any(pod.demand.requests.values())


def placeholders(cluster: Cluster) -> list[Pod]:
    return [
        pod for pods in cluster.by_label(PLACEHOLDER_LABEL).values() for pod in pods.values() if is_placeholder(pod)
    ]


def placeholder_count(nodes: Nodes) -> IntArray:
    cluster = nodes.cluster
    rows = [cluster.row_of[pod.uid] for pod in placeholders(cluster) if pod.uid in cluster.row_of]
    return np.bincount(rows, minlength=len(cluster.rows.names)).take(nodes.rows)
