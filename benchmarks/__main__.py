"""Runs the benchmarks, one after another.

    python -m benchmarks [NAME ...]

With no name, all of them. Each also runs alone, with options of its own: python -m benchmarks.NAME --help
"""

import subprocess
import sys
from pathlib import Path

ALL = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if '== "__main__"' in path.read_text())

if unknown := set(sys.argv[1:]) - set(ALL):
    sys.exit(f"no benchmark is named {', '.join(unknown)}; there are: {', '.join(ALL)}")
missed = []
for name in sys.argv[1:] or ALL:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        missed.append(name)
sys.exit(f"\nfailed or missed a target: {', '.join(missed)}" if missed else 0)
