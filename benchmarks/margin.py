"""What the scale, the winner's margin and foreseeing the stock scorers do to a burst, on the real kube-scheduler.

    python -m benchmarks.margin

400 queued one-core replicas of one ReplicaSet; 100 32-core nodes at 5-60% CPU in three zones; TargetLoadPacking at 40;
the scheduler's default topology spread and API rate. Exits with 1 if the defaults take a node past 50%.
"""

import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.support.bursts import build_cluster, loads_after, packing_at, zone_of
from tests.support.control_plane import ControlPlane
from tests.support.daemon import Daemon
from tests.support.objects import deployment, pod
from tests.support.prometheus import Exporter, Prometheus
from tests.support.waiting import wait_for

PODS = 400
ONE_CORE = {"cpu": "1", "limits": {"cpu": "1"}}
VARIANTS = {
    "defaults": {},
    "margin 1": {"margin": 1},
    "scale 10": {"scale": 10},
    "margin 1, unforeseen": {"margin": 1, "foresee": False},
    "margin 2, unforeseen": {"margin": 2, "foresee": False},
    "margin 10, unforeseen": {"margin": 10, "foresee": False},
    "margin 20, unforeseen": {"margin": 20, "foresee": False},
}


def main():
    fullest = {}
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        control_plane = stack.enter_context(ControlPlane(directory))
        prometheus = stack.enter_context(Prometheus(directory, stack.enter_context(Exporter())))
        control_plane.install_crd()
        loads = build_cluster(control_plane, prometheus)
        owner = control_plane.create(deployment("web", PODS, **ONE_CORE) | {"kind": "ReplicaSet"})
        print(f"{'':24}{'overruled':>10}{'fullest':>9}{'nodes used':>12}  pods by zone")
        for name, settings in VARIANTS.items():
            control_plane.request("DELETE", "/api/v1/namespaces/default/pods", gracePeriodSeconds=0)
            control_plane.create_all(
                pod(f"web-{n}", labels={"app": "web"}, owner=owner, **ONE_CORE) for n in range(PODS)
            )
            with Daemon(directory, control_plane, prometheus.url, config=packing_at(40, **settings)) as daemon:
                daemon.wait_until_fresh(len(loads))
                with daemon.start_scheduler():
                    placements = control_plane.wait_until_bound(PODS, timeout=300)
                wait_for(lambda daemon=daemon: daemon.metric("loadaware_unbound_decisions") == 0)
                overruled = daemon.metric("loadaware_placements_total", outcome="overruled")
            after, zones = loads_after(loads, placements), sorted(Counter(map(zone_of, placements.values())).values())
            fullest[name] = max(after.values())
            print(f"{name:24}{overruled:10.0f}{fullest[name]:9.0%}{len(after):12}  {zones}", flush=True)
    return fullest["defaults"] > 0.5


if __name__ == "__main__":
    sys.exit(main())
