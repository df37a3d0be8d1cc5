"""Nodes and pods of the size that real clusters serve, as byte templates that are quick to fill."""

import json

from loadaware.sim import objects

PODS_PER_NODE = 30
PODS_PER_WORKLOAD = 15
NAMESPACES = 500
_LETTERS = "bcdfghjklmnpqrstvwxz"


def node_name(index):
    return f"ip-10-{index >> 16}-{index >> 8 & 255}-{index & 255}.eu-west-1.compute.internal"


def letters(number, length):
    return "".join(_LETTERS[number // len(_LETTERS) ** place % len(_LETTERS)] for place in range(length))


def namespace_of(workload):
    return f"team-{workload % NAMESPACES}"


def replica_set(workload, revision=0):
    return f"service-{workload}-{letters(workload * 7919 + revision, 9)}"


def _field_set(value):
    """The shape that `managedFields` gives an object."""
    if isinstance(value, list):
        return {f'k:{{"name":"{index}"}}': {".": {}, **_field_set(each)} for index, each in enumerate(value)}
    return {f"f:{key}": _field_set(each) for key, each in value.items()} if isinstance(value, dict) else {}


def _template(manifest, *owned):
    managed = [{"manager": "kube", "operation": "Update", "fieldsV1": _field_set(each)} for each in owned]
    manifest["metadata"] |= {"resourceVersion": "%(version)s", "managedFields": managed}
    return json.dumps(manifest, separators=(",", ":"))


def _pod_template(running):
    labels = {"app": "service-%(workload)s", "pod-template-hash": "%(hash)s", "team": "%(namespace)s"}
    annotations = {"prometheus.io/scrape": "true", "cni.example/pod-ip": "10.1.%(number)s/32"}
    lost = [
        {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for state in ("not-ready", "unreachable")
    ]
    manifest = objects.pod(
        "%(owner)s-%(suffix)s",
        "%(cpu)sm",
        "%(memory)sMi",
        limits={"cpu": "2", "memory": "4Gi"},
        node="%(node)s",
        namespace="%(namespace)s",
        labels=labels,
        annotations=annotations,
        owner=("ReplicaSet", "%(owner)s"),
        tolerations=lost,
        volumes=[{"name": "kube-api-access-%(suffix)s", "projected": {"sources": [{"serviceAccountToken": {}}]}}],
    )
    app = manifest["spec"]["containers"][0] | {
        "image": "images.example/service-%(workload)s:1.42.0",
        "env": [{"name": f"SETTING_{index}", "value": "some-value-of-ordinary-length"} for index in range(10)],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 10},
        "volumeMounts": [{"name": "kube-api-access-%(suffix)s", "mountPath": "/var/run/secrets", "readOnly": True}],
    }
    proxy = {"name": "proxy", "image": "images.example/proxy:2", "resources": {"requests": {"cpu": "10m"}}}
    containers = manifest["spec"]["containers"] = [app, proxy]
    if running:
        manifest["status"] = objects.running_status(containers, 0)
        for status, container in zip(manifest["status"]["containerStatuses"], containers, strict=True):
            status |= {"containerID": "containerd://" + "f" * 64, "imageID": "sha256:" + "e" * 64}
            status |= {"resources": container["resources"], "allocatedResources": container["resources"]["requests"]}
    manifest["metadata"] |= {"uid": "0b5c1f6e-7d1a-4c1e-9a55-%(number)012d", "creationTimestamp": objects.timestamp(0)}
    text = _template(manifest, manifest["spec"], manifest["status"].get("conditions", []))
    return text.replace(objects.timestamp(0), "%(time)s")


def _node_template():
    labels = {"topology.kubernetes.io/zone": "zone-%(zone)s", "node.kubernetes.io/instance-type": "m.%(cores)s"}
    labels |= {f"example.com/label-{index}": "some-value" for index in range(12)}
    manifest = objects.node("%(name)s", "%(cores)s", "%(gibibytes)sGi", labels=labels, ip="%(ip)s")
    images = [{"names": [f"images.example/service-{n}@sha256:" + "d" * 64], "sizeBytes": 10**8} for n in range(30)]
    manifest["status"]["images"] = images
    return _template(manifest, manifest["metadata"]["labels"])


_RUNNING, _PENDING, _NODE = _pod_template(True), _pod_template(False), _node_template()


def pod_json(number, workload, node="", *, revision=0, time="2020-01-01T00:00:00Z", version=1):
    """Running since `time` if it has a node."""
    owner = replica_set(workload, revision)
    fields = {"number": number, "workload": workload, "owner": owner, "hash": owner[-9:], "suffix": letters(number, 5)}
    sizes = {"cpu": 100 + workload % 16 * 50, "memory": 256 + workload % 23 * 64}
    rest = {"namespace": namespace_of(workload), "node": node, "time": time, "version": version}
    return (_RUNNING if node else _PENDING) % (fields | sizes | rest)


def node_json(index, version=1):
    cores = (32, 48, 64)[index % 7 % 3]
    address = f"10.{index >> 16}.{index >> 8 & 255}.{index & 255}"
    fields = {"name": node_name(index), "zone": index % 3, "cores": cores, "gibibytes": cores * 4, "ip": address}
    return _NODE % (fields | {"version": version})
