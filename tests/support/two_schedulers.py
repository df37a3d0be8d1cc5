"""The default scheduler and ours, racing for just enough room; and two replicas of ours, on hosts of their own."""

import json
import subprocess
import time
from collections import Counter
from unittest import mock

import pytest

from loadaware.base.kube.lease import host_of
from tests.support import process
from tests.support.chart import Release
from tests.support.objects import deployment, node
from tests.support.waiting import wait_for

PODS = 40


class Race:
    """Nodes with room for `PODS` pods in all, `slots` on each, and both schedulers."""

    def __init__(self, control_plane, exporter, start_daemon, slots=2):
        self._api, self._slots, self._round = control_plane, slots, 0
        for number in range(PODS // slots):
            control_plane.create(node(f"n{number}", cpu=slots))
            exporter.set(f"n{number}", cpu=0.05 + number / 400, mem=0.1)
        self.daemon = start_daemon()
        self.daemon.wait_until_fresh(PODS // slots)
        self.daemon.start_scheduler("--scheduler-name=loadaware")
        control_plane.start_scheduler()

    def run(self, head_start=0.0):
        """Makes two Deployments, ours `head_start` seconds before the other, or after it if that is negative.

        Gives the pods that a kubelet would fail, and the seconds until all were bound.
        """
        self._round += 1
        ours = deployment(f"ours-{self._round}", PODS // 2, "1", scheduler="loadaware")
        theirs = deployment(f"theirs-{self._round}", PODS // 2, "1")
        first, second = (ours, theirs) if head_start > 0 else (theirs, ours)
        began = time.monotonic()
        self._api.create(first)
        time.sleep(abs(head_start))
        self._api.create(second)
        on_node = Counter(self._api.wait_until_bound(PODS).values())
        seconds = time.monotonic() - began
        self._clear()
        return sum(max(count - self._slots, 0) for count in on_node.values()), seconds

    def _clear(self):
        def cleared():
            # A controller may still be making a replacement.
            for kind in ("Deployment", "ReplicaSet", "Pod"):
                deleted = self._api.request("DELETE", self._api.path(kind), {"gracePeriodSeconds": 0})
            return not deleted["items"]

        wait_for(cleared, interval=0.3)


def on_host(name):
    """Processes that start inside this block have a host name of their own, as the containers of one pod do."""
    prefix = ["unshare", "--map-root-user", "--uts", "sh", "-c", f'hostname {name} && exec "$@"', "-"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare, and the right to make user namespaces")
    return mock.patch.object(process, "DIE_WITH_PARENT", prefix + process.DIE_WITH_PARENT)


class Replicas:
    """The default chart's two pods."""

    def __init__(self, control_plane, directory, prometheus_url):
        self._release = Release(control_plane, directory)
        self._release.apply({"source": {"prometheus": prometheus_url}, "nodeSelector": {"no": "node"}})
        self.pods = {}
        template, port = json.dumps(self._release.template()), self._release.webhook_port
        for host, own_port in (("loadaware-a", port), ("loadaware-b", process.free_port())):
            with on_host(host):
                own = json.loads(template.replace(f'":{port}"', f'":{own_port}"'))
                self.pods[host] = self._release.start_replica(own)

    def leader(self):
        """The host of the leading scheduler."""
        return host_of(self._release.get("Lease", "loadaware-scheduler")["spec"]["holderIdentity"])

    def seconds_to_take_over(self, fault):
        """`fault` is what befalls the leader's daemon: "kill" or "freeze"."""
        sick, began = wait_for(self.leader), time.monotonic()
        getattr(self.pods[sick].daemon, fault)()

        def the_other_leads():
            # As a kubelet would at once, which makes it a rival for the Lease again.
            if not self.pods[sick].scheduler.running:
                self.revive(sick, "scheduler")
            return self.leader() not in ("", sick)

        wait_for(the_other_leads, timeout=120, interval=0.2, what="the healthy pair to lead")
        return time.monotonic() - began

    def revive(self, host, container):
        with on_host(host):
            getattr(self.pods[host], container).revive()
