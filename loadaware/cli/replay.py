"""`loadaware replay`."""

import os
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from loadaware.base.errors import ConfigError
from loadaware.base.files import check_outputs, write_text
from loadaware.cli.client import duration, print_json, print_table, say
from loadaware.cli.flags import Format, Output
from loadaware.cli.options import ConfigFile, EvictAfter
from loadaware.config.loader import Config, load_config, overridden
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.pages import Table
from loadaware.sim.replay.autoscaler import Autoscaler
from loadaware.sim.replay.comparison import Conditions
from loadaware.sim.replay.figures import measure, stays_of
from loadaware.sim.replay.logs import node_log, placements_log, stays_log
from loadaware.sim.replay.policies import (
    BASELINES,
    YOURS,
    Policy,
    baseline,
    with_descheduler,
    with_eviction,
    with_floor,
)
from loadaware.sim.replay.progress import progress_bar
from loadaware.sim.replay.relief import by_resource
from loadaware.sim.replay.report import render_report
from loadaware.sim.replay.resizing import fewer_nodes
from loadaware.sim.replay.scenario import load_scenario
from loadaware.sim.replay.simulation import profile_of
from loadaware.sim.replay.summary import Summary, best_peer
from loadaware.sim.replay.synthetic import synthetic_scenario
from loadaware.sim.replay.workers import run_all


class Mode(StrEnum):
    off = "off"
    enforce = "enforce"


ScenarioFile = Annotated[
    Path | None, typer.Argument(metavar="[SCENARIO]", help="An .npz file. Default: a synthetic scenario.")
]
ProfileName = Annotated[str | None, typer.Option(metavar="NAME", help="Default: the configuration's first.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Shuffles the order of candidate nodes.")]
Spread = Annotated[
    bool | None,
    typer.Option(
        help="Add kube-scheduler's default spreading of replicas over hosts and zones to every policy. "
        "Default: if the scenario has zones."
    ),
]
Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Replays to run at once. Default: one a core.")]


def command(
    file: ScenarioFile = None,
    config_file: ConfigFile = None,
    profile: ProfileName = None,
    seed: Seed = 0,
    nodes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use only N nodes, evenly over the zones.")
    ] = None,
    spread: Spread = None,
    baselines: Annotated[bool, typer.Option(help="Compare with the stock scheduler, Trimaran and Koordinator.")] = True,
    eviction: Annotated[Mode, typer.Option(help="With enforce, add a run that evicts from hot nodes.")] = Mode.off,
    evict_threshold: Annotated[
        float | None,
        typer.Option(
            help="The share of CPU or memory, 0.5 to 1, above which a node needs relief. Default: as a default install."
        ),
    ] = None,
    evict_after: EvictAfter = None,
    autoscaler: Annotated[
        Autoscaler, typer.Option(help="Nodes come and go by a model of this autoscaler's default rules.")
    ] = Autoscaler.none,
    capacity: Annotated[Mode, typer.Option(help="With enforce, add a run that holds the node floor.")] = Mode.off,
    placements: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Run only your configuration, and write each pod's node.")
    ] = None,
    node_log_file: Annotated[
        Path | None,
        typer.Option(
            "--node-log", metavar="OUT.csv", help="Run only your configuration, and write when nodes came and went."
        ),
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a report with heat maps.")] = None,
    output: Output = Format.table,
    jobs: Jobs = None,
) -> None:
    """Run a scenario through the scoring core, and compare your configuration with other schedulers."""
    if evict_threshold is not None and not 0.5 <= evict_threshold <= 1:
        raise ConfigError(f"--evict-threshold is {evict_threshold:g}; it must be from 0.5 to 1")
    evicts, holds_floor, is_fixed = eviction is Mode.enforce, capacity is Mode.enforce, autoscaler is Autoscaler.none
    if is_fixed and placements and evicts:
        raise ConfigError("--placements gives each pod one node, so it cannot be used with --eviction enforce")
    if is_fixed and (holds_floor or node_log_file):
        flag = "--capacity enforce" if holds_floor else "--node-log"
        raise ConfigError(f"{flag} needs --autoscaler cluster-autoscaler or --autoscaler karpenter")
    check_outputs([placements, node_log_file, html], [file, config_file])
    config = overridden(load_config(config_file), {"evict_after": evict_after})
    yours = our_policy(config, config_file, profile)
    scenario = load_scenario(file) if file else synthetic_scenario(seed)
    scenario = fewer_nodes(scenario, nodes) if nodes else scenario
    conditions = Conditions(scenario, seed, scenario.has_zones if spread is None else spread, autoscaler)

    thresholds = by_resource(evict_threshold or DEFAULT_THRESHOLDS)
    options = {"Configuration": source_of(config_file) if config_file else "built in"}
    policies = [yours]
    if evicts:
        policies.append(with_eviction(yours, thresholds))
        levels = " or ".join(f"{share:.0%} {resource}" for resource, share in thresholds.items())
        options["Eviction"] = f"from nodes above {levels} for {duration(config.settings.evict_after)}"
    if holds_floor:
        policies.append(with_floor(policies[-1]))
    if placements or node_log_file:
        policies, baselines = policies[-1:], False
    if baselines:
        policies += map(baseline, BASELINES)

    with progress_bar("Replaying", scenario.steps * (len(policies) + (baselines and evicts))) as advance:
        outcomes = run_all([partial(conditions.replay, policy) for policy in policies], jobs, advance)
        if baselines and evicts:
            peer = baseline(best_peer(outcomes).name)
            policies.append(with_descheduler(peer, thresholds, outcomes[1].eviction_steps))
            outcomes.append(conditions.replay(policies[-1], advance))
    if baselines and is_fixed and scenario.recorded:
        outcomes.append(measure("recorded", "As recorded", scenario, stays_of(scenario, scenario.pod_node)))

    summary = Summary(source_of(file), conditions, outcomes, policies, options)
    # Files first: printing ends the program if its reader has gone, as in `replay --html FILE | head`.
    if placements:
        write_text(placements, placements_log(outcomes[0]) if is_fixed else stays_log(scenario, outcomes[0]))
    if node_log_file:
        write_text(node_log_file, node_log(scenario, outcomes[0]))
    if html:
        write_text(html, render_report(summary))
    _show(summary, output)


def our_policy(config: Config, config_file: Path | None, profile: str | None) -> Policy:
    policy = Policy(YOURS, f"loadaware ({source_of(config_file)})" if config_file else "loadaware", config, profile)
    spec = profile_of(policy)
    filters, scorers = (", ".join(spec.points.get(point, ())) or "nothing" for point in ("filter", "score"))
    return replace(policy, description=f"Profile {spec.name}: filters with {filters}, and scores with {scorers}")


def source_of(file: Path | None) -> str:
    return os.fsencode(file.name).decode(errors="replace") if file else "synthetic"


def show_table(table: Table) -> None:
    print_table([">" * (index >= table.texts) + text.upper() for index, text in enumerate(table.headings)], table.rows)


def _show(summary: Summary, output: Format) -> None:
    if output is Format.json:
        print_json(summary.as_json())
        return
    say(summary.headline)
    show_table(summary.table)
    for note in (summary.conclusion, *summary.notes):
        say(note)
