"""Says why a pool needs the nodes that it does, and what holds its floor back."""

from collections import Counter
from collections.abc import Iterator
from typing import Final, NamedTuple

from loadaware.capacity.floor import NODE_PATIENCE
from loadaware.capacity.need import Need
from loadaware.capacity.planner import Plan
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.history.model import HISTORY, History
from watcher.snapshot import CPU

_NUMBERS: Final = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


class Overuse(NamedTuple):
    """A workload whose pods use more than they request. Amounts are for one pod, in millicores or bytes."""

    workload: str
    resource: str
    pods: int
    requested: float
    used: float

    @property
    def total(self) -> float:
        return self.pods * (self.used - self.requested)


def find_overuse(nodes: Nodes, resource: str, history: History) -> Iterator[Overuse | None]:
    """Every workload on these nodes whose history shows it. A None is a moment to let other work run."""
    counts, examples = Counter[str](), dict[str, Pod]()
    for row in nodes.rows.tolist():
        # A DaemonSet's pods take their share of each node however many there are.
        for pod in nodes.cluster.pods_on.get(row, {}).values():
            if pod.started_at and not pod.of_daemon_set:
                counts[pod.workload] += 1
                examples[pod.workload] = pod
        yield None
    for workload, pod in examples.items():
        estimate, requested = history.estimate(pod), pod.demand.requests.get(resource, 0.0)
        used = (estimate.cpu, estimate.memory)[RESOURCES.index(resource)]
        known = estimate.source == HISTORY and used > requested
        yield Overuse(workload, resource, counts[workload], requested, used) if known else None


def why(plan: Plan, overuse: Overuse | None) -> str:
    """`overuse` is the largest in the pool."""
    pool, need, size = plan.pool, plan.need, plan.floor.node_size
    if pool.problem:
        return f"The NodeScore {pool.name} cannot be followed, so its floor stays as it is: {pool.problem}."
    if need is None:
        sentences = [
            f"{pool.name} has too few nodes with fresh metrics." if len(pool.nodes) else f"{pool.name} has no nodes."
        ]
    else:
        sized = f" of {size.cpu / 1000:.0f} cores or more" if size else ""
        sentences = [f"{pool.name} needs {_nodes(need.nodes)}{sized}, where requests fill {need.by_requests}."]
        if need.nodes > need.by_requests:
            sentences.append(_explain_extra(need, overuse))
    if limit := _explain_limit(plan):
        sentences.append(limit)
    return " ".join(sentences)


def _explain_extra(need: Need, overuse: Overuse | None) -> str:
    extra = need.nodes - need.by_requests
    share = min(round(overuse.total / need.usable), extra) if overuse and overuse.resource == need.resource else 0
    whole = "The extra one is" if extra == 1 else f"The extra {_word(extra)} are"
    if not (overuse and share):
        return f"{whole} to keep {'CPU' if need.resource == CPU else 'memory'} under its threshold."
    subject = (
        whole
        if share == extra
        else f"{_word(share).capitalize()} of the {_word(extra)} {'is' if share == 1 else 'are'}"
    )
    namespace, _, name = overuse.workload.split("/", 2)
    scale, unit = (1000, "cores") if need.resource == CPU else (2**30, "GiB")
    requested, used = (f"{round(amount / scale, 2):g}" for amount in (overuse.requested, overuse.used))
    return f"{subject} for {namespace}/{name}, which requests {requested} {unit} a pod and uses {used}."


def _explain_limit(plan: Plan) -> str:
    floor = plan.floor.nodes
    match plan.limit:
        case "maximum":
            return f"The floor stops at its maximum of {floor}."
        case "growth":
            return f"The floor stops at {floor} for now, since a pool may only double in an hour."
        case "nodes-missing":
            missing = f"{_nodes(floor - plan.present)} asked for, none has come in {NODE_PATIENCE / 60:g} minutes"
            return f"Of {missing}, so the floor will not rise above {floor}. Is there an autoscaler, and quota?"
        case "stale-metrics":
            return f"The floor stays at {floor} while the metrics are stale."
    is_kept = plan.pool.maximum is not None and floor > (plan.need.nodes if plan.need else 0)
    return f"The floor stays at {floor} for a while, as that many were needed lately." if is_kept else ""


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"


def _word(number: int) -> str:
    return _NUMBERS[number] if number < len(_NUMBERS) else str(number)
