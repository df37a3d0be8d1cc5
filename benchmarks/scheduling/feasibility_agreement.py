"""Our feasible set beside the real kube-scheduler's, on seeded random clusters that use every constraint."""

import argparse
import sys
import tempfile
from collections import Counter

from tests.support.control_plane import ControlPlane
from tests.support.random_cluster import compare, verdicts_of


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=101)
    parser.add_argument("--seeds", type=int, default=50)
    options = parser.parse_args()
    verdicts, pods, differing = Counter(), 0, 0
    with tempfile.TemporaryDirectory() as directory, ControlPlane(directory) as control_plane:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            control_plane.reset()
            differences, fits = compare(control_plane, seed)
            pods, differing = pods + len(fits), differing + len(differences)
            verdicts.update(each for fit in fits for each in verdicts_of(fit).values())
            for pod, nodes in differences.items():
                print(f"seed {seed}, {pod}: we alone say {nodes}", flush=True)
    for reason, count in verdicts.most_common():
        print(f"{count:8,}  {reason}")
    print(f"{differing} of {pods:,} pods differ, over {verdicts.total():,} pairs of pod and node")
    return differing > 0


if __name__ == "__main__":
    sys.exit(main())
