"""Two guests, and on the host their control plane and a Prometheus that scrapes them."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

from tests.node import build
from tests.node.guest import API_SERVER, EXPORTER_PORT, KUBELET_METRICS_PORT, PROMETHEUS, Guest
from tests.support.control_plane import CONTROLLERS, ControlPlane
from tests.support.process import free_port
from tests.support.prometheus import Prometheus
from tests.support.waiting import wait_for

API_NODE_PORT, WEBHOOK_NODE_PORT = 30020, 30022


class ControlPlaneForKubelets(ControlPlane):
    NAMES = (*ControlPlane.NAMES, "10.96.0.1", API_SERVER[0])
    SKIPPED_ADMISSION = "TaintNodesByCondition"

    def _start(self, name, command, ready_url):
        # For exec and port-forward it may dial only the loopback address that we give a node, never a guest's own.
        flags = ["--kubelet-preferred-address-types=ExternalIP"] if name == "kube-apiserver" else []
        return super()._start(name, [*command, *flags], ready_url)


@contextmanager
def two_nodes(directory):
    disk = build.guest_disk()
    with ExitStack() as stack:
        api = stack.enter_context(ControlPlaneForKubelets(directory))
        controllers = f"{CONTROLLERS},serviceaccount,root-ca-cert-publisher,endpointslice,namespace"
        stack.enter_context(api.start_controller_manager(f"--root-ca-file={api.ca_file}", controllers=controllers))
        stack.enter_context(api.start_scheduler())
        api.create(_kubernetes_endpoint())

        link, prometheus_port = free_port(), free_port()
        reaches = {API_SERVER: urlsplit(api.url).port, PROMETHEUS: prometheus_port}
        guests = []
        for number in (1, 2):
            exposed = {port: free_port() for port in (API_NODE_PORT, WEBHOOK_NODE_PORT)}
            guests.append(
                stack.enter_context(Guest(number, build.KERNEL, disk, directory, api, reaches, link, exposed))
            )
        jobs = [
            _job("node-exporter", guests, EXPORTER_PORT, "/metrics"),
            _job("kubelet", guests, KUBELET_METRICS_PORT, "/metrics/cadvisor"),
        ]
        prometheus = stack.enter_context(Prometheus(directory, interval="15s", jobs=jobs, port=prometheus_port))

        def both_ready():
            conditions = [each for node in api.list("Node") for each in node["status"]["conditions"]]
            return [each["status"] for each in conditions if each["type"] == "Ready"] == ["True", "True"]

        wait_for(both_ready, 600, interval=2)
        for node in api.list("Node"):
            _initialize(api, node)
        yield SimpleNamespace(api=api, guests=guests, prometheus=prometheus)


def _initialize(api, node):
    """As a cloud provider would: gives the node its outer address, and takes off the taint that waits for that."""
    name, addresses = node["metadata"]["name"], node["status"]["addresses"]
    outer = {"type": "ExternalIP", "address": "127.0.0.1"}
    api.patch("Node", name, {"status": {"addresses": [*addresses, outer]}}, subresource="status")
    api.patch("Node", name, {"spec": {"taints": None}})


def _job(name, guests, port, path):
    targets = [{"targets": [each.address(port)], "labels": {"instance": each.node}} for each in guests]
    return {"job_name": name, "metrics_path": path, "static_configs": targets}


def _kubernetes_endpoint():
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "kubernetes", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [API_SERVER[0]]}],
        "ports": [{"name": "https", "port": API_SERVER[1]}],
    }
