"""A real kubelet in a QEMU guest, which reaches the servers that are forwarded to it and nothing else."""

import io
import json
import tarfile

import urllib3

from tests.support.process import Process, free_port

# Addresses as a guest sees them. On the host they lead to loopback.
API_SERVER, PROMETHEUS = ("10.0.2.100", 6443), ("10.0.2.101", 9090)
EXPORTER_PORT, KUBELET_METRICS_PORT = 9100, 10255
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "readOnlyPort": KUBELET_METRICS_PORT,
    "runtimeRequestTimeout": "5m",
}


def qemu(kernel, drive, archives, parameters=""):
    """Software emulation only. Nehalem is the oldest processor that numpy runs on, and the quickest to emulate."""
    return [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", "2048", "-no-reboot"),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-kernel", kernel),
        *("-append", f"root=/dev/nvme0n1 rw init=/init console=ttyS0 quiet panic=-1 mitigations=off {parameters}"),
        *("-drive", f"{drive},if=none,id=disk,cache=unsafe", "-device", "nvme,drive=disk,serial=disk"),
        *(part for each in archives for part in ("-drive", f"file={each},format=raw,if=virtio,readonly=on")),
    ]


class Guest(Process):
    """Guest 1 must be started first. `reaches` maps an address in the guest to a loopback port."""

    def __init__(self, number, kernel, disk, directory, control_plane, reaches, link_port, exposed):
        self.node = f"node-{number}"
        # By the guest's port: the one on the host's loopback.
        self.ports = exposed | {port: free_port() for port in (EXPORTER_PORT, KUBELET_METRICS_PORT)}
        # The API server dials the port that the kubelet reports, so it is the same on both sides.
        self._kubelet_port = free_port()
        self.ports[self._kubelet_port] = self._kubelet_port
        forwards = [
            *(f"hostfwd=tcp:127.0.0.1:{outside}-:{inside}" for inside, outside in self.ports.items()),
            # A plain `tcp:` target would serve one connection only.
            *(f"guestfwd=tcp:{host}:{port}-cmd:busybox nc 127.0.0.1 {to}" for (host, port), to in reaches.items()),
        ]
        files = directory / f"{self.node}.tar"
        _write_archive(files, _files(number, control_plane, self._kubelet_port))
        link = f"socket,{'listen' if number == 1 else 'connect'}=127.0.0.1:{link_port}"
        command = [
            *qemu(kernel, f"file={disk},format=raw,snapshot=on", [files], f"NUMBER={number}"),
            *("-nic", f"user,model=virtio-net-pci,restrict=on,ipv6=off,{','.join(forwards)}"),
            *("-nic", f"{link},model=virtio-net-pci,mac=52:54:00:00:77:0{number}"),
        ]
        super().__init__(self.node, command, directory, ready=lambda: "modprobe" in self.log())

    def address(self, port):
        return f"127.0.0.1:{self.ports[port]}"

    def logs(self, namespace, pod, container):
        """Straight from the kubelet, which works even when the cluster does not."""
        url = f"https://{self.address(self._kubelet_port)}/containerLogs/{namespace}/{pod}/{container}"
        with urllib3.PoolManager(cert_reqs="CERT_NONE", timeout=60) as http:
            return http.request("GET", url).data.decode()


def _files(number, control_plane, kubelet_port):
    server = {"server": "https://{}:{}".format(*API_SERVER), "certificate-authority": "/etc/kubernetes/ca.pem"}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": control_plane.token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    addresses = {"type": "host-local", "subnet": f"10.244.{number}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "isGateway": True, "hairpinMode": True, "ipam": addresses}
    return {
        "etc/kubernetes/ca.pem": control_plane.ca_file.read_text(),
        "etc/kubernetes/kubeconfig": json.dumps(kubeconfig),
        "etc/kubernetes/kubelet.json": json.dumps(KUBELET | {"port": kubelet_port}),
        "etc/cni/net.d/pods.conflist": json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}),
    }


def _write_archive(path, files):
    with tarfile.open(path, "w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
