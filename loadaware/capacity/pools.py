"""Which nodes are sized together, and how a placeholder is kept on them.

A NodeScore with a selector or a maximum is a pool. The other nodes are reported by their cloud's node group.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Final, TypeVar

import numpy as np

from loadaware.base.arrays import BoolArray
from loadaware.core.cluster import wire
from loadaware.core.cluster.matching import parse_selector, selects
from loadaware.core.cluster.records import Node
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.objects import NODE_SELECTOR, NodeScoreObject

T = TypeVar("T", bound=Hashable)

MAX_NODES: Final = "loadaware.io/max-nodes"
KARPENTER_POOL: Final = "karpenter.sh/nodepool"
_NODE_GROUP_LABELS: Final = (
    KARPENTER_POOL,
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
)
_UNGROUPED: Final = "default"
# Taints that a node has while it starts, is ill or goes. They say nothing of whom the node is for.
_PASSING_TAINTS: Final = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
)
_NOT_READY: Final = "-not-ready"
_CONTROL_PLANE: Final = "node-role.kubernetes.io/control-plane"
# Each pool that another must stay out of multiplies its placeholders' affinity terms by its number of clauses.
_MOST_TERMS: Final = 64
# Kubernetes supports 5,000 nodes, and the largest clouds 65,000.
_HIGHEST_MAXIMUM: Final = 65_000


@dataclass(frozen=True)
class NodePool:
    """At one moment: `nodes` holds rows, which can change hands."""

    name: str
    nodes: Nodes
    has_selector: bool = True
    # The highest floor. Without one, the pool is only reported.
    maximum: int | None = None
    # A node is in the pool if it meets all the requirements of one term, and has no other lasting taints than these.
    terms: list[list[wire.Requirement]] = field(default_factory=list)
    taints: tuple[wire.Taint, ...] = ()
    # Why its NodeScore cannot be followed.
    problem: str = ""


def find_pools(node_scores: Iterable[NodeScoreObject], everything: Nodes) -> list[NodePool]:
    """No node is in two pools that have a maximum, so no load is paid for twice. It goes to the narrower pool."""
    selections = {source.metadata.name: _selection(source, everything) for source in node_scores}
    named = [(pool, mask) for pool, mask in selections.values() if pool.has_selector or pool.maximum is not None]
    # A pool that lies inside another comes first. Names break ties, since sizes would swap as nodes come and go.
    masks = [mask for _, mask in named]
    named.sort(key=lambda entry: (not entry[0].has_selector, -_count_wider(entry[1], masks), entry[0].name))

    pools: list[NodePool] = []
    held: list[tuple[NodePool, BoolArray]] = []
    left_over = np.ones(len(everything), bool)
    for pool, selected in named:
        if pool.maximum is None:
            members = selected
        else:
            # A pool that has no nodes now may get some, and a pool of all nodes would then overlap it.
            ahead = [(other, mask) for other, mask in held if not pool.has_selector or (mask & selected).any()]
            held.append((pool, selected))
            pool, members = _outside(pool, selected, ahead)
            pool, members = _with_taints(pool, members, everything)
        left_over &= ~members
        pools.append(replace(pool, nodes=everything.subset(members)))

    taken = {pool.name for pool in pools}
    for group, members in _grouped(everything, _node_group):
        if (members := members & left_over).any():
            # No NodeScore's name has a space in it.
            pools.append(NodePool(f"{group} (other nodes)" if group in taken else group, everything.subset(members)))
    return sorted(pools, key=lambda pool: pool.name)


def takes_pods(node: Node) -> bool:
    """Whether it is ready, and neither cordoned nor on its way in or out."""
    barring = {taint for taint in node.taints if taint.effect != "PreferNoSchedule"}
    return node.ready and not node.unschedulable and barring <= _lasting_taints(node)


def _grouped(nodes: Nodes, trait: Callable[[Node], T]) -> Iterator[tuple[T, BoolArray]]:
    """Each value of the trait, and the nodes that have it. Only nodes that have changed are looked at again."""
    # A float holds 53 bits of a hash exactly.
    hashes = nodes.derive(trait, lambda node: hash(trait(node)) % 2**53)
    for value, first in zip(*np.unique(hashes, return_index=True), strict=True):
        yield trait(nodes.cluster.nodes[nodes.cluster.rows.names[nodes.rows[first]]]), hashes == value


def _selection(source: NodeScoreObject, everything: Nodes) -> tuple[NodePool, BoolArray]:
    annotations = source.metadata.annotations or {}
    pool = NodePool(source.metadata.name, everything)
    try:
        selector = parse_selector(text := annotations.get(NODE_SELECTOR, "").strip())
    except ValueError as error:
        return replace(pool, problem=f"{NODE_SELECTOR}: {error}"), np.zeros(len(everything), bool)
    selected = everything.derive(("pool", text), lambda node: selects(selector, node.labels)) > 0
    pool = replace(pool, has_selector=bool(text), terms=[selector.match_expressions or []])
    if MAX_NODES not in annotations:
        return pool, selected
    maximum = annotations[MAX_NODES].strip()
    if maximum.isascii() and maximum.isdecimal() and len(maximum) < 10 and int(maximum) <= _HIGHEST_MAXIMUM:
        return replace(pool, maximum=int(maximum)), selected
    problem = f"{MAX_NODES}: {maximum[:20]!r} is not a whole number from 0 to {_HIGHEST_MAXIMUM}"
    # It keeps its nodes, as its placeholders do, or a wider pool would buy them again.
    return replace(pool, maximum=_HIGHEST_MAXIMUM, problem=problem), selected


def _count_wider(mask: BoolArray, masks: list[BoolArray]) -> int:
    return sum(not (mask & ~other).any() and bool((other & ~mask).any()) for other in masks)


def _outside(
    pool: NodePool, members: BoolArray, others: list[tuple[NodePool, BoolArray]]
) -> tuple[NodePool, BoolArray]:
    """A node is outside another pool if it fails any one of that pool's requirements."""
    terms = pool.terms
    for other, selected in others:
        members = members & ~selected
        failures = [opposite for requirement in other.terms[0] for opposite in _opposites(requirement)]
        terms = [term if failure in term else [*term, failure] for term, failure in product(terms, failures)]
        if not terms:
            return replace(
                pool, problem=f"{other.name} has all nodes already: give one of them {NODE_SELECTOR}"
            ), members
        if len(terms) > _MOST_TERMS:
            return replace(pool, problem=f"it overlaps too many other pools that have {MAX_NODES}"), members
    return replace(pool, terms=terms), members


def _opposites(requirement: wire.Requirement) -> list[wire.Requirement]:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if operator in ("Gt", "Lt"):
        beyond = wire.Requirement(key, "Lt" if operator == "Gt" else "Gt", values)
        return [beyond, wire.Requirement(key, "In", values), wire.Requirement(key, "DoesNotExist")]
    opposite = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}
    return [wire.Requirement(key, opposite[operator], values)]


def _with_taints(pool: NodePool, members: BoolArray, everything: Nodes) -> tuple[NodePool, BoolArray]:
    """The pool's taints are those on most of its nodes. A node with others, such as a GPU's, is left out."""
    groups = [(taints, mask & members) for taints, mask in _grouped(everything, _lasting_taints)]
    groups = [(taints, mask) for taints, mask in groups if all(taint.key != _CONTROL_PLANE for taint in taints)]
    counts = Counter[wire.Taint]()
    for taints, mask in groups:
        counts.update(dict.fromkeys(taints, int(mask.sum())))
    total = sum(int(mask.sum()) for _, mask in groups)
    # Without a selector, nobody has asked for tainted nodes, however many there are.
    enough = total // 2 + 1 if pool.has_selector else total
    common = {taint for taint, count in counts.items() if count >= enough}
    tolerated = np.zeros(len(everything), bool)
    for taints, mask in groups:
        if taints <= common:
            tolerated |= mask
    return replace(pool, taints=tuple(sorted(common, key=repr))), tolerated


def _lasting_taints(node: Node) -> frozenset[wire.Taint]:
    # Network and storage agents name their start-up taints alike: node.cilium.io/agent-not-ready, for one.
    return frozenset(
        taint
        for taint in node.taints
        if taint.effect != "PreferNoSchedule"
        and not taint.key.startswith(_PASSING_TAINTS)
        and _NOT_READY not in taint.key
    )


def _node_group(node: Node) -> str:
    return next((node.labels[label] for label in _NODE_GROUP_LABELS if node.labels.get(label)), _UNGROUPED)
