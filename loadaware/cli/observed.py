"""`loadaware observed`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Final

from loadaware.base.errors import ConfigError
from loadaware.cli.client import Client, duration, percent, print_json, print_table, say, styled
from loadaware.cli.flags import DEFAULT_URL, Format, Limit, Output, Url
from loadaware.core.observing.report import NOT_JUDGED, Judgement, Misplacement, NodeLoad, Observations

_MEANINGS: Final[dict[Judgement, str]] = {
    "wasHot": "misplaced: the node was hot, and a safe one was free",
    "becameHot": "misplaced: the node turned hot, and a safe one was free",
    "noSafeNode": "on a hot node, but no other was safe",
    "stayedCool": "on a node that stayed cool",
    "noMetrics": "not judged: the node had no fresh metrics",
    "unjudged": "not judged: the pod has a constraint that cannot be checked",
    "skipped": "not judged: too many pods at once",
}


def command(limit: Limit = 10, url: Url = DEFAULT_URL, output: Output = Format.table) -> None:
    """Show how often pods were bound to a hot node while a safe one was free."""
    client = Client(url)
    seen = client.get("/api/v1/observed", Observations)
    if not seen.enabled:
        raise ConfigError(f"the daemon at {client.url} is not observing; start it with --observe")
    if output is Format.json:
        print_json(seen)
    elif not seen.bound:
        say(f"No pod has been bound since {_time(seen.since)}.")
    else:
        _print(seen, limit)


def _print(seen: Observations, limit: int) -> None:
    rate = f" ({seen.misplaced / seen.judged:.1%})" if seen.judged else ""
    headline = f"{seen.misplaced:,} of {seen.judged:,} judged pods{rate} went to a hot node while a safe one was free."
    say(styled(headline, "bold"))
    if seen.misplaced:
        say(f"For {seen.avoidable:,} of them, loadaware's own pick was safe.")
    say(f"Since {_time(seen.since)}, {seen.bound:,} were bound: {seen.judged:,} judged, and {seen.not_judged:,} not.")
    say(f"Hot is above {percent(seen.hot_cpu)} CPU or {percent(seen.hot_mem)} memory.")
    following = f"on a node that is cool so far; each is followed for {duration(seen.follow_seconds)}"
    counts = [(count, _MEANINGS[outcome]) for outcome, count in seen.outcomes.items() if outcome not in NOT_JUDGED]
    counts += [(seen.following, following), *((seen.outcomes[why], _MEANINGS[why]) for why in NOT_JUDGED)]
    say()
    print_table((">PODS", "OUTCOME"), ((f"{count:,}", meaning) for count, meaning in counts if count))
    if seen.examples:
        say()
        print_table((">MISPLACED", "WORKLOAD"), ((f"{entry.misplaced:,}", entry.workload) for entry in seen.workloads))
        say()
        headers = ("BOUND", "POD", "NODE", ">CPU", ">MEM", "HOT", "SAFE NODE", ">CPU AFTER", ">MEM AFTER", "OUR PICK")
        print_table(headers, map(_row, seen.examples[: limit or None]))


def _row(example: Misplacement) -> Sequence[object]:
    when = "already" if example.outcome == "wasHot" else f"after {duration(example.hot_at - example.bound_at)}"
    return (_time(example.bound_at), example.pod, *_load(example.node), when, *_load(example.safe_node), example.pick)


def _load(node: NodeLoad) -> tuple[str, str, str]:
    return node.name, percent(node.cpu), percent(node.mem)


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")
