"""loadaware's own configuration format."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from loadaware.base.kube.lease import LeadershipSettings
from loadaware.base.settings import Duration, Section
from loadaware.capacity.settings import CapacitySettings
from loadaware.config.steering import SchedulerName, SecondSchedulerSettings, WebhookSettings
from loadaware.core.cluster.demand import parse_amounts
from loadaware.core.cluster.wire import Quantities
from loadaware.core.history.settings import HistorySettings
from loadaware.core.observing.settings import ObserveSettings
from loadaware.eviction.settings import EvictionSettings
from watcher.settings import ProviderSettings

Percentage = Annotated[int, Field(ge=0, le=100)]


class PluginEntry(Section):
    name: str
    weight: int | None = Field(default=None, ge=0, le=2**31)


class PluginSet(Section):
    enabled: list[PluginEntry] = Field(default_factory=list)
    disabled: list[PluginEntry] = Field(default_factory=list)


class Plugins(Section):
    multi_point: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    pre_predict: PluginSet = PluginSet()
    predict: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    pre_assign: PluginSet = PluginSet()
    assign: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()


class PluginConfig(Section):
    name: str
    args: dict[str, Any] = Field(default_factory=dict, repr=False)


class ProfileSettings(Section):
    scheduler_name: SchedulerName | None = None
    plugins: Plugins = Plugins()
    plugin_config: list[PluginConfig] = Field(default_factory=list)
    percentage_of_clusters_to_score: Percentage | None = None


class ExtenderTls(Section):
    cert_file: Path
    key_file: Path
    client_ca_file: Path


class ExtenderSettings(Section):
    listen: str | None = None
    tls: ExtenderTls | None = None
    scale: Literal[10, 100] = 100
    # The winner's lead over every other node, in points of 100.
    margin: int = Field(default=1, ge=1, le=50)
    # How many of the best nodes a long reply is cut to. The scheduler counts the others as 0.
    shortlist: int = Field(default=20, ge=2)
    # Whether to pick the node that will win once the stock scheduler's soft preferences are added.
    foresee: bool = True
    # Whether load may overrule those preferences on nodes that are safe for the pod, too.
    load_first: bool = False
    # Whether a second scheduler calls `filter`, so that it can be kept off room that the default one is about to fill.
    yield_to_default_scheduler: bool = True
    shadow: bool = False
    max_request_bytes: int = Field(default=16 * 2**20, ge=2**16)


class NodeScoreSettings(Section):
    enabled: bool = True
    min_interval: Duration = 1
    heartbeat: Duration = 30
    reference_pod: Quantities = Field(default={"cpu": "500m", "memory": "512Mi"})

    @field_validator("reference_pod")
    @classmethod
    def _are_quantities(cls, quantities: Quantities) -> Quantities:
        parse_amounts(quantities)
        return quantities


class TelemetrySettings(Section):
    per_node_metrics: bool = True
    decision_log_size: int = Field(default=5000, ge=0, le=100_000)
    decision_events_per_minute: int = Field(default=0, ge=0, le=600)


class Configuration(Section):
    api_version: Literal["loadaware.io/v1alpha1"] = "loadaware.io/v1alpha1"
    kind: Literal["Configuration"] = "Configuration"
    listen: str = "127.0.0.1:2020"
    kubeconfig: Path | None = None
    namespace: str | None = Field(default=None, pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    metric_provider: ProviderSettings = ProviderSettings()
    poll_interval: Duration = 15
    stale_after: Duration = 120
    evict_after: Duration = Field(default=300, le=3600)
    profiles: list[ProfileSettings] = Field(default_factory=list)
    percentage_of_clusters_to_score: Percentage = 100
    percentage_of_clusters_to_tolerate: Percentage = 10
    extender: ExtenderSettings = ExtenderSettings()
    node_score: NodeScoreSettings = NodeScoreSettings()
    history: HistorySettings = HistorySettings()
    eviction: EvictionSettings = EvictionSettings()
    capacity: CapacitySettings = CapacitySettings()
    observe: ObserveSettings = ObserveSettings()
    leader_election: LeadershipSettings = LeadershipSettings()
    second_scheduler: SecondSchedulerSettings = SecondSchedulerSettings()
    webhook: WebhookSettings = WebhookSettings()
    telemetry: TelemetrySettings = TelemetrySettings()

    @model_validator(mode="after")
    def _observing_changes_no_pod(self) -> Self:
        if self.observe.enabled and self.eviction.mode == "enforce":
            raise ValueError("observing changes no pod, so eviction.mode (--eviction) cannot be enforce")
        if self.observe.enabled and self.capacity.mode == "enforce":
            raise ValueError("observing makes no pod, so capacity.mode (--capacity) cannot be enforce")
        if self.observe.enabled and self.extender.listen:
            raise ValueError("observing serves no extender, so extender.listen (--extender-listen) must be left out")
        if self.observe.enabled and self.webhook.listen:
            raise ValueError("observing steers no pod, so webhook.listen must be left out")
        return self

    @model_validator(mode="after")
    def _can_be_fresh(self) -> Self:
        if self.stale_after <= self.poll_interval:
            raise ValueError(
                f"staleAfter ({self.stale_after:g}s) must be longer than pollInterval ({self.poll_interval:g}s), "
                "or every node goes stale between polls"
            )
        return self
