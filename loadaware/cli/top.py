"""`loadaware top`."""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Annotated, Final

import typer
from rich.text import Text

from loadaware.cli.client import Client, duration, percent, print_json, print_table, say, styled
from loadaware.cli.flags import DEFAULT_URL, Format, Limit, Output, Url
from loadaware.daemon.web.nodes import NodeList, NodeRow


class Order(StrEnum):
    load = "load"
    cpu = "cpu"
    mem = "mem"
    score = "score"
    node = "name"


# Nodes without the figure come last. The sort is stable, and the API lists nodes by name.
_KEYS: Final[dict[Order, Callable[[NodeRow], tuple[bool, float]]]] = {
    Order.load: lambda node: (node.state != "fresh", -max(node.cpu or 0, node.mem or 0)),
    Order.cpu: lambda node: (node.state != "fresh", -(node.cpu or 0)),
    Order.mem: lambda node: (node.state != "fresh", -(node.mem or 0)),
    Order.score: lambda node: (node.scheduler_score is None, -(node.scheduler_score or 0)),
    Order.node: lambda _: (False, 0),
}
_HEADERS: Final = (
    *("NODE", "STATE", ">AGE", ">CPU", ">MEM", ">CPU REQ", ">MEM REQ", ">CPU HELD", ">MEM HELD"),
    *(">PODS", ">FREE", ">SCORE", "FLAGS"),
)


def command(
    sort: Annotated[Order, typer.Option(help="load is the higher of CPU and memory.")] = Order.load,
    limit: Limit = 30,
    url: Url = DEFAULT_URL,
    output: Output = Format.table,
) -> None:
    """Show nodes by load, with their requests, holds, scores and flags."""
    nodes = Client(url).get("/api/v1/nodes", NodeList).nodes
    if output is Format.json:
        print_json(NodeList(sorted(nodes, key=_KEYS[sort])))
    else:
        print_nodes(nodes, limit, sort)


def print_nodes(nodes: Sequence[NodeRow], limit: int, order: Order = Order.load) -> None:
    shown = sorted(nodes, key=_KEYS[order])[: limit or None]
    if shown:
        print_table(_HEADERS, map(_row, shown))
    counts = Counter(node.state for node in nodes) + Counter("to relieve" for node in nodes if node.need_evict)
    summary = f"{len(shown)} of {len(nodes)} nodes" if nodes else "The daemon knows no nodes; try `loadaware doctor`"
    say(styled("".join([summary, *(f", {count} {what}" for what, count in sorted(counts.items()))]), "dim"))
    if counts["fresh"] < len(nodes):
        say("Nodes without fresh data are scored from requests. `loadaware doctor` says why they have none.")


def _row(node: NodeRow) -> Sequence[object]:
    flags = [f"evict:{resource}" for resource in node.need_evict]
    flags += [f"hot:{resource}" for resource in node.hot if resource not in node.need_evict]
    flags += ["not-ready"] * (not node.ready) + ["cordoned"] * node.cordoned
    return (
        node.name,
        styled(node.state, "" if node.state == "fresh" else "yellow"),
        duration(node.sample_age),
        _use(node.cpu, node.state, hot="cpu" in node.hot),
        _use(node.mem, node.state, hot="mem" in node.hot),
        *map(percent, (node.cpu_requested, node.mem_requested)),
        *(f"{held:+.0%}" if abs(held) >= 0.005 else None for held in (node.cpu_held, node.mem_held)),
        node.pods,
        node.resource_score,
        node.scheduler_score,
        styled(",".join(flags), "red" if node.need_evict else "yellow"),
    )


def _use(share: float | None, state: str, *, hot: bool) -> Text:
    return styled(percent(share), "red" if hot else "" if state == "fresh" else "dim")
