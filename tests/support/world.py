"""The scoring core with a hand-set clock, nodes and load, for tests that need no real program."""

import numpy as np

from loadaware.config.loader import config_from
from loadaware.sim import world
from loadaware.sim.objects import as_pod
from tests.support import objects
from watcher.snapshot import WINDOWS, SignalStats, Snapshot

START = 1_800_000_000.0


def only(plugin, args=None, points=("score",)):
    """A configuration with one plugin and none of the defaults."""
    plugins = {"multiPoint": {"disabled": [{"name": "*"}]}} | {each: {"enabled": [{"name": plugin}]} for each in points}
    return {"profiles": [{"plugins": plugins, "pluginConfig": [{"name": plugin, "args": args or {}}]}]}


class World(world.World):
    def __init__(self, config=None, smoothing=300.0):
        super().__init__(config_from(config or {}), START)
        self.profile = self.placer.profile_named(None)
        self._smoothing = smoothing
        self._load = {"cpu": {}, "memory": {}}

    def add_node(self, name, use=None, **fields):
        """`use` is (cpu, memory), as shares of allocatable; `fields` go to `objects.node`."""
        self.set_node(objects.node(name, **fields))
        if use is not None:
            self.measure(name, cpu=use[0], memory=use[1])

    def measure(self, name, **signals):
        """A sample taken now. Each value is a steady level, or a dict with some of latest, mean and std.

        CPU and memory are given as `kubectl top` shows them, and stored as a source reports them: of capacity.
        """
        node = self.cluster.nodes.get(name)
        for signal, value in signals.items():
            stats = value if isinstance(value, dict) else {"latest": value}
            if node and node.capacity.get(signal):
                stats = {key: share * node.allocatable[signal] / node.capacity[signal] for key, share in stats.items()}
            level = stats.get("latest", stats.get("mean"))
            self._load.setdefault(signal, {})[name] = (level, stats.get("mean", level), stats.get("std", 0.0), self.now)
        self._publish()

    def advance(self, seconds, *, resample=True):
        """With `resample`, every node reports the same figures again at the new time."""
        self.now += seconds
        if resample:
            for by_node in self._load.values():
                by_node.update({name: (*stats[:3], self.now) for name, stats in by_node.items()})
        self._publish()

    def add_pod(self, name, **fields):
        """As the watch would show it; `fields` go to `objects.pod`."""
        pod = as_pod(objects.pod(name, **fields))
        self.cluster.set_pod(pod)
        return pod

    def scores(self, pod):
        nodes = self.placer.view(pod, self.profile)
        return dict(zip(nodes.names(), self.profile.score(pod, nodes).total.tolist(), strict=True))

    def rejections(self, pod):
        nodes = self.placer.view(pod, self.profile)
        verdict = self.profile.filter(pod, nodes, self.placer.extra_filters)
        return {name: each.reason for each in verdict.rejected for name in nodes.subset(each.mask).names()}

    def decide(self, pod, names=None):
        """As the extender does: pick among the named nodes, or all, and hold the pod there. None if no node passes."""
        rows = self.cluster.all_rows() if names is None else self.cluster.rows.find(names)
        _, decision = self.placer.propose(pod, self.profile, rows)
        self.placer.commit()
        return decision

    def place(self, pod, names=None):
        """The node that we pick and hold the pod on, or None."""
        decision = self.decide(pod, names)
        return decision and decision.node

    def _publish(self):
        names = tuple(dict.fromkeys(name for by_node in self._load.values() for name in by_node))
        signals = {}
        for signal, by_node in self._load.items():
            table = np.array([by_node.get(name, (np.nan,) * 4) for name in names], float).reshape(-1, 4)
            latest, mean, std, time = table.T
            smoothing = self._smoothing if signal == "cpu" else 0.0
            signals[signal] = SignalStats(
                latest, time, dict.fromkeys(WINDOWS, mean), dict.fromkeys(WINDOWS, std), smoothing
            )
        self.cluster.set_load(Snapshot(self.now, names, signals))
