"""Splits a KubeSchedulerConfiguration into our part and the stock scheduler's."""

from dataclasses import replace
from typing import Any, Final

from pydantic import ConfigDict, Field

from loadaware.base.errors import ConfigError, validate
from loadaware.base.settings import Section
from loadaware.config.model import PluginConfig, PluginEntry, Plugins, PluginSet, ProfileSettings
from loadaware.config.profiles import Dialect, resolve_profile, unused_arguments
from loadaware.config.steering import SchedulerName
from loadaware.core.cluster.records import DEFAULT_SCHEDULER
from loadaware.core.scoring.registry import plugin_names
from loadaware.core.scoring.spec import STOCK_WEIGHTS, ProfileSpec

# What marks an extender entry of ours, which the scheduler skips while the daemon does not answer.
FAILS_OPEN: Final = {"nodeCacheCapable": True, "ignorable": True, "httpTimeout": "1s"}
# We score for these two where a profile enables them as scorers.
REQUEST_SCORERS: Final = ("NodeResourcesFit", "NodeResourcesBalancedAllocation")
_STOCK: Final = (
    *REQUEST_SCORERS,
    *STOCK_WEIGHTS,
    *("DefaultBinder", "DefaultPreemption", "DynamicResources", "GangScheduling", "ImageLocality", "NodeName"),
    *("NodeDeclaredFeatures", "NodePorts", "NodeUnschedulable", "NodeVolumeLimits", "PrioritySort", "SchedulingGates"),
    *("VolumeBinding", "VolumeRestrictions", "VolumeZone"),
)
# Older files name these, and today's kube-scheduler would refuse them.
_RETIRED: Final = (
    *("AzureDiskLimits", "CinderLimits", "DefaultPodTopologySpread", "EBSLimits", "GCEPDLimits", "NodeLabel"),
    *("NodePreferAvoidPods", "NodeResourcesLeastAllocated", "NodeResourcesMostAllocated", "RequestedToCapacityRatio"),
    *("SelectorSpread", "ServiceAffinity"),
)
# Plugins of scheduler-plugins and kosmos that we have no counterpart of.
_NOT_PROVIDED: Final = (
    *("CapacityScheduling", "CrossNodePreemption", "NetworkOverhead", "NodeMetadata", "PodState", "QOSSort"),
    *("SySched", "TopologicalSort", "LeafNodeDistribution", "LeafNodeTaintToleration", "LeafNodeVolumeBinding"),
)
# Older releases of these plugins made their own connection to the API server, and kept their own cache.
_RETIRED_ARGUMENTS: Final = {
    "Coscheduling": ("kubeConfigPath", "kubeMaster", "podGroupGCIntervalSeconds", "podGroupExpirationTimeSeconds"),
    "NodeResourceTopologyMatch": ("kubeconfigpath", "masteroverride", "namespaces"),
}
# Upstream's plugins replace the stock ones at these points. Ours work from outside, and need the stock ones there.
_NEVER_DISABLED: Final = {"queueSort": "PrioritySort", "bind": "DefaultBinder"}
_NEEDED_FOR_TOLERATION: Final = {"postFilter": "DefaultPreemption"}
# By stock plugin: the arguments that change its scores, and their defaults.
_SCORING_ARGUMENTS: Final[dict[str, dict[str, object]]] = {
    "InterPodAffinity": {"hardPodAffinityWeight": 1, "ignorePreferredTermsOfExistingPods": False},
    "NodeAffinity": {"addedAffinity": None},
    "PodTopologySpread": {"defaultingType": "System", "defaultConstraints": []},
    "VolumeBinding": {"shape": None},
}
_CARRIED_KEYS: Final = (
    *("clientConnection", "leaderElection", "parallelism", "percentageOfNodesToScore", "extenders"),
    *("podInitialBackoffSeconds", "podMaxBackoffSeconds", "enableProfiling", "enableContentionProfiling"),
    "delayCacheUntilActive",
)


class _Plugins(Plugins):
    pre_enqueue: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    unreserve: PluginSet = PluginSet()


class _Profile(Section):
    scheduler_name: SchedulerName = DEFAULT_SCHEDULER
    percentage_of_nodes_to_score: int | None = None
    plugins: _Plugins = _Plugins()
    plugin_config: list[PluginConfig] = Field(default_factory=list)


class _File(Section):
    model_config = ConfigDict(extra="ignore")
    profiles: list[_Profile] = Field(default_factory=list)
    leader_election: dict[str, Any] = Field(default_factory=dict)
    extenders: list[dict[str, Any]] = Field(default_factory=list)


def split(document: dict[str, Any]) -> tuple[list[ProfileSpec], list[str], dict[str, Any]]:
    """Our profiles, notes for the user, and the file without our plugins, which `scheduler-config` builds on."""
    file = validate(_File, document)
    profiles = file.profiles or [_Profile()]
    stock = {key: document[key] for key in _CARRIED_KEYS if document.get(key) is not None}
    notes = [f"{key} is left to kube-scheduler" for key in stock]
    understood = ("apiVersion", "kind", "profiles", *_CARRIED_KEYS)
    notes += [f"{key} is ignored: today's kube-scheduler has no such key" for key in document if key not in understood]
    if (lease := stock.get("leaderElection", {})).get("resourceLock", "leases") != "leases":
        stock["leaderElection"] = lease | {"resourceLock": "leases"}
        notes.append("leaderElection.resourceLock becomes leases: today's kube-scheduler has no other")

    specs = []
    for index, profile in enumerate(profiles):
        path = f"profiles[{index}]"
        scorers = {entry.name for entry in (*profile.plugins.score.enabled, *profile.plugins.multi_point.enabled)}
        foreign = [name for name in (*_STOCK, *_RETIRED) if name not in scorers or name not in REQUEST_SCORERS]
        foreign += _idle_upstream_plugins(profile.plugins, path)
        configs = list(map(_without_retired_arguments, profile.plugin_config))
        ours = ProfileSettings(scheduler_name=profile.scheduler_name, plugins=profile.plugins, plugin_config=configs)
        spec = resolve_profile(ours, path, Dialect(foreign=foreign, lenient=True), 100)
        unknown = _unknown_preference(profile, file.extenders)
        specs.append(replace(spec, stock_weights=_stock_weights(profile.plugins), unknown_preference=unknown))
        if unknown and spec.points["score"]:
            notes.append(f"{path}: kube-scheduler will choose among the safe nodes, because {unknown}")
        notes += [*_profile_notes(profile, foreign, path), *unused_arguments(ours, spec, path, foreign)]
    return specs, notes, stock | {"profiles": list(map(_stock_profile, profiles, specs))}


def _lists(plugins: _Plugins) -> dict[str, PluginSet]:
    return {field.alias or name: getattr(plugins, name) for name, field in _Plugins.model_fields.items()}


def _idle_upstream_plugins(plugins: _Plugins, path: str) -> list[str]:
    """Those that we lack. To drop an enabled one would drop its rule, such as a quota, in silence."""
    lacking = [name for name in _NOT_PROVIDED if name not in plugin_names()]
    enabled = {
        entry.name: f"{path}.plugins.{point}"
        for point, lists in _lists(plugins).items()
        for entry in lists.enabled
        if entry.name in lacking and point != "queueSort"
    }
    if enabled:
        advice = "Remove it, and enable any stock plugin that it replaced, or leave its pods to their present scheduler"
        raise ConfigError(
            "\n".join(
                f"{where}: neither loadaware nor kube-scheduler has {name}. {advice}" for name, where in enabled.items()
            )
        )
    return lacking


def _without_retired_arguments(entry: PluginConfig) -> PluginConfig:
    retired = _RETIRED_ARGUMENTS.get(entry.name, ())
    return PluginConfig(name=entry.name, args={key: value for key, value in entry.args.items() if key not in retired})


def _profile_notes(profile: _Profile, foreign: list[str], path: str) -> list[str]:
    lists = _lists(profile.plugins).values()
    named = [entry.name for point in lists for entry in (*point.enabled, *point.disabled)]
    named += [entry.name for entry in profile.plugin_config]
    notes = [
        f"{path}: {name} is left to kube-scheduler" if name in _STOCK else f"{path}: {name} is gone from kube-scheduler"
        for name in dict.fromkeys(named)
        if name in foreign and name not in _NOT_PROVIDED
    ]
    for config in profile.plugin_config:
        retired = [key for key in _RETIRED_ARGUMENTS.get(config.name, ()) if key in config.args]
        notes += [f"{path}: {config.name} no longer has the argument {key}, so it is ignored" for key in retired]
    for entry in profile.plugins.queue_sort.enabled:
        if entry.name not in _STOCK:
            notes.append(f"{path}: {entry.name} is ignored at queueSort: an extender cannot order the queue")
    return notes


def _stock_profile(profile: _Profile, spec: ProfileSpec) -> dict[str, Any]:
    needed = _NEVER_DISABLED | (_NEEDED_FOR_TOLERATION if "PreemptionToleration" in spec.args else {})
    may_disable = {*_STOCK, "*"} - set(needed.values())
    plugins = {}
    for point, lists in _lists(profile.plugins).items():
        enabled = [entry for entry in lists.enabled if entry.name in _STOCK]
        disabled = [entry for entry in lists.disabled if entry.name in may_disable and point not in needed]
        if point == "multiPoint" and any(entry.name == "*" for entry in disabled):
            present = {entry.name for entry in enabled}
            enabled += [PluginEntry(name=name) for name in needed.values() if name not in present]
        if (enabled or disabled) and point != "unreserve":
            plugins[point] = PluginSet(enabled=enabled, disabled=disabled).model_dump(exclude_defaults=True)
    stock = profile.model_dump(
        by_alias=True, include={"scheduler_name", "percentage_of_nodes_to_score"}, exclude_none=True
    )
    configs = [
        {"name": entry.name, "args": {key: value for key, value in entry.args.items() if key != "apiVersion"}}
        for entry in profile.plugin_config
        if entry.name in _STOCK
    ]
    return stock | {"plugins": plugins} | ({"pluginConfig": configs} if configs else {})


def _unknown_preference(profile: _Profile, extenders: list[dict[str, Any]]) -> str:
    """How the operator has the scheduler prefer nodes, beyond what we can work out. Empty if in no such way."""
    for extender in extenders:
        ours = str(extender.get("urlPrefix")).endswith("/extender") and FAILS_OPEN.items() <= extender.items()
        if extender.get("prioritizeVerb") and not ours:
            return "another extender scores the nodes"
    for config in profile.plugin_config:
        for key, default in _SCORING_ARGUMENTS.get(config.name, {}).items():
            if config.args.get(key) not in (None, default):
                return f"{config.name} has the argument {key}"
    return ""


def _stock_weights(plugins: _Plugins) -> dict[str, int]:
    weights = dict(STOCK_WEIGHTS)
    for lists in (plugins.multi_point, plugins.score):
        disabled = {entry.name for entry in lists.disabled}
        weights = {name: weight for name, weight in weights.items() if not disabled & {name, "*"}}
        weights |= {entry.name: entry.weight or 1 for entry in lists.enabled if entry.name in STOCK_WEIGHTS}
    return weights
