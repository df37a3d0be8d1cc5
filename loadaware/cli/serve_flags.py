"""The flags of `serve`. `doctor` takes them all, so that it can check a daemon's command line, and `watch` a few."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Final, NamedTuple

from loadaware.base.serving import LogFormat, LogLevel
from loadaware.cli.flags import KubeconfigOption, duration_option, option
from loadaware.cli.options import ConfigFile, EvictAfter, ModeChoice, PrometheusOption, Shadow, effective_config
from loadaware.config.loader import Config

Command = Callable[..., None]


def _flag(kind: Any, flag: str, text: str, **more: Any) -> Any:
    return Annotated[kind | None, option(flag, text, **more)]


def _duration(flag: str, text: str) -> Any:
    return Annotated[float | None, duration_option(flag, text)]


_address = partial(_flag, str, metavar="HOST:PORT")

# By the key of the configuration that each flag overrides.
SETTING_FLAGS: Final[dict[str, Any]] = {
    "kubeconfig": KubeconfigOption,
    "namespace": _flag(str, "--namespace", "Where NodeScores live. Default: the pod's or the context's.", metavar="NS"),
    "listen": _address("--listen", "Where to serve HTTP. Default: 127.0.0.1:2020."),
    "extender.listen": _address("--extender-listen", "For the extender: loopback, or with mutual TLS."),
    "extender.tls.cert_file": _flag(Path, "--extender-cert-file", "That listener's certificate."),
    "extender.tls.key_file": _flag(Path, "--extender-key-file", "Its key."),
    "extender.tls.client_ca_file": _flag(Path, "--extender-client-ca-file", "The CA of the scheduler's certificate."),
    "poll_interval": _duration("--poll-interval", "Time between polls. Default: 15s."),
    "stale_after": _duration("--stale-after", "Age at which a node's newest sample is stale. Default: 2m."),
    "evict_after": EvictAfter,
    "eviction.mode": _flag(ModeChoice, "--eviction", "Default: dry-run."),
    "capacity.mode": _flag(ModeChoice, "--capacity", "enforce holds each pool's floor of nodes. Default: dry-run."),
    "extender.shadow": Shadow,
    "observe.enabled": _flag(bool, "--observe/--no-observe", "Change no pod, and judge other schedulers' placements."),
    "leader_election.enabled": _flag(bool, "--leader-elect/--no-leader-elect", "Needed with more than one replica."),
    "leader_election.lease_name": _flag(str, "--leader-lease-name", "Default: loadaware."),
    "leader_election.lease_duration": _duration("--leader-lease-duration", "Default: 15s."),
    "leader_election.advertise_address": _address("--advertise-address", "Where other replicas reach this one."),
    "second_scheduler.lease_name": _flag(
        str, "--scheduler-lease-name", "A second scheduler's Lease, in our namespace."
    ),
    "second_scheduler.version": _flag(str, "--scheduler-version", "Its version."),
    "webhook.listen": _address("--webhook-listen", "For the webhook that steers pods to it."),
    "webhook.name": _flag(str, "--webhook-name", "Its MutatingWebhookConfiguration."),
    "webhook.secret": _flag(str, "--webhook-secret", "The Secret with its certificate."),
    "webhook.issue_certificate": _flag(
        bool, "--webhook-issue-certificate/--no-webhook-issue-certificate", "Fill and renew that Secret."
    ),
    "webhook.steer_to": _flag(str, "--steer-to", "The schedulerName to set. Default: loadaware."),
}


class ServeFlags(NamedTuple):
    path: Path | None
    # Reads the file, and applies the environment and the flags.
    load: Callable[[], Config]
    log_format: LogFormat | None
    log_level: LogLevel | None


def takes_flags(keys: Collection[str] = SETTING_FLAGS) -> Callable[[Command], Command]:
    """For a command whose first parameter is `ServeFlags`: it gets the flags of these settings, and those of logs."""
    options = {
        "config": ConfigFile,
        "prometheus": PrometheusOption,
        **{key.replace(".", "_"): SETTING_FLAGS[key] for key in keys},
        "log_format": _flag(LogFormat, "--log-format", "Default: text.", case_sensitive=False),
        "log_level": _flag(LogLevel, "--log-level", "Default: info.", case_sensitive=False),
    }
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in options.items()
    ]

    def decorate(command: Command) -> Command:
        def wrapper(**given: Any) -> None:
            config, prometheus = given.pop("config"), given.pop("prometheus")
            settings = {key: given.pop(key.replace(".", "_")) for key in keys}
            load = partial(effective_config, config, prometheus, settings)
            command(ServeFlags(config, load, given.pop("log_format"), given.pop("log_level")), **given)

        # typer reads a command's options from its signature.
        _, *own = inspect.signature(command).parameters.values()
        wrapper.__dict__["__signature__"] = inspect.Signature([*own, *shared])
        wrapper.__doc__ = command.__doc__
        return wrapper

    return decorate
