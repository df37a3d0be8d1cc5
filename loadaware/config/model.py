"""loadaware's own configuration format. The descriptions make the table in docs/configuration.md."""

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

Namespace = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")]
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
    listen: str | None = Field(None, description="A listener for the [extender](extender.md) alone")
    tls: ExtenderTls | None = Field(None, description="Its `certFile`, `keyFile` and `clientCaFile`")
    scale: Literal[10, 100] = Field(100, description="The top score of `prioritize`: 100 or 10")
    margin: int = Field(1, ge=1, le=50, description="The winner's lead there, in points of 100")
    shortlist: int = Field(20, ge=2, description="The nodes that a long reply is cut to")
    foresee: bool = Field(True, description="With false, the scheduler chooses among the safe nodes")
    load_first: bool = Field(False, description="Let load overrule a pod's preferences on safe nodes too")
    yield_to_default_scheduler: bool = Field(True, description="Keep a second scheduler from double-booking a node")
    shadow: bool = Field(False, description="Pick and record, but let the scheduler decide")
    max_request_bytes: int = Field(16 * 2**20, ge=2**16, description="A larger request gets a 413")


class NodeScoreSettings(Section):
    enabled: bool = Field(True, description="Serve [NodeScores](nodescore.md). Eviction needs them")
    min_interval: Duration = Field(1, description="The least time between writes")
    heartbeat: Duration = Field(30, description="The most time between writes")
    reference_pod: Quantities = Field({"cpu": "500m", "memory": "512Mi"}, description="Behind `schedulerNodeScore`")

    @field_validator("reference_pod")
    @classmethod
    def _are_quantities(cls, quantities: Quantities) -> Quantities:
        parse_amounts(quantities)
        return quantities


class TelemetrySettings(Section):
    per_node_metrics: bool = Field(True, description="Give `/metrics` series for each node")
    decision_log_size: int = Field(5000, ge=0, le=100_000, description="The pods that `explain` remembers")
    decision_events_per_minute: int = Field(0, ge=0, le=600, description="The cap on Events that explain a pick")


class Configuration(Section):
    api_version: Literal["loadaware.io/v1alpha1"] = "loadaware.io/v1alpha1"
    kind: Literal["Configuration"] = "Configuration"
    listen: str = Field("127.0.0.1:2020", description="The page, API and metrics; on loopback, the extender too")
    kubeconfig: Path | None = Field(None, description="Else the pod's account, `$KUBECONFIG` or `~/.kube/config`")
    namespace: Namespace | None = Field(None, description="Where our objects live. Else the pod's or the context's")
    metric_provider: ProviderSettings = Field(ProviderSettings(), description="See [sources](metrics-sources.md)")
    poll_interval: Duration = Field(15, description="The time between polls")
    stale_after: Duration = Field(120, description="The age at which a node's newest sample is stale")
    evict_after: Duration = Field(300, le=3600, description="How long a node must be hot to be flagged; at most `1h`")
    profiles: list[ProfileSettings] = Field(default_factory=list)
    percentage_of_clusters_to_score: Percentage = Field(100, description="Of the candidate nodes; 0 is adaptive")
    percentage_of_clusters_to_tolerate: Percentage = Field(10, description="Of nodes whose room `plan` cannot predict")
    extender: ExtenderSettings = ExtenderSettings()
    node_score: NodeScoreSettings = NodeScoreSettings()
    history: HistorySettings = Field(HistorySettings(), description="See [history](overload-risk.md)")
    eviction: EvictionSettings = Field(EvictionSettings(), description="See [eviction](eviction.md)")
    capacity: CapacitySettings = Field(CapacitySettings(), description="See [capacity](capacity.md)")
    observe: ObserveSettings = Field(ObserveSettings(), description="See [observing](observing.md)")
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
