"""Why a node is as loaded as it is: its pods, the load that they leave unexplained, and what is to come. No I/O."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np

from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.placeholder import is_placeholder
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.usage import Usage
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.web.nodes import NodeRow, node_columns
from loadaware.eviction.report import PodRow, Report, as_in_node_score
from watcher.snapshot import CPU, MEMORY


class Amount(msgspec.Struct, rename="camel"):
    """Null for what is not known."""

    cpu_cores: float | None
    memory_bytes: int | None

    @classmethod
    def of(cls, millicores: float, size: float) -> "Amount":
        cores = round(millicores / 1000, 4) + 0.0 if math.isfinite(millicores) else None
        return cls(cores, round(size) if math.isfinite(size) else None)


class PodAccount(msgspec.Struct, rename="camel"):
    pod: str
    workload: str
    # binding, starting, running or terminating.
    stage: str
    used: Amount
    requested: Amount
    # What it is expected to add to the node's newest sample.
    expected: Amount
    eviction: PodRow | None


class NodeAccount(msgspec.Struct, rename="camel"):
    node: NodeRow
    summary: str
    used: Amount
    # The heaviest first.
    pods: list[PodAccount]
    unexplained: Amount
    expected: Amount
    # Load that the newest sample still shows, of pods that have gone.
    departed: Amount
    # By "cpu" and "mem": the share of allocatable above which the node is hot.
    thresholds: dict[str, float]
    eviction: str
    notes: list[str]


def node_account(
    cluster: Cluster, pools: Pools, report: Report, name: str, usage: Mapping[str, Usage], notes: list[str]
) -> NodeAccount:
    nodes = Nodes.named(cluster, [name])
    row, node = nodes.rows.item(0), NodeRow(*(column[0] for column in node_columns(pools, nodes)))
    allocatable = np.array([nodes.allocatable(resource).item(0) for resource in RESOURCES])
    shares = np.array([nodes.utilization(resource).item(0) for resource in RESOURCES])
    pods = [pod for pod in cluster.pods_on_node(name) if not is_placeholder(pod)]
    use = np.array([usage.get(pod.key, Usage(math.nan, math.nan)) for pod in pods]).reshape(-1, 2)
    held = {key: cluster.holds.counted(hold)[:, 0] for key, hold in cluster.holds.by_key.items() if hold.row == row}
    arriving, departed = (
        sum((clip(amounts, 0) for amounts in held.values()), np.zeros(2)) for clip in (np.maximum, np.minimum)
    )

    unmeasured = sum(bool(pod.started_at) and pod.key not in usage for pod in pods)
    if unmeasured and usage:
        notes = [*notes, f"No use is known of {unmeasured} running pods, so theirs counts as unexplained."]
    unexplained = np.maximum(shares * allocatable - np.nansum(use, axis=0) + departed, 0)
    if unmeasured and not usage:
        unexplained[:] = math.nan

    plan = next((planned for planned in report.nodes if planned.name == name), None)
    verdicts = {verdict.pod: verdict for verdict in plan.pods} if plan else {}
    # A node is judged by the resource that it is shortest of.
    tight = int(np.nan_to_num(shares).argmax())
    accounts = [
        _pod_account(
            cluster, pods[index], use[index].tolist(), held.get(pods[index].uid, np.zeros(2)).tolist(), verdicts
        )
        for index in np.argsort(-np.nan_to_num(use[:, tight], nan=-1), kind="stable").tolist()
    ]
    rest = unexplained[tight] / allocatable[tight] if allocatable[tight] else math.nan
    return NodeAccount(
        node=node,
        summary=_summary(node, RESOURCES[tight], accounts, rest),
        used=Amount.of(*(shares * allocatable).tolist()),
        pods=accounts,
        unexplained=Amount.of(*unexplained.tolist()),
        expected=Amount.of(*arriving.tolist()),
        departed=Amount.of(*(-departed).tolist()),
        thresholds=as_in_node_score({resource: nodes.threshold(resource).item(0) for resource in RESOURCES}),
        eviction=report.about(name)
        if node.state == "fresh"
        else "Nothing is evicted from a node without fresh metrics.",
        notes=notes,
    )


def _pod_account(
    cluster: Cluster, pod: Pod, use: list[float], held: list[float], verdicts: Mapping[str, PodRow]
) -> PodAccount:
    stage = "running" if pod.started_at else "binding" if pod.uid in cluster.decided_at else "starting"
    requests = Amount.of(*(pod.demand.requests.get(resource, 0.0) for resource in RESOURCES))
    stage = "terminating" if pod.terminating else stage
    return PodAccount(pod.key, pod.workload, stage, Amount.of(*use), requests, Amount.of(*held), verdicts.get(pod.key))


def _summary(node: NodeRow, resource: str, pods: list[PodAccount], unexplained: float) -> str:
    if node.cpu is None or node.mem is None:
        return "Cannot tell: the metrics source has no sample of this node."
    load = f"CPU {node.cpu:.0%} and memory {node.mem:.0%}"
    if node.state != "fresh":
        return f"Cannot tell: the newest sample is {abs(node.sample_age or 0):.0f}s old. It showed {load}."
    sentences = [f"{load} are in use, where pods request {node.cpu_requested:.0%} and {node.mem_requested:.0%}."]
    if pods and resource == CPU and (cores := pods[0].used.cpu_cores):
        sentences.append(
            f"{pods[0].pod} uses most: {cores:.3g} cores for a request of {pods[0].requested.cpu_cores:.3g}."
        )
    elif pods and resource == MEMORY and (size := pods[0].used.memory_bytes):
        asked = (pods[0].requested.memory_bytes or 0) / 2**20
        sentences.append(f"{pods[0].pod} uses most: {size / 2**20:,.0f} MiB for a request of {asked:,.0f} MiB.")
    if unexplained >= 0.1:
        sentences.append(f"No pod explains {unexplained:.0%} of the node's {'CPU' if resource == CPU else resource}.")
    return " ".join(sentences)
