"""`load-watcher` as a process, and the Kubernetes client against a real API server."""

import json
import os
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from tests.support.daemon import Server
from tests.support.objects import node
from tests.support.waiting import wait_for
from tests.watcher.helpers import faults, watching

LOAD_WATCHER = Path(sys.executable).with_name("load-watcher")


def cpu_means(server):
    response = server.get("/watcher")
    assert response.status_code == 200
    return {name: entry["metrics"][0]["value"] for name, entry in response.json()["data"]["NodeMetricsMap"].items()}


def test_it_runs_on_load_watchers_variables_with_no_kubernetes(prometheus, exporter, tmp_path):
    exporter.set("n1", 0.315, 0.5)
    prometheus.wait_for_scrape()
    env = {
        "METRICS_PROVIDER_NAME": "Prometheus",
        "METRICS_PROVIDER_ADDRESS": prometheus.url,
        "METRICS_PROVIDER_TOKEN": "s3cret",
        "LOG_LEVEL": "trace",
        "LOADAWARE_LOG_FORMAT": "json",
        "KUBECONFIG": str(tmp_path / "none"),
    }
    server = Server([LOAD_WATCHER, "--poll-interval", "200ms"], tmp_path, env=env)
    wait_for(lambda: cpu_means(server) == {"n1": 31.5})
    assert server.get("/watcher").json()["source"] == "Prometheus"
    assert server.get("/watcher/health").status_code == 200
    assert server.metric("loadaware_polls_total") >= 1
    prometheus.freeze()
    assert server.stop() == 0
    assert "stopping on SIGTERM" in [json.loads(line)["message"] for line in server.log().splitlines()]
    assert "s3cret" not in server.log()


def test_with_a_kubeconfig_it_reports_under_node_names(prometheus, exporter, control_plane, tmp_path):
    control_plane.create(node("n1", ip="10.0.0.1"))
    exporter.set("10.0.0.1:9100", 0.25, 0.5)
    command = [LOAD_WATCHER, "--prometheus", prometheus.url, "--poll-interval", "200ms"]
    server = Server(command, tmp_path, env={"KUBE_CONFIG": str(control_plane.kubeconfig)})
    wait_for(lambda: cpu_means(server) == {"n1": 25})
    control_plane.create(node("new"))
    exporter.set("new", 0.75, 0.5)
    wait_for(lambda: cpu_means(server) == {"n1": 25, "new": 75}, timeout=45)


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        ([], {}, "no kubeconfig at"),
        ([], {"METRICS_PROVIDER_NAME": "Promethues"}, "'Prometheus'"),
        (["--poll-interval", "soon"], {}, "duration"),
        (["--prometheus", "{url}", "--poll-interval", "5m", "--stale-after", "1m"], {}, "must be longer than"),
        (["--prometheus", "{url}", "--listen", "{address}"], {}, "cannot listen on"),
    ],
)
def test_a_bad_start_names_its_cause(prometheus, tmp_path, arguments, env, message):
    arguments = [text.format(url=prometheus.url, address=prometheus.url.removeprefix("http://")) for text in arguments]
    env = os.environ | {"KUBECONFIG": str(tmp_path / "none"), "KUBERNETES_SERVICE_HOST": ""} | env
    result = subprocess.run([LOAD_WATCHER, *arguments], env=env, capture_output=True, text=True, timeout=120)
    assert result.returncode in (1, 2)
    assert message in result.stderr
    assert "Traceback" not in result.stderr


async def test_the_client_writes_watches_and_reports_refusals(control_plane):
    kube = await KubeApi.connect(control_plane.kubeconfig)
    assert kube.namespace == "default"
    await kube.request("POST", "/api/v1/nodes", body=node("n1"))
    async with aclosing(kube.stream("/api/v1/nodes", {"watch": "true"}, silence=60)) as chunks:
        assert (await anext(chunks)).startswith(b'{"type":"ADDED"')
    with pytest.raises(KubeError, match='nodes "n1" already exists') as caught:
        await kube.request("POST", "/api/v1/nodes", body=node("n1"))
    assert (caught.value.status, caught.value.reason) == (409, "AlreadyExists")
    await kube.close()


async def test_a_cluster_without_metrics_server_or_without_rights_says_which(control_plane):
    for kubeconfig, fix in (
        (control_plane.kubeconfig, "Install metrics-server"),
        (control_plane.kubeconfig_for("nobody"), "Grant get and list"),
    ):
        kube = await KubeApi.connect(kubeconfig)
        async with watching({}, kube=kube) as watcher:
            await watcher.poll()
            assert fix in faults(watcher)[0]
        await kube.close()
