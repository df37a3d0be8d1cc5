"""The KubeSchedulerConfiguration that wires a stock scheduler to the daemon."""

import copy
import re
import time
from dataclasses import dataclass
from typing import Any, Final

from loadaware.base.errors import ConfigError
from loadaware.base.settings import is_base_url
from loadaware.config.kube_scheduler import FAILS_OPEN, REQUEST_SCORERS
from loadaware.config.loader import Config
from loadaware.config.placer import build_placer
from loadaware.config.profiles import binds
from loadaware.core.cluster.records import DEFAULT_SCHEDULER
from loadaware.core.feasibility.check import BIND_MARKER
from loadaware.core.scoring.profile import Profile
from loadaware.plugins.policies.extender_binder import LONGEST_PERMIT

_RUN_IN_FILTER: Final = ("preFilter", "filter", "preScore", "score", "reserve")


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
    others = [entry for entry in stock.pop("extenders", []) if entry.get("urlPrefix") != connection["urlPrefix"]]
    if DEFAULT_SCHEDULER not in profiles:
        # With the default Lease, a second scheduler would wait for ever behind the cluster's own, or displace it.
        lease = stock.setdefault("leaderElection", {})
        if lease.get("resourceName", "kube-scheduler") == "kube-scheduler":
            lease["resourceName"] = "-".join(re.findall("[a-z0-9]+", next(iter(profiles)).lower()))
        lease.setdefault("leaderElect", True)
    if not config.settings.extender.shadow and any(profile.strict for profile in profiles.values()):
        # It does not refill its sample of nodes after our rejections. Before 1.26 a profile cannot have this key.
        stock["percentageOfNodesToScore"] = 100
    entries = _entries(profiles, list(stock_profiles.values()), config)
    if any("bindVerb" in entry for entry in entries) and any(entry.get("bindVerb") for entry in others):
        raise ConfigError("extenders: only one extender may bind, and the enabled plugins need loadaware to")
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        **stock,
        "profiles": [
            _stock_profile(stock_profiles.get(name, {"schedulerName": name}), profile, config)
            for name, profile in profiles.items()
        ],
        # Ours come last, so that every other extender has rejected its nodes before we name one.
        "extenders": [*others, *(connection | entry for entry in entries)],
    }


def wiring_warnings(config: Config, scheduler_name: str | None = None) -> list[str]:
    """Where that scheduler would do less than the configuration seems to ask."""
    if config.settings.extender.shadow:
        return []
    profiles, warnings = _profiles_by_name(config, scheduler_name), []
    stock_profiles = {stock["schedulerName"]: stock for stock in config.stock.get("profiles", ())}
    if not _entries(profiles, [], config):
        warnings.append("no plugin of loadaware's is enabled for scheduling, so the scheduler will never call it")
    for name, profile in profiles.items():
        if "Coscheduling" in profile.plugins and "Coscheduling" not in profile.spec.points["permit"]:
            warnings.append(f"a PodGroup of {name} CAN START IN PART: enable Coscheduling at permit")
        elif "Coscheduling" in profile.plugins and _needs_marker(profiles):
            warnings.append(
                f'a PodGroup of {name} CAN START IN PART unless each of its pods has `{BIND_MARKER}: "0"` in a '
                "container's resources.limits. Only those pods wait for their group, so that an outage of loadaware "
                "stops no others. To leave the limits alone, give the groups a second scheduler of their own "
                "(scheduler-config --scheduler-name NAME)"
            )
        warnings += [
            f"{entry['name']}'s {key} has no effect on our pick for {name}: list the plugin under score.enabled"
            for entry in stock_profiles.get(name, {}).get("pluginConfig", ())
            for key in ("scoringStrategy", "resources")
            if key in entry["args"] and entry["name"] in REQUEST_SCORERS
            if profile.at["score"] and entry["name"] not in profile.spec.weights
        ]
    return warnings


def _profiles_by_name(config: Config, scheduler_name: str | None) -> dict[str, Profile]:
    profiles = build_placer(config, time.time).profiles
    if scheduler_name is None:
        # A profile that names the default scheduler beats the one that serves any.
        return {
            name or DEFAULT_SCHEDULER: profiles.get(name or DEFAULT_SCHEDULER, profile)
            for name, profile in profiles.items()
        }
    if not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,252}", scheduler_name):
        raise ConfigError("--scheduler-name must be letters, digits and - _ . such as load-aware")
    profile = profiles.get(scheduler_name) or profiles.get(None)
    if profile is None:
        served = ", ".join(map(str, profiles))
        raise ConfigError(f"no profile has the schedulerName {scheduler_name}; the configuration serves {served}")
    return {scheduler_name: profile}


def _connection(url: str, tls: ClientTls) -> dict[str, Any]:
    url = url.strip()
    # The entry fails open, so the scheduler would pass over a bad address in silence.
    if not is_base_url(url):
        raise ConfigError("--url must be the daemon's http or https address, such as http://127.0.0.1:2020")
    if bool(tls.cert_file) != bool(tls.key_file):
        raise ConfigError("--cert-file and --key-file go together")
    if (tls.ca_file or tls.cert_file) and not url.lower().startswith("https:"):
        raise ConfigError("--ca-file, --cert-file and --key-file need an https --url")
    connection: dict[str, Any] = {"urlPrefix": f"{url.rstrip('/').removesuffix('/extender')}/extender"}
    # `enableHTTPS` is left out: the scheme turns TLS on, and without a CA that flag turns verification off.
    files = {"caFile": tls.ca_file, "certFile": tls.cert_file, "keyFile": tls.key_file}
    if any(files.values()):
        connection["tlsConfig"] = {key: path for key, path in files.items() if path}
    return connection


def _stock_profile(stock: dict[str, Any], profile: Profile, config: Config) -> dict[str, Any]:
    if _protects(profile) and not config.settings.extender.shadow:
        # The scheduler does not refill its candidates for preemption after our veto.
        others = [entry for entry in stock.get("pluginConfig", ()) if entry["name"] != "DefaultPreemption"]
        stock["pluginConfig"] = [*others, {"name": "DefaultPreemption", "args": {"minCandidateNodesPercentage": 100}}]
    return stock


def _protects(profile: Profile) -> bool:
    return "PreemptionToleration" in profile.plugins


def _entries(
    profiles: dict[str, Profile], stock_profiles: list[dict[str, Any]], config: Config
) -> list[dict[str, Any]]:
    """Each entry has one answer to an outage of ours, so verbs that must not be skipped get entries of their own."""
    if config.settings.extender.shadow:
        # Scores that are all 0 change nothing.
        return [{"prioritizeVerb": "prioritize", "weight": 1} | FAILS_OPEN]
    protects = any(map(_protects, profiles.values()))
    advice: dict[str, Any] = {}
    # With `prioritize` as well, a pod would wait for two timeouts while the daemon hangs.
    if any(profile.at[point] for profile in profiles.values() for point in _RUN_IN_FILTER):
        advice["filterVerb"] = "filter"
    # A pod that yields to the default scheduler for a moment must not preempt meanwhile.
    yields = advice and DEFAULT_SCHEDULER not in profiles and config.settings.extender.yield_to_default_scheduler
    if not protects and (yields or any(profile.implementing("preempt") for profile in profiles.values())):
        advice["preemptVerb"] = "preempt"

    entries = [advice | FAILS_OPEN] if advice else []
    if protects:
        entries.append({"preemptVerb": "preempt"} | FAILS_OPEN | {"ignorable": False})
    if any(binds(profile.spec) for profile in profiles.values()):
        entries.append(_bind_entry(profiles, stock_profiles))
    return entries


def _needs_marker(profiles: dict[str, Profile]) -> bool:
    """Naming a second scheduler that binds through us is a pod's way to opt in. Any other needs the marker."""
    return DEFAULT_SCHEDULER in profiles or not all(binds(profile.spec) for profile in profiles.values())


def _bind_entry(profiles: dict[str, Profile], stock_profiles: list[dict[str, Any]]) -> dict[str, Any]:
    entry: dict[str, Any] = {"bindVerb": "bind", "ignorable": False, "httpTimeout": f"{LONGEST_PERMIT + 120}s"}
    if _needs_marker(profiles):
        # `ignoredByScheduler` would replace such a list. A marker of quantity 0 fits every node without it.
        has_own_list = any(
            plugin["args"].get("ignoredResources")
            for stock in stock_profiles
            for plugin in stock.get("pluginConfig", ())
        )
        entry["managedResources"] = [{"name": BIND_MARKER, "ignoredByScheduler": not has_own_list}]
    return entry
