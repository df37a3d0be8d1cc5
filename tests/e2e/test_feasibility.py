"""Our feasible set beside the real kube-scheduler's. The `feasibility_agreement` benchmark runs many more seeds."""

import pytest

from tests.support.objects import node, pod
from tests.support.random_cluster import REQUIRED, ZONE, compare
from tests.support.waiting import wait_for


@pytest.mark.parametrize("seed", [1, 2])
def test_our_feasible_set_is_the_schedulers(control_plane, seed):
    differences, fits = compare(control_plane, seed)
    assert differences == {}
    assert len({reason for fit in fits for reason in fit.rejected}) >= 14
    assert sum(0 < fit.feasible.sum() < len(fit.nodes) for fit in fits) > len(fits) / 2


def allow(control_plane, *rules):
    group, metadata = "rbac.authorization.k8s.io", {"name": "reader"}
    rules = [{"apiGroups": [each], "resources": names, "verbs": ["list", "watch"]} for each, names in rules]
    control_plane.apply({"apiVersion": f"{group}/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules})
    role, account = {"kind": "ClusterRole"} | metadata, {"kind": "ServiceAccount", "namespace": "default"} | metadata
    binding = {"roleRef": {"apiGroup": group} | role, "subjects": [account]}
    control_plane.apply({"apiVersion": f"{group}/v1", "kind": "ClusterRoleBinding", "metadata": metadata} | binding)


def test_other_kinds_are_watched_on_demand_and_a_missing_right_is_named(control_plane, start_daemon):
    in_b = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]}
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
    volume = {"capacity": size, "csi": {"driver": "d", "volumeHandle": "h"}, "nodeAffinity": {"required": in_b}}
    claim = {"volumeName": "data", "resources": {"requests": size}}
    for kind, spec in [("PersistentVolume", volume), ("PersistentVolumeClaim", claim)]:
        control_plane.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": "data"}, "spec": spec | modes})
    control_plane.create_namespace("other", {"team": "x"})
    control_plane.create_all([node(each, labels={ZONE: each}) for each in "ab"])
    control_plane.create(pod("rival", node="a", namespace="other"))
    allow(control_plane, ("", ["nodes", "pods", "namespaces"]))
    daemon = start_daemon(kubeconfig=control_plane.kubeconfig_for("reader"))

    def explained(**fields):
        reply = daemon.post("/api/v1/explain", {"pod": pod("p", **fields)}).json()
        return sorted(each["name"] for each in reply["nodes"] if not each["rejected"]), reply["unjudged"]

    assert explained() == (["a", "b"], [])
    assert daemon.metric("loadaware_watch_up", resource="persistentvolumes") is None
    term = {"topologyKey": ZONE, "labelSelector": {}, "namespaceSelector": {"matchLabels": {"team": "x"}}}
    wait_for(lambda: explained(affinity={"podAntiAffinity": {REQUIRED: [term]}}) == (["b"], []))

    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    assert explained(volumes=volumes) == (["a", "b"], ["volumes (claims and volumes are not listed)"])
    assert daemon.get("/readyz").ok
    kinds = ["nodes", "pods", "namespaces", "persistentvolumes", "persistentvolumeclaims"]
    allow(control_plane, ("", kinds), ("storage.k8s.io", ["csinodes"]))
    wait_for(lambda: explained(volumes=volumes) == (["b"], []))
