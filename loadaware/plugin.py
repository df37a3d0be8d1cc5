"""The public Python API: all that a third-party plugin needs. Every other module may change between releases."""

from loadaware.arrays import BoolArray, FloatArray, IntArray
from loadaware.cluster.holds import Estimate
from loadaware.cluster.records import Node, Pod
from loadaware.cluster.view import Nodes
from loadaware.scoring.plugin import Division, Plugin, Refuse, Rejection
from watcher.settings import Settings

__all__ = [
    "BoolArray",
    "Division",
    "Estimate",
    "FloatArray",
    "IntArray",
    "Node",
    "Nodes",
    "Plugin",
    "Pod",
    "Refuse",
    "Rejection",
    "Settings",
]
