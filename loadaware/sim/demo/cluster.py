"""The simulated cluster: its nodes and pods, and what controllers and kubelets would do to them."""

import asyncio
import random
import time
from collections import defaultdict
from typing import Final

import numpy as np

from loadaware.base.kube.errors import KubeError
from loadaware.base.pacing import paced
from loadaware.sim import objects
from loadaware.sim.demo.api_server import SimulatedApi, Target
from loadaware.sim.demo.apps import HOG, SERVICES, App, SimulatedPod, quantities
from loadaware.sim.demo.metrics import SMOOTHING, SimulatedMetrics
from loadaware.sim.objects import ZONE, Manifest, timestamp

_PODS: Final = "/api/v1/pods"
_LONG_AGO: Final = 3 * 86400.0
_ZONES: Final = "abc"
# Cores and GiB. The kubelet keeps some for the system, as on a managed node.
_CAPACITY: Final = (16.0, 64.0)
_ALLOCATABLE: Final = (15.5, 58.0)
_NODES_PER_COPY: Final = 20
_NODES_PER_HOT_NODE: Final = 601
_HOGS_PER_HOT_NODE: Final = 3
# Shares of capacity, as the metrics are. With its swing, a node that is not meant to be hot stays under the threshold.
_HOT_USE: Final = 0.92
_HIGHEST_OTHER_USE: Final = 0.7
_MODEST: Final = [app for app in SERVICES if app.requests[0] <= 1]
# Kubernetes' alphabet for generated names.
_LETTERS: Final = "bcdfghjklmnpqrstvwxz2456789"


class SimulatedCluster:
    def __init__(self, node_count: int, scrape_interval: float, smoothing: float = SMOOTHING) -> None:
        self.names = [f"node-{index + 1:0{max(len(str(node_count)), 2)}}" for index in range(node_count)]
        self.api = SimulatedApi()
        self.metrics = SimulatedMetrics(self.names, scrape_interval, smoothing)
        self.pending = asyncio.Queue[SimulatedPod]()
        # By namespace and name.
        self.pods: dict[str, dict[str, SimulatedPod]] = defaultdict(dict)
        self.hot = range(min(6, node_count - 1), node_count, _NODES_PER_HOT_NODE)
        self._random = random.Random(0)
        self.api.handlers |= {
            ("POST", f"{_PODS}/eviction"): self._evict,
            ("POST", "/api/v1/events"): lambda _: {},
            ("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"): lambda _: {"status": {"allowed": True}},
            ("GET", "/apis/metrics.k8s.io/v1beta1/pods"): self._pod_metrics,
        }

    async def populate(self, hot_since: float) -> None:
        """Nodes at all sorts of load. The hot ones have been so since the given time."""
        long_ago = time.time() - _LONG_AGO
        async for node in paced(range(len(self.names))):
            self._publish_node(node)
            unrequested = np.array(_ALLOCATABLE)
            copy = node // _NODES_PER_COPY
            hogs = _HOGS_PER_HOT_NODE if node in self.hot else 0
            # What the services are to use. On a hot node, the hogs come on top.
            target = (
                _HOT_USE - hogs * HOG.use[0] / _CAPACITY[0]
                if hogs
                else self._random.triangular(0.1, _HIGHEST_OTHER_USE, 0.3)
            )
            for app in self._random.choices(_MODEST if hogs else SERVICES, k=16):
                after = self.metrics.level[node] + np.divide(app.use, _CAPACITY)
                if (
                    after[0] <= target
                    and after[1] <= _HIGHEST_OTHER_USE
                    and (unrequested - app.requests >= (3, 8)).all()
                ):
                    unrequested -= app.requests
                    self._add_running(app.copy(copy), node, long_ago)
            if hogs:
                # The system's own load makes up the difference.
                self.metrics.level[node, 0], self.metrics.swing[node] = target, 0.01
            for _ in range(hogs):
                self._add_running(HOG.copy(copy), node, hot_since - SMOOTHING)

    def populate_evenly(self, app: App, pods_per_node: int) -> None:
        self.metrics.swing[:] = 0.005
        for node in range(len(self.names)):
            self._publish_node(node)
            for _ in range(pods_per_node):
                self._add_running(app, node, time.time() - _LONG_AGO)

    def add_node(self) -> str:
        self.names.append(name := f"node-{len(self.names) + 1:02}")
        self.metrics.add_node(name)
        self._publish_node(len(self.names) - 1, age=0)
        return name

    def set_use(self, app: App, cores: float) -> None:
        """From now on, each of its pods uses this many."""
        busier = app._replace(use=(cores, app.use[1]))
        for pod in self.pods[app.namespace].values():
            if pod.app == app:
                pod.app = busier
                if pod.node is not None:
                    self.metrics.change(pod.node, np.subtract(busier.use, app.use) / _CAPACITY, time.time())

    def create(self, app: App) -> SimulatedPod:
        pod = self._new_pod(app, time.time())
        self._publish(pod)
        self.pending.put_nowait(pod)
        return pod

    def manifest(self, pod: SimulatedPod) -> Manifest:
        return pod.manifest(None if pod.node is None else self.names[pod.node])

    def run_on(self, pod: SimulatedPod, node: int, at: float) -> None:
        """Bind the pod and start it."""
        pod.node, pod.started_at = node, at
        self.metrics.change(node, np.divide(pod.app.use, _CAPACITY), at)
        self._publish(pod)

    def replace_any(self) -> None:
        """One step of a rolling update. It leaves the hot nodes alone, so that they stay hot."""
        namespace = self._random.choice(list(self.pods))
        pod = self._random.choice(list(self.pods[namespace].values()))
        if pod.node is not None and pod.node not in self.hot:
            self._replace(pod, pod.node)

    def _new_pod(self, app: App, at: float) -> SimulatedPod:
        pods = self.pods[app.namespace]
        while (name := f"{app.replica_set}-{''.join(self._random.choices(_LETTERS, k=5))}") in pods:
            pass
        pods[name] = SimulatedPod(app, name, at)
        return pods[name]

    def _add_running(self, app: App, node: int, at: float) -> None:
        self.run_on(self._new_pod(app, at), node, at)

    def _publish_node(self, node: int, age: float = _LONG_AGO) -> None:
        labels = {ZONE: f"zone-{_ZONES[node % len(_ZONES)]}", "node.kubernetes.io/instance-type": "standard-16"}
        manifest = objects.node(self.names[node], *quantities(*_CAPACITY).values(), labels=labels)
        manifest["metadata"]["creationTimestamp"] = timestamp(time.time() - age)
        manifest["status"]["allocatable"] |= quantities(*_ALLOCATABLE)
        self.api.put("/api/v1/nodes", manifest)

    def _publish(self, pod: SimulatedPod) -> None:
        self.api.put(_PODS, self.manifest(pod))

    def _replace(self, pod: SimulatedPod, node: int) -> None:
        del self.pods[pod.app.namespace][pod.name]
        self.metrics.change(node, -np.divide(pod.app.use, _CAPACITY), time.time())
        self.api.delete(Target(_PODS, pod.app.namespace, pod.name))
        self.create(pod.app)

    def _evict(self, target: Target) -> Manifest:
        pod = self.pods.get(target.namespace, {}).get(target.name)
        if pod is None or pod.node is None:
            raise KubeError(f"{target.name} not found", status=404, reason="NotFound")
        self._replace(pod, pod.node)
        return {}

    def _pod_metrics(self, target: Target) -> Manifest:
        now = timestamp(time.time())
        running = [pod for pod in self.pods.get(target.namespace, {}).values() if pod.node is not None]
        return {
            "items": [
                {"metadata": {"name": pod.name}, "timestamp": now, "containers": [{"usage": quantities(*pod.app.use)}]}
                for pod in running
            ]
        }
