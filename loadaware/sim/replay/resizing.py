"""The same scenario on more or fewer nodes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import IntArray
from loadaware.base.errors import ConfigError
from loadaware.sim.replay.scenario import NO_NODE, Scenario


def fewer_nodes(scenario: Scenario, count: int) -> Scenario:
    """Each pool keeps its share of the nodes, and gives them up from its largest zone."""
    if count > scenario.nodes:
        raise ConfigError(f"--nodes is {count}, but the scenario has only {scenario.nodes} nodes")
    turn = np.zeros(scenario.nodes)
    for pool in np.unique(scenario.node_pool):
        nodes = np.flatnonzero(scenario.node_pool == pool)
        order = nodes[np.argsort(_earlier_equals(scenario.node_zone[nodes]), kind="stable")]
        turn[order] = np.arange(len(order)) / len(order)
    return with_nodes(scenario, np.sort(np.argsort(turn, kind="stable")[:count]))


def with_nodes(scenario: Scenario, nodes: IntArray) -> Scenario:
    """A node that is named again is copied. Pinned pods go, or are copied, with their node.

    Other pods keep their order, and lose their recorded node if it has gone.
    """
    copy = _earlier_equals(nodes)
    new_index = np.full(scenario.nodes + 1, NO_NODE)
    new_index[nodes[copy == 0]] = np.flatnonzero(copy == 0)
    pinned, moved = scenario.workload_pinned[scenario.pod_workload], new_index[scenario.pod_node]
    kept = np.flatnonzero(~pinned | (moved != NO_NODE))
    pods, pod_node = [kept], [moved[kept]]
    for index in np.flatnonzero(copy):
        pods.append(np.flatnonzero(pinned & (scenario.pod_node == nodes[index])))
        pod_node.append(np.full(len(pods[-1]), index))
    order = np.argsort(np.concatenate(pods), kind="stable")
    # The scenario may itself hold copies, whose names must not be used again.
    plus = "+" * (1 + int(np.strings.count(scenario.node_name, "+").max()))
    names = zip(scenario.node_name[nodes].tolist(), copy.tolist(), strict=True)
    return replace(
        scenario.along("nodes", nodes).along("pods", np.concatenate(pods)[order]),
        node_name=np.array([f"{name[:400]}{plus}{number}" if number else name for name, number in names]),
        pod_node=np.concatenate(pod_node)[order],
    )


def _earlier_equals(values: NDArray[Any]) -> IntArray:
    """For each value, how many before it are the same."""
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), np.intp)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
