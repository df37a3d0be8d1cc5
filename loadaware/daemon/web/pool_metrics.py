"""Each pool's figures in `/metrics`. With them, a graph of a pool reads as few series at 5,000 nodes as at five."""

from collections.abc import Iterator
from typing import Final

import numpy as np
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from loadaware.base.arrays import FloatArray, share
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pools

_BANDS: Final = 10


def pool_metrics(cluster: Cluster, pools: Pools) -> Iterator[Metric]:
    def family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"loadaware_pool_{name}", meaning, labels=["pool", *labels])

    states = family("nodes", "Nodes by the state of their load", "state")
    hot = family("hot_nodes", "Nodes whose newest sample is above their threshold")
    flagged = family("flagged_nodes", "Nodes in nodeNeedEvict")
    threshold = family("evict_threshold_ratio", "evictThreshold of each NodeScore", "resource")
    mean = family("mean_use_ratio", "Mean over fresh nodes, as a share of allocatable", "resource")
    highest = family("max_use_ratio", "That of the hottest fresh node, as a share of allocatable", "resource")
    requested = family("mean_requested_ratio", "Mean over fresh nodes, as a share of allocatable", "resource")
    use_bands = family("use_band_nodes", "Fresh nodes in the ten points of use from `band` up", "resource", "band")
    score_bands = family("score_band_nodes", "Nodes in the ten points of a score from `band` up", "score", "band")

    for name, pool in pools.current.items():
        nodes = Nodes.named(cluster, pool.names)
        known, fresh = int(np.isfinite(nodes.sample_age()).sum()), nodes.subset(nodes.fresh())
        for state, count in {"fresh": len(fresh), "stale": known - len(fresh), "unknown": len(nodes) - known}.items():
            states.add_metric([name, state], count)
        hot.add_metric([name], int(nodes.hot().sum()))
        flagged.add_metric([name], len(set().union(*pool.flagged.values())))
        for resource, limit in pool.thresholds.items():
            threshold.add_metric([name, resource], limit)
        for resource in RESOURCES:
            # A node that reports no size has no share.
            sized = fresh.subset(fresh.allocatable(resource) > 0)
            use = sized.utilization(resource)
            _add_bands(use_bands, [name, resource], 100 * use)
            if len(sized):
                mean.add_metric([name, resource], use.mean())
                highest.add_metric([name, resource], use.max())
                requested.add_metric(
                    [name, resource], share(sized.requested(resource), sized.allocatable(resource)).mean()
                )
        status = pool.source.status
        for kind, scores in (("resource", status.resource_node_score), ("scheduler", status.scheduler_node_score)):
            _add_bands(score_bands, [name, kind], np.fromiter(scores.values(), float))
    yield from (states, hot, flagged, threshold, mean, highest, requested, use_bands, score_bands)


def _add_bands(family: GaugeMetricFamily, labels: list[str], points: FloatArray) -> None:
    """`points` are of 100. Empty bands are there too, or a heat map would lose its rows."""
    width = 100 // _BANDS
    bands = np.clip(points.round(4) // width, 0, _BANDS - 1).astype(np.intp)
    for band, count in enumerate(np.bincount(bands, minlength=_BANDS).tolist()):
        family.add_metric([*labels, str(band * width)], count)
