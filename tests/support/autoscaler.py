"""A node group with an autoscaler, and the load that its pods put on it."""

import itertools
import shutil
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import yaml
from kubernetes.utils.quantity import parse_quantity

from tests.support import objects
from tests.support.api_client import ApiError
from tests.support.process import Process, answers, free_port

GROUP = {"pool": "general"}
CORES = 8
# In place of cluster-autoscaler's ten minutes.
UNNEEDED_SECONDS = 3
_DRAINING = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}


def group_node(name):
    """The annotations and the provider ID are those by which cluster-autoscaler's kwok provider knows its nodes."""
    return objects.node(
        name,
        CORES,
        labels=GROUP,
        annotations={"kwok.x-k8s.io/node": "fake", "cluster-autoscaler.kwok.nodegroup/name": "general"},
        providerID=f"kwok:{name}",
    )


@contextmanager
def repeating(step, seconds):
    """Calls `step` in a thread until the block ends, and then raises what it raised."""
    stopped = threading.Event()

    def run():
        while not stopped.wait(seconds):
            step()

    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(run)
        try:
            yield
        finally:
            stopped.set()
            work.result()


@contextmanager
def autoscaler(api):
    """The real cluster-autoscaler if there is one on PATH, and otherwise the stand-in."""
    if program := shutil.which("cluster-autoscaler"):
        with repeating(lambda: _name_hosts(api), 0.1), _start_real(program, api):
            yield
    else:
        with repeating(StandIn(api).step, 0.5):
            yield


def _name_hosts(api):
    """A kubelet would. The provider's nodes all have the host name of their template."""
    for node in api.list("Node", labelSelector="kubernetes.io/hostname=template"):
        name = node["metadata"]["name"]
        api.patch("Node", name, {"metadata": {"labels": {"kubernetes.io/hostname": name}}})


def _start_real(program, api):
    """With its kwok provider, which makes Node objects and calls no cloud. Only its delays are changed."""
    provider = {
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "nodegroups": {"fromNodeLabelKey": "pool"},
        "nodes": {"skipTaint": True},
        "configmap": {"name": "kwok-provider-templates"},
    }
    templates = {"apiVersion": "v1", "kind": "List", "items": [group_node("template")]}
    for key, content in {"config": provider, "templates": templates}.items():
        metadata = {"name": f"kwok-provider-{key}"}
        api.create(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: yaml.safe_dump(content)}}
        )
    address = f"127.0.0.1:{free_port()}"
    delays = ["scale-down-unneeded-time", "scale-down-delay-after-add", "scale-down-delay-after-failure"]
    command = [
        program,
        "--cloud-provider=kwok",
        f"--kubeconfig={api.kubeconfig}",
        f"--address={address}",
        "--leader-elect=false",
        "--scan-interval=1s",
        "--unremovable-node-recheck-timeout=1s",
        "--node-delete-delay-after-taint=1s",
        *(f"--{delay}={UNNEEDED_SECONDS}s" for delay in delays),
    ]
    # The provider has a client of its own, which reads KUBECONFIG.
    env = {"KWOK_PROVIDER_MODE": "local", "KUBECONFIG": str(api.kubeconfig), "POD_NAMESPACE": "default"}
    return Process(
        "cluster-autoscaler", command, api.directory, env=env, ready=lambda: answers(f"http://{address}/health-check")
    )


class StandIn:
    """cluster-autoscaler's rules, for CPU requests and for pods that are spread one to a node."""

    def __init__(self, api):
        self._api = api
        self._names = (f"added-{number}" for number in itertools.count())
        self._unneeded_since = {}

    def step(self):
        pods = [pod for pod in self._api.list("Pod") if "deletionTimestamp" not in pod["metadata"]]
        # The chart's own pods are kept off these nodes.
        pods = [pod for pod in pods if pod["spec"].get("nodeSelector", {}).items() <= GROUP.items()]
        on = {node["metadata"]["name"]: [] for node in self._api.list("Node")}
        for pod in pods:
            if (node := pod["spec"].get("nodeName")) in on:
                on[node].append(pod)
            elif node:
                # It was bound while its node was drained. A cluster's pod garbage collector does this, a minute later.
                self._delete(pod)
        waiting = [pod for pod in pods if "nodeName" not in pod["spec"]]
        unplaced = _pack(waiting, on)
        for _ in filter(_is_unschedulable, unplaced):
            self._api.create(group_node(next(self._names)))
        unneeded = [name for name in on if not waiting and _cores(on[name]) <= CORES / 2 and _can_go(name, on)]
        self._unneeded_since = {name: self._unneeded_since.get(name, time.monotonic()) for name in unneeded}
        if due := [name for name, since in self._unneeded_since.items() if time.monotonic() - since > UNNEEDED_SECONDS]:
            name = min(due, key=lambda name: len(on[name]))
            self._drain(name)

    def _drain(self, name):
        self._api.patch("Node", name, {"spec": {"taints": [_DRAINING]}})
        for pod in self._api.list("Pod", fieldSelector=f"spec.nodeName={name}"):
            self._delete(pod)
        self._api.delete("Node", name)

    def _delete(self, pod):
        with suppress(ApiError):
            self._api.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"])


def _pack(pods, on):
    """The pods that fit on none of these nodes."""
    on = {name: list(there) for name, there in on.items()}
    unplaced = []
    for pod in pods:
        next((there for there in on.values() if _fits(pod, there)), unplaced).append(pod)
    return unplaced


def _can_go(name, on):
    return not _pack(on[name], {other: there for other, there in on.items() if other != name})


def _fits(pod, there):
    for rule in pod["spec"].get("topologySpreadConstraints", ()):
        alike = rule["labelSelector"]["matchLabels"].items()
        if rule.get("minDomains") and any(alike <= other["metadata"]["labels"].items() for other in there):
            return False
    return _cores([pod, *there]) <= CORES


def _cores(pods):
    containers = (container for pod in pods for container in pod["spec"]["containers"])
    return sum(parse_quantity(container["resources"]["requests"]["cpu"]) for container in containers)


def _is_unschedulable(pod):
    return any(condition.get("reason") == "Unschedulable" for condition in pod["status"].get("conditions", ()))


class Load:
    """Plays node-exporter and cAdvisor for pods that each want `cores`. On a full node they share what there is."""

    # A query whose text shows no smoothing, so that a move is due in the very next sample.
    QUERY = "node_use"

    def __init__(self, api, exporter, namespace, cores):
        self.cores = cores
        # By node: what its pods want, as a share of allocatable.
        self.demand = {}
        # Every size that the pool has had.
        self.sizes = set()
        self._api, self._exporter, self._namespace = api, exporter, namespace
        self._seconds_used = defaultdict(float)
        self._rates = {}
        self._at = time.time()

    def step(self):
        names = [node["metadata"]["name"] for node in self._api.list("Node")]
        placed = self._api.placements(self._namespace)
        self.sizes.add(len(names))
        counts = Counter(placed.values())
        self.demand = demand = {name: counts[name] * self.cores / CORES for name in names}
        for name, share in demand.items():
            self._exporter.set_series(self.QUERY, min(share / objects.RESERVED["cpu"], 1), instance=name)
            self._exporter.set(name, mem=0.1)
        now = time.time()
        for pod, rate in self._rates.items():
            self._seconds_used[pod] += rate * (now - self._at)
        self._at = now
        self._rates = {
            pod: self.cores / max(demand.get(node, 0) / objects.RESERVED["cpu"], 1) for pod, node in placed.items()
        }
        for pod, rate in self._rates.items():
            labels = {"namespace": self._namespace, "pod": pod, "container": "app", "image": "app"}

            def counter(at, used=self._seconds_used[pod], rate=rate):
                return used + rate * (at - now)

            self._exporter.set_series("container_cpu_usage_seconds_total", counter, **labels)
            self._exporter.set_series("container_memory_working_set_bytes", 2**27, **labels)
