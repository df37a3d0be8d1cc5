"""Scores a node by how much the pod raises its chance of overload."""

import numpy as np

from loadaware.arrays import FloatArray
from loadaware.cluster.records import Pod
from loadaware.cluster.view import Nodes
from loadaware.scoring.plugin import Plugin
from watcher.settings import Settings
from watcher.snapshot import CPU, MEMORY


class OverloadRisk(Plugin[Settings]):
    needs_history = True

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        return 100 * (1 - np.minimum(np.maximum(nodes.projected(CPU, 300), nodes.projected(MEMORY, 300)), 1))
