"""NodeResourceTopology manifests, and a CRD that is just enough to store them."""

from tests.support import objects

GROUP = "topology.node.k8s.io"
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {
        "name": f"noderesourcetopologies.{GROUP}",
        # The API server demands this of every group under k8s.io.
        "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
    },
    "spec": {
        "group": GROUP,
        "scope": "Cluster",
        "names": {"kind": "NodeResourceTopology", "plural": "noderesourcetopologies"},
        "versions": [
            {
                "name": "v1alpha2",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


def topology(name, zones, *, policy="single-numa-node", scope="container", costs=None, **attributes):
    """`zones` are maps of available quantities; `costs[i][j]` is the distance from zone i to zone j."""
    attributes = {"topologyManagerPolicy": policy, "topologyManagerScope": scope} | attributes
    return {
        "apiVersion": f"{GROUP}/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "attributes": [{"name": key, "value": value} for key, value in attributes.items() if value],
        "zones": [
            {
                "name": f"node-{number}",
                "type": "Node",
                "costs": [
                    {"name": f"node-{to}", "value": cost} for to, cost in enumerate(costs[number] if costs else [])
                ],
                "resources": [
                    {"name": resource, "capacity": str(amount), "allocatable": str(amount), "available": str(amount)}
                    for resource, amount in available.items()
                ],
            }
            for number, available in enumerate(zones)
        ],
    }


def zones(*cores, memory="16Gi"):
    return [{"cpu": each, "memory": memory} for each in cores]


def container(cpu, memory="1Gi", *, name="app", guaranteed=True, others=None, **fields):
    requests = {"cpu": str(cpu), "memory": memory} | (others or {})
    resources = {"requests": requests, "limits": requests if guaranteed else others or {}}
    return {"name": name, "image": "app", "resources": resources, **fields}


def guaranteed_pod(name, *cores, memory="1Gi", **fields):
    """One container for each number of cores."""
    containers = [container(each, memory, name=f"app-{index}") for index, each in enumerate(cores)]
    return objects.pod(name, containers=containers, **fields)
