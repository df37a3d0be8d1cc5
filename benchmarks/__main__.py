"""Runs the benchmarks, one after another.

    python -m benchmarks [NAME ...]

With no name, all of them. Each also runs alone, with options of its own: python -m benchmarks.SUBJECT.NAME --help

    scheduling/  the real kube-scheduler, with us and without
    replays/     what placement, eviction and the node floor gain on real traces
    cost/        time and memory at Kubernetes' limits
    harness/     what the benchmarks share
"""

import subprocess
import sys
from pathlib import Path

MODULES = {
    path.stem: f"benchmarks.{subject}.{path.stem}"
    for subject in ("scheduling", "replays", "cost")
    for path in sorted((Path(__file__).parent / subject).glob("*.py"))
}

if unknown := set(sys.argv[1:]) - set(MODULES):
    sys.exit(f"no benchmark is named {', '.join(unknown)}; there are: {', '.join(MODULES)}")
missed = []
for name in sys.argv[1:] or MODULES:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", MODULES[name]], check=False).returncode:
        missed.append(name)
sys.exit(f"\nfailed or missed a target: {', '.join(missed)}" if missed else 0)
