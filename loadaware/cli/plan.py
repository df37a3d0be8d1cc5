"""`loadaware plan`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from loadaware.base.errors import ConfigError
from loadaware.cli.client import Client, mebibytes, print_json, print_table, say
from loadaware.cli.flags import DEFAULT_URL, Format, Limit, Output, Url
from loadaware.config.workloads import read_workload
from loadaware.daemon.plan.model import MOST_REPLICAS, MOST_WEIGHT, GroupPlan, Plan, PlanRequest


def command(
    file: Annotated[Path, typer.Argument(help="A Pod, or a workload with a pod template.")],
    replicas: Annotated[
        int | None, typer.Option(min=0, max=MOST_REPLICAS, help="In all, running ones included. Default: the file's.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="LABEL", help="Group nodes by this label.")] = None,
    weights: Annotated[
        list[str] | None, typer.Option(metavar="GROUP=N,...", help="Divide by these, not by predicted room.")
    ] = None,
    profile: Annotated[str | None, typer.Option(help="Default: that of the pod's scheduler name.")] = None,
    url: Url = DEFAULT_URL,
    output: Output = Format.table,
    limit: Limit = 30,
) -> None:
    """Show how many replicas fit under real load on each node, zone or pool."""
    workload = read_workload(file)
    wanted = workload.replicas if replicas is None else replicas
    by_group = _parse_weights(weights) if weights else None
    asked = PlanRequest(workload.pod, wanted, by, by_group, profile, workload.stateful_set)
    plan = Client(url).post("/api/v1/plan", asked, Plan)
    if output is Format.json:
        print_json(plan)
    else:
        _show(plan, by, limit or len(plan.groups))


def _parse_weights(options: list[str]) -> dict[str, int]:
    weights = {}
    for pair in ",".join(options).split(","):
        found = re.fullmatch(r"\s*([^=\s]+)\s*=\s*([0-9]{1,7})\s*", pair)
        if found is None or int(found[2]) > MOST_WEIGHT:
            raise ConfigError(f"--weights: {pair!r} is not GROUP=N with a whole N from 0 to {MOST_WEIGHT:,}")
        if found[1] in weights:
            raise ConfigError(f"--weights: {found[1]} is given twice")
        weights[found[1]] = int(found[2])
    return weights


def _show(plan: Plan, by: str | None, limit: int) -> None:
    estimate = plan.estimate
    how = f"profile {plan.profile}, {plan.assigner}"
    say(f"{plan.fit} of {plan.replicas} replicas fit, {plan.do_not_fit} do not ({how})")
    say(
        f"Each is expected to use {estimate.cpu_cores:g} CPU and {mebibytes(estimate.memory_bytes)} ({estimate.source})"
    )
    say()
    shown = sorted(plan.groups, key=lambda group: not (group.assigned or group.current))[:limit]
    print_table(
        ["GROUP" if by else "NODE", *([">NODES"] if by else []), ">SCORE", ">CURRENT", ">ROOM", ">ASSIGNED", "NOTE"],
        (
            [
                *([group.name, f"{group.feasible}/{group.nodes}"] if by else [group.name]),
                *(group.score, group.current, group.room, group.assigned, _note(group)),
            ]
            for group in shown
        ),
    )
    if len(shown) < len(plan.groups):
        say(f"and {len(plan.groups) - len(shown)} more; --limit 0 shows all")
    for note in plan.notes:
        say(f"note: {note}")


def _note(group: GroupPlan) -> str:
    parts = (
        group.excess and f"{group.excess} beyond its room",
        group.unpredicted and f"{group.unpredicted} without a prediction",
        group.rejected,
    )
    return "; ".join(part for part in parts if part)
