"""The parts of Kubernetes objects that we read, as they are on the wire. Other fields are skipped unparsed."""

from datetime import datetime
from typing import Annotated

import msgspec

Quantities = dict[str, str | int | float]
# As in Go. JSON allows integers that no float can hold.
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


class Wire(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Base of every decoded object. Collections are optional because Go and YAML both write `null` for empty."""


class OwnerReference(Wire):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[OwnerReference] | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Object(Wire):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class Requirement(Wire):
    key: str
    operator: str
    values: list[str] | None = None


class LabelSelector(Wire):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Requirement] | None = None


class NodeTerm(Wire):
    match_expressions: list[Requirement] | None = None
    match_fields: list[Requirement] | None = None


class NodeSelector(Wire):
    node_selector_terms: list[NodeTerm] | None = None


class NodePreference(Wire):
    weight: Int32
    preference: NodeTerm


class NodeAffinity(Wire):
    required: NodeSelector | None = msgspec.field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: list[NodePreference] | None = msgspec.field(
        default=None, name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] | None = None
    mismatch_label_keys: list[str] | None = None


class PodPreference(Wire):
    weight: Int32
    pod_affinity_term: PodTerm


class PodAffinity(Wire):
    required: list[PodTerm] | None = msgspec.field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: list[PodPreference] | None = msgspec.field(
        default=None, name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Toleration(Wire):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class SpreadConstraint(Wire):
    topology_key: str = ""
    max_skew: Int32 = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] | None = None
    min_domains: Int32 | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class Resources(Wire):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Port(Wire):
    host_port: int = 0
    container_port: int = 0
    protocol: str = "TCP"
    host_ip: str = msgspec.field(default="", name="hostIP")


class Probe(Wire):
    initial_delay_seconds: Int32 = 0
    period_seconds: Int32 = 10
    failure_threshold: Int32 = 3


class Container(Wire):
    name: str = ""
    image: str = ""
    resources: Resources | None = None
    restart_policy: str | None = None
    ports: list[Port] | None = None
    startup_probe: Probe | None = None
    readiness_probe: Probe | None = None
    liveness_probe: Probe | None = None


class Present(Wire):
    """An object of which only the presence matters."""


class InTreeDisk(Wire):
    """The sources of a volume that attach a disk without naming a CSI driver."""

    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None
    gce_persistent_disk: Present | None = None
    iscsi: Present | None = None
    portworx_volume: Present | None = None
    rbd: Present | None = None
    vsphere_volume: Present | None = None

    @property
    def in_tree(self) -> bool:
        clouds = self.aws_elastic_block_store or self.azure_disk or self.cinder or self.gce_persistent_disk
        return bool(clouds or self.iscsi or self.portworx_volume or self.rbd or self.vsphere_volume)


class ClaimSource(Wire):
    claim_name: str = ""


class EmptyDir(Wire):
    medium: str = ""


class Volume(InTreeDisk):
    name: str = ""
    empty_dir: EmptyDir | None = None
    host_path: Present | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None

    @property
    def on_node_disk(self) -> bool:
        return bool(self.host_path or (self.empty_dir and self.empty_dir.medium != "Memory"))


class SchedulingGroup(Wire):
    """A pod's place in one of Kubernetes' own gangs. 1.35 has a Workload's `name`, and 1.36 a `podGroupName`."""

    name: str = ""
    pod_group_name: str | None = None


class PodSpec(Wire):
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    overhead: Quantities | None = None
    resources: Resources | None = None
    node_name: str = ""
    host_network: bool = False
    scheduler_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: list[Toleration] | None = None
    topology_spread_constraints: list[SpreadConstraint] | None = None
    scheduling_gates: list[Present] | None = None
    resource_claims: list[Present] | None = None
    volumes: list[Volume] | None = None
    workload_ref: SchedulingGroup | None = None
    scheduling_group: SchedulingGroup | None = None


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Running(Wire):
    started_at: datetime | None = None


class ContainerState(Wire):
    running: Running | None = None


class ContainerStatus(Wire):
    name: str = ""
    state: ContainerState | None = None
    resources: Resources | None = None
    allocated_resources: Quantities | None = None


class PodStatus(Wire):
    phase: str = "Pending"
    reason: str = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: list[Condition] | None = None
    container_statuses: list[ContainerStatus] | None = None
    init_container_statuses: list[ContainerStatus] | None = None
    # Of the whole pod, overhead included.
    resources: Resources | None = None
    allocated_resources: Quantities | None = None


class PodObject(Object):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus | None = None


class Taint(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Wire):
    provider_id: str = msgspec.field(default="", name="providerID")
    unschedulable: bool = False
    taints: list[Taint] | None = None


class Address(Wire):
    address: str = ""


class Image(Wire):
    names: list[str] | None = None
    size_bytes: int = 0


class NodeStatus(Wire):
    capacity: Quantities | None = None
    allocatable: Quantities | None = None
    addresses: list[Address] | None = None
    images: list[Image] | None = None
    conditions: list[Condition] | None = None


class NodeObject(Object):
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)
