"""A world with one plugin, which fails the test if the profile had to leave that plugin out."""

import msgspec

from loadaware.config.loader import config_from
from loadaware.core.cluster import wire
from loadaware.core.nodescore.objects import NodeScoreObject
from loadaware.plugins.numa.topology import TopologyObject
from tests.support import objects
from tests.support.world import World, as_pod, only


def arguments(plugin, args):
    return config_from(only(plugin, args)).profiles[0].args[plugin]


class PluginWorld(World):
    """Pods are given as manifests."""

    def __init__(self, plugin, args=None, points=("score",), scheduler=None):
        config = only(plugin, args, points)
        config["profiles"][0]["schedulerName"] = scheduler
        super().__init__(config)
        self.plugin = self.profile.plugins[plugin]

    def add_node_of(self, name, allocatable):
        status = {"capacity": allocatable, "allocatable": allocatable}
        self.set_node({"metadata": {"name": name}, "status": status})

    def set_pod(self, manifest):
        self._checked(self.cluster.set_pod(as_pod(manifest)))

    def set_topology(self, manifest):
        self.plugin.cache.set(msgspec.convert(manifest, TopologyObject))

    def set_status(self, name="default", *, age=0, **status):
        status["updateTime"] = objects.timestamp(self.now - age)
        self.plugin.objects.set(msgspec.convert(objects.node_score(name) | {"status": status}, NodeScoreObject))

    def set_finished_pod(self, manifest):
        self.plugin.cache.finished.set(msgspec.convert(manifest | {"status": {"phase": "Succeeded"}}, wire.PodObject))

    def scores(self, pod):
        return self._checked(super().scores(as_pod(pod)))

    def rejections(self, pod):
        return self._checked(super().rejections(as_pod(pod)))

    def place(self, pod, names=None):
        return self._checked(super().place(as_pod(pod), names))

    def reasons(self, pod):
        nodes = self.placer.view(as_pod(pod), self.profile)
        return dict(zip(nodes.names(), self.plugin.describe(as_pod(pod), nodes), strict=True))

    def _checked(self, result):
        assert not self.profile.failures
        return result


def set_threshold(world, node, resource, share):
    """As a NodeScore would, for a pool of one node."""
    by_row = world.cluster.thresholds.columns[resource].values.copy()
    by_row[world.cluster.rows.index[node]] = share
    world.cluster.thresholds.set(resource, by_row)
