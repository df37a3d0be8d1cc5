"""Seconds from killing the leader to the other replica's first NodeScore write, with the default lease."""

import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.control_plane import ControlPlane
from tests.support.daemon import Daemon
from tests.support.objects import node
from tests.support.prometheus import Exporter, Prometheus
from tests.support.waiting import wait_for

ROUNDS = 5


def one_failover(leader, follower):
    wait_for(lambda: leader.metric("loadaware_nodescore_writes_total", result="ok"))
    # Kill at any point between two renewals.
    time.sleep(random.uniform(1.5, 3))
    leader.kill()
    killed_at = time.monotonic()
    wait_for(lambda: follower.metric("loadaware_nodescore_writes_total", result="ok"))
    return time.monotonic() - killed_at


def main():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        exporter = stack.enter_context(Exporter())
        prometheus = stack.enter_context(Prometheus(directory, exporter))
        control_plane = stack.enter_context(ControlPlane(directory))
        control_plane.install_crd()
        control_plane.create(node("n1"))
        exporter.set("n1", cpu=0.5, mem=0.5)
        # With so short a heartbeat, every pass has something to write.
        config = {"leaderElection": {"enabled": True}, "nodeScore": {"heartbeat": "0.5s"}}

        def start():
            return stack.enter_context(Daemon(directory, control_plane, prometheus.url, config=config))

        leader, seconds = start(), []
        for _ in range(ROUNDS):
            follower = start()
            seconds.append(one_failover(leader, follower))
            leader = follower
    print(f"median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s, of {ROUNDS} kills")


if __name__ == "__main__":
    main()
