"""kosmos' WorkloadPolicy: a quota of replicas for each value of a node label."""

from collections.abc import Iterable
from functools import partial
from typing import Final, Literal, NamedTuple

import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, IntArray, share
from loadaware.base.settings import Settings
from loadaware.core.cluster import wire
from loadaware.core.cluster.limits import MOST_VALUES, at_most, check_rules
from loadaware.core.cluster.matching import selects
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.cluster.records import Node, Pod
from loadaware.core.cluster.rows import Column
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Context, Host, Plugin, Rejection

LABEL: Final = "workload-policy/kosmos.io"
# Domain numbers. The values that a policy lists follow these.
_UNLABELLED, _UNLISTED, _FIRST_LISTED = range(3)


class Allocation(wire.Wire):
    name: str
    replicas: wire.Int32 = 0


class PolicySpec(wire.Wire):
    topology_key: str
    label_selector: wire.LabelSelector
    allocation_policy: list[Allocation]
    allocation_type: Literal["Preferred", "Required", ""] = "Preferred"
    allocation_method: Literal["Balance", "Fill", ""] = "Balance"

    def __post_init__(self) -> None:
        check_rules(self.label_selector)
        at_most(MOST_VALUES, len(self.allocation_policy), "domains")


class PolicyObject(wire.Object, kw_only=True):
    spec: PolicySpec


class Args(Settings):
    # Accepted and not used: policies are read from the daemon's own cluster.
    kube_config_path: str = ""


class _Quotas(NamedTuple):
    """For each candidate: its domain, the pods counted there, and the domain's quota."""

    domain: IntArray
    placed: FloatArray
    desired: FloatArray


class WorkloadPolicy(Plugin[Args]):
    arguments = Args
    also_at = ("preFilter", "preScore", "reserve")
    needs_metrics = False
    states_preferences = True

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        self.policies = Mirror(PolicyObject, self._policy_changed, slim=True)
        self._members = context.cluster.by_label(LABEL)
        self._host: Host | None = None

    async def run(self, host: Host) -> None:
        self._host = host
        await host.watch("/apis/kosmos.io/v1alpha1/workloadpolicies", self.policies)

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        if problem := self._problem(pod):
            yield Rejection(np.ones(len(nodes), bool), problem)
        elif spec := self._spec(pod):
            domain, placed, desired = self._quotas(pod, spec, nodes)
            yield Rejection(domain == _UNLABELLED, f"the node has no label {spec.topology_key}")
            yield Rejection(domain == _UNLISTED, f"the policy does not list the node's {spec.topology_key}")
            if spec.allocation_type == "Required":
                yield Rejection(placed >= desired, f"the quota of the node's {spec.topology_key} is met")

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray | None:
        if (spec := self._spec(pod)) is None:
            return None
        _, placed, desired = self._quotas(pod, spec, nodes)
        filled = share(placed, desired, otherwise=np.inf)
        # Past a Preferred quota upstream's formulas leave the range. Such a domain should attract no more pods.
        is_open = filled < 1 if spec.allocation_type == "Required" else filled <= 1
        return np.where(is_open, np.trunc((filled if spec.allocation_method == "Fill" else 1 - filled) * 100), 0.0)

    def confine(self, pod: Pod, nodes: Nodes, best: int) -> BoolArray | None:
        """A pod that went to another domain would be counted in the wrong one until its binding shows."""
        spec = self._spec(pod)
        if spec is None or spec.allocation_type != "Required":
            return None
        domain = nodes.take(self._domains(spec))
        same: BoolArray = domain == domain[best]
        return same

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str] | None:
        if (spec := self._spec(pod)) is None:
            return None
        names = [f"{spec.topology_key}={quota.name}" for quota in spec.allocation_policy]
        return (
            f"{names[domain - _FIRST_LISTED]} has {placed:.0f} of {desired:.0f} replicas"
            if domain >= _FIRST_LISTED
            else "outside the policy"
            for domain, placed, desired in zip(*map(np.ndarray.tolist, self._quotas(pod, spec, nodes)), strict=True)
        )

    def _spec(self, pod: Pod) -> PolicySpec | None:
        policy = self.policies.items.get(_policy_key(pod))
        return policy.spec if policy else None

    def _problem(self, pod: Pod) -> str:
        key, spec = _policy_key(pod), self._spec(pod)
        if key and spec is None:
            return f"the policy {key} is missing or invalid" if self.policies.synced else "policies are not listed yet"
        if spec and not selects(spec.label_selector, pod.labels):
            return f"the pod does not match the selector of the policy {key}"
        return ""

    def _quotas(self, pod: Pod, spec: PolicySpec, nodes: Nodes) -> _Quotas:
        domains = self._domains(spec).values.astype(np.intp)
        desired = np.array([0] * _FIRST_LISTED + [quota.replicas for quota in spec.allocation_policy], float)
        rows = self.context.cluster.index.labels.rows([pod.namespace], partial(selects, spec.label_selector))
        placed = np.bincount(domains[rows], minlength=len(desired)).astype(float)
        candidates = domains[nodes.rows]
        return _Quotas(candidates, placed[candidates], desired[candidates])

    def _domains(self, spec: PolicySpec) -> Column:
        numbers = {quota.name: number for number, quota in enumerate(spec.allocation_policy, _FIRST_LISTED)}

        def number(node: Node) -> float:
            value = node.labels.get(spec.topology_key)
            return _UNLABELLED if value is None else numbers.get(value, _UNLISTED)

        return self.context.cluster.derive(("policy domains", spec.topology_key, *numbers.items()), number)

    def _policy_changed(self, key: str) -> None:
        for pod in self._members.get(key, {}).values():
            if self._host and pod.refusal and pod.uid not in self.context.cluster.row_of:
                self._host.wake(pod)


def _policy_key(pod: Pod) -> str:
    """Empty for a pod that follows no policy."""
    name = pod.labels.get(LABEL)
    return f"{pod.namespace}/{name}" if name and not pod.of_daemon_set else ""
