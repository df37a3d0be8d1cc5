"""The KubeSchedulerConfiguration that wires a stock scheduler to the daemon."""

import copy
import time
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import urlsplit

from loadaware.cluster.records import DEFAULT_SCHEDULER
from loadaware.config.errors import ConfigError
from loadaware.config.kube_scheduler import REQUEST_SCORERS
from loadaware.config.loader import Config
from loadaware.config.profiles import binds
from loadaware.plugins.extender_binder import BIND_MARKER, LONGEST_PERMIT
from loadaware.runtime import build_placer
from loadaware.scoring.profile import Profile
from loadaware.scoring.spec import STOCK_WEIGHTS

_FAILS_OPEN: Final = {"nodeCacheCapable": True, "ignorable": True, "httpTimeout": "1s"}
# A filter needs `prioritize` too: that is where a pod is counted on its node.
_RUN_IN_PRIORITIZE: Final = ("filter", "preScore", "score", "reserve")


@dataclass(frozen=True)
class ClientTls:
    """Paths as the scheduler sees them."""

    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


def scheduler_config(config: Config, url: str, scheduler_name: str | None, tls: ClientTls) -> dict[str, Any]:
    profiles = _profiles_by_name(config, scheduler_name)
    stock = copy.deepcopy(dict(config.stock))
    stock_profiles = {profile["schedulerName"]: profile for profile in stock.pop("profiles", [])}
    connection = _connection(url, tls)
    others = [each for each in stock.pop("extenders", []) if each.get("urlPrefix") != connection["urlPrefix"]]
    if DEFAULT_SCHEDULER not in profiles:
        # With the default Lease, a second scheduler would wait for ever behind the cluster's own, or displace it.
        lease = stock.setdefault("leaderElection", {})
        if lease.get("resourceName", "kube-scheduler") == "kube-scheduler":
            lease["resourceName"] = next(iter(profiles))
        lease.setdefault("leaderElect", True)
    entries = _entries(profiles, list(stock_profiles.values()), config)
    if any("bindVerb" in each for each in entries) and any(each.get("bindVerb") for each in others):
        raise ConfigError("extenders: only one extender may bind, and the enabled plugins need loadaware to")
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        **stock,
        "profiles": [
            _stock_profile(stock_profiles.get(name, {"schedulerName": name}), profile, config)
            for name, profile in profiles.items()
        ],
        "extenders": [*others, *(connection | entry for entry in entries)],
    }


def _profiles_by_name(config: Config, scheduler_name: str | None) -> dict[str, Profile]:
    profiles = build_placer(config, time.time).profiles
    if scheduler_name is None:
        return {name or DEFAULT_SCHEDULER: profile for name, profile in profiles.items()}
    profile = profiles.get(scheduler_name) or profiles.get(None)
    if profile is None:
        served = ", ".join(map(str, profiles))
        raise ConfigError(f"no profile has the schedulerName {scheduler_name}; the configuration serves {served}")
    return {scheduler_name: profile}


def _connection(url: str, tls: ClientTls) -> dict[str, Any]:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ConfigError("--url must be the daemon's http or https address, such as http://127.0.0.1:2020")
    connection: dict[str, Any] = {"urlPrefix": f"{url.rstrip('/').removesuffix('/extender')}/extender"}
    # `enableHTTPS` is left out: the scheme turns TLS on, and without a CA that flag turns verification off.
    files = {"caFile": tls.ca_file, "certFile": tls.cert_file, "keyFile": tls.key_file}
    if any(files.values()):
        connection["tlsConfig"] = {key: path for key, path in files.items() if path}
    return connection


def _stock_profile(stock: dict[str, Any], profile: Profile, config: Config) -> dict[str, Any]:
    multi_point = stock.get("plugins", {}).get("multiPoint", {})
    if any(entry["name"] == "*" for entry in multi_point.get("disabled", ())):
        # The file may have had plugins of ours in these places, which work beside the stock ones and not instead.
        needed = ["PrioritySort", "DefaultBinder", *(["DefaultPreemption"] if _protects(profile) else [])]
        present = {entry["name"] for entry in multi_point.setdefault("enabled", [])}
        multi_point["enabled"] += [{"name": name} for name in needed if name not in present]
    if config.settings.extender.shadow:
        return stock
    if profile.at["score"]:
        # The request scorers would pull against us, and any that we run too would count twice.
        silenced = [*REQUEST_SCORERS, *(each.name for each in profile.at["score"] if each.name in STOCK_WEIGHTS)]
        score = stock.setdefault("plugins", {}).setdefault("score", {})
        for key in ("enabled", "disabled"):
            score[key] = [entry for entry in score.get(key, []) if entry["name"] not in silenced]
        score["disabled"] += [{"name": name} for name in silenced]
        if not score["enabled"]:
            del score["enabled"]
    if profile.strict:
        # The scheduler does not refill its sample of nodes after our rejections.
        stock.setdefault("percentageOfNodesToScore", 100)
    if _protects(profile):
        # Nor its candidates for preemption after our veto.
        others = [entry for entry in stock.get("pluginConfig", ()) if entry["name"] != "DefaultPreemption"]
        stock["pluginConfig"] = [*others, {"name": "DefaultPreemption", "args": {"minCandidateNodesPercentage": 100}}]
    return stock


def _protects(profile: Profile) -> bool:
    return "PreemptionToleration" in profile.plugins


def _entries(
    profiles: dict[str, Profile], stock_profiles: list[dict[str, Any]], config: Config
) -> list[dict[str, Any]]:
    """Each entry has one answer to an outage of ours, so verbs that must not be skipped get entries of their own."""
    scoring = {"prioritizeVerb": "prioritize", "weight": 100 // config.settings.extender.scale}
    if config.settings.extender.shadow:
        return [scoring | _FAILS_OPEN]
    protects = any(map(_protects, profiles.values()))
    advice: dict[str, Any] = {}
    # `prioritize` applies soft filters itself, which saves a round trip for every pod.
    if any(profile.strict for profile in profiles.values()):
        advice["filterVerb"] = "filter"
    if any(profile.at[point] for profile in profiles.values() for point in _RUN_IN_PRIORITIZE):
        advice |= scoring
    if not protects and any(profile.implementing("preempt") for profile in profiles.values()):
        advice["preemptVerb"] = "preempt"

    entries = [advice | _FAILS_OPEN] if advice else []
    if protects:
        entries.append({"preemptVerb": "preempt"} | _FAILS_OPEN | {"ignorable": False})
    if any(binds(profile.spec) for profile in profiles.values()):
        entries.append(_bind_entry(profiles, stock_profiles))
    return entries


def _bind_entry(profiles: dict[str, Profile], stock_profiles: list[dict[str, Any]]) -> dict[str, Any]:
    entry: dict[str, Any] = {"bindVerb": "bind", "ignorable": False, "httpTimeout": f"{LONGEST_PERMIT + 120}s"}
    # Naming a second scheduler that binds through us is a pod's way to opt in. Any other scheduler needs the marker.
    if DEFAULT_SCHEDULER in profiles or not all(binds(profile.spec) for profile in profiles.values()):
        # `ignoredByScheduler` would replace such a list. A marker of quantity 0 fits every node without it.
        has_own_list = any(
            each["args"].get("ignoredResources") for stock in stock_profiles for each in stock.get("pluginConfig", ())
        )
        entry["managedResources"] = [{"name": BIND_MARKER, "ignoredByScheduler": not has_own_list}]
    return entry
