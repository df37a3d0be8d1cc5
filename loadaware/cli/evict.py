"""`loadaware evict`."""

import asyncio
from pathlib import Path
from typing import Annotated

import stamina
import typer

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.cli.client import Client, duration, percent, print_json, print_table, say, styled
from loadaware.cli.flags import DEFAULT_URL, Format, KubeconfigOption, Limit, Output, Url
from loadaware.daemon.evicting.taint import set_taint, tainted_nodes
from loadaware.eviction.protection import HOT_TAINT
from loadaware.eviction.report import NodePlan, Report

_MODES = {
    "off": "Eviction is off.",
    "dry-run": "Dry run: this is what --eviction enforce would do now. Nothing is evicted.",
    "enforce": "Eviction is enforced. This is the plan of the last pass.",
}


def command(
    url: Url = DEFAULT_URL,
    output: Output = Format.table,
    limit: Limit = 20,
    clear_taints: Annotated[
        bool, typer.Option("--clear-taints", help=f"Remove {HOT_TAINT.key} from every node. Needs no daemon.")
    ] = False,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Show the eviction plan, with the reason that each pod on a hot node goes or stays. Evicts nothing."""
    if clear_taints:
        cleared = asyncio.run(_clear_taints(kubeconfig))
        if output == Format.json:
            print_json({"cleared": cleared})
        else:
            say(f"Removed {HOT_TAINT.key} from {', '.join(cleared)}." if cleared else f"No node has {HOT_TAINT.key}.")
        return
    report = Client(url).get("/api/v1/evictions", Report)
    if output == Format.json:
        print_json(report)
    else:
        _print(report, limit or None)


async def _clear_taints(kubeconfig: Path | None) -> list[str]:
    kube = await KubeApi.connect(kubeconfig)
    try:
        names = await tainted_nodes(kube)
        for name in names:
            async for attempt in stamina.retry_context(
                lambda error: isinstance(error, KubeError) and error.status == 409
            ):
                with attempt:
                    await set_taint(kube, name, wanted=False)
        return names
    finally:
        await kube.close()


def _print(report: Report, limit: int | None) -> None:
    say(_MODES[report.mode])
    for stop in report.stopped:
        say(styled("Stopped: ", "bold red"), stop.message)
    for warning in report.warnings:
        say(styled("Warning: ", "bold yellow"), warning)
    if report.mode != "off" and not report.nodes:
        say("No node is flagged." if report.time else "The daemon is starting, and has made no plan yet.")
    for node in report.nodes:
        _print_node(node, limit)
    if report.recent:
        say()
        print_table(
            [">AGO", "EVICTED", "FROM", "PLANNED", "LANDED ON", "STATE", ">EXPECTED", ">SAVED"],
            (
                [
                    duration(max(report.time - eviction.time, 0)),
                    eviction.pod,
                    eviction.node,
                    eviction.destination,
                    eviction.landed_on,
                    "cooled anyway" if eviction.cooled_anyway else eviction.state,
                    _minutes(eviction.expected),
                    _minutes(eviction.saved),
                ]
                for eviction in report.recent[:limit]
            ),
        )
    if payoff := report.payoff:
        say()
        say(
            f"The last {payoff.evictions} evictions for CPU saved {_minutes(payoff.saved)} of heat each, "
            f"for a restart cost of {_minutes(payoff.cost)}."
        )
    if report.backoffs:
        say()
        print_table(
            ["BACKED OFF", ">FOR", "REASON"],
            (
                [backoff.workload, duration(backoff.until - report.time), backoff.reason]
                for backoff in report.backoffs[:limit]
            ),
        )


def _minutes(seconds: float | None) -> str | None:
    return None if seconds is None else f"{round(seconds / 60)}m"


def _print_node(node: NodePlan, limit: int | None) -> None:
    levels = ", ".join(
        f"{resource} {percent(node.use[resource])} -> {percent(node.after[resource])}, threshold {percent(threshold)}"
        for resource, threshold in node.thresholds.items()
    )
    say()
    say(styled(node.name, "bold"), f" (pool {node.pool}; {levels}): {node.summary}")
    for pod, growth in node.leaks.items():
        say(styled("Leak: ", "bold red"), f"{pod}: {growth}")
    shown = node.pods[:limit]
    if shown:
        print_table(
            ["POD", ">CPU", ">MEM", "ACTION", "TO", "REASON"],
            (
                [
                    row.pod,
                    percent(row.cpu),
                    percent(row.mem),
                    styled(row.action, "red" if row.action == "evict" else ""),
                    row.destination,
                    f"{row.reason}: {row.detail}" if row.detail else row.reason,
                ]
                for row in shown
            ),
        )
    if len(shown) < len(node.pods):
        say(f"... and {len(node.pods) - len(shown)} more; --limit 0 shows all")
