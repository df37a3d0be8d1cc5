"""From a pod and its candidate nodes to a decision. The extender, replay and the demo all go through here."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from loadaware.base.arrays import BoolArray, IntArray
from loadaware.base.settings import Settings
from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.records import DEFAULT_SCHEDULER, Pod
from loadaware.core.cluster.rows import BLANK_ROW
from loadaware.core.cluster.state import Observer, estimate_from_requests
from loadaware.core.cluster.view import Nodes
from loadaware.core.cluster.what_if import Departure, what_if
from loadaware.core.feasibility.check import Feasibility
from loadaware.core.feasibility.fit import Fit
from loadaware.core.scoring.choice import Choice, Overruling, choose, overruling
from loadaware.core.scoring.guards import FailedBefore, OutOfMemory
from loadaware.core.scoring.plugin import Context, Plugin
from loadaware.core.scoring.preferences import Preferences
from loadaware.core.scoring.profile import Profile, Scores, Verdict
from loadaware.core.scoring.sampling import Sampler
from loadaware.core.scoring.spec import ProfileSpec
from loadaware.core.scoring.stock import StockScorers


@dataclass(slots=True)
class Decision:
    pod: Pod
    profile: Profile
    # The scheduler's candidates, what our filters said of them, which ones we scored, and which the pod prefers.
    offered: Nodes
    verdict: Verdict
    scored: BoolArray
    preferences: Preferences
    # The scored nodes, which the arrays of `scores` and `choice` are over.
    nodes: Nodes
    scores: Scores
    choice: Choice
    overruled: Overruling | None
    # Our pick: its row and its name.
    row: int
    node: str
    # Why the extender let the scheduler choose among several nodes, if it did.
    handed_over: str = ""


@dataclass(slots=True)
class Pick:
    """What the scheduler's filters say of the nodes, what ours say of the feasible ones, and our choice if any."""

    fit: Fit
    verdict: Verdict
    decision: Decision | None

    @property
    def node(self) -> str | None:
        return self.decision.node if self.decision else None


class Placer:
    def __init__(self, context: Context, feasibility: Feasibility) -> None:
        self.context = context
        self.feasibility = feasibility
        self.cluster = context.cluster
        self.profiles: dict[str | None, Profile] = {}
        # Filters that apply in every profile, such as the nodes that evicted pods' replacements must avoid.
        self.extra_filters: list[Plugin[Any]] = []
        # Called before the pod is counted on its node, so that listeners see what the plugins saw.
        self.on_decision: list[Callable[[Decision], None]] = []
        # Called with the candidates when our filters have left a pod none.
        self.on_refusal: list[Callable[[Pod, Nodes, Verdict], None]] = []
        self.stock = StockScorers(self.cluster, feasibility.topology)
        self.failed_before = FailedBefore(context)
        self.cluster.on_outcome.append(self.failed_before.note_outcome)
        self._out_of_memory = OutOfMemory(Settings(), context)
        self._sampler = Sampler()
        self._proposed: Decision | None = None
        self._observer_count = 0

    def set_profiles(self, specs: Iterable[ProfileSpec]) -> None:
        """Swap all profiles at once. One whose settings are unchanged keeps its plugins and their state."""
        old, new = self.profiles, {}
        for spec in specs:
            kept = old.get(spec.scheduler_name)
            new[spec.scheduler_name] = kept if kept and kept.spec == spec else self._build(spec)
        self.profiles = new
        observers: list[Observer] = [profile for profile in new.values() if profile.implementing("placed")]
        history = self.context.history
        plugins = [plugin for profile in new.values() for plugin in profile.plugins.values()]
        if history.tracks_nodes or any(plugin.needs_history for plugin in plugins):
            history.track_nodes()
            observers.insert(0, history)
        # Ours are the first of the cluster's observers.
        self.cluster.observers[: self._observer_count], self._observer_count = observers, len(observers)

    def add_filter(self, plugin: Plugin[Any]) -> None:
        """One that applies in every profile, and is told of every pod that comes or goes."""
        self.extra_filters.append(plugin)
        self.cluster.observers.append(plugin)

    def profile_for(self, pod: Pod) -> Profile | None:
        return self.profiles.get(pod.scheduler_name) or self.profiles.get(None)

    def profile_named(self, name: str | None) -> Profile | None:
        """With no name, the first. `default` and `default-scheduler` stand for each other."""
        exact = next((profile for profile in self.profiles.values() if name in (None, profile.name)), None)
        if exact is None and name in ("default", DEFAULT_SCHEDULER):
            return self.profiles.get(DEFAULT_SCHEDULER) or self.profiles.get(None)
        return exact

    def estimate(self, pod: Pod) -> Estimate:
        profile = self.profile_for(pod) or self.profile_named(None)
        return profile.estimate(pod) if profile else estimate_from_requests(pod)

    def view(self, pod: Pod, profile: Profile, names: Sequence[str] | None = None) -> Nodes:
        """The named nodes, or all, with the pod's estimate. Changes nothing."""
        rows = self.cluster.all_rows() if names is None else self.cluster.rows.find(names)
        return Nodes(self.cluster, rows, self.cluster.clock(), profile.estimate(pod))

    def pick(self, pod: Pod, profile: Profile, nodes: Nodes | None = None) -> Pick:
        """The node that the extender would name, were the scheduler to offer it the feasible ones. Changes nothing.

        `nodes` is a `view`, by default of all. A pod that is on a node is judged as if it had left. For other pods
        that come and go, call this inside `what_if`.
        """
        nodes = self.view(pod, profile) if nodes is None else nodes
        with what_if(self.cluster, departures=[Departure(pod.uid)]):
            fit = self.feasibility.check(pod, nodes)
            offered = nodes.subset(fit.feasible)
            verdict = self.verdict(pod, profile, offered)
            return Pick(fit, verdict, self._decide(pod, profile, offered, verdict, copy(self._sampler)))

    def verdict(self, pod: Pod, profile: Profile, nodes: Nodes) -> Verdict:
        """What our filters say. Changes nothing."""
        if not len(nodes):
            return Verdict(np.zeros(0, bool), [], np.zeros(0, bool))
        filters = (*self.extra_filters, self.failed_before)
        has_overload = any(plugin.name == "Overload" for plugin in profile.at["filter"])
        if has_overload and self._out_of_memory.known_use(pod, nodes) == nodes.incoming.memory:
            # Overload then turns down every node that OutOfMemory would, until it has to admit the least bad.
            verdict = profile.filter(pod, nodes, filters)
            if not verdict.last_resort:
                return verdict
        return profile.filter(pod, nodes, (*filters, self._out_of_memory) if profile.reads_load else filters)

    def propose(self, pod: Pod, profile: Profile, rows: IntArray) -> tuple[Verdict, Decision | None]:
        """Pick one of the feasible nodes. `commit` must follow, and can run while the reply is on its way."""
        self.commit()
        # A pod that we are asked about again did not get the node that we picked before.
        self.cluster.withdraw(pod.uid)
        offered = Nodes(self.cluster, rows, self.cluster.clock(), profile.estimate(pod))
        verdict = self.verdict(pod, profile, offered)
        self._proposed = self._decide(pod, profile, offered, verdict, self._sampler)
        if verdict.rejected and self._proposed is None:
            profile.notify("postFilter", pod, offered)
            for listener in self.on_refusal:
                listener(pod, offered, verdict)
        return verdict, self._proposed

    def commit(self) -> None:
        """Count the proposed pod on its node, if that is still to be done."""
        decision, self._proposed = self._proposed, None
        if decision is not None:
            for listener in self.on_decision:
                listener(decision)
            # The watch may have deleted the node, and freed its row, since the proposal.
            row = self.cluster.rows.index.get(decision.node, BLANK_ROW)
            if self.cluster.decide(decision.pod, row, decision.nodes.incoming):
                decision.profile.notify("reserve", decision.pod, decision.node)

    def _decide(
        self, pod: Pod, profile: Profile, offered: Nodes, verdict: Verdict, sampler: Sampler
    ) -> Decision | None:
        if not np.count_nonzero(verdict.passed):
            return None
        scored = sampler.sample(verdict.passed, profile.spec.percentage_to_score)
        whole = np.count_nonzero(scored) == len(scored)
        nodes = offered if whole else offered.subset(scored)
        scores = profile.score(pod, nodes)
        preferences = Preferences.of(pod, profile, offered, self.stock)
        choice = choose(pod, profile, nodes, scores, preferences if whole else preferences.subset(scored))
        overruled = overruling(profile, offered, verdict, scored, preferences, choice)
        row = nodes.rows.item(choice.best)
        node = self.cluster.rows.names[row]
        return Decision(
            pod, profile, offered, verdict, scored, preferences, nodes, scores, choice, overruled, row, node
        )

    def unreserve_if_lost(self, pod: Pod, picked: str) -> None:
        profile = self.profile_for(pod)
        if profile and pod.node_name != picked:
            profile.unreserve(pod, picked)
            if pod.node_name:
                profile.notify("reserve", pod, pod.node_name)

    def _build(self, spec: ProfileSpec) -> Profile:
        profile = Profile(spec, self.context)
        if profile.implementing("placed"):
            for row, pods in self.cluster.pods_on.items():
                for pod in pods.values():
                    profile.placed(pod, row)
        return profile
