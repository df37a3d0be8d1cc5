"""The one answer to "does it fit?": kube-scheduler's default filters, over arrays."""

from typing import Final

import numpy as np

from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.rows import BLANK_ROW
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.topology import Topology
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility import node_rules
from loadaware.core.feasibility.fit import Fit
from loadaware.core.feasibility.pod_rules import PodRules
from loadaware.core.feasibility.related import Related
from loadaware.core.feasibility.volume_rules import VolumeRules

_LISTING_SECONDS: Final = 2.0
PODS: Final = "pods"
# A scheduler that also serves other pods sends us the binds of only those that name this resource. No node has any.
BIND_MARKER: Final = "loadaware.io/bind"


class Feasibility:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.related = Related()
        self.topology = Topology(cluster)
        self.pod_rules = PodRules(cluster, self.topology, self.related)
        self._volume_rules = VolumeRules(cluster, self.topology, self.related)

    async def prepare(self, pod: Pod) -> None:
        """Begin the watches that a check of this pod needs, and give them a moment to list."""
        if self.check(pod, Nodes(self._cluster, np.empty(0, np.intp), 0.0)).unchecked:
            await self.related.until_listed(_LISTING_SECONDS)

    def check(self, pod: Pod, nodes: Nodes, *, skew: bool = True) -> Fit:
        """For a pod that is on no node. Without `skew`, `maxSkew` is left to a caller that places many replicas."""
        constraints, topology, pod_rules = pod.constraints, self.topology, self.pod_rules
        fit = Fit(nodes, np.ones(len(nodes), bool))
        fit.reject("the node is unknown", nodes.rows == BLANK_ROW)
        if pod.incomplete:
            fit.cannot_check(f"the pod's constraints ({pod.incomplete})")
        fit.reject_rows("the node is cordoned", node_rules.cordoned(topology, constraints))
        fit.reject_rows("the node is not ready, or has a taint", node_rules.tainted(topology, constraints))
        fit.reject_rows("the pod's selector or node affinity is not met", ~node_rules.selected(topology, constraints))
        pod_rules.check_host_ports(pod, fit)
        _check_requests(pod, fit)
        self._volume_rules.check(pod, fit)
        pod_rules.check_spread(pod, fit, skew=skew)
        pod_rules.check_affinity(pod, fit)
        pod_rules.check_anti_affinity(pod, fit)
        pod_rules.check_others_anti_affinity(pod, fit)
        if constraints.resource_claims:
            fit.cannot_check("resource claims")
        if pod.scheduling_group:
            fit.cannot_check(f"the rest of its scheduling group {pod.scheduling_group}")
        return fit


def _check_requests(pod: Pod, fit: Fit) -> None:
    nodes = fit.nodes
    fit.reject("the node has too many pods", nodes.pod_count() >= nodes.allocatable(PODS))
    for resource, amount in pod.demand.requests.items():
        if amount and np.count_nonzero(fit.feasible) and resource != BIND_MARKER:
            unrequested = nodes.allocatable(resource) - nodes.requested(resource)
            fit.reject(f"too little {resource} is unrequested", unrequested < amount)
