"""Merges a profile's plugin lists with the defaults, and validates each plugin's arguments."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from loadaware.base.errors import ConfigError, nearest, validate
from loadaware.base.settings import Settings
from loadaware.config.model import PluginEntry, PluginSet, ProfileSettings
from loadaware.core.cluster.records import DEFAULT_SCHEDULER
from loadaware.core.scoring.plugin import POINTS, Plugin
from loadaware.core.scoring.registry import ALIASES, plugin_class, plugin_names
from loadaware.core.scoring.spec import STOCK_WEIGHTS, ProfileSpec


@dataclass(frozen=True)
class Dialect:
    """How one of the formats that we read treats plugin lists."""

    # By extension point: plugin names and their weights.
    defaults: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    # Names that are another program's business, and are passed over.
    foreign: Collection[str] = ()
    # Upstream's plugins use points that ours need no method at, so their files list those too.
    lenient: bool = False
    weight_required: bool = False


# The name of kube-scheduler's own binder, and of clusternet's. It is what binds unless we do.
DEFAULT_BINDER: Final = "DefaultBinder"
PLANNING_DEFAULTS: Final = {
    "predict": {"Predictor": 1},
    "preAssign": {"DynamicAssigner": 1},
    "assign": {"StaticAssigner": 1, "DynamicAssigner": 1},
}
OWN: Final = Dialect(
    defaults={"filter": {"Overload": 1}, "score": {"OverloadRisk": 1}, **PLANNING_DEFAULTS}, foreign=(DEFAULT_BINDER,)
)
# Upstream's arguments that we accept and cannot follow, with the reason.
_NO_EFFECT: Final = {
    "PreemptionToleration": dict.fromkeys(
        ("minCandidateNodesPercentage", "minCandidateNodesAbsolute"),
        "an extender can only take candidates away, so the scheduler is set to offer all of them",
    ),
    "NodeResourceTopologyMatch": {
        "preemptionMode": "kube-scheduler chooses victims without asking an extender's filter"
    },
}


def binds(spec: ProfileSpec) -> bool:
    """Whether the profile has opted in to binding through the daemon."""
    return bool(spec.points.get("bind")) or "Coscheduling" in spec.points.get("permit", ())


def resolve_profile(settings: ProfileSettings, path: str, dialect: Dialect, percentage_to_score: int) -> ProfileSpec:
    everywhere = _enabled(settings.plugins.multi_point, f"{path}.plugins.multiPoint", dialect)
    nowhere = _disabled(settings.plugins.multi_point, f"{path}.plugins.multiPoint", dialect)
    merged = {}
    for point, method in POINTS.items():
        defaults = _without(dialect.defaults.get(point, {}), nowhere)
        defaults |= {name: entry.weight or 1 for name, (entry, _) in everywhere.items() if _runs_at(name, point)}
        merged[point] = _merge(point, defaults, getattr(settings.plugins, method), f"{path}.plugins.{point}", dialect)

    enabled = {name for names in merged.values() for name in names}
    name, own_percentage = settings.scheduler_name, settings.percentage_of_clusters_to_score
    spec = ProfileSpec(
        # clusternet calls it `default`. To kube-scheduler, whose dialect is the lenient one, that is just a name.
        scheduler_name=DEFAULT_SCHEDULER if name == "default" and not dialect.lenient else name,
        points={point: tuple(names) for point, names in merged.items()},
        weights=merged["score"],
        args=_arguments(settings, enabled, path, dialect),
        percentage_to_score=percentage_to_score if own_percentage is None else own_percentage,
        stock_weights=_without(STOCK_WEIGHTS, set(merged["score"])),
    )
    if not binds(spec):
        _refuse_binding_hooks(spec, path)
    return spec


def unused_arguments(settings: ProfileSettings, spec: ProfileSpec, path: str, foreign: Collection[str]) -> list[str]:
    """A note for each `pluginConfig` entry or argument that has no effect."""
    notes = []
    for entry in settings.plugin_config:
        name = ALIASES.get(entry.name, entry.name)
        if name not in (*spec.args, *foreign):
            notes.append(f"{path}: {entry.name} has arguments but is not enabled")
        elif name in spec.args:
            ignored = _NO_EFFECT.get(name, {})
            notes += [f"{path}: {name}'s {key} has no effect: {ignored[key]}" for key in entry.args if key in ignored]
    return notes


def _refuse_binding_hooks(spec: ProfileSpec, path: str) -> None:
    for point in ("permit", "preBind", "postBind"):
        for name in spec.points[point]:
            if _class(name).implements(POINTS[point]):
                raise ConfigError(
                    f"{path}.plugins.{point}: {name} can run here only when loadaware binds the pod, and in this "
                    "profile kube-scheduler does. Enable ExtenderBinder at bind to change that; "
                    "pods that loadaware binds wait while it is down"
                )


def _merge(point: str, defaults: dict[str, int], lists: PluginSet, path: str, dialect: Dialect) -> dict[str, int]:
    """An enabled default keeps its place; other enabled plugins follow in order."""
    merged = _without(defaults, _disabled(lists, path, dialect))
    if point != "bind" and not dialect.lenient and any(entry.name == DEFAULT_BINDER for entry in lists.enabled):
        raise ConfigError(f"{path}.enabled: {DEFAULT_BINDER} does not run at {point}; it runs at bind")
    for name, (entry, where) in _enabled(lists, path, dialect).items():
        if not _runs_at(name, point):
            if dialect.lenient and point != "score":
                continue
            points = ", ".join(other for other in POINTS if _runs_at(name, other))
            raise ConfigError(f"{where}: {name} does not run at {point}; it runs at {points}")
        # kube-scheduler reads a weight of 0 as 1.
        refused = (0, None) if dialect.weight_required else () if dialect.lenient else (0,)
        if point == "score" and entry.weight in refused:
            raise ConfigError(f"{where}.weight: the score plugin {name} needs a weight of 1 or more")
        merged[name] = entry.weight or 1
    return merged


def _without(defaults: Mapping[str, int], disabled: set[str]) -> dict[str, int]:
    return {name: weight for name, weight in defaults.items() if not disabled & {name, "*"}}


def _enabled(lists: PluginSet, path: str, dialect: Dialect) -> dict[str, tuple[PluginEntry, str]]:
    enabled = {}
    for index, entry in enumerate(lists.enabled):
        if entry.name not in dialect.foreign:
            where = f"{path}.enabled[{index}]"
            name = _known_name(entry.name, where, dialect)
            if name in enabled:
                raise ConfigError(f"{where}: {name} is enabled twice")
            enabled[name] = (entry, where)
    return enabled


def _disabled(lists: PluginSet, path: str, dialect: Dialect) -> set[str]:
    if dialect is OWN:
        # Other formats ignore unknown names here. In ours, a misspelt one would leave a default on in silence.
        for index, entry in enumerate(lists.disabled):
            if entry.name not in ("*", *dialect.foreign):
                _known_name(entry.name, f"{path}.disabled[{index}]", dialect)
    return {ALIASES.get(entry.name, entry.name) for entry in lists.disabled}


def _arguments(settings: ProfileSettings, enabled: set[str], path: str, dialect: Dialect) -> dict[str, Settings]:
    given: dict[str, Settings] = {}
    for index, entry in enumerate(settings.plugin_config):
        if entry.name not in dialect.foreign:
            where = f"{path}.pluginConfig[{index}]"
            name = _known_name(entry.name, where, dialect)
            if name in given:
                raise ConfigError(f"{where}: {name} is configured twice")
            args = {key: value for key, value in entry.args.items() if key not in ("apiVersion", "kind")}
            given[name] = _validated(name, args, f"{where}.args")
    if "Overload" in given and "Overload" in enabled and "Predictor" in enabled:
        # A plan should stop where the filter would, unless it is told otherwise.
        inherited = given["Overload"].model_dump(include={"usage_thresholds"}, exclude_unset=True)
        own = given["Predictor"].model_dump(exclude_unset=True) if "Predictor" in given else {}
        given["Predictor"] = _validated("Predictor", inherited | own, path)
    return {
        name: given[name] if name in given else _validated(name, {}, f"{path}.pluginConfig[{name}].args")
        for name in sorted(enabled)
    }


def _validated(name: str, args: dict[str, Any], path: str) -> Settings:
    """pydantic passes on whatever else a plugin's validator raises, which in a reload would stop the daemon."""
    try:
        return validate(_class(name).arguments, args, path)
    except ConfigError:
        raise
    except Exception as error:
        # Its text may quote a value.
        raise ConfigError(f"{path}: {name} failed to check its arguments, with {type(error).__name__}") from None


def _known_name(name: str, where: str, dialect: Dialect) -> str:
    name = ALIASES.get(name, name)
    if name not in plugin_names():
        raise ConfigError(f"{where}.name: unknown plugin {name}{nearest(name, [*plugin_names(), *dialect.foreign])}")
    return name


def _runs_at(name: str, point: str) -> bool:
    plugin = _class(name)
    return plugin.implements(POINTS[point]) or point in plugin.also_at


def _class(name: str) -> type[Plugin[Any]]:
    try:
        return plugin_class(name)
    except ValueError as error:
        raise ConfigError(str(error)) from None
