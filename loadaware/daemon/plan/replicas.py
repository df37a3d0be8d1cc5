"""How a workload's replicas, those that run and those that are planned, limit each other."""

from collections.abc import Iterator

import numpy as np

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.base.pacing import paced
from loadaware.core.cluster import wire
from loadaware.core.cluster.matching import required_terms
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.cluster.what_if import Arrival, what_if
from loadaware.core.feasibility.check import Feasibility
from loadaware.core.scoring.profile import Profile
from loadaware.plugins.policies import workload_policy


async def current_replicas(cluster: Cluster, pod: Pod) -> list[Pod]:
    """The workload's pods that are bound or held."""
    replicas: list[Pod] = []
    async for key in paced(list(cluster.siblings) if pod.owner else ()):
        siblings = cluster.siblings.get(key)
        if siblings and next(iter(siblings.values())).workload == pod.workload:
            replicas += (sibling for sibling in siblings.values() if not sibling.terminating)
    return replicas


def limit_room(
    feasibility: Feasibility, pod: Pod, nodes: Nodes, room: FloatArray, scores: FloatArray, first: str | None
) -> FloatArray:
    """What is left of each node's room once replicas keep to their own rules. The first one goes to `first`."""
    rules, affinity = feasibility.pod_rules, pod.constraints.affinity or wire.Affinity()
    if pod.constraints.ports:
        room = np.minimum(room, 1)
    if first and required_terms(affinity.pod_affinity, pod.labels):
        with what_if(nodes.cluster, [Arrival(first, pod)]):
            after_first = feasibility.check(pod, nodes, skew=False).feasible
        room = np.where(after_first, room, np.minimum(room, nodes.rows == nodes.cluster.rows.index[first]))
    for term in required_terms(affinity.pod_anti_affinity, pod.labels):
        if rules.matches(term, pod.namespace, pod):
            domains = feasibility.topology.label(term.topology_key)
            allowed = np.where(np.arange(len(domains.numbers)) > 0, 1, np.inf)
            room = _cut_to(allowed, domains.of_row[nodes.rows], room, scores)
    # Hosts before zones: what is cut for a zone would make its hosts look full.
    for skew in sorted(rules.skews(pod), key=lambda skew: -len(skew.pods)):
        domain = skew.domains.of_row[nodes.rows]
        if skew.counts_itself:
            filled = skew.pods + np.bincount(domain, room, len(skew.pods)).astype(np.intp)
            room = _cut_to((skew.most(filled) - skew.pods).astype(float), domain, room, scores)
        else:
            room = room * (skew.pods <= skew.most(skew.pods))[domain]
    return room


def unchecked_together(profile: Profile, pod: Pod) -> Iterator[str]:
    """What may let fewer replicas fit than `limit_room` says."""
    if sum(rule.when_unsatisfiable == "DoNotSchedule" for rule in pod.constraints.spread or ()) > 1:
        yield "how several spread constraints combine"
    if pod.claims:
        yield "whether replicas can share their volumes"
    if "WorkloadPolicy" in profile.plugins and workload_policy.LABEL in pod.labels:
        yield "WorkloadPolicy quotas not met yet"


def _cut_to(allowed: FloatArray, domain: IntArray, room: FloatArray, scores: FloatArray) -> FloatArray:
    """No more than is `allowed` in each domain. Its best nodes keep their room."""
    order = np.lexsort((-scores, domain))
    domain, ordered = domain[order], room[order]
    before = np.cumsum(ordered) - ordered
    before -= before[np.searchsorted(domain, domain)]
    cut = np.empty_like(room)
    cut[order] = np.clip(allowed[domain] - before, 0, ordered)
    return cut
