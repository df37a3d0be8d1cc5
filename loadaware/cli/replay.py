"""`loadaware replay`."""

import os
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from loadaware.base.errors import ConfigError
from loadaware.cli.client import Format, Output, duration, print_json, print_table, say
from loadaware.cli.options import ConfigFile, EvictAfter
from loadaware.config.loader import Config, load_config, overridden
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.pages import Table
from loadaware.sim.replay.comparison import compare
from loadaware.sim.replay.figures import measure, stays_of
from loadaware.sim.replay.files import check_outputs, writing
from loadaware.sim.replay.policies import BASELINES, RECORDED, WITH_EVICTION, YOURS, Policy, baseline, with_descheduler
from loadaware.sim.replay.progress import progress_bar
from loadaware.sim.replay.relief import by_resource
from loadaware.sim.replay.report import render_report
from loadaware.sim.replay.resizing import fewer_nodes
from loadaware.sim.replay.scenario import NO_NODE, load_scenario
from loadaware.sim.replay.simulation import profile_of
from loadaware.sim.replay.summary import Summary
from loadaware.sim.replay.synthetic import synthetic_scenario


class Eviction(StrEnum):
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
    eviction: Annotated[Eviction, typer.Option(help="With enforce, add a run that evicts from hot nodes.")] = (
        Eviction.off
    ),
    evict_threshold: Annotated[
        float | None,
        typer.Option(
            help="The share of CPU or memory, 0.5 to 1, above which a node needs relief. Default: as a default install."
        ),
    ] = None,
    evict_after: EvictAfter = None,
    placements: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Run only your configuration, and write each pod's node.")
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a report with heat maps.")] = None,
    output: Output = Format.table,
    jobs: Jobs = None,
) -> None:
    """Run a scenario through the scoring core, and compare your configuration with other schedulers."""
    if evict_threshold is not None and not 0.5 <= evict_threshold <= 1:
        raise ConfigError(f"--evict-threshold is {evict_threshold:g}; it must be from 0.5 to 1")
    if placements and eviction is Eviction.enforce:
        raise ConfigError("--placements gives each pod one node, so it cannot be used with --eviction enforce")
    check_outputs([placements, html], [file, config_file])
    config = overridden(load_config(config_file), {"evict_after": evict_after})
    yours = our_policy(config, config_file, profile)
    scenario = load_scenario(file) if file else synthetic_scenario(seed)
    scenario = fewer_nodes(scenario, nodes) if nodes else scenario
    spread = scenario.has_zones if spread is None else spread

    policies, thresholds = [yours], by_resource(evict_threshold or DEFAULT_THRESHOLDS)
    if eviction is Eviction.enforce:
        title = f"{yours.title} + eviction"
        evicting = replace(yours, name=WITH_EVICTION, title=title, evict_threshold=thresholds)
        policies.append(replace(evicting, description="The same, and loadaware evicts from nodes that stay hot"))
    comparing = baselines and not placements
    if comparing:
        policies += map(baseline, BASELINES)
    peer_evicts = comparing and eviction is Eviction.enforce

    with progress_bar("Replaying", scenario.steps * (len(policies) + peer_evicts)) as advance:
        jobs = jobs or os.cpu_count() or 1
        outcomes = compare(scenario, policies, seed=seed, spread=spread, jobs=jobs, advance=advance)
        if peer_evicts:
            peers = (each for each in outcomes if each.name in BASELINES)
            best = min(peers, key=lambda each: each.figures.hot_node_minutes)
            policies.append(with_descheduler(baseline(best.name), thresholds, outcomes[1].eviction_steps))
            outcomes += compare(scenario, policies[-1:], seed=seed, spread=spread, advance=advance)
    if comparing and (scenario.pod_node != NO_NODE).all():
        outcomes.append(measure(RECORDED, "As recorded", scenario, stays_of(scenario, scenario.pod_node)))

    options = {"Configuration": source_of(config_file) if config_file else "built in"}
    if eviction is Eviction.enforce:
        levels = " or ".join(f"{share:.0%} {resource}" for resource, share in thresholds.items())
        options["Eviction"] = f"from nodes above {levels} for {duration(config.settings.evict_after)}"
    summary = Summary(source_of(file), scenario, seed, spread, outcomes, policies, options)
    _show(summary, output)
    if placements:
        lines = (f"{pod},{node}\n" for pod, node in enumerate(outcomes[0].placements.tolist()))
        with writing(placements):
            placements.write_text("pod,node\n" + "".join(lines), encoding="utf-8")
    if html:
        with writing(html):
            html.write_text(render_report(summary), encoding="utf-8")


def our_policy(config: Config, config_file: Path | None, profile: str | None) -> Policy:
    policy = Policy(YOURS, f"loadaware ({source_of(config_file)})" if config_file else "loadaware", config, profile)
    spec = profile_of(policy)
    filters, scorers = (", ".join(spec.points.get(point, ())) or "nothing" for point in ("filter", "score"))
    return replace(policy, description=f"Profile {spec.name}: filters with {filters}, and scores with {scorers}")


def source_of(file: Path | None) -> str:
    return os.fsencode(file.name).decode(errors="replace") if file else "synthetic"


def show_table(table: Table) -> None:
    print_table([">" * (index >= table.texts) + each.upper() for index, each in enumerate(table.headings)], table.rows)


def _show(summary: Summary, output: Format) -> None:
    if output is Format.json:
        print_json(summary.as_json())
        return
    say(summary.headline)
    show_table(summary.table)
    for note in (summary.conclusion, *summary.notes):
        say(note)
