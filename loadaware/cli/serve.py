"""`loadaware serve`."""

from loadaware.base.errors import ConfigError
from loadaware.base.kube.client import KubeApi
from loadaware.base.serving import run_until_stopped, set_up_logging
from loadaware.cli.serve_flags import ServeFlags, takes_flags
from loadaware.daemon.reload import Reloader, identity_of
from loadaware.daemon.run import run_daemon
from loadaware.daemon.wiring import Daemon
from watcher.providers import make_provider


@takes_flags()
def command(flags: ServeFlags) -> None:
    """Run the daemon: write NodeScores and advise kube-scheduler."""
    set_up_logging(flags.log_format, flags.log_level)
    run_until_stopped(_serve(flags))


async def _serve(flags: ServeFlags) -> None:
    seen, config = identity_of(flags.path), flags.load()
    kube = await KubeApi.connect(config.settings.kubeconfig)
    try:
        try:
            provider = make_provider(config.settings.metric_provider, kube)
        except ValueError as error:
            raise ConfigError(f"metricProvider: {error}") from None
        daemon = Daemon(config, kube, provider)
        daemon.jobs.append(Reloader(daemon.live, daemon.placer, daemon.registry, flags.path, seen, flags.load))
        await run_daemon(daemon)
    finally:
        await kube.close()
