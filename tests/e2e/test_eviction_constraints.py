"""Pods with production constraints move, with the real scheduler and controller manager."""

from tests.support import objects
from tests.support.eviction import SIZE, HotCluster, export_usage, reconfigure, report, score, wait_for_passes
from tests.support.waiting import wait_for

ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# Each workload has a hot node in zone a, and a second replica on `coolest`. Only `mesh` may have two there.
COOL_NODES = {
    "coolest": ("c", 0.02),
    "c": ("c", 0.1),
    **{f"{zone}{n}": (zone, 0.2) for zone in "ab" for n in (1, 2, 3)},
}
ALLOWED_ZONES = {"spread": "ab", "affinity": "b", "anti": "ab", "port": "abc", "volume": "a", "mesh": "abc"}


def selecting(app):
    return {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": app}}}


def workloads():
    sidecar = [{"name": "istio-envoy", "emptyDir": {"medium": "Memory"}}, {"name": "istio-data", "emptyDir": {}}]
    with_port = {"name": "app", "image": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}
    specs = {
        "spread": {
            "topologySpreadConstraints": [selecting("spread") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
        },
        "affinity": {"affinity": {"podAffinity": {REQUIRED: [selecting("cache")]}}},
        "anti": {"affinity": {"podAntiAffinity": {REQUIRED: [selecting("anti")]}}},
        "port": {"containers": [with_port]},
        "mesh": {"volumes": sidecar},
        "marked": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
    }
    yield from (objects.deployment(name, 2, **fields) for name, fields in specs.items())
    yield objects.pod("cache", node="b1", labels={"app": "cache"})

    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    for name, zone in (("data-volume-0", "a"), ("data-volume-1", "c")):
        in_zone = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]}
        disk = {"csi": {"driver": "disk.example.com", "volumeHandle": name}, "nodeAffinity": {"required": in_zone}}
        disk |= {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}
        yield {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": disk}
        bound = {"name": name, "namespace": "default", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        yield {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": bound,
            "spec": storage | {"volumeName": name},
        }
    stateful = objects.deployment("volume", 2) | {"kind": "StatefulSet"}
    claims = [{"metadata": {"name": "data"}, "spec": storage}]
    stateful["spec"] |= {"podManagementPolicy": "Parallel", "volumeClaimTemplates": claims}
    yield stateful


def test_each_replacement_is_bound_where_its_constraint_allows_and_not_to_its_source(
    control_plane, controller_manager, kubelet, exporter, start_daemon
):
    api, apps = control_plane, [*ALLOWED_ZONES, "marked"]
    nodes = COOL_NODES | {f"hot-{app}": ("a", 0.85) for app in apps}
    api.create_all(
        [score(0.75), *(objects.node(name, labels={ZONE: zone}, **SIZE) for name, (zone, _) in nodes.items())]
    )
    api.create_all(list(workloads()))
    for name, (_, cpu) in nodes.items():
        exporter.set(name, cpu / objects.RESERVED["cpu"], 0.1)

    def pods_of(app):
        return api.list("Pod", labelSelector=f"app={app}")

    for app in apps:
        pods = wait_for(lambda app=app: len(found := pods_of(app)) == 2 and found)
        for pod, node in zip(pods, (f"hot-{app}", "coolest"), strict=True):
            name = pod["metadata"]["name"]
            binding = {"kind": "Binding", "apiVersion": "v1", "metadata": {"name": name}, "target": {"name": node}}
            api.request("POST", api.path("Pod", name, "default", "binding"), binding)
            export_usage(exporter, name, 0.15)

    daemon = start_daemon(*HotCluster.FLAGS, config={"eviction": {"minPodAge": "1s"}})
    daemon.start_scheduler()

    def reasons():
        return {node["name"][4:]: pod["reason"] for node in report(daemon)["nodes"] for pod in node["pods"]}

    staying = {"volume": "volume claim", "marked": "opted out"}
    wait_for(lambda: reasons() == dict.fromkeys(ALLOWED_ZONES, "hot node") | staying)
    reconfigure(daemon, "eviction: {mode: enforce, minPodAge: 1s, evictVolumeClaims: true}\n")

    def landed():
        return {each["node"][4:]: each["landedOn"] for each in report(daemon)["recent"] if each["landedOn"]}

    wait_for(lambda: landed().keys() == ALLOWED_ZONES.keys())
    wait_for_passes(daemon)
    for app, node in landed().items():
        assert sorted(pod["spec"]["nodeName"] for pod in pods_of(app)) == sorted([node, "coolest"])
        assert COOL_NODES[node][0] in ALLOWED_ZONES[app], app
        assert node != "coolest" or app == "mesh"
    assert daemon.metric("loadaware_evictions_total") == len(ALLOWED_ZONES)
    assert report(daemon)["backoffs"] == []
