"""The per-node series of `/metrics`.

prometheus_client would render tens of thousands of series in one piece and stall the extender, so these are written
here, in slices. Node and pool names come from the API server, and hold nothing that needs escaping.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray, share
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pools

_MEANINGS: Final = {
    "loadaware_node_use_ratio": "The newest sample as a share of allocatable; absent unless fresh",
    "loadaware_node_hot": "1 while the newest sample is above the node's threshold; absent otherwise",
    "loadaware_node_requested_ratio": "Requests as a share of allocatable",
    "loadaware_node_allocatable_ratio": "Allocatable as a share of capacity",
    "loadaware_node_held_ratio": "Holds as a share of allocatable; absent at 0",
    "loadaware_node_sample_age_seconds": "Age of the newest sample; absent if there never was one",
    "loadaware_node_pool_info": "1 for each NodeScore that covers the node",
    "loadaware_node_resource_score": "resourceNodeScore as stored",
    "loadaware_node_scheduler_score": "schedulerNodeScore as stored",
    "loadaware_node_needs_eviction": "1 while the node is flagged; absent otherwise",
}
_LINES_PER_SLICE: Final = 200


def node_metrics(cluster: Cluster, pools: Pools) -> Iterator[bytes]:
    lines = _lines(cluster, pools)
    return iter(lambda: "".join(islice(lines, _LINES_PER_SLICE)).encode(), b"")


def _lines(cluster: Cluster, pools: Pools) -> Iterator[str]:
    # All arrays are taken before the first line, since rows can change hands between slices.
    series: dict[str, list[Iterable[str]]] = {name: [] for name in _MEANINGS}

    def add(name: str, labels: str, names: Iterable[str], values: FloatArray | Iterable[float]) -> None:
        series[name].append(_samples(name, labels, names, values))

    nodes = Nodes.all(cluster)
    names = nodes.names()
    add("loadaware_node_sample_age_seconds", "", names, nodes.sample_age())
    for resource in RESOURCES:
        label, size = f',resource="{resource}"', nodes.allocatable(resource)
        use, held = nodes.utilization(resource), share(nodes.held(resource), size)
        add("loadaware_node_use_ratio", label, names, use)
        add("loadaware_node_hot", label, names, np.where(above(use, nodes.threshold(resource)), 1.0, np.nan))
        add("loadaware_node_requested_ratio", label, names, share(nodes.requested(resource), size))
        add("loadaware_node_allocatable_ratio", label, names, share(size, nodes.capacity(resource)))
        add("loadaware_node_held_ratio", label, names, np.where(abs(held) > 1e-6, held, np.nan))
    for pool in pools.current.values():
        label, status = f',pool="{pool.name}"', pool.source.status
        add("loadaware_node_pool_info", label, pool.names, np.ones(len(pool.names)))
        add("loadaware_node_resource_score", label, status.resource_node_score, status.resource_node_score.values())
        add("loadaware_node_scheduler_score", label, status.scheduler_node_score, status.scheduler_node_score.values())
        for resource, flagged in pool.flagged.items():
            add("loadaware_node_needs_eviction", f'{label},resource="{resource}"', flagged, np.ones(len(flagged)))

    for name, meaning in _MEANINGS.items():
        yield f"# HELP {name} {meaning}\n# TYPE {name} gauge\n"
        for samples in series[name]:
            yield from samples


def _samples(name: str, labels: str, nodes: Iterable[str], values: FloatArray | Iterable[float]) -> Iterator[str]:
    for node, value in zip(nodes, values.tolist() if isinstance(values, np.ndarray) else values, strict=True):
        if math.isfinite(value):
            yield f'{name}{{node="{node}"{labels}}} {value:.5g}\n'
