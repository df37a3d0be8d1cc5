"""The flags of `serve`. `doctor` takes them too, so that a daemon's command line can be checked as it is."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from loadaware.base.flags import (
    KubeconfigOption,
    ListenOption,
    LogFormatOption,
    LogLevelOption,
    duration_option,
    option,
)
from loadaware.base.serving import LogFormat, LogLevel
from loadaware.cli.options import (
    Capacity,
    ConfigFile,
    EvictAfter,
    Eviction,
    LeaderElect,
    Namespace,
    PollIntervalOption,
    PrometheusOption,
    Shadow,
    StaleAfterOption,
    effective_config,
)
from loadaware.config.loader import Config


class ServeFlags(NamedTuple):
    path: Path | None
    # Reads the file, and applies the environment and the flags.
    load: Callable[[], Config]
    log_format: LogFormat | None
    log_level: LogLevel | None


def takes_serve_flags(command: Callable[..., None]) -> Callable[..., None]:
    """For a command whose first parameter is `ServeFlags`. typer reads a command's options from its signature."""
    shared = inspect.signature(_gather).parameters
    _, *own = inspect.signature(command).parameters.values()

    def wrapper(**given: Any) -> None:
        command(_gather(**{name: given.pop(name) for name in shared}), **given)

    wrapper.__dict__["__signature__"] = inspect.Signature([*own, *shared.values()])
    wrapper.__doc__ = command.__doc__
    return wrapper


def _gather(
    config: ConfigFile = None,
    prometheus: PrometheusOption = None,
    kubeconfig: KubeconfigOption = None,
    namespace: Namespace = None,
    listen: ListenOption = None,
    extender_listen: Annotated[
        str | None, option("--extender-listen", "For the extender: loopback, or with mutual TLS.", metavar="HOST:PORT")
    ] = None,
    extender_cert_file: Annotated[Path | None, option("--extender-cert-file", "That listener's certificate.")] = None,
    extender_key_file: Annotated[Path | None, option("--extender-key-file", "Its key.")] = None,
    extender_client_ca_file: Annotated[
        Path | None, option("--extender-client-ca-file", "The CA of the scheduler's client certificate.")
    ] = None,
    poll_interval: PollIntervalOption = None,
    stale_after: StaleAfterOption = None,
    evict_after: EvictAfter = None,
    eviction: Eviction = None,
    capacity: Capacity = None,
    shadow: Shadow = None,
    observe: Annotated[
        bool | None, option("--observe/--no-observe", "Change no pod, and judge other schedulers' placements.")
    ] = None,
    leader_elect: LeaderElect = None,
    leader_lease_name: Annotated[str | None, option("--leader-lease-name", "Default: loadaware.")] = None,
    leader_lease_duration: Annotated[float | None, duration_option("--leader-lease-duration", "Default: 15s.")] = None,
    advertise_address: Annotated[
        str | None, option("--advertise-address", "Where other replicas reach this one.", metavar="HOST:PORT")
    ] = None,
    scheduler_lease_name: Annotated[
        str | None, option("--scheduler-lease-name", "The Lease of a second scheduler, in our namespace.")
    ] = None,
    scheduler_version: Annotated[str | None, option("--scheduler-version", "Its version, for doctor.")] = None,
    webhook_listen: Annotated[
        str | None, option("--webhook-listen", "For the webhook that steers pods to it.", metavar="HOST:PORT")
    ] = None,
    webhook_name: Annotated[str | None, option("--webhook-name", "Its MutatingWebhookConfiguration.")] = None,
    webhook_secret: Annotated[str | None, option("--webhook-secret", "The Secret with its certificate.")] = None,
    webhook_issue_certificate: Annotated[
        bool | None, option("--webhook-issue-certificate/--no-webhook-issue-certificate", "Fill and renew that Secret.")
    ] = None,
    steer_to: Annotated[str | None, option("--steer-to", "The schedulerName to set. Default: loadaware.")] = None,
    log_format: LogFormatOption = None,
    log_level: LogLevelOption = None,
) -> ServeFlags:
    flags = {
        "kubeconfig": kubeconfig,
        "namespace": namespace,
        "listen": listen,
        "extender.listen": extender_listen,
        "extender.tls.cert_file": extender_cert_file,
        "extender.tls.key_file": extender_key_file,
        "extender.tls.client_ca_file": extender_client_ca_file,
        "extender.shadow": shadow,
        "observe.enabled": observe,
        "poll_interval": poll_interval,
        "stale_after": stale_after,
        "evict_after": evict_after,
        "eviction.mode": eviction and eviction.value,
        "capacity.mode": capacity and capacity.value,
        "leader_election.advertise_address": advertise_address,
        "leader_election.enabled": leader_elect,
        "leader_election.lease_name": leader_lease_name,
        "leader_election.lease_duration": leader_lease_duration,
        "second_scheduler.lease_name": scheduler_lease_name,
        "second_scheduler.version": scheduler_version,
        "webhook.listen": webhook_listen,
        "webhook.name": webhook_name,
        "webhook.secret": webhook_secret,
        "webhook.issue_certificate": webhook_issue_certificate,
        "webhook.steer_to": steer_to,
    }
    return ServeFlags(config, partial(effective_config, config, prometheus, flags), log_format, log_level)
