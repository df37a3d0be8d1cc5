"""The flags of `serve`. `doctor` takes them too, so that a daemon's command line can be checked as it is."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Final, NamedTuple

from loadaware.base.serving import LogFormat, LogLevel
from loadaware.cli.flags import (
    KubeconfigOption,
    ListenOption,
    LogFormatOption,
    LogLevelOption,
    duration_option,
    option,
)
from loadaware.cli.options import (
    ConfigFile,
    EvictAfter,
    ModeChoice,
    PollIntervalOption,
    PrometheusOption,
    Shadow,
    StaleAfterOption,
    effective_config,
)
from loadaware.config.loader import Config


def _flag(kind: Any, flag: str, text: str, **more: Any) -> Any:
    return Annotated[kind | None, option(flag, text, **more)]


_address = partial(_flag, str, metavar="HOST:PORT")

# By the key of the configuration that each flag overrides.
SETTING_FLAGS: Final[dict[str, Any]] = {
    "kubeconfig": KubeconfigOption,
    "namespace": _flag(str, "--namespace", "Where NodeScores live. Default: the pod's or the context's.", metavar="NS"),
    "listen": ListenOption,
    "extender.listen": _address("--extender-listen", "For the extender: loopback, or with mutual TLS."),
    "extender.tls.cert_file": _flag(Path, "--extender-cert-file", "That listener's certificate."),
    "extender.tls.key_file": _flag(Path, "--extender-key-file", "Its key."),
    "extender.tls.client_ca_file": _flag(Path, "--extender-client-ca-file", "The CA of the scheduler's certificate."),
    "poll_interval": PollIntervalOption,
    "stale_after": StaleAfterOption,
    "evict_after": EvictAfter,
    "eviction.mode": _flag(ModeChoice, "--eviction", "Default: dry-run."),
    "capacity.mode": _flag(ModeChoice, "--capacity", "enforce holds each pool's floor of nodes. Default: dry-run."),
    "extender.shadow": Shadow,
    "observe.enabled": _flag(bool, "--observe/--no-observe", "Change no pod, and judge other schedulers' placements."),
    "leader_election.enabled": _flag(bool, "--leader-elect/--no-leader-elect", "Needed with more than one replica."),
    "leader_election.lease_name": _flag(str, "--leader-lease-name", "Default: loadaware."),
    "leader_election.lease_duration": Annotated[
        float | None, duration_option("--leader-lease-duration", "Default: 15s.")
    ],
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
_ALL: Final[dict[str, Any]] = {
    "config": ConfigFile,
    "prometheus": PrometheusOption,
    **SETTING_FLAGS,
    "log_format": LogFormatOption,
    "log_level": LogLevelOption,
}


class ServeFlags(NamedTuple):
    path: Path | None
    # Reads the file, and applies the environment and the flags.
    load: Callable[[], Config]
    log_format: LogFormat | None
    log_level: LogLevel | None


def takes_serve_flags(command: Callable[..., None]) -> Callable[..., None]:
    """For a command whose first parameter is `ServeFlags`. typer reads a command's options from its signature."""
    names = {key: key.replace(".", "_") for key in _ALL}
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_ALL[key])
        for key, name in names.items()
    ]
    _, *own = inspect.signature(command).parameters.values()

    def wrapper(**given: Any) -> None:
        flags = {key: given.pop(name) for key, name in names.items()}
        load = partial(
            effective_config, flags["config"], flags["prometheus"], {key: flags[key] for key in SETTING_FLAGS}
        )
        command(ServeFlags(flags["config"], load, flags["log_format"], flags["log_level"]), **given)

    wrapper.__dict__["__signature__"] = inspect.Signature([*own, *shared])
    wrapper.__doc__ = command.__doc__
    return wrapper
