"""How long the daemon takes over pods at and far past each limit, while its memory is capped.

    python -m benchmarks.cost.limits [--nodes 5000]

Each pod goes to the extender and to `explain`, and then comes and goes on the watch. Exits with 1 if one that is past
a limit takes a second, or if memory ends a tenth higher.
"""

import argparse
import json
import resource
import sys
import time

from benchmarks.harness.large_cluster import CANDIDATES, large_cluster
from benchmarks.harness.manifests import node_name
from tests.support import extremes
from tests.support.waiting import wait_for

HEADROOM_MIB = 128


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    nodes = parser.parse_args().nodes
    names = [node_name(index) for index in range(min(nodes, CANDIDATES))]

    with large_cluster(nodes, {"history": {"enabled": False}, "telemetry": {"perNodeMetrics": False}}) as cluster:
        daemon, pods = cluster.daemon, cluster.metric("loadaware_pods")

        def timed(work, *arguments):
            """The daemon's CPU seconds, with whatever else it did meanwhile."""
            before = cluster.cpu_seconds()
            work(*arguments)
            return cluster.cpu_seconds() - before

        def post(path, body, *statuses):
            reply = daemon.post(path, data=json.dumps(body, separators=(",", ":")))
            assert reply.status_code in statuses, reply.text

        def come_and_go(manifest):
            text = json.dumps(manifest | {"spec": manifest["spec"] | {"nodeName": names[0]}})
            for kind, count in (("ADDED", pods + 1), ("DELETED", pods)):
                cluster.control(("announce", ["pods", kind, text]))
                wait_for(lambda count=count: cluster.metric("loadaware_pods") == count, interval=0.3)

        # The first explanation and the first polls take memory that is needed anyway.
        post("/api/v1/explain", {"pod": extremes.labels(1, "first")}, 200)
        time.sleep(20)
        before, cap = cluster.resident_mib(), int(cluster.resident_mib("VmData") + HEADROOM_MIB) * 2**20
        resource.prlimit(daemon.pid, resource.RLIMIT_DATA, (cap, cap))

        slowest = 0.0
        print(f"{'CPU seconds':>16} {'size':>7} extender explain  watch")
        for make, sizes in extremes.POD_SIZES.items():
            for size, status in zip(sizes, (200, 422), strict=True):
                seconds = [
                    timed(post, "/extender/prioritize", {"Pod": make(size, "asked"), "NodeNames": names}, 200),
                    timed(post, "/api/v1/explain", {"pod": make(size, "shown")}, status, 413),
                    timed(come_and_go, make(size, "bound")),
                ]
                slowest = max(slowest, *seconds) if status == 422 else slowest
                print(f"{make.__name__:>16} {size:7} " + " ".join(f"{each:7.2f}" for each in seconds), flush=True)
        for number in range(60):
            post("/api/v1/explain", {"pod": extremes.tolerations(35_000, f"t{number}")}, 422)
        after = cluster.resident_mib()

    print(f"slowest past a limit: {slowest:.2f} s; after 60 more large calls: {before:.0f} to {after:.0f} MiB")
    return slowest >= 1 or after > before * 1.1


if __name__ == "__main__":
    sys.exit(main())
