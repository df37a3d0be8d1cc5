"""From a configuration to the scoring core."""

from collections.abc import Callable

from loadaware.config.loader import Config
from loadaware.core.cluster.state import Cluster
from loadaware.core.feasibility.check import Feasibility
from loadaware.core.history.model import History
from loadaware.core.scoring.daemon_sets import ExpectedDaemonSets
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.plugin import Context
from loadaware.core.scoring.yielding import Yield


def build_placer(config: Config, clock: Callable[[], float]) -> Placer:
    """The scoring core with an empty cluster and no history. It does no I/O."""
    settings = config.settings
    cluster = Cluster(stale_after=settings.stale_after, clock=clock)
    signals = settings.metric_provider.signals
    thresholds = {
        name: signal.overload_threshold for name, signal in signals.items() if signal.overload_threshold is not None
    }
    context = Context(
        cluster, History(settings.history, cluster), thresholds, _minor(settings.second_scheduler.version)
    )
    placer = Placer(context, Feasibility(cluster))
    cluster.estimator = placer.estimate
    cluster.on_outcome.append(placer.unreserve_if_lost)
    placer.set_profiles(config.profiles)
    return placer


def _minor(version: str | None) -> tuple[int, int] | None:
    if version is None:
        return None
    major, minor, *_ = version.removeprefix("v").split(".")
    return int(major), int(minor)


def allow_for_other_pods(placer: Placer, *, yields: bool = True) -> ExpectedDaemonSets:
    """For a live cluster, where the default scheduler places pods too. Call the result's `begin` once it is listed."""
    cluster, topology = placer.cluster, placer.feasibility.topology
    daemon_sets = ExpectedDaemonSets(cluster, topology)
    cluster.observers.append(daemon_sets)
    cluster.on_node.append(daemon_sets.note_node)
    cluster.on_unbound.append(daemon_sets.note_unbound)
    if yields:
        yielding = Yield(placer.context, topology, daemon_sets)
        cluster.on_node.append(yielding.note_node)
        cluster.on_unbound.append(yielding.note_unbound)
        placer.add_filter(yielding)
        placer.on_refusal.append(yielding.note_refusal)
    return daemon_sets
