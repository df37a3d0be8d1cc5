"""The `eviction` section of the configuration."""

from typing import Annotated, Final

from pydantic import Field, field_validator

from loadaware.base.settings import Duration, ModeSetting, Settings
from loadaware.core.cluster.matching import parse_selector

Cap = Annotated[int, Field(ge=0, le=1000)]

# The priority of system-cluster-critical.
SYSTEM_PRIORITY: Final = 2_000_000_000
HOUR: Final = 3600.0


class Caps(Settings):
    """An eviction is under way until its victim has gone and its replacement is ready."""

    per_node: Cap = Field(default=2, description="Under way at once, or, unless the node is saturated, in a cooldown")
    per_workload: Cap | None = Field(
        default=None, description="Under way at once. Default: 1; from 4 replicas, 2 or a tenth if that is more"
    )
    per_namespace: Cap = Field(default=10, description="Under way at once")
    per_node_per_hour: Cap = 6
    per_hour: Cap | None = Field(default=None, description="Default: one for every two nodes, from 30 to 300")


class EvictionSettings(Settings):
    mode: ModeSetting = "dry-run"
    caps: Caps = Caps()

    namespaces: list[str] = Field(default_factory=list, description="Names or patterns such as team-*. Default: all")
    excluded_namespaces: list[str] = Field(default_factory=lambda: ["kube-system"])
    namespace_selector: str = Field(default="", description="Only namespaces with these labels. As for kubectl -l")
    label_selector: str = Field(default="", description="Only these pods may go. As for kubectl -l")
    scheduler_names: list[str] = Field(
        default_factory=list, description="The schedulers that call the extender. Default: all that have a profile"
    )
    protected_owner_kinds: list[str] = Field(default_factory=lambda: ["Job"])
    protected_priority: int = Field(default=SYSTEM_PRIORITY, le=SYSTEM_PRIORITY, description="From here up, pods stay")
    evict_local_storage: bool = Field(default=False, description="Let pods with volumes on the node's disk go")
    evict_volume_claims: bool = Field(default=False, description="Let pods go where their volumes can follow")
    min_pod_age: Duration = Field(default=300, description="Since the pod's containers last started")
    min_replicas: int = Field(default=2, ge=1, description="Live pods that the owner must have")

    restart_cost: Duration = Field(default=900, description="The hot time that moving a pod for CPU has to save")
    pause_unless_paying: bool = Field(default=True, description="Pause evictions for CPU if they save too little")
    headroom: float = Field(default=0.05, ge=0, le=0.4, description="How far under its threshold a destination stays")
    max_hot_share: float = Field(
        default=0.5, gt=0, le=1, description="Stop when more of a pool than this is hot, and none is new or idle"
    )
    cooldown: Duration = Field(
        default=300, le=1800, description="The least time for which a node's relief is counted in full"
    )
    avoid_for: Duration = Field(
        default=600, le=HOUR, description="The longest that a workload's new pods avoid the node that it left"
    )
    replacement_timeout: Duration = Field(default=600, le=1800)
    bounce_window: Duration = Field(
        default=900, le=1800, description="A replacement whose node is flagged this soon has bounced"
    )
    backoff: Duration = Field(
        default=1800, le=86400, description="A workload's rest after a bounce. It doubles each time, up to a day"
    )
    taint: bool = Field(default=False, description="Put a PreferNoSchedule taint on hot nodes")
    ledger_name: str = Field(default="loadaware-evictions", pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")

    @field_validator("label_selector", "namespace_selector")
    @classmethod
    def _is_selector(cls, text: str) -> str:
        parse_selector(text)
        return text
