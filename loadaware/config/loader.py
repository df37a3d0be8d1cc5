"""One way from a file, the environment and flags to a validated configuration, for every command."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from loadaware.base.errors import ConfigError, nearest, validate
from loadaware.base.settings import Settings
from loadaware.config import kube_scheduler
from loadaware.config.clusternet import read_clusternet
from loadaware.config.documents import objects_in, parse_documents, read_documents
from loadaware.config.model import Configuration, ProfileSettings
from loadaware.config.profiles import OWN, resolve_profile, unused_arguments
from loadaware.core.scoring.registry import plugin_class
from loadaware.core.scoring.spec import ProfileSpec
from loadaware.plugins.koordinator.load_aware_scheduling import Args as KoordinatorArgs
from loadaware.plugins.trimaran.common import TrimaranArgs
from watcher.settings import ProviderSettings
from watcher.snapshot import WINDOWS

_KINDS = ("Configuration", "KubeSchedulerConfiguration", "SchedulerConfiguration")
_NAMES_A_KIND = re.compile(rf"""kind["']?\s*:\s*["']?({"|".join(_KINDS)})\b""")


@dataclass(frozen=True)
class Config:
    settings: Configuration
    profiles: Sequence[ProfileSpec]
    # What the user should know of how the file was read.
    notes: Sequence[str] = ()
    # The part of a KubeSchedulerConfiguration that belongs to the stock scheduler.
    stock: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def needs_history(self) -> bool:
        return any(plugin_class(name).needs_history for spec in self.profiles for name in spec.args)

    @property
    def retention(self) -> float:
        """Seconds of samples that the watcher must keep."""
        asked = (
            args.retention for spec in self.profiles for args in spec.args.values() if isinstance(args, KoordinatorArgs)
        )
        return float(max(*WINDOWS, self.settings.evict_after + self.settings.stale_after, *asked))

    @property
    def reads_metrics(self) -> bool:
        """False if no source is named and no plugin reads load, as for an extender that follows another's NodeScore."""
        named = bool(self.settings.metric_provider.model_fields_set)
        return named or any(plugin_class(name).needs_metrics for spec in self.profiles for name in spec.args)

    @property
    def serves_node_scores(self) -> bool:
        """Eviction and capacity take their pools and thresholds from them."""
        return self.settings.node_score.enabled and self.reads_metrics


def load_config(path: Path | None) -> Config:
    if path is None:
        return config_from({})
    try:
        return config_from(_configuration_in(read_documents(path)))
    except ConfigError as error:
        raise ConfigError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None


def config_from(document: dict[str, Any]) -> Config:
    kind = document.get("kind", "Configuration")
    if kind == "Configuration":
        config = _own(document)
    elif kind == "KubeSchedulerConfiguration":
        config = Config(Configuration(), *kube_scheduler.split(document))
    elif kind == "SchedulerConfiguration":
        config = Config(*read_clusternet(document))
    else:
        raise ConfigError(f"kind: {kind} is not a configuration that loadaware reads{nearest(str(kind), _KINDS)}")
    for name, count in Counter(spec.name for spec in config.profiles).items():
        if count > 1:
            raise ConfigError(f"profiles: {count} profiles have the schedulerName {name}")
    extender = config.settings.extender
    specs = [replace(spec, load_first=extender.load_first) for spec in config.profiles]
    if not extender.foresee:
        specs = [replace(spec, stock_weights={}, unknown_preference="extender.foresee is off") for spec in specs]
    return _with_plugins_source(replace(config, profiles=specs))


def overridden(config: Config, changes: Mapping[str, Any]) -> Config:
    """Apply flags and environment variables. `changes` has dotted Python names, and None for what was not given."""
    data = _by_key(config.settings)
    for key, value in changes.items():
        if value is not None:
            *sections, name = map(to_camel, key.split("."))
            target = data
            for section in sections:
                target[section] = _by_key(target.get(section) or {})
                target = target[section]
            target[name] = value.value if isinstance(value, Enum) else value
    return replace(config, settings=validate(Configuration, data))


def _by_key(section: Settings | Mapping[str, Any]) -> dict[str, Any]:
    """The keys that were given, under the names that a file has, which are then the ones in an error."""
    given = section.model_fields_set if isinstance(section, Settings) else section
    return {to_camel(name): value for name, value in dict(section).items() if name in given}


def _configuration_in(documents: list[dict[str, Any]]) -> dict[str, Any]:
    """Upstream ships a scheduler's configuration in a ConfigMap, often in one file with its Deployment."""
    objects = objects_in(documents)
    if len(objects) == 1 and objects[0].get("kind") != "ConfigMap":
        return objects[0]
    entries = [entry for found in objects if found.get("kind") == "ConfigMap" for entry in _entries(found)]
    # Beside other objects or entries, only a kind tells a configuration from another program's file.
    alone = len(objects) == len(entries) == 1
    configurations = [found for found in objects if found.get("kind") in _KINDS]
    for key, text in entries:
        if alone or _NAMES_A_KIND.search(text):
            try:
                configurations += parse_documents(text.encode(errors="replace"))
            except ConfigError as error:
                raise ConfigError(f"data.{key}: {error}") from None
    # A second document without a kind is more likely a part of ours than somebody else's.
    if len(configurations) != 1 or not all("kind" in found for found in objects):
        count = len(configurations) + sum("kind" not in found for found in objects)
        raise ConfigError(f"expected one configuration, as a YAML document or a ConfigMap's entry, but found {count}")
    return configurations[0]


def _entries(config_map: dict[str, Any]) -> list[tuple[str, str]]:
    data = config_map.get("data")
    return [(key, text) for key, text in data.items() if isinstance(text, str)] if isinstance(data, dict) else []


def _own(document: dict[str, Any]) -> Config:
    settings = validate(Configuration, document)
    specs, notes = [], []
    for index, profile in enumerate(settings.profiles or [ProfileSettings()]):
        path = f"profiles[{index}]"
        specs.append(resolve_profile(profile, path, OWN, settings.percentage_of_clusters_to_score))
        notes += unused_arguments(profile, specs[-1], path, OWN.foreign)
    # clusternet does not ask for a kind, and its files have no other keys than these.
    if document and all(key == "profiles" or key.lower().startswith("percentageofclusters") for key in document):
        notes.append(
            "the file has no kind, so it is read as loadaware's own format, with loadaware's default plugins. "
            "Add `kind: SchedulerConfiguration` to read it as clusternet's, or `kind: Configuration` to end this note"
        )
    return Config(settings, specs, notes)


def _with_plugins_source(config: Config) -> Config:
    """Trimaran's plugins each name a metrics source. The daemon has one, so they must agree."""
    sources: dict[str, ProviderSettings] = {}
    if "metric_provider" in config.settings.model_fields_set:
        sources["metricProvider"] = config.settings.metric_provider
    for spec in config.profiles:
        for name, args in spec.args.items():
            where = f"{name} in profile {spec.name}"
            if isinstance(args, TrimaranArgs) and args.watcher_address:
                remote = {"type": "LoadWatcher", "address": args.watcher_address}
                sources[where] = validate(ProviderSettings, remote, f"watcherAddress of {where}")
            elif isinstance(args, TrimaranArgs) and args.metric_provider:
                sources[where] = args.metric_provider
    if not sources:
        return config
    (first, source), *others = sources.items()
    for where, other in others:
        if other.model_dump() != source.model_dump():
            raise ConfigError(f"{first} and {where} name different metrics sources; one daemon reads one source")
    return replace(config, settings=config.settings.model_copy(update={"metric_provider": source}))
