"""`loadaware explain`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Final

import typer

from loadaware.base.errors import ConfigError
from loadaware.base.findings import listing
from loadaware.cli.client import Client, DaemonError, duration, mebibytes, percent, print_json, print_table, say, styled
from loadaware.cli.explain_node import print_node
from loadaware.cli.flags import DEFAULT_URL, Format, Limit, Output, Url
from loadaware.config.workloads import read_workload
from loadaware.core.scoring.explain import Explanation, NodeExplanation, PodEstimate
from loadaware.daemon.web.decision_records import Candidate, DecisionRecord
from loadaware.daemon.web.decisions import PodDecision
from loadaware.daemon.web.node_account import NodeAccount

_POD_KEY: Final = re.compile(r"[a-z0-9][-a-z0-9]{0,62}/[a-z0-9][-.a-z0-9]{0,252}")
_MANIFEST_SUFFIXES: Final = (".yaml", ".yml", ".json")


def command(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE|NAMESPACE/POD|node/NAME",
            help="A pod or workload file to score now, a pod that was scheduled, or a node.",
        ),
    ],
    profile: Annotated[str | None, typer.Option(help="For a file: use this profile, not its schedulerName's.")] = None,
    limit: Limit = 20,
    url: Url = DEFAULT_URL,
    output: Output = Format.table,
) -> None:
    """Show where a pod would go and why, why it is where it is, or why a node is hot."""
    client, target = Client(url), target.strip()
    if _POD_KEY.fullmatch(target) and not target.endswith(_MANIFEST_SUFFIXES) and not Path(target).is_file():
        if profile:
            raise ConfigError("--profile applies only to a file")
        answer = _ask(client, target)
        if output is Format.json:
            print_json(answer)
        elif isinstance(answer, NodeAccount):
            print_node(answer, limit)
        else:
            print_decision(answer.decision, answer.notes)
        return
    if not Path(target).suffix and "/" not in target and not Path(target).exists():
        raise ConfigError(f"{target} is not a file; for a pod, give NAMESPACE/POD, such as default/{target}")
    request = {"pod": read_workload(Path(target)).pod, "profile": profile}
    explanation = client.post("/api/v1/explain", request, Explanation)
    if output is Format.json:
        print_json(explanation)
    else:
        _print_explanation(explanation, limit)


def _ask(client: Client, target: str) -> NodeAccount | PodDecision:
    kind, _, name = target.partition("/")
    if kind != "node":
        return client.get(f"/api/v1/decisions/{target}", PodDecision)
    try:
        return client.get(f"/api/v1/nodes/{name}/explain", NodeAccount)
    except DaemonError as error:
        # A namespace may be called node.
        if error.status == 404:
            with suppress(DaemonError):
                return client.get(f"/api/v1/decisions/{target}", PodDecision)
        raise


def _print_explanation(explanation: Explanation, limit: int) -> None:
    say(f"Profile:   {explanation.profile}")
    say(f"Estimate:  {_estimate(explanation.estimate, explanation.history_seconds)}")
    nodes = explanation.nodes
    if not nodes:
        say("The daemon knows no nodes; try `loadaware doctor`.")
        return
    shown = nodes[: limit or None]
    say()
    figures = ("CPU AFTER", "MEM AFTER", *nodes[0].signals, "SCORE", *nodes[0].plugins)
    print_table(("NODE", "STATE", *(f">{name}" for name in figures), "WHY"), map(_explained_row, shown))
    rejected: dict[str, list[str]] = {}
    for node in nodes:
        if node.rejected:
            rejected.setdefault(node.rejected, []).append(node.name)
    say()
    passed = len(nodes) - sum(map(len, rejected.values()))
    say(f"{passed} of {len(nodes)} nodes pass.", " --limit 0 shows all." * (len(shown) < len(nodes)))
    for reason, names in rejected.items():
        say(styled(f"{len(names)} rejected", "red"), f" by {reason} ({listing(names)})")
    if explanation.pick:
        say(f"With the scheduler's own preferences counted, the pod would go to {explanation.pick}.")
    if explanation.overruled_by_load:
        say(styled(f"Here {explanation.overruled_by_load}.", "yellow"))
    if explanation.unjudged:
        say(styled(f"Fewer nodes may pass. Not checked: {', '.join(explanation.unjudged)}.", "yellow"))


def _explained_row(node: NodeExplanation) -> Sequence[object]:
    reasons = node.reasons.values() if len(node.reasons) == 1 else map(": ".join, node.reasons.items())
    set_aside = [f"set aside: {node.set_aside}"] if node.set_aside else []
    return (
        node.name,
        styled(node.state, "" if node.state == "fresh" else "yellow"),
        percent(node.projected_cpu),
        percent(node.projected_mem),
        *(None if value is None else f"{value:.3g}" for value in node.signals.values()),
        node.score,
        *node.plugins.values(),
        styled(f"rejected by {node.rejected}", "red") if node.rejected else "; ".join([*set_aside, *reasons]),
    )


def print_decision(decision: DecisionRecord, notes: Sequence[str] = ()) -> None:
    when = datetime.fromtimestamp(decision.time, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    attempt = f", attempt {decision.attempts}" * (decision.attempts > 1)
    say(f"Pod:       {decision.pod}")
    say("Outcome:   ", styled(_outcome(decision), "green" if decision.outcome == "followed" else "yellow"))
    say(f"Why:       {decision.reason}")
    say(f"Decided:   {when} by {decision.replica}, profile {decision.profile}{attempt}")
    say(f"Estimate:  {_estimate(decision.estimate, decision.history_seconds)}")
    say(f"Nodes:     {decision.scored} scored")
    for reason, count in decision.rejected.items():
        say(f"           {count} rejected by {reason}")
    if decision.pick:
        say()
        figures = ("SAMPLE AGE", "CPU", "MEM", "CPU HELD", "MEM HELD", "SCORE", *decision.pick.plugins, "PREFERENCE")
        roles = (("pick", decision.pick), ("runner-up", decision.runner_up), ("preferred", decision.favoured))
        rows = [(role, *_candidate_row(node)) for role, node in roles if node]
        print_table(("", "NODE", "STATE", *(f">{name}" for name in figures)), rows)
    for note in notes:
        say(styled(f"Note: {note}", "yellow"))


def _outcome(decision: DecisionRecord) -> str:
    pick = (decision.pick.name or "a node that we did not know yet") if decision.pick else "no node"
    if decision.shadow:
        result = f"The scheduler chose {decision.landed_on}" if decision.landed_on else "The pod was not bound"
        ours = "as we would have" if decision.outcome == "followed" else f"and we would have picked {pick}"
        return f"shadow mode, so we only observed. {result}, {ours}"
    return {
        "followed": f"bound to {pick}, which we picked",
        "overruled": f"bound to {decision.landed_on}: the scheduler overruled us, for we picked {pick}",
        "pending": f"we picked {pick} and hold its load there; the binding has not shown yet",
        "withdrawn": f"we picked {pick}, but the pod was deleted or sent back before it was bound",
        "refused": "our filters left the pod no node",
    }[decision.outcome]


def _candidate_row(node: Candidate) -> Sequence[object]:
    return (
        node.name,
        node.state,
        duration(node.sample_age),
        percent(node.cpu),
        percent(node.mem),
        f"{node.held_cpu_cores:.2f} cores",
        mebibytes(node.held_memory_bytes),
        *(f"{score:.1f}" for score in (node.score, *node.plugins.values())),
        f"{node.preference:+.1f}",
    )


def _estimate(estimate: PodEstimate, history_seconds: float) -> str:
    source = estimate.source + (f" ({duration(history_seconds)} of it)" if history_seconds else "")
    text = f"{estimate.cpu_cores:.3g} cores and {mebibytes(estimate.memory_bytes)}, from {source}"
    if startup := estimate.startup:
        text += f"; {startup.cpu_cores:.3g} cores for the first {startup.seconds:.0f}s ({startup.source})"
    return text
