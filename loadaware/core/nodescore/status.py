"""Which nodes each NodeScore covers, which of them need relief, and the status that says so. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray, round_half_up, share
from loadaware.base.changes import Changes
from loadaware.core.cluster import wire
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS, HYSTERESIS, SATURATED, above
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.matching import parse_selector, selects
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.cluster.records import pod_record
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.objects import (
    NODE_SELECTOR,
    PROFILE,
    NeedEvict,
    NodeScoreObject,
    NodeScoreStatus,
    ResourceSpec,
)
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.profile import Profile
from watcher.snapshot import CPU, MEMORY

_FREE_SHARE_WINDOW: Final = 300
# How far a live daemon's `updateTime` may trail its samples.
_WRITE_LAG: Final = 60
# Saturation is believed after this share of `evict_after`: by default a minute, or four polls.
_SATURATION_SHARE: Final = 0.2


@dataclass(frozen=True)
class Pool:
    """One NodeScore object at one moment."""

    source: NodeScoreObject
    profile: Profile | None
    # The nodes that it selects, with or without fresh data. Names, since rows can change hands between refreshes.
    names: list[str]
    has_selector: bool
    # By resource, for those that it flags: the threshold, and the current use of the nodes that need relief.
    thresholds: dict[str, float]
    flagged: dict[str, dict[str, float]]
    # The nodes that have been saturated for a part of that time, and are still above their CPU threshold.
    saturated: list[str]
    # What is wrong with its annotations. With a bad selector it covers no node; with a bad profile it has no status.
    problem: str = ""

    @property
    def name(self) -> str:
        return self.source.metadata.name

    @property
    def warning(self) -> str:
        """A misspelt label is a valid selector, so all that shows of it is an empty pool."""
        cause = self.problem or (f"{NODE_SELECTOR} matches no node" if self.has_selector and not self.names else "")
        return cause and f"NodeScore {self.name}: {cause}"


class Pools:
    """Turns the NodeScore objects into pools, and gives the cluster its thresholds."""

    def __init__(self, placer: Placer, objects: Mirror[NodeScoreObject]) -> None:
        self.objects = objects
        # By object name, as of the last `refresh`.
        self.current: dict[str, Pool] = {}
        self.refreshes = Changes()
        self._placer = placer

    def refresh(self, evict_after: float) -> None:
        everything = Nodes.all(self._placer.cluster)
        sources = self.objects.items.values()
        # A pool leaves what it omits to the object with no selector. Without one, the defaults hold.
        fallback = DEFAULT_THRESHOLDS if all(map(_selector_of, sources)) else {}
        pools = [self._pool(source, everything, evict_after, fallback) for source in sources]
        self.current = {pool.name: pool for pool in pools}
        for resource in RESOURCES:
            everything.cluster.thresholds.set(resource, _thresholds_by_row(everything.cluster, pools, resource))
        self.refreshes.announce()

    def _pool(self, source: NodeScoreObject, everything: Nodes, evict_after: float, fallback: dict[str, float]) -> Pool:
        text, profile_name = _selector_of(source), (source.metadata.annotations or {}).get(PROFILE, "").strip()
        profile, problem = self._placer.profile_named(profile_name or None), ""
        selected = np.zeros(len(everything), bool)
        try:
            selector = parse_selector(text)
        except ValueError as error:
            problem = f"{NODE_SELECTOR}: {error}"
        else:
            if profile is None:
                problem = f"{PROFILE}: there is no profile named {profile_name!r}"
            selected = everything.derive(("pool", text), lambda node: selects(selector, node.labels)) > 0

        nodes = everything.subset(selected)
        thresholds = fallback | _own_thresholds(source)
        flagged = {
            resource: self._flag(source, nodes, resource, threshold, evict_after)
            for resource, threshold in thresholds.items()
        }
        saturated = self._saturated(source, nodes, thresholds[CPU], evict_after) if CPU in thresholds else []
        return Pool(source, profile, nodes.names(), bool(text), thresholds, flagged, saturated, problem)

    def _saturated(self, source: NodeScoreObject, nodes: Nodes, threshold: float, evict_after: float) -> list[str]:
        previous, hot = self.current.get(source.metadata.name), nodes.subset(above(nodes.utilization(CPU), threshold))
        if not len(hot):
            return []
        before = np.isin(hot.rows, nodes.cluster.rows.find(previous.saturated if previous else []))
        return hot.subset(before | (_lowest(hot, CPU, _SATURATION_SHARE * evict_after) >= SATURATED)).names()

    def _flag(
        self, source: NodeScoreObject, nodes: Nodes, resource: str, threshold: float, evict_after: float
    ) -> dict[str, float]:
        # After a restart, the stored status says which nodes were flagged, unless they could have cooled since.
        status, previous = source.status, self.current.get(source.metadata.name)
        age = abs(nodes.now - status.update_time.timestamp()) if status.update_time else np.inf
        stored = status.node_need_evict if age <= nodes.cluster.load.stale_after + _WRITE_LAG else NeedEvict()
        before = stored.cpu if resource == CPU else stored.mem
        if previous and previous.source.metadata.uid == source.metadata.uid:
            before = previous.flagged.get(resource, {})
        warm = nodes.subset(above(nodes.utilization(resource), threshold - HYSTERESIS))
        if not len(warm):
            return {}
        was_flagged = np.isin(warm.rows, nodes.cluster.rows.find(list(before)))
        hot = warm.subset(was_flagged | above(_lowest(warm, resource, evict_after), threshold))
        return dict(zip(hot.names(), hot.utilization(resource).round(4).tolist(), strict=True))


def _thresholds_by_row(cluster: Cluster, pools: Iterable[Pool], resource: str) -> FloatArray:
    """A pool's threshold beats that of an object with no selector. Among equals the highest holds. NaN without any."""
    of_pools, of_all_nodes = (cluster.rows.column(fill=np.nan).values for _ in range(2))
    for pool in pools:
        if threshold := _own_thresholds(pool.source).get(resource):
            highest, rows = of_pools if pool.has_selector else of_all_nodes, cluster.rows.find(pool.names)
            highest[rows] = np.fmax(highest[rows], threshold)
    return np.where(np.isnan(of_pools), of_all_nodes, of_pools)


def status_of(pool: Pool, cluster: Cluster, reference_requests: wire.Quantities) -> NodeScoreStatus:
    nodes = Nodes.named(cluster, pool.names)
    nodes = nodes.subset(nodes.fresh())
    if pool.profile is None or not len(nodes):
        return NodeScoreStatus()
    names = nodes.names()

    weights = {resource: spec.weight if spec else 1 for resource, spec in _resource_specs(pool.source)}
    # Use can pass allocatable, and a node that reports no size has no share: neither has anything free.
    free = sum(
        weight * np.fmax(1 - nodes.utilization(resource, _FREE_SHARE_WINDOW), 0) for resource, weight in weights.items()
    )

    container = wire.Container(resources=wire.Resources(reference_requests, reference_requests))
    reference = pod_record(wire.PodObject(wire.Metadata(name="reference-pod"), wire.PodSpec([container])))
    nodes.incoming = pool.profile.estimate(reference)

    return NodeScoreStatus(
        resource_node_score=_by_name(names, 100 * free / sum(weights.values())),
        scheduler_node_score=_by_name(names, pool.profile.score(reference, nodes).total),
        node_need_evict=NeedEvict(*(pool.flagged[name] if spec else {} for name, spec in _resource_specs(pool.source))),
        update_time=datetime.fromtimestamp(int(nodes.now - nodes.sample_age().max()), UTC),
    )


def _selector_of(source: NodeScoreObject) -> str:
    return (source.metadata.annotations or {}).get(NODE_SELECTOR, "").strip()


def _own_thresholds(source: NodeScoreObject) -> dict[str, float]:
    return {resource: spec.evict_threshold for resource, spec in _resource_specs(source) if spec}


def _resource_specs(source: NodeScoreObject) -> Iterable[tuple[str, ResourceSpec | None]]:
    return (CPU, source.spec.cpu), (MEMORY, source.spec.mem)


def _by_name(names: list[str], scores: FloatArray | float) -> dict[str, int]:
    return dict(zip(names, round_half_up(scores).astype(int).tolist(), strict=True))


def _lowest(nodes: Nodes, resource: str, seconds: float) -> FloatArray:
    """The lowest share of allocatable in the last `seconds`; NaN unless that whole time is known."""
    load = nodes.cluster.load
    stats = load.snapshot.signals.get(resource)
    if stats is None or stats.samples is None:
        return np.full(len(nodes), np.nan)
    lowest = stats.samples.lowest(seconds, nodes.take(load.position))
    return share(lowest * nodes.capacity(resource), nodes.allocatable(resource), otherwise=np.nan)
