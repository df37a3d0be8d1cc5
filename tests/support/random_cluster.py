"""Seeded clusters and pods that use every constraint, and what the real kube-scheduler finds feasible in them."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec

from loadaware.core.feasibility.pod_rules import NEGATIVE_NAMESPACES
from tests.support import objects
from tests.support.waiting import wait_for
from tests.support.world import World, as_pod

ZONE, HOST, RACK = "topology.kubernetes.io/zone", "kubernetes.io/hostname", "rack"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a", "tier": "1"}, "blue": {"team": "b"}}
NODE_LABELS = {ZONE: ["z1", "z2", "z3"], RACK: ["1", "2", "3", "10"], "disk": ["ssd", "hdd"]}
POD_LABELS = {"app": ["web", "db", "api", "job"], "release": ["r1", "r2"]}
DRIVERS = ["one.csi.example.com", "two.csi.example.com"]
CLAIMS = 8


class RandomCluster:
    def __init__(self, seed, nodes=14, running=40, probes=80):
        self._random = random.Random(seed)
        self._names = [f"n{number}" for number in range(nodes)]
        self.others = [self._node(name) for name in self._names]
        self.others += [self._csi_node(name) for name in self._names if self._chance(0.8)]
        self.others += [each for space in NAMESPACES for n in range(CLAIMS) for each in self._bound_claim(space, n)]
        # Some name a node that does not exist.
        self.running = [self._pod(f"running-{n}", 0.12, node=self._any([*self._names, "gone"])) for n in range(running)]
        self.terminating = self._random.sample(self.running, running // 8)
        self.probes = [self._pod(f"probe-{number}", 0.25) for number in range(probes)]

    def _chance(self, chance):
        return self._random.random() < chance

    def _any(self, choices):
        return self._random.choice(list(choices))

    def _some(self, choices, most=2):
        return self._random.sample(list(choices), self._random.randint(1, min(most, len(choices))))

    def _several(self, make):
        return [make() for _ in range(self._any([1, 1, 2]))]

    def _maybe(self, chance, **makers):
        return {key: make() for key, make in makers.items() if self._chance(chance)}

    def _labels(self, choices):
        return {key: self._any(values) for key, values in choices.items() if self._chance(0.85)}

    def _taint(self):
        effect = self._any(["NoSchedule", "NoExecute", "PreferNoSchedule"])
        return {"key": self._any(["gpu", "spot"]), "value": self._any(["", "yes"]), "effect": effect}

    def _node(self, name):
        spec = self._maybe(0.15, unschedulable=lambda: True) | self._maybe(0.3, taints=lambda: [self._taint()])
        size = {"cpu": self._any([3, 8]), "memory": "8Gi", "pods": self._any([3, 110, 110])}
        node = objects.node(name, **size, labels=self._labels(NODE_LABELS), **spec)
        for amounts in (node["status"]["capacity"], node["status"]["allocatable"]) if self._chance(0.5) else ():
            amounts["example.com/gpu"] = "2"
        return node

    def _csi_node(self, name):
        drivers = [
            {"name": each, "nodeID": name} | self._maybe(0.8, allocatable=lambda: {"count": self._any([0, 1, 1, 2])})
            for each in self._some(DRIVERS)
        ]
        return _manifest("storage.k8s.io/v1", "CSINode", {"name": name}, drivers=drivers)

    def _bound_claim(self, namespace, number):
        name, size = f"{namespace}-{number}", {"storage": "1Gi"}
        modes = [self._any(["ReadWriteOnce"] * 5 + ["ReadWriteOncePod"])]
        zone_label = self._any([ZONE, "failure-domain.beta.kubernetes.io/zone"])
        labels = self._maybe(0.2, labels=lambda: {zone_label: "__".join(self._some(NODE_LABELS[ZONE]))})
        source = {"csi": {"driver": self._any(DRIVERS), "volumeHandle": name}}
        source |= self._maybe(0.4, nodeAffinity=lambda: {"required": self._node_selector(by_name=0)})
        yield _manifest("v1", "PersistentVolume", {"name": name} | labels, capacity=size, accessModes=modes, **source)
        bound = {"pv.kubernetes.io/bind-completed": "yes"}
        metadata = {"name": f"claim-{number}", "namespace": namespace, "annotations": bound}
        wanted = {"accessModes": modes, "resources": {"requests": size}}
        yield _manifest("v1", "PersistentVolumeClaim", metadata, volumeName=name, **wanted)

    def _requirement(self, labels, *more_operators):
        key, operator = self._any(labels), self._any(["In", "In", "NotIn", "Exists", "DoesNotExist", *more_operators])
        values = {"In": self._some(labels[key]), "NotIn": self._some(labels[key]), "Gt": ["2"], "Lt": ["3"]}
        return {"key": key, "operator": operator, "values": values.get(operator)}

    def _node_selector(self, by_name=0.2):
        def term():
            if self._chance(by_name):
                name = {"key": "metadata.name", "values": [self._any(self._names)]}
                return {"matchFields": [name | {"operator": self._any(["In", "NotIn"])}]}
            return {"matchExpressions": self._several(lambda: self._requirement(NODE_LABELS, "Gt", "Lt"))}

        return {"nodeSelectorTerms": self._several(term)}

    def _selecting(self, *keys_fields):
        apps = {"app": POD_LABELS["app"]}
        one_app = {"matchLabels": {"app": self._any(apps["app"])}}
        selector = self._any([None, {}, {"matchExpressions": [self._requirement(apps)]}, *[one_app] * 6])
        narrowed = selector is not None and self._chance(0.3)
        return {"labelSelector": selector} | ({self._any(keys_fields): ["release"]} if narrowed else {})

    def _pod_term(self, keys):
        teams = {"team": ["a", "b"], "tier": ["1"]}
        reach = self._maybe(
            0.3,
            namespaces=lambda: self._some(NAMESPACES),
            namespaceSelector=lambda: self._any([{}, *[{"matchExpressions": [self._requirement(teams)]}] * 3]),
        )
        return {"topologyKey": self._any(keys)} | self._selecting("matchLabelKeys", "mismatchLabelKeys") | reach

    def _spread(self, key):
        hard = self._chance(0.9)
        return (
            {"topologyKey": key, "maxSkew": self._any([1, 1, 2])}
            | {"whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway"}
            | self._selecting("matchLabelKeys")
            | self._maybe(0.3 * hard, minDomains=lambda: self._any([2, 3, 4, 20]))
            | self._maybe(0.4, nodeAffinityPolicy=lambda: "Ignore", nodeTaintsPolicy=lambda: "Honor")
        )

    def _toleration(self):
        taint, cordon = self._taint(), {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
        any_value = {"key": taint["key"], "operator": "Exists"}
        return self._any([taint, taint | {"effect": ""}, any_value, cordon, {"operator": "Exists"}])

    def _port(self):
        address = self._any(["", "", "0.0.0.0", "127.0.0.2", "127.0.0.3"])
        protocol = self._any(["TCP", "TCP", "UDP"])
        return {"containerPort": 80, "hostPort": self._any([80, 443]), "protocol": protocol, "hostIP": address}

    def _pod(self, name, chance, node=None):
        affinity = self._maybe(
            chance,
            nodeAffinity=lambda: {REQUIRED: self._node_selector()},
            podAffinity=lambda: {REQUIRED: self._several(lambda: self._pod_term([ZONE, RACK, HOST]))},
            podAntiAffinity=lambda: {REQUIRED: self._several(lambda: self._pod_term([ZONE, RACK, HOST, HOST]))},
        )
        spec = self._maybe(chance / 2, nodeSelector=lambda: {"disk": self._any(NODE_LABELS["disk"])})
        spec |= self._maybe(
            0.35,
            tolerations=lambda: self._several(self._toleration),
            topologySpreadConstraints=lambda: [self._spread(key) for key in self._some([ZONE, RACK, HOST])],
        )
        spec |= self._maybe(
            0.25,
            volumes=lambda: [
                {"name": f"v{number}", "persistentVolumeClaim": {"claimName": f"claim-{number}"}}
                for number in self._some(range(CLAIMS))
            ],
        )
        spec |= self._maybe(0.1, limits=lambda: {"example.com/gpu": "1"})
        sizes = self._any(["0", "250m", "1"]), self._any(["0", "1Gi", "2Gi"])
        where = {"node": node, "namespace": self._any(["red", *NAMESPACES])}
        pod = objects.pod(name, *sizes, labels=self._labels(POD_LABELS), affinity=affinity, **where, **spec)
        pod["spec"]["containers"][0] |= self._maybe(0.2, ports=lambda: [self._port()])
        if self._chance(0.1):
            early = {"name": "early", "image": "app", "ports": [self._port() | {"hostPort": 8080}]}
            pod["spec"]["initContainers"] = [early | self._maybe(0.7, restartPolicy=lambda: "Always")]
        return pod

    def create(self, control_plane):
        for name, labels in NAMESPACES.items():
            control_plane.create_namespace(name, labels)
        control_plane.create_all([*self.others, *self.running, *self.probes])
        for pod in self.terminating:
            control_plane.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], grace_seconds=3600)


def _manifest(version, kind, metadata, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def schedulers_feasible_sets(control_plane):
    """By waiting pod. An extender notes what it is offered and refuses it all, so that the cluster stays as it is."""
    offered = {}

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offered[call["Pod"]["metadata"]["name"]] = set(call["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    def all_refused():
        waiting = control_plane.list("Pod", fieldSelector="spec.nodeName=")
        reasons = [each["reason"] for pod in waiting for each in pod["status"].get("conditions", ())]
        return reasons == ["Unschedulable"] * len(waiting) and waiting

    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}
        kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        scheduler = control_plane.start_scheduler(kind | {"extenders": [extender]}, qps=1000)
        try:
            waiting = wait_for(all_refused, 120, "the scheduler to try every pod", interval=0.3)
        finally:
            scheduler.kill()
            server.shutdown()
    # The extender is not asked when no node is feasible.
    return {name: offered.get(name, set()) for name in (pod["metadata"]["name"] for pod in waiting)}


def our_fits(control_plane, probes):
    """By pod, from the objects as the API server has them: of the stored pod, and of its manifest as written."""
    world = World()
    for node in control_plane.list("Node"):
        world.set_node(node)
    for mirror in world.placer.feasibility.related.all:
        for item in control_plane.request("GET", mirror.path)["items"]:
            mirror.set(msgspec.convert(item, mirror.kind))
        mirror.synced = True
    for pod in control_plane.list("Pod"):
        world.cluster.set_pod(as_pod(pod))
    stored = {pod.name: pod for pod in world.cluster.pods.values()}
    return {
        pod.name: [world.placer.pick(each, world.profile).fit for each in (stored[pod.name], pod)]
        for pod in map(as_pod, probes)
    }


def verdicts_of(fit):
    masks = fit.rejected | {"feasible": fit.feasible}
    return {node: verdict for verdict, mask in masks.items() for node in fit.nodes.subset(mask).names()}


def compare(control_plane, seed):
    """The pods on which we differ from the scheduler, and all our fits."""
    cluster = RandomCluster(seed)
    cluster.create(control_plane)
    theirs, ours = schedulers_feasible_sets(control_plane), our_fits(control_plane, cluster.probes)
    differences = {
        name: {node: verdicts_of(fit)[node] for node in differing}
        for name, fits in ours.items()
        for fit in fits
        if (differing := theirs[name] ^ set(fit.nodes.subset(fit.feasible).names()))
        or set(fit.unchecked) - {NEGATIVE_NAMESPACES}
    }
    return differences, [fits[0] for fits in ours.values()]
