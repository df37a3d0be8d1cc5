"""`loadaware watch`, which is also installed as `load-watcher`."""

import os
from typing import Annotated, Final

from loadaware.base.errors import ConfigError
from loadaware.base.kube.errors import KubeError
from loadaware.base.serving import LogLevel, parse_address, run_until_stopped, set_up_logging
from loadaware.cli.flags import option
from loadaware.cli.serve_flags import ServeFlags, takes_flags
from watcher.server import serve_watcher

# logrus's names for levels, which load-watcher's LOG_LEVEL takes.
_GO_LEVELS: Final = {"trace": "debug", "warn": "warning", "fatal": "error", "panic": "error"}


@takes_flags(("listen", "kubeconfig", "poll_interval", "stale_after"))
def command(
    flags: ServeFlags,
    join_nodes: Annotated[
        bool, option("--join-nodes", "Report series under the names of the cluster's nodes. --kubeconfig implies it.")
    ] = False,
) -> None:
    """Run the watcher alone, as a drop-in for load-watcher."""
    settings = flags.load().settings
    # In a pod, load-watcher's Service must reach us with no change to its manifest.
    open_to_all = os.environ.get("KUBERNETES_SERVICE_HOST") and "listen" not in settings.model_fields_set
    listen = parse_address(":2020" if open_to_all else settings.listen, "listen")
    join_nodes = join_nodes or settings.kubeconfig is not None
    set_up_logging(flags.log_format, flags.log_level or _level_from_environment())
    try:
        run_until_stopped(
            serve_watcher(
                settings.metric_provider,
                listen=listen,
                poll_interval=settings.poll_interval,
                stale_after=settings.stale_after,
                kubeconfig=settings.kubeconfig,
                join_nodes=join_nodes,
            )
        )
    except KubeError as error:
        hint = "" if join_nodes else ". With no source named, metrics-server is used: see --prometheus"
        raise ConfigError(f"{error}{hint}") from None


def _level_from_environment() -> str:
    named = os.environ.get("LOG_LEVEL", "").strip().lower() or LogLevel.info
    if (level := _GO_LEVELS.get(named, named)) not in LogLevel.__members__:
        raise ConfigError(f"LOG_LEVEL must be one of {', '.join(LogLevel)}")
    return level
