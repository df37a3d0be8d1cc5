"""`loadaware savings`."""

import math
import secrets
import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from loadaware.base.errors import ConfigError, nearest
from loadaware.base.files import check_outputs, write_text
from loadaware.cli.client import print_json, printable, say, styled
from loadaware.cli.flags import duration_option
from loadaware.cli.options import ConfigFile
from loadaware.cli.replay import Jobs, ProfileName, ScenarioFile, Seed, Spread, our_policy, show_table, source_of
from loadaware.config.loader import load_config
from loadaware.sim.pages import render
from loadaware.sim.replay.autoscaler import Autoscaler
from loadaware.sim.replay.scenario import Scenario, load_scenario, save_scenario
from loadaware.sim.replay.synthetic import synthetic_scenario
from loadaware.sim.savings.advice import Rules
from loadaware.sim.savings.study import Loss, Question, study
from loadaware.sim.savings.summary import UNSEEN, Summary


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def command(
    file: ScenarioFile = None,
    config_file: ConfigFile = None,
    profile: ProfileName = None,
    hot_percent: Annotated[float, typer.Option(help="The budget: how much of the nodes' time may be hot.")] = 1,
    survive: Annotated[Loss, typer.Option(help="Keep room for the loss of this, in each pool.")] = Loss.nothing,
    node_price: Annotated[
        list[str] | None, typer.Option(metavar="[POOL=]AMOUNT", help="What a node costs for an hour. May be repeated.")
    ] = None,
    autoscaler: Annotated[
        Autoscaler | None,
        typer.Option(help="Also replay with it. Default: cluster-autoscaler, if nodes came and went."),
    ] = None,
    cpu_percentile: Annotated[float, typer.Option(help="Request CPU at this percentile of its use.")] = 95,
    memory_margin: Annotated[float, typer.Option(help="Request so many percent more memory than the peak.")] = 15,
    warmup: Annotated[
        float | None, duration_option("--warmup", "The time to learn requests from. Default: the scenario's.")
    ] = None,
    seed: Seed = 0,
    spread: Spread = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RESIZED.npz", help="Write the scenario with those requests and nodes.")
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a report.")] = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="CSV has one row a container.")] = Format.table,
    limit: Annotated[int, typer.Option(min=0, help="Rows in each list; 0 for all. The other formats have all.")] = 10,
    jobs: Jobs = None,
) -> None:
    """Find smaller requests and the fewest nodes that would do, and check them by replay."""
    for flag, value, most in (
        ("--hot-percent", hot_percent, 100),
        ("--cpu-percentile", cpu_percentile, 100),
        ("--memory-margin", memory_margin, 1000),
    ):
        if not 0 <= value <= most:
            raise ConfigError(f"{flag} is {value:g}; it must be from 0 to {most}")
    check_outputs([out, html], [file, config_file])
    ours = our_policy(load_config(config_file), config_file, profile)
    scenario = load_scenario(file) if file else synthetic_scenario(seed, workloads=40, generous=True)
    if warmup is not None:
        scenario = replace(scenario, warmup_steps=int(warmup // scenario.step_seconds))
        if not 0 < scenario.warmup_steps < scenario.steps:
            raise ConfigError(f"--warmup must cover at least one of the {scenario.steps:,} steps, and leave one")
    prices = _prices(node_price, scenario) if node_price else {}

    rules, spread = Rules(cpu_percentile, memory_margin / 100), scenario.has_zones if spread is None else spread
    autoscaler = autoscaler or (Autoscaler.cluster_autoscaler if scenario.nodes_varied else Autoscaler.none)
    question = Question(ours, rules, hot_percent / 100, survive, seed, spread, autoscaler)
    result = study(scenario, question, jobs=jobs, tell=_show_progress)
    summary = Summary(source_of(file), result, prices)
    # Files come first, so that minutes of work outlive a closed pipe.
    if html:
        write_text(html, render("savings/report.html", summary=summary, unseen=UNSEEN, nonce=secrets.token_hex(16)))
    if out and result.resized:
        save_scenario(result.resized, out)
    _show(summary, output, limit)
    if out and not result.resized:
        raise ConfigError(f"{out} is not written, since no number of nodes would do")


def _prices(given: list[str], scenario: Scenario) -> dict[str, float]:
    """By pool. An amount with no pool is for all the others."""
    pools, prices = sorted(set(scenario.node_pool.tolist())), {}
    for text in given:
        pool, _, amount = text.rpartition("=")
        if pool and pool not in pools:
            raise ConfigError(f"--node-price: the scenario has no pool {printable(pool + nearest(pool, pools))}")
        try:
            prices[pool] = float(amount)
        except ValueError:
            prices[pool] = math.nan
        if not 0 <= prices[pool] <= 1e12:
            raise ConfigError(f"--node-price is {text!r}; it must be a number such as 1.25, or POOL=1.25")
    if "" not in prices and (missing := [pool or "(none)" for pool in pools if pool not in prices]):
        raise ConfigError(f"--node-price gives no price for the pools {printable(', '.join(missing))}")
    return {pool: prices[pool if pool in prices else ""] for pool in pools}


def _show_progress(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def _show(summary: Summary, output: Format, limit: int) -> None:
    if output is Format.json:
        print_json(summary.as_json())
        return
    if output is Format.csv:
        print(summary.as_csv(), end="", flush=True)
        return
    say(styled(summary.conclusion, "bold"))
    for title, table in (*summary.clusters, *summary.lists(limit)):
        say()
        say(styled(title, "bold"))
        show_table(table)
    say()
    for note in (*summary.notes, UNSEEN, *(f"{name}: {value}." for name, value in summary.settings.items())):
        say(note)
