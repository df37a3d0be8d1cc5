"""Seeded random clusters, each built twice in one API server: for the stock scheduler alone, and for it with us."""

from collections import Counter, defaultdict

import numpy as np

from loadaware.core.scoring.stock import HOSTNAME, ZONE
from tests.support.objects import deployment, node, pod
from tests.support.preferences import CANDIDATE_FOR_DELETION, apart_from, near, preferring, spread_over
from tests.support.waiting import wait_for
from tests.support.world import only

STOCK = "default-scheduler"
PROFILES = {
    "loadaware": {},
    "target-load-packing": only("TargetLoadPacking")["profiles"][0],
    "load-variation-risk-balancing": only("LoadVariationRiskBalancing")["profiles"][0],
    "pack": {"pluginConfig": [{"name": "OverloadRisk", "args": {"mode": "pack"}}]},
}
CONFIG = {"profiles": [profile | {"schedulerName": name} for name, profile in PROFILES.items()]}
FAULTS = ("zone skew", "host skew", "default host skew", "broken preferences", "on leaving nodes", "image pulls")
SPOT = {"key": "spot", "effect": "PreferNoSchedule"}
IMAGE = "registry.example/model:1"
WISHES = {
    "plain": {},
    "zones": spread_over(ZONE, "zones"),
    "hosts": spread_over(HOSTNAME, "hosts"),
    "apart": apart_from("apart"),
    "ssd": preferring("disk", "ssd"),
    "near-cache": near("cache", ZONE),
    # We leave these two to the scheduler.
    "near-far": near("far", ZONE, namespaceSelector={}),
    "large-image": {},
}


class Cluster:
    """Its nodes are a pool of their own, and its pods have a namespace of their own. No node is near overload."""

    def __init__(self, seed, scheduler):
        random = np.random.default_rng(seed)
        self.scheduler, self.name = scheduler, f"{scheduler}-{seed}"
        self.nodes, self.loads, self.residents = {}, {}, []
        by_zone = random.permutation([0.03, *random.uniform(0.1, 0.5, 2)])
        for index in range(random.integers(9, 13)):
            name, zone = f"{self.name}-{index}", index % 3
            labels = {"pool": self.name, ZONE: f"{self.name}-{zone}"}
            labels["disk"] = "ssd" if index == 0 or random.random() < 0.4 else "hdd"
            taints = [[], [CANDIDATE_FOR_DELETION], [SPOT]][random.choice(3, p=[0.5, 0.3, 0.2]) * (index >= 6)]
            self.nodes[name] = node(name, 32, "128Gi", labels=labels, taints=taints)
            self.loads[name] = 0.02 if taints else by_zone[zone] + random.uniform(0, 0.05)
            size = int(random.integers(1, 14))
            self._reside(f"resident-{index}", name, size, f"{3 * size}Gi", self.name)
        cache, far = random.choice(list(self.nodes)[:6], 2).tolist()
        self._reside("cache", cache, "100m", "128Mi", self.name)
        self._reside(f"far-{self.name}", far, "100m", "128Mi", "default", app="far")
        self.friends = {"near-cache": cache, "near-far": far}
        self.replicas = {app: int(random.integers(3, 9)) for app in WISHES} | {"large-image": 1}
        # The scheduler weighs an image by its share of all nodes, which here are those of every twin.
        self.has_image = max(list(self.nodes)[:6], key=self.loads.get)
        self.nodes[self.has_image]["status"]["images"] = [{"names": [f"{IMAGE}-{self.name}"], "sizeBytes": 2**40}]

    def _reside(self, name, on, cpu, memory, namespace, app=None):
        labels = {"app": app or name}
        self.residents.append(pod(name, cpu, memory, node=on, running_since=1, namespace=namespace, labels=labels))

    def create(self, control_plane):
        control_plane.create_namespace(self.name)
        control_plane.create_all([*self.nodes.values(), *self.residents])
        for app, wishes in WISHES.items():
            fields = {"namespace": self.name, "scheduler": self.scheduler, "nodeSelector": {"pool": self.name}}
            owner = control_plane.create(deployment(app, **fields) | {"kind": "ReplicaSet"})
            fields |= wishes | {"labels": {"app": app}, "owner": owner}
            pods = [pod(f"{app}-{index}", "250m", **fields) for index in range(self.replicas[app])]
            if app == "large-image":
                pods[0]["spec"]["containers"][0]["image"] = f"{IMAGE}-{self.name}"
            control_plane.create_all(pods)

    def faults(self, pods):
        hosts, faults = defaultdict(list), Counter(dict.fromkeys(FAULTS, 0))
        for each in pods:
            if each["metadata"]["namespace"] == self.name and (app := each["metadata"]["labels"]["app"]) in WISHES:
                hosts[app].append(each["spec"]["nodeName"])
        for app, names in hosts.items():
            zones = Counter(self._label(name, ZONE) for name in names)
            faults["image pulls"] += app == "large-image" and names != [self.has_image]
            if app in ("plain", "zones"):
                faults["zone skew"] += max(zones.values()) - (min(zones.values()) if len(zones) == 3 else 0)
            if app in ("plain", "hosts", "apart"):
                faults["default host skew" if app == "plain" else "host skew"] += max(Counter(names).values())
            if app in self.friends:
                faults["broken preferences"] += len(names) - zones[self._label(self.friends[app], ZONE)]
            for name in names:
                taints = self.nodes[name]["spec"]["taints"]
                faults["broken preferences"] += (SPOT in taints) + (app == "ssd" and self._label(name, "disk") != "ssd")
                faults["on leaving nodes"] += CANDIDATE_FOR_DELETION in taints
        return faults

    def _label(self, name, key):
        return self.nodes[name]["metadata"]["labels"][key]


def worse_in(scheduler, ours, stock):
    """Packing is allowed to put replicas that state no wish on fewer hosts."""
    promised = (each for each in FAULTS if (scheduler, each) != ("pack", "default host skew"))
    return [each for each in promised if ours[each] > stock[each]]


def faults_by_scheduler(control_plane, prometheus, start_daemon, seeds, profiles=PROFILES):
    """For each scheduler, the faults of each seed."""
    clusters = [Cluster(seed, scheduler) for seed in seeds for scheduler in (STOCK, *profiles)]
    for cluster in clusters:
        cluster.create(control_plane)
        for name, load in cluster.loads.items():
            prometheus.exporter.set(name, load, 0.2)
    prometheus.wait_for_scrape()
    with start_daemon(config=CONFIG) as daemon:
        daemon.wait_until_fresh(sum(len(each.nodes) for each in clusters))
        with control_plane.start_scheduler(qps=500), daemon.start_scheduler(qps=500):
            wait_for(lambda: not control_plane.list("Pod", fieldSelector="spec.nodeName=", limit=1), timeout=300)
    pods = control_plane.list("Pod")
    return {name: [each.faults(pods) for each in clusters if each.scheduler == name] for name in (STOCK, *profiles)}
