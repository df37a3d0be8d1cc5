"""`loadaware demo`."""

import errno
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Final

import typer

from loadaware.base.errors import ConfigError
from loadaware.base.serving import LogLevel, run_until_stopped, set_up_logging
from loadaware.cli import demo_floor
from loadaware.cli.client import say
from loadaware.cli.demo_story import Story
from loadaware.cli.options import ModeChoice
from loadaware.config.loader import Config, config_from, load_config
from loadaware.core.scoring.registry import plugin_class
from loadaware.core.scoring.spec import ProfileSpec
from loadaware.daemon.listeners import plan_listeners
from loadaware.daemon.run import run_daemon
from loadaware.daemon.wiring import Daemon
from loadaware.sim.demo.cluster import SimulatedCluster

_NODES: Final = 20
# Above this many nodes, samples come as rarely as in a real cluster, to save time and memory.
_SMALL_CLUSTER: Final = 500


def command(
    listen: Annotated[str, typer.Option(envvar="LOADAWARE_LISTEN", metavar="HOST:PORT")] = "127.0.0.1:2020",
    nodes: Annotated[int, typer.Option(min=1, max=5000, help="The size of the cluster.")] = _NODES,
    eviction: Annotated[ModeChoice, typer.Option(help="enforce evicts the simulated pods.")] = ModeChoice.dry_run,
    capacity: Annotated[
        ModeChoice,
        typer.Option(help="enforce tells another story, in which a pool of six nodes grows with its load."),
    ] = ModeChoice.dry_run,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Use this file's first profile.")] = None,
    log_level: LogLevel = LogLevel.warning,
) -> None:
    """Run the daemon on a simulated cluster. It needs nothing else, and connects to nothing."""
    poll_interval, scrape_interval = (1, 2) if nodes <= _SMALL_CLUSTER else (5, 15)
    quick = {"pollInterval": poll_interval, "nodeScore": {"minInterval": 0.25}}
    # With a source named, load is read whatever the profile. This one's API is part of the simulation.
    source = {"metricProvider": {"type": "KubernetesMetricsServer"}}
    modes = {"eviction": {"mode": eviction.value}, "capacity": {"mode": capacity.value}}
    holds_floor = capacity is ModeChoice.enforce
    if holds_floor and (nodes != _NODES or eviction is ModeChoice.off):
        raise ConfigError(
            "--capacity enforce has a cluster of its own and evicts in it: leave out --nodes and --eviction"
        )
    loaded = config_from(quick | source | {"listen": listen} | (demo_floor.SETTINGS if holds_floor else modes))
    if config:
        loaded = replace(loaded, profiles=[_profile_from(config)])
    plan_listeners(loaded.settings)
    set_up_logging(level=log_level)
    try:
        run_until_stopped(_run(loaded, nodes, scrape_interval))
    except* BrokenPipeError:
        # typer ends quietly on this error, but does not look inside a task group's.
        raise BrokenPipeError(errno.EPIPE, "the story's reader has left") from None


def _profile_from(path: Path) -> ProfileSpec:
    profile = load_config(path).profiles[0]
    # A plugin's background task may connect to any address in its arguments.
    if outward := [name for name in profile.args if plugin_class(name).implements("run")]:
        raise ConfigError(f"{path}: the demo cannot run plugins that read data of their own: {', '.join(outward)}")
    return replace(profile, scheduler_name=None)


async def _run(config: Config, nodes: int, scrape_interval: float) -> None:
    story: type[Story]
    if config.settings.capacity.mode == "enforce":
        say("Starting loadaware on a simulated pool with an autoscaler")
        story, cluster = demo_floor.FloorStory, demo_floor.cluster_with_a_pool()
    else:
        say(f"Starting loadaware on a simulated cluster of {nodes} nodes")
        story, cluster = Story, SimulatedCluster(nodes, scrape_interval)
        # The hot nodes passed their threshold a few seconds before this, so they are flagged while the user watches.
        await cluster.populate(hot_since=time.time() - config.settings.evict_after + 9)
    daemon = Daemon(config, cluster.api, cluster.metrics)
    # The simulation has no identities, and nothing to hide.
    daemon.readers = None
    daemon.jobs.append(story(daemon, cluster))
    await run_daemon(daemon)
