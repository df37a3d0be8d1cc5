"""Seconds from a fault in the leading replica's daemon until the other replica leads, in the default chart."""

import argparse
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import requests

from tests.support.control_plane import ControlPlane
from tests.support.objects import node
from tests.support.process import Process, answers
from tests.support.prometheus import Exporter, Prometheus
from tests.support.two_schedulers import Replicas
from tests.support.waiting import wait_for


def writes(pod):
    """Whether its daemon holds the Lease that guards NodeScores and eviction."""
    return "loadaware_leader 1.0" in requests.get(f"{pod.url}/metrics", timeout=60).text


def one_failover(replicas, fault):
    """Seconds until the other daemon writes, and until the other scheduler leads."""
    sick = wait_for(replicas.leader)
    [healthy] = [pod for host, pod in replicas.pods.items() if host != sick]
    wait_for(lambda: writes(replicas.pods[sick]), timeout=120, interval=0.5)
    # Strike at any point between two renewals.
    time.sleep(random.uniform(4, 6))
    began = time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        wrote_at = pool.submit(lambda: wait_for(lambda: writes(healthy), interval=0.3) and time.monotonic())
        scheduling = replicas.seconds_to_take_over(fault)
    for container in ("daemon", "scheduler"):
        replicas.revive(sick, container)
    wait_for(lambda: answers(f"{replicas.pods[sick].url}/readyz"))
    return wrote_at.result() - began, scheduling


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of each fault")
    rounds = parser.parse_args().rounds
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(lambda: [process.kill() for process in Process.every])
        exporter = stack.enter_context(Exporter())
        prometheus, control_plane = Prometheus(directory, exporter), ControlPlane(directory)
        control_plane.create(node("n1"))
        exporter.set("n1", cpu=0.5, mem=0.5)
        replicas = Replicas(control_plane, directory, prometheus.url)
        for fault in ("kill", "freeze"):
            results = [one_failover(replicas, fault) for _ in range(rounds)]
            for what, seconds in zip(("writes", "schedules"), zip(*results, strict=True), strict=True):
                figures = f"median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s, of {rounds}"
                print(f"{fault}: the other replica {what} after {figures}", flush=True)


if __name__ == "__main__":
    main()
