"""The KubeSchedulerConfiguration that wires a stock scheduler to the daemon."""

import copy
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from loadaware.cluster.records import DEFAULT_SCHEDULER
from loadaware.config.errors import ConfigError
from loadaware.config.kube_scheduler import REQUEST_SCORERS
from loadaware.config.loader import Config
from loadaware.runtime import build_placer
from loadaware.scoring.profile import Profile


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
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        **stock,
        "profiles": [
            _stock_profile(stock_profiles.get(name, {"schedulerName": name}), profile, config)
            for name, profile in profiles.items()
        ],
        "extenders": [*others, *(connection | entry for entry in _entries(list(profiles.values()), config))],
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
    if config.settings.extender.shadow:
        return stock
    if profile.at["score"]:
        # They judge nodes by requests, and would pull against us or count twice.
        score = stock.setdefault("plugins", {}).setdefault("score", {})
        for key in ("enabled", "disabled"):
            score[key] = [entry for entry in score.get(key, []) if entry["name"] not in REQUEST_SCORERS]
        score["disabled"] += [{"name": name} for name in REQUEST_SCORERS]
        if not score["enabled"]:
            del score["enabled"]
    if profile.strict:
        # The scheduler does not refill its sample of nodes after our rejections.
        stock.setdefault("percentageOfNodesToScore", 100)
    return stock


def _entries(profiles: list[Profile], config: Config) -> list[dict[str, Any]]:
    scoring = {
        "prioritizeVerb": "prioritize",
        "weight": 100 // config.settings.extender.scale,
        "nodeCacheCapable": True,
        "ignorable": True,
        "httpTimeout": "1s",
    }
    # `prioritize` applies soft filters itself, which saves a round trip for every pod.
    if any(profile.strict for profile in profiles) and not config.settings.extender.shadow:
        scoring = {"filterVerb": "filter"} | scoring
    return [scoring]
