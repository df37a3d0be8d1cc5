"""What a checkpoint's rounding costs in hot minutes. Each draw runs with a restart after its warm-up, and without.

    LOADAWARE_TEST_DATA=FOLDER python -m benchmarks.replays.from_checkpoint [--seeds 101 102 ...]

One pod that is placed otherwise changes all that follow, so single draws differ widely, and their sum is what counts.
Exits with 1 if the restart adds more than 5% to it.
"""

import argparse
import asyncio
import os
import sys
from pathlib import Path

from benchmarks.replays.hot_minutes import drawn, span
from loadaware.config.loader import config_from
from loadaware.core.history import checkpoint
from loadaware.core.history.periods import Periods
from loadaware.sim.replay.policies import YOURS, Policy
from loadaware.sim.replay.simulation import Simulation

TRACES = ("bitbrains", "google2011")
MOST_PERCENT = 5


async def restart(history):
    parts = await checkpoint.encode(history, checkpoint.Progress())
    history.periods = Periods(history.settings)
    for part in parts:
        await checkpoint.restore(history, part)
    history.refresh()


def hot_minutes(scenario, restart_at=None):
    simulation = Simulation(scenario, Policy(YOURS, YOURS, config_from({})))

    def on_step():
        if simulation.step == restart_at:
            asyncio.run(restart(simulation.placer.context.history))

    return simulation.run(on_step).figures.hot_node_minutes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 111))
    parser.add_argument("--traces", nargs="+", choices=TRACES, default=TRACES)
    args = parser.parse_args()
    if not (data := os.environ.get("LOADAWARE_TEST_DATA")):
        parser.error("set LOADAWARE_TEST_DATA")

    missed = False
    for trace in args.traces:
        scenarios = (drawn(Path(data), trace, seed) for seed in args.seeds)
        pairs = [(hot_minutes(scenario), hot_minutes(scenario, scenario.warmup_steps)) for scenario in scenarios]
        plain, restarted = map(sum, zip(*pairs, strict=True))
        change, by_draw = 100 * (restarted / plain - 1), [100 * (after / before - 1) for before, after in pairs]
        print(f"{trace}: {plain:,.0f} hot minutes become {restarted:,.0f}, {change:+.1f}%; by draw {span(by_draw, 1)}")
        missed |= change > MOST_PERCENT
    return missed


if __name__ == "__main__":
    sys.exit(main())
