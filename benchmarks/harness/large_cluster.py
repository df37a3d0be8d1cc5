"""The real daemon, with its defaults and history on, in front of the stand-in; and a lean client of its extender."""

import json
import re
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import requests
import yaml

from benchmarks.harness.manifests import pod_json
from tests.support.daemon import LOADAWARE, Server
from tests.support.process import Process, answers, free_port
from tests.support.waiting import wait_for

CANDIDATES = 500
# History is kept in two-hour periods, so this takes the same memory, and the past is read in a tenth of the time.
HOURLY_HISTORY = {"history": {"interval": "1h"}}


def start_module(module, directory, *arguments):
    """Runs a benchmark's server, whose `main` takes a port first."""
    port = free_port()
    command = [sys.executable, "-c", f"from benchmarks.harness.{module} import main; main()", port, *arguments]
    process = Process(module, command, directory, ready=lambda: answers(f"http://127.0.0.1:{port}/ready"))
    process.address = f"127.0.0.1:{port}"
    return process


class LargeCluster:
    def __init__(self, directory, stand_in, daemon):
        self.directory, self.stand_in, self.daemon = directory, stand_in, daemon
        self._process = psutil.Process(daemon.pid)

    def control(self, *changes):
        requests.post(f"http://{self.stand_in.address}/control", json=changes, timeout=600).raise_for_status()

    def metric(self, name):
        """Of one series, written with its labels. Parsing all of /metrics would take longer than serving it."""
        found = re.search(rf"^{re.escape(name)} (\S+)$", self.daemon.get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else None

    def secrets_written(self):
        return requests.get(f"http://{self.stand_in.address}/secrets-written", timeout=600).json()

    def cpu_seconds(self):
        return sum(self._process.cpu_times()[:2])

    def resident_mib(self, field="VmRSS"):
        """With the field VmHWM, the most that it has ever been."""
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.daemon.pid}/status").read_text())[1]) / 1024

    def relist(self):
        """Returns when the pods have been listed again."""
        lists = 'loadaware_watch_lists_total{resource="pods"}'
        before = self.metric(lists)
        self.control(("expire", "pods"), ("expire", "nodes"))
        # Another expiry is seen only by the watch that follows the list.
        wait_for(lambda: self.control(("expire", "pods")) or self.metric(lists) > before + 1, timeout=600, interval=2)

    def wait_for_history(self):
        wait_for(lambda: self.metric("loadaware_history_backfill_ratio") == 1, timeout=1800, interval=2)


@contextmanager
def large_cluster(nodes, config=None, secrets=None):
    """Yields once the daemon is ready. `start_up` is the seconds that it took."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stand_in = stack.enter_context(start_module("stand_in", directory, nodes))
        url = f"http://{stand_in.address}"
        requests.post(f"{url}/control", json=[("set secrets", secrets or {})], timeout=600).raise_for_status()
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": url}}],
        }
        (directory / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        (directory / "config").write_text(
            yaml.safe_dump({"kubeconfig": str(directory / "kubeconfig")} | (config or {}))
        )
        started = time.perf_counter()
        command = [*LOADAWARE, "serve", "--prometheus", url, "--config", directory / "config"]
        cluster = LargeCluster(directory, stand_in, stack.enter_context(Server(command, directory, ready_path=None)))
        cluster.daemon.wait_until(lambda: answers(f"{cluster.daemon.url}/readyz"), "the daemon", timeout=900)
        cluster.start_up = time.perf_counter() - started
        yield cluster
        assert "Traceback" not in cluster.daemon.log(), cluster.daemon.tail(60)
        assert not cluster.metric("loadaware_history_silent"), "the stand-in does not answer history's queries"


def filter_request(number, workload, names, revision=0):
    """As the scheduler sends it: each pod is offered the next 500 nodes."""
    first = number * CANDIDATES % len(names)
    offered = (names[first : first + CANDIDATES] + names[:CANDIDATES])[: min(CANDIDATES, len(names))]
    pod = pod_json(number, workload, revision=revision)
    body = f'{{"Pod":{pod},"Nodes":null,"NodeNames":{json.dumps(offered, separators=(",", ":"))}}}'.encode()
    return b"POST /extender/filter HTTP/1.1\r\nHost: extender\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


class Client:
    """One kept-alive connection with next to no cost of its own, which would flatter any ratio."""

    def __init__(self, address):
        host, port = address.split(":")
        self._socket = socket.create_connection((host, port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def call(self, request):
        """The seconds that the round trip took, and the reply's body."""
        started = time.perf_counter()
        self._socket.sendall(request)
        reply = self._socket.recv(2**16)
        while not reply.endswith(b'"Error":""}'):
            assert reply.startswith(b"HTTP/1.1 200"), reply
            reply += self._socket.recv(2**16)
        return time.perf_counter() - started, reply.partition(b"\r\n\r\n")[2]
