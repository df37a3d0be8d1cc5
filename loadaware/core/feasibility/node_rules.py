"""Constraints that depend on the node's own object. Masks are by row."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Final

import numpy as np

from loadaware.base.arrays import BoolArray
from loadaware.core.cluster import wire
from loadaware.core.cluster.limits import MOST_RULES
from loadaware.core.cluster.matching import meets, tolerates
from loadaware.core.cluster.records import Constraints, Node
from loadaware.core.cluster.topology import Domains, Topology

_CORDON: Final = wire.Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_NOT_READY: Final = wire.Taint("node.kubernetes.io/not-ready", effect="NoSchedule")
_UNREACHABLE: Final = "node.kubernetes.io/unreachable"


def cordoned(topology: Topology, constraints: Constraints) -> BoolArray:
    domains = topology.by("cordon", lambda node: node.unschedulable or None)
    return (domains.of_row > 0) & (not tolerates(constraints.tolerations, _CORDON))


def tainted(topology: Topology, constraints: Constraints) -> BoolArray:
    tolerated = partial(tolerates, constraints.tolerations)
    return topology.by("hard taints", _hard_taints).where(lambda taints: not all(map(tolerated, taints or ())))


def selected(topology: Topology, constraints: Constraints) -> BoolArray:
    """By the pod's node selector and its required node affinity."""
    wanted = (wire.Requirement(key, "In", [value]) for key, value in (constraints.node_selector or {}).items())
    affinity = constraints.affinity.node_affinity if constraints.affinity else None
    return _meeting(topology, wanted) & matching(topology, affinity.required if affinity else None)


def selected_within_limit(topology: Topology, several: Iterable[Constraints]) -> Iterator[BoolArray | None]:
    """`selected` for other tenants' pods, with no more work in all than one pod may ask. None for one past that."""
    left = MOST_RULES
    for constraints in several:
        affinity = constraints.affinity.node_affinity if constraints.affinity else None
        terms = (affinity.required.node_selector_terms if affinity and affinity.required else None) or ()
        rules = len(constraints.node_selector or ())
        rules += sum(len(term.match_expressions or ()) + len(term.match_fields or ()) for term in terms)
        if rules > left:
            yield None
        else:
            left -= rules
            yield selected(topology, constraints)


def matching(topology: Topology, selector: wire.NodeSelector | None) -> BoolArray:
    if selector is None:
        return _meeting(topology, ())
    found = ~_meeting(topology, ())
    for term in selector.node_selector_terms or ():
        if term.match_expressions or term.match_fields:
            found |= _meeting(topology, term.match_expressions or (), term.match_fields or ())
    return found


def _meeting(
    topology: Topology, of_labels: Iterable[wire.Requirement], of_name: Sequence[wire.Requirement] = ()
) -> BoolArray:
    names = topology.by("name", lambda node: node.name)
    found = names.of_row > 0
    for requirement in of_labels:
        found &= _rows_meeting(topology.label(requirement.key), requirement)
    for requirement in of_name:
        found &= _rows_meeting(names, requirement)
    return found


def _rows_meeting(domains: Domains, requirement: wire.Requirement) -> BoolArray:
    if requirement.operator not in ("In", "NotIn"):
        return domains.where(partial(meets, requirement))
    # Host names make as many domains as nodes, so the values are looked up instead.
    listed = np.zeros(len(domains.numbers), bool)
    listed[[domains.numbers[value] for value in requirement.values or () if value in domains.numbers]] = True
    return listed.take(domains.of_row) ^ (requirement.operator == "NotIn")


def _hard_taints(node: Node) -> tuple[wire.Taint, ...] | None:
    taints = tuple(taint for taint in node.taints if taint.effect != "PreferNoSchedule")
    # The scheduler goes by taints alone, and the node controller is about to add this one.
    if not node.ready and not any(taint.key in (_NOT_READY.key, _UNREACHABLE) for taint in taints):
        taints += (_NOT_READY,)
    return taints or None
