"""A run as CSV files, so that it can be checked with no code of ours. They hold only numbers."""

from collections.abc import Iterable

from loadaware.sim.replay.figures import Outcome
from loadaware.sim.replay.scenario import NO_NODE, Scenario


def placements_log(outcome: Outcome) -> str:
    return _csv("pod,node", enumerate(outcome.placements.tolist()))


def stays_log(scenario: Scenario, outcome: Outcome) -> str:
    """The DaemonSet pods of added nodes are left out, since the scenario does not have them."""
    pinned = scenario.workload_pinned[scenario.pod_workload]
    ran = (stay for stay in outcome.stays if stay.node != NO_NODE and stay.start < stay.end)
    own = [stay for stay in ran if not pinned[stay.pod] or stay.node < scenario.nodes]
    return _csv("pod,node,start,end", sorted(own, key=lambda stay: (stay.pod, stay.start)))


def node_log(scenario: Scenario, outcome: Outcome) -> str:
    cpu, mem = scenario.node_cpu.tolist(), scenario.node_mem.tolist()
    rows = ((node, cpu[like], mem[like], start, end) for node, (like, start, end) in enumerate(outcome.nodes))
    return _csv("node,cpu,mem,start,end", rows)


def _csv(header: str, rows: Iterable[Iterable[float]]) -> str:
    return "\n".join([header, *(",".join(map(str, row)) for row in rows), ""])
