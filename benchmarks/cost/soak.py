"""A long run in which pods and nodes keep being replaced, after which all of them are deleted.

    python -m benchmarks.cost.soak [--minutes 66] [--nodes 1000] [--pods-per-second 40]

Each new pod goes through the extender, and a node is replaced every 5 seconds. Exits with 1 if memory varies by 2%
in the last third of the run, or if any pod, hold, task or series of a node is left. Holds take 25 minutes to build up.
"""

import argparse
import json
import sys
import time
from collections import deque

from benchmarks.harness.large_cluster import Client, filter_request, large_cluster
from benchmarks.harness.manifests import PODS_PER_NODE, PODS_PER_WORKLOAD, node_name
from tests.support.waiting import wait_for

SECONDS_PER_NODE = 5
REPORTS = 15
GAUGES = ("pods", "holds", "unbound_decisions", "tasks")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=int, default=66)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods-per-second", type=int, default=40)
    options = parser.parse_args()
    nodes, total = deque(range(options.nodes)), options.nodes * PODS_PER_NODE

    with large_cluster(options.nodes) as cluster:

        def report(when):
            # A poll in flight has tasks of its own, so take the least of a few readings.
            figures = {name: cluster.metric(f"loadaware_{name}") for name in GAUGES}
            figures["tasks"] = min(time.sleep(0.7) or cluster.metric("loadaware_tasks") for _ in range(3))
            figures["node series"] = cluster.daemon.get("/metrics").text.count('{node="')
            figures["CPU seconds"], figures["KiB"] = cluster.cpu_seconds(), cluster.resident_mib() * 1024
            print(f"{when:>7}: {', '.join(f'{value:.0f} {name}' for name, value in figures.items())}", flush=True)
            return figures

        cluster.wait_for_history()
        client, reports, started, oldest = Client(cluster.daemon.address), [report("start")], time.monotonic(), 0
        for second in range(1, options.minutes * 60 + 1):
            names, changes = [node_name(index) for index in nodes], []
            for old in range(oldest, oldest := oldest + options.pods_per_second):
                # A rollout: the same workload, with a new revision.
                pod = {
                    "number": total + old,
                    "workload": old % total // PODS_PER_WORKLOAD,
                    "revision": 1 + old // total,
                }
                picked = json.loads(client.call(filter_request(**pod, names=names))[1])["NodeNames"][0]
                changes += [("set pod", pod), ("set pod", pod | {"node": picked}), ("delete pod", old)]
            if second % SECONDS_PER_NODE == 0:
                nodes.append(nodes[-1] + 1)
                changes += [("add node", nodes[-1]), ("delete node", nodes.popleft())]
            cluster.control(*changes)
            if second % (options.minutes * 60 // REPORTS) == 0:
                reports.append(report(f"{second / 60:.0f} min"))
            time.sleep(max(started + second - time.monotonic(), 0))

        for first in range(oldest, oldest + total, 5000):
            cluster.control(*(("delete pod", number) for number in range(first, min(first + 5000, oldest + total))))
        cluster.control(*(("delete node", index) for index in nodes))
        wait_for(
            lambda: not cluster.metric("loadaware_pods") and 'node="' not in cluster.daemon.get("/metrics").text, 120
        )
        left = report("emptied")

    last_third = [each["KiB"] for each in reports[-1 - REPORTS // 3 :]]
    spread = max(last_third) / min(last_third) - 1
    failed = spread > 0.02 or left["holds"] or left["unbound_decisions"] or left["tasks"] > reports[0]["tasks"]
    print(f"{'FAIL' if failed else 'PASS'}: memory varied by {spread:.1%} in the last third;", end=" ")
    print(f"the pods were replaced {oldest / total:.1f} times")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
