"""Slim records of pods and nodes. Parts that replicas have in common are shared between their records."""

import sys
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Final
from urllib.parse import quote

import msgspec

from loadaware.core.cluster import limits, wire
from loadaware.core.cluster.demand import Amounts, Demand, demand_of, parse_amounts
from loadaware.core.cluster.limits import LONGEST_NAME, TooLarge, at_most
from loadaware.core.cluster.sharing import Shared, SharedMapping
from loadaware.core.cluster.startup import probe_allowance
from loadaware.core.cluster.workload import history_key_of, workload_of

DEFAULT_SCHEDULER: Final = "default-scheduler"
ANY_ADDRESS: Final = "0.0.0.0"

# Of nodes and bound pods we keep only the annotations that we read. All would cost more than the rest of a record.
_KEPT_ANNOTATIONS: Final = (
    "loadaware.io/",
    "scheduling.koordinator.sh/",
    "descheduler.alpha.kubernetes.io/",
    "karpenter.sh/do-not-",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "controller.kubernetes.io/pod-deletion-cost",
    "kubernetes.io/config.mirror",
    "kubernetes.io/config.source",
    "scheduling.k8s.io/group-name",
    "gang.scheduling.koordinator.sh/name",
    "kueue.x-k8s.io/pod-group-name",
)
# Bytes. A smaller image is pulled in seconds, which is no reason to choose a node.
_LARGE_IMAGE: Final = 500_000_000
_LONGEST_IMAGE_NAME: Final = 512
_NO_STATUS: Final = wire.PodStatus()


class Owner(msgspec.Struct, frozen=True, weakref=True):
    kind: str
    name: str
    uid: str


class Constraints(wire.Wire, gc=True, weakref=True):
    """Everything besides requests that limits where a pod can run."""

    node_selector: dict[str, str] | None = None
    affinity: wire.Affinity | None = None
    tolerations: list[wire.Toleration] | None = None
    spread: list[wire.SpreadConstraint] | None = None
    resource_claims: bool = False
    ports: list[wire.Port] | None = None
    inline_disks: bool = False
    # The names of hostPath volumes, and of emptyDirs that are not in memory.
    local_volumes: list[str] | None = None


class Pod(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """Times are Unix seconds, and 0 for what has not happened."""

    uid: str
    namespace: str
    name: str
    demand: Demand
    # "namespace/Kind/name", the same across a Deployment's rollouts and a CronJob's runs.
    workload: str
    # Whose history predicts this pod, in the same form. Usually it is the workload.
    history_key: str
    owner: Owner | None = None
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    constraints: Constraints = msgspec.field(default_factory=Constraints)
    # "namespace/name" of each PersistentVolumeClaim. They differ between replicas, so they are not in `constraints`.
    claims: tuple[str, ...] = ()
    # Only until the pod is bound.
    images: tuple[str, ...] = ()
    scheduler_name: str = DEFAULT_SCHEDULER
    node_name: str = ""
    priority: int = 0
    priority_class: str = ""
    preempts: bool = True
    phase: str = "Pending"
    ready: bool = False
    gated: bool = False
    # The gang of Kubernetes' own that the pod is in: `spec.schedulingGroup`, or `spec.workloadRef` in 1.35.
    scheduling_group: str = ""
    # Where the pod has preempted others, and waits for them to leave.
    nominated_node: str = ""
    terminating: bool = False
    # Why the scheduler last gave up on the pod, if it has.
    refusal: str = ""
    created_at: float = 0.0
    scheduled_at: float = 0.0
    started_at: float = 0.0
    # How many seconds its probes give it to start.
    probe_allowance: int = 0
    # Why this record holds only part of the pod. Such a pod counts on its node, but is neither placed nor moved by us.
    incomplete: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        """On the API server."""
        return f"/api/v1/namespaces/{quote(self.namespace, safe='')}/pods/{quote(self.name, safe='')}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def of_daemon_set(self) -> bool:
        return self.owner is not None and self.owner.kind == "DaemonSet"

    @property
    def sibling_key(self) -> str:
        """The same for the pods of one controller, and for ownerless pods with the same namespace and labels."""
        return self.owner.uid if self.owner else f"{self.namespace}/{sorted(self.labels.items())}"


class Node(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    name: str
    capacity: Amounts
    allocatable: Amounts
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    addresses: tuple[str, ...] = ()
    # Sizes in bytes, by each of an image's names.
    large_images: Mapping[str, int] = {}
    taints: tuple[wire.Taint, ...] = ()
    unschedulable: bool = False
    ready: bool = True
    provider_id: str = ""
    # 0 if unknown.
    created_at: float = 0.0


def pod_record(raw: wire.PodObject) -> Pod:
    """Raises ValueError for a quantity that Kubernetes would refuse."""
    metadata, spec, status = raw.metadata, raw.spec, raw.status or _NO_STATUS
    namespace = sys.intern(metadata.namespace or "default")
    annotations: Mapping[str, str] = {}
    try:
        given = metadata.annotations or {}
        annotations = given if not spec.node_name and limits.annotations_fit(given) else _kept(given)
        constraints = _constraints(spec)
        claims = _claims(namespace, metadata.name, spec.volumes) if spec.volumes else ()
        at_most(limits.MOST_KEYS, len(metadata.labels or ()), "labels")
        excess = ""
    except TooLarge as error:
        constraints, claims, excess = Constraints(), (), str(error)
    owner = None
    for reference in metadata.owner_references or ():
        _shorten(reference)
        if reference.controller and owner is None:
            owner = _shared_owner((reference.kind, reference.name, reference.uid))
    demand = demand_of(spec, status)
    labels = _shared_labels(tuple(islice((metadata.labels or {}).items(), limits.MOST_KEYS)))
    conditions = {condition.type: condition for condition in status.conditions or ()}
    scheduled = conditions.get("PodScheduled")
    group = spec.scheduling_group or spec.workload_ref
    created_at = _seconds(metadata.creation_timestamp)
    scheduled_at = _seconds(scheduled.last_transition_time) if scheduled and scheduled.status == "True" else 0.0
    return Pod(
        uid=metadata.uid or f"{namespace}/{metadata.name}",
        namespace=namespace,
        name=metadata.name,
        demand=demand,
        workload=workload_of(metadata),
        history_key=history_key_of(metadata),
        owner=owner,
        labels=labels,
        annotations=annotations,
        constraints=constraints,
        claims=claims,
        images=() if spec.node_name else _images(spec),
        scheduler_name=sys.intern(spec.scheduler_name[:LONGEST_NAME] or DEFAULT_SCHEDULER),
        node_name=sys.intern(spec.node_name),
        priority=spec.priority or 0,
        priority_class=sys.intern(spec.priority_class_name),
        preempts=spec.preemption_policy != "Never",
        phase=sys.intern(status.phase[:LONGEST_NAME]),
        ready="Ready" in conditions and conditions["Ready"].status == "True",
        gated=bool(spec.scheduling_gates),
        scheduling_group=sys.intern((group.pod_group_name or group.name)[:LONGEST_NAME]) if group else "",
        nominated_node=sys.intern(status.nominated_node_name[:LONGEST_NAME]),
        terminating=metadata.deletion_timestamp is not None,
        refusal=_refusal(scheduled) if scheduled and scheduled.status == "False" else "",
        probe_allowance=probe_allowance(spec),
        created_at=created_at,
        scheduled_at=scheduled_at,
        started_at=(_start(status) or scheduled_at or created_at) if status.phase == "Running" else 0.0,
        incomplete=excess or demand.excess,
    )


def node_record(raw: wire.NodeObject) -> Node:
    """Raises ValueError for a node that is past our limits."""
    at_most(limits.MOST_TAINTS, len(raw.spec.taints or ()), "taints")
    at_most(limits.MOST_NODE_KEYS, len(raw.metadata.labels or ()), "labels")
    for quantities in (raw.status.capacity, raw.status.allocatable):
        at_most(limits.MOST_NODE_KEYS, len(quantities or ()), "resources")
    capacity = parse_amounts(raw.status.capacity)
    return Node(
        name=sys.intern(raw.metadata.name),
        capacity=capacity,
        allocatable=parse_amounts(raw.status.allocatable) or capacity,
        labels={sys.intern(key): sys.intern(value) for key, value in (raw.metadata.labels or {}).items()},
        annotations=_kept(raw.metadata.annotations or {}),
        addresses=tuple(entry.address for entry in islice(raw.status.addresses or (), limits.MOST_KEYS)),
        large_images=_large_images(raw.status.images or []),
        taints=tuple(raw.spec.taints or ()),
        unschedulable=raw.spec.unschedulable,
        ready=all(condition.status == "True" for condition in raw.status.conditions or () if condition.type == "Ready"),
        provider_id=raw.spec.provider_id,
        created_at=_seconds(raw.metadata.creation_timestamp),
    )


def _large_images(images: list[wire.Image]) -> dict[str, int]:
    names = (
        (name, image.size_bytes)
        for image in images
        if _LARGE_IMAGE <= image.size_bytes < 2**63
        for name in image.names or ()
    )
    return {sys.intern(name[:_LONGEST_IMAGE_NAME]): size for name, size in islice(names, limits.MOST_KEYS)}


def _images(spec: wire.PodSpec) -> tuple[str, ...]:
    """As the scheduler looks them up on a node: with the default tag."""
    containers = islice((*(spec.containers or ()), *(spec.init_containers or ())), limits.MOST_KEYS)
    names = (container.image[:_LONGEST_IMAGE_NAME] for container in containers)
    return tuple(sys.intern(name if name.rfind(":") > name.rfind("/") else f"{name}:latest") for name in names)


def _kept(annotations: dict[str, str]) -> Mapping[str, str]:
    return _shared_annotations(tuple(item for item in annotations.items() if item[0].startswith(_KEPT_ANNOTATIONS)))


def _shorten(owner: wire.OwnerReference) -> None:
    owner.kind, owner.name, owner.uid = owner.kind[:LONGEST_NAME], owner.name[:LONGEST_NAME], owner.uid[:LONGEST_NAME]


def _refusal(condition: wire.Condition) -> str:
    """The scheduler names each resource that is lacking, and ends with what became of preemption."""
    text, half = f"{condition.reason}: {condition.message}", limits.LONGEST_MESSAGE // 2
    return text if len(text) <= limits.LONGEST_MESSAGE else text[:half] + text[-half:]


@lru_cache(maxsize=1024)
def _seconds(moment: datetime | None) -> float:
    """Cached, so that records share the floats of what happened in the same second."""
    return moment.timestamp() if moment else 0.0


def _start(status: wire.PodStatus) -> float:
    starts = [
        _seconds(container.state.running.started_at)
        for container in status.container_statuses or ()
        if container.state and container.state.running
    ]
    return max(starts, default=0.0) or _seconds(status.start_time)


def _claims(namespace: str, pod_name: str, volumes: list[wire.Volume]) -> tuple[str, ...]:
    named = [volume.persistent_volume_claim.claim_name for volume in volumes if volume.persistent_volume_claim]
    generated = [f"{pod_name}-{volume.name}" for volume in volumes if volume.ephemeral]
    at_most(limits.MOST_CLAIMS, len(named) + len(generated), "volume claims")
    return tuple(f"{namespace}/{name[:LONGEST_NAME]}" for name in named + generated)


def _host_ports(spec: wire.PodSpec) -> list[wire.Port]:
    """With the API server's defaults, which a pod read from a file lacks."""
    sidecars = [container for container in spec.init_containers or () if container.restart_policy == "Always"]
    return [
        wire.Port(host_port=number, protocol=port.protocol or "TCP", host_ip=port.host_ip or ANY_ADDRESS)
        for container in (*sidecars, *(spec.containers or ()))
        for port in container.ports or ()
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    ]


def _constraints(spec: wire.PodSpec) -> Constraints:
    volumes = spec.volumes or ()
    found = Constraints(
        spec.node_selector,
        spec.affinity,
        spec.tolerations,
        spec.topology_spread_constraints,
        resource_claims=bool(spec.resource_claims),
        ports=_host_ports(spec) or None,
        inline_disks=any(volume.in_tree for volume in volumes),
        local_volumes=[volume.name for volume in volumes if volume.on_node_disk] or None,
    )
    return _shared_constraints(msgspec.json.encode(found))


@Shared
def _shared_constraints(encoded: bytes) -> Constraints:
    at_most(limits.MOST_SPEC_BYTES, len(encoded), "bytes of scheduling constraints")
    constraints = msgspec.json.decode(encoded, type=Constraints)
    limits.check_rules(constraints)
    affinity = constraints.affinity or wire.Affinity()
    by_kind = (rules for rules in (affinity.pod_affinity, affinity.pod_anti_affinity) if rules)
    terms = sum(len(rules.required or ()) + len(rules.preferred or ()) for rules in by_kind)
    at_most(limits.MOST_POD_TERMS, terms + len(constraints.spread or ()), "pod affinity terms and spread constraints")
    return constraints


@Shared
def _shared_labels(items: tuple[tuple[str, str], ...]) -> SharedMapping:
    return SharedMapping(items)


@Shared
def _shared_annotations(items: tuple[tuple[str, str], ...]) -> SharedMapping:
    at_most(limits.MOST_KEYS, len(items), "annotations that we read")
    characters = sum(len(value) for _, value in items)
    at_most(limits.MOST_ANNOTATION_CHARACTERS, characters, "characters in annotations that we read")
    return SharedMapping(items)


@Shared
def _shared_owner(reference: tuple[str, str, str]) -> Owner:
    kind, name, uid = reference
    return Owner(sys.intern(kind), name, uid or f"{kind}/{name}")
