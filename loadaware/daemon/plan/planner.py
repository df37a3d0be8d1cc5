"""Filter, sample, predict, score, assign: clusternet's cycle, with nodes or groups of nodes for its clusters."""

from collections.abc import Mapping
from typing import Any, Final

import msgspec
import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import BoolArray, IntArray, round_half_up, share
from loadaware.base.errors import nearest
from loadaware.base.pacing import paced
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility import node_rules
from loadaware.core.feasibility.fit import Fit
from loadaware.core.scoring.explain import PodEstimate, rejections
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.plugin import Division
from loadaware.core.scoring.profile import Profile
from loadaware.core.scoring.sampling import Sampler
from loadaware.daemon.plan import hooks, replicas
from loadaware.daemon.plan.disks import Disks
from loadaware.daemon.plan.model import GroupPlan, Plan, PlanError, PlanRequest
from loadaware.plugins.policies import coscheduling_groups

UNLABELLED: Final = "<none>"
_NOT_SAMPLED: Final = "not sampled"
_MOST_SUGGESTED: Final = 50


class _Groups:
    def __init__(self, nodes: Nodes, label: str | None) -> None:
        values, known = nodes.names(), nodes.cluster.nodes
        if not values:
            raise PlanError("the cluster has no nodes")
        if label:
            values = [known[name].labels.get(label, UNLABELLED) for name in values]
            if set(values) == {UNLABELLED}:
                labels = sorted({key for node in known.values() for key in node.labels})
                raise PlanError(f"no node has the label {label}{nearest(label, labels[:_MOST_SUGGESTED])}")
        self.names = sorted(set(values))
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self.of_node: IntArray = np.array([self._numbers[value] for value in values], np.intp)

    def sums(self, by_node: NDArray[Any]) -> IntArray:
        return np.bincount(self.of_node, by_node).astype(np.intp)

    def weights(self, by_name: Mapping[str, int]) -> IntArray:
        for name in by_name:
            if name not in self._numbers:
                raise PlanError(f"weights: there is no group {name}{nearest(name, self.names[:_MOST_SUGGESTED])}")
        return np.array([by_name.get(name, 0) for name in self.names], np.intp)


async def make_plan(
    placer: Placer,
    profile: Profile,
    pod: Pod,
    asked: PlanRequest,
    sampler: Sampler,
    tolerated_percent: int,
    *,
    most_added: float = np.inf,
    disks: Disks | None = None,
) -> Plan:
    """Holds nothing. Once the replicas are counted, all figures are of one moment."""
    await placer.feasibility.prepare(pod)
    running = await replicas.current_replicas(placer.cluster, pod)
    rows, row_of = placer.cluster.rows, placer.cluster.row_of
    running_on = np.array([row_of[replica.uid] for replica in running if replica.uid in row_of], np.intp)
    nodes = placer.view(pod, profile)
    current = np.bincount(running_on, minlength=len(rows.names))[nodes.rows]
    groups = _Groups(nodes, asked.by)
    weights = None if asked.weights is None else groups.weights(asked.weights)
    first_fit = placer.feasibility.check(pod, nodes, skew=False)
    for_next = disks.check(first_fit) if disks else first_fit.feasible
    reasons, first = _reasons_and_pick(placer, profile, pod, first_fit, for_next)
    wanted = _eligible_nodes(placer, pod) if asked.replicas is None else asked.replicas
    feasible: BoolArray = reasons == ""
    notes = []

    candidates = groups.sums(feasible) > 0
    # Static weights name their groups, and those are all looked at.
    sampled = sampler.sample(candidates, profile.spec.percentage_to_score if weights is None else 100)
    if sampled.sum() < candidates.sum():
        notes.append(f"percentageOfClustersToScore: looked at {sampled.sum()} of {candidates.sum()} candidates")
    chosen = feasible & sampled[groups.of_node]

    room, scores = np.zeros(len(nodes)), np.zeros(len(nodes))
    room[chosen] = hooks.predict(profile, placer.context, pod, nodes.subset(chosen))
    unpredicted = np.isnan(room)
    failed = sampled & (groups.sums(unpredicted) == groups.sums(chosen))
    if weights is None and wanted > current.sum():
        _check_tolerance(int(failed.sum()), int(sampled.sum()), tolerated_percent)
    if unpredicted.any():
        notes.append(f"nodes whose room cannot be predicted count as full: {unpredicted.sum()}")
    room[unpredicted] = 0
    if pod.of_daemon_set:
        room = np.minimum(room, current == 0)
    scores[chosen] = profile.score(pod, nodes.subset(chosen)).total
    is_first = nodes.rows == rows.index.get(first or "")
    room = replicas.limit_room(placer.feasibility, pod, nodes, room, np.where(is_first, np.inf, scores), first)
    room = disks.fill(room) if disks else room
    if unchecked := [*first_fit.unchecked, *replicas.unchecked_together(profile, pod)]:
        notes.append(f"fewer may fit, because a plan does not check {', '.join(unchecked)}")

    mean_score = share(np.bincount(groups.of_node, scores).astype(float), groups.sums(chosen).astype(float))
    order = np.lexsort((-mean_score, -groups.sums(is_first), ~sampled))
    division = Division(
        int(min(wanted, current.sum() + most_added)),
        tuple(groups.names[number] for number in order.tolist()),
        groups.sums(current)[order],
        groups.sums(room)[order],
        None if weights is None else weights[order],
    )
    assigner, assigned = hooks.assign(profile, placer.context, pod, division)
    excess = np.maximum(assigned - division.current - division.room, 0)
    fit = int((assigned - excess).sum())

    first_node = np.unique(groups.of_node, return_index=True)[1]
    rejected = np.where(candidates, _NOT_SAMPLED, reasons[first_node])
    rejected[sampled] = None
    columns = (
        *(groups.sums(by_node)[order] for by_node in (np.ones(len(nodes)), feasible, unpredicted)),
        round_half_up(mean_score).astype(int)[order],
        *(division.current, division.room, assigned, excess, rejected[order]),
    )
    listed = [row async for row in paced(map(GroupPlan, division.groups, *(column.tolist() for column in columns)))]
    estimate = PodEstimate.of(nodes.incoming)
    return Plan(profile.name, assigner, estimate, wanted, fit, wanted - fit, listed, notes, first)


def _eligible_nodes(placer: Placer, pod: Pod) -> int:
    topology, rules = placer.feasibility.topology, pod.constraints
    return int(np.count_nonzero(node_rules.selected(topology, rules) & ~node_rules.tainted(topology, rules)))


def _reasons_and_pick(
    placer: Placer, profile: Profile, pod: Pod, fit: Fit, for_next: BoolArray
) -> tuple[NDArray[Any], str | None]:
    """For each node, why it takes no replica, or "" if it may. Then the node that the next replica would get."""
    # A group that is only planned has no members yet, and would be refused for that.
    labels = {key: value for key, value in pod.labels.items() if key not in coscheduling_groups.LABELS}
    alone, offered = msgspec.structs.replace(pod, labels=labels), fit.nodes.subset(fit.feasible)
    # `fit` ignores maxSkew: a domain that is too crowded for the next replica may take a later one.
    verdict = placer.verdict(alone, profile, offered)
    reasons = rejections(fit, verdict)
    if verdict.last_resort:
        reasons[reasons == ""] = "admitted only as a last resort"
    return reasons, placer.pick(alone, profile, fit.nodes.subset(for_next)).node


def _check_tolerance(failed: int, candidates: int, percent: int) -> None:
    if failed > candidates * percent // 100:
        raise PlanError(
            f"room cannot be predicted for {failed} of {candidates} candidates, and percentageOfClustersToTolerate "
            f"allows {percent}%. Predictor needs fresh load data (see `loadaware doctor`), or fallBackToRequests"
        )
