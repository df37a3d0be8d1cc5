"""Clusters with a hot node, for the tests of eviction: one in memory, and one made of the real programs."""

import time

import msgspec
import numpy as np

from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS, above
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.cluster.usage import Usage
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.objects import NodeScoreObject
from loadaware.core.nodescore.status import Pools
from loadaware.eviction.disruption_budgets import BudgetObject
from loadaware.eviction.evictor import Evictor
from tests.support import objects
from tests.support.waiting import wait_for
from tests.support.world import World, as_pod

# Every node has 10 cores and 100 GiB allocatable, so that shares are easy to read.
SIZE = {"cpu": "10", "memory": "100Gi"}
GIB = 2**30


def score(threshold, name="default", selector=None):
    spec = {"weight": 1, "evictThreshold": threshold}
    annotations = {"loadaware.io/node-selector": selector} if selector else None
    return objects.node_score(name, annotations=annotations, cpu=spec, mem=spec)


def budget(name, app, allowed=None, **spec):
    status = {} if allowed is None else {"status": {"disruptionsAllowed": allowed}}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
        **status,
    }


class HotWorld(World):
    """Nodes are given as name=CPU share. A node is flagged as soon as it is above its threshold."""

    def __init__(self, threshold=0.75, config=None, settings=None, **nodes):
        super().__init__((config or {}) | {"eviction": settings or {}})
        self.evictor = Evictor(self.placer, self.config.settings.eviction)
        self.placer.add_filter(self.evictor.replacements)
        self.node_scores = [score(threshold)]
        self.usage = {}
        self._manifests = {}
        for name, cpu in nodes.items():
            self.add_node(name, (cpu, 0.1), **SIZE)

    def join(self, name, use=None, age=86400, **fields):
        """A node that was made so many seconds ago. The others have no date, so they are older."""
        manifest = objects.node(name, **fields)
        manifest["metadata"]["creationTimestamp"] = objects.timestamp(self.now - age)
        self.set_node(manifest)
        if use:
            self.measure(name, cpu=use[0], memory=use[1])

    def run(self, name, node, share, memory_share=0.001, *, app=None, age=3600, requests="100m", **fields):
        """A pod that uses these shares of a node. Without an `app` it has one of its own, with a replica elsewhere."""
        if app is None and "owner" not in fields:
            self.run(f"{name}-twin", "elsewhere", 0, app=name, namespace=fields.get("namespace", "default"))
        labels = {"app": app or name} | fields.pop("labels", {})
        fields.setdefault("owner", ("ReplicaSet", app or name))
        manifest = objects.pod(name, requests, node=node, running_since=self.now - age, labels=labels, **fields)
        manifest["metadata"]["creationTimestamp"] = objects.timestamp(self.now - age)
        pod = as_pod(manifest)
        self.cluster.set_pod(pod)
        self.cluster.holds.release(pod.uid)
        self._manifests[pod.uid] = manifest
        self.usage[pod.uid] = Usage(share * 10_000, memory_share * 100 * GIB)
        return pod

    def remember(self, app, shares, kind="ReplicaSet"):
        """The share of a node that one pod of the app used in each 5 minutes up to now."""
        history = self.placer.context.history
        for ago, share in zip(range(len(shares) - 1, -1, -1), shares, strict=True):
            history.observe(self.now - 300 * ago, [f"default/{kind}/{app}"], np.array([share * 1e4]), np.ones(1))
        history.refresh()

    def measure_all(self, cpu_by_node):
        """One sample for many nodes at once."""
        of_capacity = {name: cpu / objects.RESERVED["cpu"] for name, cpu in cpu_by_node.items()}
        self._load["cpu"] = {name: (cpu, cpu, 0.0, self.now) for name, cpu in of_capacity.items()}
        self._load["memory"] = dict.fromkeys(cpu_by_node, (0.1, 0.1, 0.0, self.now))
        self._publish()

    def add_budget(self, *arguments):
        self.evictor.budgets.set(msgspec.convert(budget(*arguments), BudgetObject))

    def pools(self):
        pools, nodes = Pools(self.placer, Mirror(NodeScoreObject)), Nodes.all(self.cluster)
        for manifest in self.node_scores:
            flags = {}
            for key, resource in (("cpu", "cpu"), ("mem", "memory")):
                threshold = manifest["spec"].get(key, {}).get("evictThreshold", DEFAULT_THRESHOLDS[resource])
                flags[key] = dict.fromkeys(nodes.subset(above(nodes.utilization(resource), threshold)).names(), 1)
            status = {"nodeNeedEvict": flags, "updateTime": objects.timestamp(self.now)}
            pools.objects.set(msgspec.convert(manifest | {"status": status}, NodeScoreObject))
        pools.refresh(300)
        return list(pools.current.values())

    def review(self):
        return [notice.kind for notice in self.evictor.review(self.pools())]

    def plan(self):
        self.review()
        return self.evictor.plan(self.pools(), lambda pod: self.usage.get(pod.uid))

    def moves(self):
        return {move.pod.name: move.destination for move in self.plan().moves}

    def reasons(self):
        return {each.pod.partition("/")[2]: each.reason for node in self.plan().nodes for each in node.pods}

    def evict(self):
        """Carry out the plan. The victims are gone at once, and nothing replaces them yet."""
        moves = self.plan().moves
        for move in moves:
            self.evictor.record(move)
            self.cluster.delete_pod(move.pod.uid)
        self.review()
        return [move.pod for move in moves]

    def successor(self, victim):
        """The pending pod that the victim's controller would create."""
        pod = msgspec.structs.replace(
            victim,
            uid=f"{victim.uid}-next",
            name=f"{victim.name}-next",
            node_name="",
            phase="Pending",
            ready=False,
            created_at=self.now,
            started_at=0.0,
        )
        self.cluster.set_pod(pod)
        self.usage[pod.uid] = self.usage[victim.uid]
        return pod

    def start(self, pod, node):
        running = {"phase": "Running", "ready": True, "started_at": self.now}
        self.cluster.set_pod(msgspec.structs.replace(pod, node_name=node, **running))


def export_usage(exporter, name, share, memory=2**27):
    """As a kubelet gives it with no relabelling: the container, the sandbox and the pod's own cgroup; no node label."""
    began = time.time()
    for labels, cores in (
        ({"container": "app", "image": "app"}, share * 10),
        ({"image": "pause"}, 0),
        ({}, share * 10),
    ):
        labels |= {"namespace": "default", "pod": name}
        exporter.set_series("container_cpu_usage_seconds_total", lambda now, r=cores: (now - began) * r, **labels)
        exporter.set_series("container_memory_working_set_bytes", memory if cores else 0, **labels)


class HotCluster:
    """The node `hot` runs ten pods of 6% each, and its threshold is 75%. It is cool until `heat` is called."""

    FLAGS = ("--evict-after", "1s", "--stale-after", "20s")

    def __init__(self, control_plane, exporter, prometheus):
        self.api, self.exporter, self.prometheus = control_plane, exporter, prometheus
        control_plane.create_all([score(0.75), *(objects.node(name, **SIZE) for name in ("hot", "b", "c"))])
        for name in ("hot", "b", "c"):
            exporter.set(name, 0.2, 0.1)

    def add_pods(self, app="web", count=10, share=0.06, uses=2**27, **fields):
        """With an owner that does not exist, so nothing replaces them, and no kubelet, so they stay terminating."""
        fields |= {"node": "hot", "running_since": time.time() - 3600, "owner": ("ReplicaSet", app)}
        self.api.create_all([objects.pod(f"{app}-{n}", labels={"app": app}, **fields) for n in range(count)])
        for n in range(count):
            export_usage(self.exporter, f"{app}-{n}", share, uses)
        for _ in range(3):
            self.prometheus.wait_for_scrape()

    def heat(self, cpu=0.85):
        self.exporter.set("hot", cpu / objects.RESERVED["cpu"])

    def evicted(self):
        return sorted(pod["metadata"]["name"] for pod in self.api.list("Pod") if "deletionTimestamp" in pod["metadata"])


def report(daemon):
    return daemon.get("/api/v1/evictions").json()


def reconfigure(daemon, text):
    """By a rename, since a file that is written in place may not widen eviction."""
    (copy := daemon.config_file.with_suffix(".new")).write_text(text)
    copy.replace(daemon.config_file)


def planned(daemon):
    return [pod for node in report(daemon)["nodes"] for pod in node["pods"] if pod["action"] == "evict"]


def wait_for_stop(daemon, reason):
    wait_for(lambda: daemon.metric("loadaware_eviction_stopped", reason=reason), what=f"the stop {reason}")


def wait_for_passes(daemon, count=3):
    def passes():
        return daemon.metric("loadaware_eviction_pass_duration_seconds_count")

    enough = passes() + count
    wait_for(lambda: passes() >= enough, what=f"{count} more passes")
