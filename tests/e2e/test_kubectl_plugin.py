"""`kubectl loadaware` with the real kubectl and API server. Only a kubelet can forward a port: see tests/node."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from tests.support.objects import node, pod
from tests.support.programs import program

# In the kubelet's place: it notes what was asked for, and answers with the address of the test's own daemon.
FORWARDING_KUBECTL = """#!/bin/sh
case " $* " in
*" port-forward "*) echo "$*" > {asked}; echo "Forwarding from {address} -> 2020"; exec sleep 600 ;;
*) exec {real} "$@" ;;
esac
"""


@pytest.fixture
def plugin(control_plane, tmp_path):
    """Runs the plugin as kubectl does. A kubectl in `tmp_path` comes before the real one."""
    real = Path(program("kubectl"))
    path = os.pathsep.join(map(str, [tmp_path, real.parent, Path(sys.executable).parent, os.environ["PATH"]]))

    def run(*words, kubeconfig=control_plane.kubeconfig):
        env = os.environ | {"PATH": path, "KUBECONFIG": str(tmp_path / "none"), "HOME": str(tmp_path)}
        command = [real, "loadaware", *words, f"--kubeconfig={kubeconfig}"]
        return subprocess.run(command, env=env | {"LOADAWARE_URL": ""}, capture_output=True, text=True, timeout=120)

    return run


def add_replica(control_plane, namespace, name="daemon", kind="ReplicaSet"):
    control_plane.create_namespace(namespace)
    labels, since = {"app.kubernetes.io/name": "loadaware"}, time.time() - 60
    control_plane.create(
        pod(name, namespace=namespace, labels=labels, owner=(kind, "x"), node="n1", running_since=since)
    )


def test_it_finds_the_daemon_in_any_namespace_through_the_named_context(control_plane, start_daemon, plugin, tmp_path):
    control_plane.create(node("n1"))
    add_replica(control_plane, "platform", "a-hook", kind="Job")
    add_replica(control_plane, "platform")
    daemon = start_daemon()
    asked, address = tmp_path / "asked", daemon.url.removeprefix("http://")
    (tmp_path / "kubectl").write_text(FORWARDING_KUBECTL.format(asked=asked, address=address, real=program("kubectl")))
    (tmp_path / "kubectl").chmod(0o755)
    elsewhere = tmp_path / "kubeconfig"
    elsewhere.write_text(
        yaml.safe_dump(yaml.safe_load(control_plane.kubeconfig.read_text()) | {"current-context": "x"})
    )

    result = plugin("top", "-o", "json", "--context", "test", kubeconfig=elsewhere)
    assert [row["name"] for row in json.loads(result.stdout)["nodes"]] == ["n1"], result.stderr
    assert "port-forward --namespace=platform pod/daemon :2020" in asked.read_text()
    result = plugin("evict", "--clear-taints", "--context", "test", kubeconfig=elsewhere)
    assert result.stdout.startswith("No node has"), result.stderr

    add_replica(control_plane, "tenant")
    assert "there are daemons in platform, tenant" in plugin("top").stderr


def test_a_refusal_names_the_right_that_is_missing(control_plane, plugin):
    add_replica(control_plane, "loadaware")
    user = control_plane.kubeconfig_for("sre")
    assert 'cannot list resource "pods"' in plugin("top", kubeconfig=user).stderr

    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "sre", "namespace": "loadaware"}}
    control_plane.create(
        role | {"kind": "Role", "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]}
    )
    subjects = [{"kind": "ServiceAccount", "name": "sre", "namespace": "default"}]
    control_plane.create(
        role | {"kind": "RoleBinding", "roleRef": {"kind": "Role", "name": "sre"}, "subjects": subjects}
    )
    result = plugin("top", kubeconfig=user)
    assert result.returncode == 1 and 'resource "pods/portforward"' in result.stderr
    assert "Traceback" not in result.stderr
