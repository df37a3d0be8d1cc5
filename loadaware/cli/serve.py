"""`loadaware serve`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from loadaware.cli.options import (
    ConfigFile,
    EvictAfter,
    Eviction,
    LeaderElect,
    Namespace,
    Shadow,
    effective_config,
    option,
)
from loadaware.config.errors import ConfigError
from loadaware.config.loader import Config
from loadaware.daemon import run_daemon
from loadaware.reload import Reloader
from watcher.cli import (
    KubeconfigOption,
    ListenOption,
    LogFormatOption,
    LogLevelOption,
    PollIntervalOption,
    PrometheusOption,
    StaleAfterOption,
    duration_option,
)
from watcher.kubernetes import KubeApi
from watcher.providers import make_provider
from watcher.runtime import run_until_stopped, set_up_logging


def command(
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
    shadow: Shadow = None,
    leader_elect: LeaderElect = None,
    leader_lease_name: Annotated[str | None, option("--leader-lease-name", "Default: loadaware.")] = None,
    leader_lease_duration: Annotated[float | None, duration_option("--leader-lease-duration", "Default: 15s.")] = None,
    advertise_address: Annotated[
        str | None, option("--advertise-address", "Where other replicas reach this one.", metavar="HOST:PORT")
    ] = None,
    log_format: LogFormatOption = None,
    log_level: LogLevelOption = None,
) -> None:
    """Run the daemon: write NodeScores and advise kube-scheduler."""
    flags = {
        "kubeconfig": kubeconfig,
        "namespace": namespace,
        "listen": listen,
        "extender.listen": extender_listen,
        "extender.tls.cert_file": extender_cert_file,
        "extender.tls.key_file": extender_key_file,
        "extender.tls.client_ca_file": extender_client_ca_file,
        "extender.shadow": shadow,
        "poll_interval": poll_interval,
        "stale_after": stale_after,
        "evict_after": evict_after,
        "eviction.mode": eviction and eviction.value,
        "leader_election.advertise_address": advertise_address,
        "leader_election.enabled": leader_elect,
        "leader_election.lease_name": leader_lease_name,
        "leader_election.lease_duration": leader_lease_duration,
    }
    set_up_logging(log_format, log_level)
    run_until_stopped(_serve(config, partial(effective_config, config, prometheus, flags)))


async def _serve(path: Path | None, load: Callable[[], Config]) -> None:
    config = load()
    kube = await KubeApi.connect(config.settings.kubeconfig)
    try:
        try:
            provider = make_provider(config.settings.metric_provider, kube)
        except ValueError as error:
            raise ConfigError(f"metricProvider: {error}") from None
        await run_daemon(config, kube, provider, [partial(Reloader, path=path, load=load)])
    finally:
        await kube.close()
