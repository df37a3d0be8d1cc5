"""The simulation's object builders, and those of kinds that only tests need."""

from contextlib import suppress

from kubernetes.utils.quantity import parse_quantity

from loadaware.sim import objects
from loadaware.sim.objects import pod, present, running_status, timestamp

__all__ = ["deployment", "node", "node_score", "pod", "running_status", "timestamp"]

# Capacity over allocatable, about as on a small managed node. Were the two equal, a test could not tell which is used.
RESERVED = {"cpu": 1.0625, "memory": 1.125}


def node(*arguments, reserved=True, **fields):
    """As the simulation's node, whose sizes are its allocatable. Its capacity is larger, unless `reserved` is off."""
    manifest = objects.node(*arguments, **fields)
    capacity = manifest["status"]["capacity"]
    for resource, factor in RESERVED.items() if reserved else ():
        with suppress(ValueError):
            capacity[resource] = f"{float(parse_quantity(capacity[resource])) * factor:f}"
    return manifest


def deployment(name, replicas=1, *requests, namespace="default", labels=None, annotations=None, **fields):
    """A Deployment that selects `app: NAME`. The other arguments are those of `pod`."""
    template = {
        "metadata": present(labels={"app": name} | (labels or {}), annotations=annotations),
        "spec": pod(name, *requests, **fields)["spec"],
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
        "metadata": present(name=name, namespace=namespace, annotations=annotations),
        "spec": spec,
    }
