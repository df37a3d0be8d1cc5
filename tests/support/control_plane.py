"""A real etcd and kube-apiserver on loopback, and the real controllers that run against them."""

import base64
import secrets
import tempfile
from pathlib import Path

import trustme
import urllib3
import yaml

from tests.support.api_client import ApiClient
from tests.support.process import ROOT, Process, answers, free_port
from tests.support.programs import KUBERNETES_MINOR, program
from tests.support.waiting import wait_for

CRD_FILE = ROOT / "deploy" / "crd.yaml"
CRD_NAME = "nodescores.serverless.pingcap.com"
CONTROLLERS = "deployment,replicaset,statefulset,daemonset,job,disruption,garbagecollector"
STOCK_SCHEDULER = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}"
# Collecting garbage less often trades memory, which the tests have, for CPU, which they lack.
GO_ENV = {"GOGC": "400"}
ETCD_OPERATIONS_PER_TRANSACTION = 128


class ControlPlane(ApiClient):
    """An API server with RBAC on. Its own methods and `kubeconfig` act as a cluster administrator."""

    NAMES = ("127.0.0.1",)
    SKIPPED_ADMISSION = "ServiceAccount,TaintNodesByCondition"

    def __init__(self, directory):
        self.directory = Path(tempfile.mkdtemp(prefix="control-plane-", dir=directory))
        self.ca_file = self.directory / "ca.pem"
        self._serving_pem = self.directory / "serving.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert(*self.NAMES).private_key_and_cert_chain_pem.write_to_path(self._serving_pem)
        port = free_port()
        super().__init__(f"https://127.0.0.1:{port}", self.ca_file, secrets.token_hex())
        self.kubeconfig = self._write_kubeconfig("admin", self.token, "default")
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self.etcd = self._start_etcd()
        self.apiserver = self._start_apiserver(port)
        wait_for(lambda: self.get("Namespace", "default") and self.get("Service", "kubernetes"), what="bootstrap")
        crd_key = f"/registry/apiextensions.k8s.io/customresourcedefinitions/{CRD_NAME}"
        self._kept_keys = self._etcd_keys() | {base64.b64encode(crd_key.encode()).decode()}

    def _start_etcd(self):
        peer = f"http://127.0.0.1:{free_port()}"
        command = [
            program("etcd"),
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        ]
        return Process("etcd", command, self.directory, ready=lambda: answers(f"{self._etcd_url}/health"), env=GO_ENV)

    def _serving_flags(self, port):
        return [
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={self._serving_pem}",
            f"--tls-private-key-file={self._serving_pem}",
        ]

    def _start_apiserver(self, port):
        tokens, signing_key = self.directory / "tokens.csv", self.directory / "service-accounts.key"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        trustme.CA().private_key_pem.write_to_path(signing_key)
        command = [
            program("kube-apiserver"),
            *self._serving_flags(port),
            f"--etcd-servers={self._etcd_url}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={signing_key}",
            f"--service-account-signing-key-file={signing_key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--disable-admission-plugins={self.SKIPPED_ADMISSION}",
            "--enable-priority-and-fairness=false",
        ]
        return self._start("kube-apiserver", command, f"{self.url}/readyz")

    def _start(self, name, command, ready_url):
        return Process(
            name, command, self.directory, ready=lambda: answers(ready_url, ca_certs=str(self.ca_file)), env=GO_ENV
        )

    def _write_kubeconfig(self, user, token, namespace):
        path = self.directory / f"{user}.kubeconfig"
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.ca_file)}}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": namespace}}],
            "current-context": "test",
        }
        path.write_text(yaml.safe_dump(content))
        return path

    def kubeconfig_for(self, service_account, namespace="default"):
        """A kubeconfig file with the rights of a service account, which is created if need be."""
        metadata = {"name": service_account, "namespace": namespace}
        self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        reply = self.request("POST", self.path("ServiceAccount", service_account, namespace, "token"), {"spec": {}})
        return self._write_kubeconfig(f"{namespace}.{service_account}", reply["status"]["token"], namespace)

    def create_namespace(self, name, labels=None):
        return self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}})

    def install_crd(self, manifest=None):
        """Installs a CRD, by default NodeScore, and waits until it is served."""
        manifest = manifest or yaml.safe_load(CRD_FILE.read_text())
        self.apply(manifest)

        def established():
            status = self.get("CustomResourceDefinition", manifest["metadata"]["name"])["status"]
            return any(c["type"] == "Established" and c["status"] == "True" for c in status["conditions"] or [])

        wait_for(established)
        wait_for(lambda: self.get(manifest["spec"]["names"]["kind"], None), what="the new kind to be served")

    def delete_crd(self, name=CRD_NAME):
        self.delete("CustomResourceDefinition", name)
        wait_for(lambda: not self.get("CustomResourceDefinition", name), what="the CRD to go")

    def start_scheduler(self, configuration=STOCK_SCHEDULER, *flags, kubeconfig=None, leader_elect=False, qps=None):
        """Runs kube-scheduler on a configuration (text or dict). It serves /metrics at `.url`, under `ca_file`."""
        settings = yaml.safe_load(configuration) if isinstance(configuration, str) else dict(configuration)
        connection = {"kubeconfig": str(kubeconfig or self.kubeconfig)} | ({"qps": qps, "burst": qps} if qps else {})
        settings["clientConnection"] = settings.get("clientConnection", {}) | connection
        if not leader_elect:
            settings["leaderElection"] = {"leaderElect": False}
        port = free_port()
        path = self.directory / f"scheduler-{port}.yaml"
        path.write_text(yaml.safe_dump(settings))
        open_paths = "--authorization-always-allow-paths=/healthz,/livez,/readyz,/metrics"
        command = [program("kube-scheduler"), *flags, f"--config={path}", *self._serving_flags(port), open_paths]
        probe = "readyz" if KUBERNETES_MINOR >= 31 else "healthz"
        scheduler = self._start("kube-scheduler", command, f"https://127.0.0.1:{port}/{probe}")
        scheduler.url = f"https://127.0.0.1:{port}"
        return scheduler

    def start_controller_manager(self, *flags, controllers=CONTROLLERS):
        """Runs the workload controllers. Node lifecycle stays off, as no node sends heartbeats."""
        port = free_port()
        command = [
            program("kube-controller-manager"),
            *self._serving_flags(port),
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={controllers}",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
            f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}",
            *flags,
        ]
        return self._start("kube-controller-manager", command, f"https://127.0.0.1:{port}/healthz")

    def _etcd(self, call, body):
        response = urllib3.request("POST", f"{self._etcd_url}/v3/kv/{call}", json=body, timeout=120)
        assert response.status == 200, response.data
        return response.json()

    def _etcd_keys(self):
        """Those of objects. Beside them is the key of etcd's compaction, without which the API server panics."""
        objects = {
            "key": base64.b64encode(b"/registry/").decode(),
            "range_end": base64.b64encode(b"/registry0").decode(),
        }
        return {item["key"] for item in self._etcd("range", objects | {"keys_only": True})["kvs"]}

    def reset(self):
        """Removes every object made since start-up but the NodeScore CRD.

        Deleting in etcd is far cheaper than a new server, and no finalizer or grace period can hold it up.
        """
        self.etcd.revive()
        self.apiserver.revive()
        deletions = [{"request_delete_range": {"key": key}} for key in self._etcd_keys() - self._kept_keys]
        for first in range(0, len(deletions), ETCD_OPERATIONS_PER_TRANSACTION):
            self._etcd("txn", {"success": deletions[first : first + ETCD_OPERATIONS_PER_TRANSACTION]})
        wait_for(
            lambda: not any(self.list(kind, resourceVersion=0) for kind in ("Pod", "Node")),
            what="the API server's cache to empty",
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.apiserver.kill()
        self.etcd.kill()
