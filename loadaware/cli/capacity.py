"""`loadaware capacity`."""

from collections.abc import Sequence

from loadaware.capacity.pools import MAX_NODES
from loadaware.capacity.report import PoolReport, Report
from loadaware.cli.client import Client, print_json, print_table, say, styled
from loadaware.cli.flags import DEFAULT_URL, Format, Output, Url


def command(url: Url = DEFAULT_URL, output: Output = Format.table) -> None:
    """Show how many nodes each pool needs for its load, and why."""
    report = Client(url).get("/api/v1/capacity", Report)
    if output is Format.json:
        print_json(report)
        return
    if report.pools:
        print_pools(report.pools)
    elif report.mode == "off":
        say("Capacity is off. It needs --capacity dry-run or enforce, a metrics source and NodeScores.")
    elif not report.warnings:
        say("There are no nodes." if report.time else "The daemon has not sized the pools yet.")
    for warning in report.warnings:
        say(styled(f"warning: {warning}", "yellow"))
    if report.pools and all(pool.maximum is None for pool in report.pools):
        say(styled(f"No floor is held: no NodeScore has the annotation {MAX_NODES}.", "dim"))
    elif report.pools and report.mode == "dry-run":
        say(styled("This is a dry run: no floor is held.", "dim"))


def print_pools(pools: Sequence[PoolReport]) -> None:
    headers = ("POOL", ">NODES", ">REQUESTS FILL", ">NEEDED", ">FLOOR", ">MAX")
    print_table(
        headers, ((pool.name, pool.nodes, pool.requested, pool.needed, pool.floor, pool.maximum) for pool in pools)
    )
    say()
    for pool in pools:
        say(styled(pool.why, "red" if (pool.needed or 0) > pool.nodes else ""))
