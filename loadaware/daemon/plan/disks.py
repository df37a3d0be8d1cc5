"""Where a StatefulSet's replicas can run. Each has claims of its own, so each may be tied to another zone or node."""

from collections.abc import Collection
from typing import Final, NamedTuple, Self

import msgspec
import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, IntArray
from loadaware.config.workloads import ClaimTemplate, StatefulSet
from loadaware.core.cluster import wire
from loadaware.core.cluster.demand import parse_amounts
from loadaware.core.cluster.records import Pod
from loadaware.core.feasibility import node_rules
from loadaware.core.feasibility.check import Feasibility
from loadaware.core.feasibility.fit import Fit
from loadaware.core.feasibility.related import VolumeAffinity
from loadaware.daemon.plan.admission import Admission
from loadaware.daemon.plan.model import PlanError

# Each replica is checked by itself, while the extender waits.
_MOST_REPLICAS: Final = 1000
_DEFAULT_CLASS: Final = "storageclass.kubernetes.io/is-default-class"
_NO_PROVISIONER: Final = "kubernetes.io/no-provisioner"


class _TopologyLabel(wire.Wire):
    key: str
    values: list[str]


class _TopologyTerm(wire.Wire):
    match_label_expressions: list[_TopologyLabel]

    def as_node_term(self) -> wire.NodeTerm:
        return wire.NodeTerm([wire.Requirement(rule.key, "In", rule.values) for rule in self.match_label_expressions])


class _StorageClass(wire.Object):
    provisioner: str = ""
    allowed_topologies: list[_TopologyTerm] | None = None


class _VolumeSpec(wire.Wire):
    storage_class_name: str = ""
    capacity: wire.Quantities | None = None
    node_affinity: VolumeAffinity = msgspec.field(default_factory=VolumeAffinity)


class _VolumeStatus(wire.Wire):
    phase: str = ""


class _Volume(wire.Object):
    spec: _VolumeSpec = msgspec.field(default_factory=_VolumeSpec)
    status: _VolumeStatus = msgspec.field(default_factory=_VolumeStatus)


class _Source(NamedTuple):
    """Where a claim that is not bound yet can get a disk: a free volume, or a provisioner that has no name."""

    name: str
    nodes: wire.NodeSelector | None


class Disks:
    def __init__(
        self, feasibility: Feasibility, pod: Pod, replicas: list[str], sources: dict[str, list[_Source]], ordered: bool
    ) -> None:
        """`replicas` are the names of the pods to come. `sources` are by claim template."""
        self._feasibility, self._pod, self._replicas = feasibility, pod, replicas
        self._sources, self._ordered = sources, ordered
        # Masks over the plan's nodes. By replica: where its bound disks allow it, and the templates of its others.
        self._needs: list[tuple[BoolArray, list[str]]] = []
        # By template, then source.
        self._reach: dict[str, BoolArray] = {}

    @classmethod
    async def read(
        cls,
        feasibility: Feasibility,
        admission: Admission,
        pod: Pod,
        spec: StatefulSet,
        wanted: int,
        running: Collection[str],
    ) -> Self:
        if wanted > _MOST_REPLICAS:
            raise PlanError(f"a StatefulSet with volumeClaimTemplates can be planned up to {_MOST_REPLICAS:,} replicas")
        await feasibility.prepare(msgspec.structs.replace(pod, claims=(pod.key,)))
        names = (f"{pod.name}-{spec.ordinals.start + index}" for index in range(wanted))
        sources = {claim.metadata.name: await _sources(admission, claim) for claim in spec.volume_claim_templates}
        ordered = spec.pod_management_policy != "Parallel"
        return cls(feasibility, pod, [name for name in names if name not in running], sources, ordered)

    def check(self, fit: Fit) -> BoolArray:
        """Rejects the nodes that no replica can use. Gives those that the next one can."""
        nodes, feasibility = fit.nodes, self._feasibility
        for template, sources in self._sources.items():
            masks = [node_rules.matching(feasibility.topology, source.nodes).take(nodes.rows) for source in sources]
            self._reach[template] = np.array(masks, bool).reshape(len(sources), len(nodes))
        reachable = {template: reach.any(axis=0) for template, reach in self._reach.items()}
        usable = []
        for replica in self._replicas:
            claims = {template: f"{self._pod.namespace}/{template}-{replica}" for template in self._sources}
            unbound = [template for template, claim in claims.items() if not self._is_bound(claim)]
            bound = tuple(claim for template, claim in claims.items() if template not in unbound)
            own = feasibility.check(msgspec.structs.replace(self._pod, claims=bound), nodes, skew=False)
            self._needs.append((own.feasible, unbound))
            usable.append(np.all([own.feasible, *(reachable[template] for template in unbound)], axis=0))
        if usable:
            fit.reject("no replica's disks can be used there", ~np.any(usable, axis=0))
        return usable[0] if usable else fit.feasible

    def fill(self, room: FloatArray) -> FloatArray:
        """How many replicas each node gets when, by ordinal, each takes the most room that its disks allow."""
        left = room.copy()
        # By template and node: how many sources reach it.
        free = {template: reach.sum(axis=0) for template, reach in self._reach.items()}
        for allowed, unbound in self._needs:
            options = left * np.all([allowed, *(free[template] > 0 for template in unbound)], axis=0)
            if options.any():
                left[node := options.argmax()] -= 1
                for template in unbound:
                    self._take_source(template, node, free)
            elif self._ordered:
                # The controller creates no further pod until this one is ready.
                break
        return room - left

    def _take_source(self, template: str, node: np.intp, free: dict[str, IntArray]) -> None:
        """A volume serves one claim, of whichever template. A provisioner never runs out."""
        source = self._sources[template][self._reach[template][:, node].argmax()]
        for other, sources in self._sources.items() if source.name else ():
            if source in sources:
                reach = self._reach[other][sources.index(source)]
                free[other] -= reach
                reach[:] = False

    def _is_bound(self, claim_name: str) -> bool:
        claim = self._feasibility.related.claims.items.get(claim_name)
        return bool(claim and claim.spec.volume_name)


async def _sources(admission: Admission, claim: ClaimTemplate) -> list[_Source]:
    classes = await admission.read("/apis/storage.k8s.io/v1/storageclasses", _StorageClass)
    if classes is None:
        return [_Source("", None)]
    name = claim.spec.storage_class_name
    if name is None:
        defaults = [found for found in classes if (found.metadata.annotations or {}).get(_DEFAULT_CLASS) == "true"]
        defaults.sort(key=lambda found: str(found.metadata.creation_timestamp))
        name = defaults[-1].metadata.name if defaults else ""
    for found in classes:
        if found.metadata.name == name and found.provisioner != _NO_PROVISIONER:
            terms = [term.as_node_term() for term in found.allowed_topologies or ()]
            return [_Source("", wire.NodeSelector(terms) if terms else None)]
    size = parse_amounts(claim.spec.resources.requests).get("storage", 0)
    return [
        _Source(volume.metadata.name, volume.spec.node_affinity.required)
        for volume in await admission.read("/api/v1/persistentvolumes", _Volume) or ()
        if volume.spec.storage_class_name == name and volume.status.phase == "Available"
        if parse_amounts(volume.spec.capacity).get("storage", 0) >= size
    ]
