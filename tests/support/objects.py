"""Kubernetes manifests as plain dicts. Extra keyword arguments go into `spec` under their API names."""

from datetime import UTC, datetime


def timestamp(seconds=None):
    """Unix time, or now, as the API writes it."""
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _present(**fields):
    return {key: value for key, value in fields.items() if value is not None}


def node(name, cpu="8", memory="32Gi", *, pods=110, labels=None, annotations=None, ip=None, ready=True, **spec):
    resources = {"cpu": str(cpu), "memory": str(memory), "pods": str(pods)}
    addresses = [{"type": "InternalIP", "address": ip}] if ip else []
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"} | (labels or {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": _present(name=name, uid=f"uid-{name}", labels=labels, annotations=annotations),
        "spec": spec,
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "addresses": [*addresses, {"type": "Hostname", "address": name}],
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def _pod_spec(cpu, memory, limits, scheduler, spec):
    requests = {resource: str(amount) for resource, amount in _present(cpu=cpu, memory=memory).items()}
    container = {"name": "app", "image": "app", "resources": _present(requests=requests, limits=limits)}
    return {"containers": [container], "schedulerName": scheduler, **spec}


def running_status(containers, since=None):
    """What a kubelet reports once these containers have run, and been ready, since a Unix time."""
    started = timestamp(since)
    conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
    state = {"ready": True, "started": True, "restartCount": 0, "state": {"running": {"startedAt": started}}}
    return {
        "phase": "Running",
        "startTime": started,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": started} for kind in conditions],
        "containerStatuses": [{"name": c["name"], "image": c["image"], "imageID": "", **state} for c in containers],
    }


def pod(
    name,
    cpu="100m",
    memory="128Mi",
    *,
    limits=None,
    node=None,
    running_since=None,
    namespace="default",
    scheduler="default-scheduler",
    labels=None,
    annotations=None,
    owner=None,
    **spec,
):
    """A pod that is Pending unless `running_since` (Unix time) is given. `owner` is a manifest or (kind, name)."""
    metadata = _present(name=name, namespace=namespace, labels=labels, annotations=annotations)
    metadata["uid"] = f"uid-{namespace}-{name}"
    if owner:
        metadata["ownerReferences"] = [_controller_reference(owner)]
    spec = _pod_spec(cpu, memory, limits, scheduler, _present(nodeName=node, **spec))
    status = {"phase": "Pending"} if running_since is None else running_status(spec["containers"], running_since)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def _controller_reference(owner):
    if isinstance(owner, dict):
        version, kind = owner["apiVersion"], owner["kind"]
        name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    else:
        kind, name = owner
        version, uid = "batch/v1" if kind == "Job" else "apps/v1", f"uid-{name}"
    return {"apiVersion": version, "kind": kind, "name": name, "uid": uid, "controller": True}


def deployment(
    name,
    replicas=1,
    cpu="100m",
    memory="128Mi",
    *,
    limits=None,
    namespace="default",
    scheduler="default-scheduler",
    labels=None,
    annotations=None,
    **spec,
):
    """A Deployment that selects `app: NAME`. Labels, annotations and `spec` are those of its pods."""
    template = {
        "metadata": _present(labels={"app": name} | (labels or {}), annotations=annotations),
        "spec": _pod_spec(cpu, memory, limits, scheduler, spec),
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
    }


def node_score(name="default", *, namespace="default", annotations=None, **spec):
    """For example `node_score(cpu={"weight": 2, "evictThreshold": 0.8})`."""
    return {
        "apiVersion": "serverless.pingcap.com/v1alpha1",
        "kind": "NodeScore",
        "metadata": _present(name=name, namespace=namespace, annotations=annotations),
        "spec": spec,
    }
