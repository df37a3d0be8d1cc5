"""Eviction without I/O: review what was done, plan what to do, and record it. The daemon and replay both drive this."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Final

import numpy as np

from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.usage import UsageOf
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pool
from loadaware.core.scoring.placer import Placer
from loadaware.eviction.caps import Allowance
from loadaware.eviction.destinations import Destinations, Move
from loadaware.eviction.disruption_budgets import Budgets
from loadaware.eviction.follow_up import FollowUp, Notice
from loadaware.eviction.hot_nodes import Heat, HotNode, Stop
from loadaware.eviction.leaks import MemoryWatch
from loadaware.eviction.ledger import Eviction, Ledger
from loadaware.eviction.payoff import workload_cpu
from loadaware.eviction.protection import Protection
from loadaware.eviction.replacements import Replacements, use_of
from loadaware.eviction.settings import HOUR, EvictionSettings
from loadaware.eviction.source import Departing
from loadaware.eviction.victims import EvictionPlan, VictimSelector
from watcher.snapshot import MEMORY

# Bounds a pass's queries and its report. Beyond it, the hot nodes take turns.
NODES_PER_PASS: Final = 50
# Pods' memory is watched from this far under a node's threshold on, and this often in each `evict_after`. So a leak is
# known by the time that its node is flagged.
_WATCH_MARGIN: Final = 0.1
_WATCHES_BEFORE_A_FLAG: Final = 5
_SAME_MOMENT: Final = 5.0


class Evictor:
    def __init__(self, placer: Placer, settings: EvictionSettings) -> None:
        self.settings = settings
        self.ledger = Ledger()
        self.budgets = Budgets()
        # Whether a scheduler follows our advice at all.
        self.advising = True
        # The scheduler that a pod's replacement will get. A webhook may give it another than the pod itself has.
        self.scheduler_of: Callable[[Pod], str] = attrgetter("scheduler_name")
        # For how long a node is hot before it is flagged.
        self.evict_after = 300.0
        # The API server's clock less ours. Pods' start times and the ledger's times are on that clock.
        self.offset = 0.0
        self._placer = placer
        self._history = placer.context.history
        # By node, on the API server's clock. After a restart, heat has to prove itself anew.
        self._flagged_at: dict[str, float] = {}
        self.cluster = placer.cluster
        self._memory_watch = MemoryWatch(self.cluster)
        self._watched_at = -math.inf
        # For `Placer.add_filter`.
        self.replacements = Replacements(placer.context)

    @property
    def now(self) -> float:
        return self.cluster.clock() + self.offset

    def heat(self, pools: Iterable[Pool]) -> Heat:
        heat = Heat(self.cluster, pools, self.settings.max_hot_share)
        self._flagged_at = {name: self._flagged_at.get(name, self.now) for name in heat.hot}
        if pause := self._pause:
            heat.stops.append(pause)
        return heat

    @property
    def _pause(self) -> Stop | None:
        pause = self.ledger.pause
        if pause is None or self.now >= pause.until or not self.settings.pause_unless_paying:
            return None
        return Stop(
            "not-paying", f"{pause.reason}, so for {(pause.until - self.now) / HOUR:.1f}h only memory is relieved"
        )

    def adopt(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.replacements.follow(ledger.evictions, self.offset)

    def review(self, pools: Iterable[Pool]) -> list[Notice]:
        """Bring the ledger, and with it the holds and the nodes to avoid, up to date with the cluster."""
        load, departures = self.cluster.load, self.replacements.departures
        shown_by = load.stale_after + max(load.signals[resource].smoothing for resource in RESOURCES)
        while departures and self.cluster.clock() - departures[0].at > shown_by:
            departures.popleft()
        if not self.ledger.evictions and not self.ledger.backoffs:
            return []
        for eviction in self.ledger.evictions:
            # After a clock is set back, an eviction from the future would count for that much longer.
            eviction.at, eviction.gone_at = min(eviction.at, self.now), min(eviction.gone_at, self.now)
        self.adopt(self.ledger)
        heat = self.heat(pools)
        notices = FollowUp(self._history, self.settings, self.ledger, heat, self.now).run()
        self.adopt(self.ledger)
        return notices

    def plan(self, pools: Iterable[Pool], usage_of: UsageOf) -> EvictionPlan:
        """All at once, for a caller that has every pod's use at hand."""
        heat = self.heat(pools)
        plan = EvictionPlan(heat.stops)
        watching = self.note_memory(self.pods_to_measure([*heat.hot, *self.nodes_to_watch()]), usage_of)
        for _ in chain(watching, self.plan_in_steps(plan, heat, heat.hot.values(), usage_of) if heat.hot else ()):
            pass
        return plan

    def plan_in_steps(
        self, plan: EvictionPlan, heat: Heat, nodes: Iterable[HotNode], usage_of: UsageOf, stop: Stop | None = None
    ) -> Iterator[None]:
        """Each step is short, and the cluster may change between steps."""
        selector = VictimSelector(
            cluster=self.cluster,
            history=self._history,
            settings=self.settings,
            protection=Protection(self.settings, self._placer, self.steers, self.now),
            allowance=Allowance(self.cluster, self.settings, self.ledger, self.budgets, self.now),
            destinations=Destinations(
                self._placer, heat, self.settings.headroom, self.ledger.evictions, self.scheduler_of
            ),
            memory_watch=self._memory_watch,
            usage_of=usage_of,
            departing=partial(self._departing, usage_of),
            flagged_for={name: self.now - at for name, at in self._flagged_at.items()},
            pause=self._pause,
            now=self.now,
            plan=plan,
        )
        return selector.steps(nodes, stop)

    def nodes_to_watch(self) -> list[str]:
        """The nodes whose memory is nearest to hot, if it is time to measure their pods again."""
        if 0 <= self.now - self._watched_at < self.evict_after / _WATCHES_BEFORE_A_FLAG:
            return []
        self._watched_at = self.now
        self._memory_watch.forget_old(self.now)
        nodes = Nodes.all(self.cluster)
        room = nodes.threshold(MEMORY) - nodes.utilization(MEMORY)
        fullest = np.argsort(room)[:NODES_PER_PASS]
        return nodes.subset(fullest[room[fullest] < _WATCH_MARGIN]).names()

    def note_memory(self, pods: Iterable[Pod], usage_of: UsageOf) -> Iterator[None]:
        # A little under the time between two watches, so that jitter drops none.
        spacing = 0.9 * self.evict_after / _WATCHES_BEFORE_A_FLAG
        for pod in pods:
            if usage := usage_of(pod):
                self._memory_watch.note(pod, usage.memory, self.now, spacing)
            yield

    def pods_to_measure(self, nodes: Iterable[str]) -> list[Pod]:
        names = set(nodes)
        present = (pod for name in names for pod in self.cluster.pods_on_node(name))
        departed = (gone.pod for gone in self.replacements.departures if gone.pod.node_name in names)
        return [pod for pod in (*present, *departed) if pod.started_at]

    def steers(self, pod: Pod) -> bool:
        """Whether we will place the pod's replacement."""
        name, profiles = self.scheduler_of(pod), self._placer.profiles
        has_profile = name in profiles or None in profiles
        return self.advising and has_profile and name in (self.settings.scheduler_names or [name])

    def record(self, move: Move) -> Eviction:
        """Call before the eviction is sent."""
        pod = move.pod
        siblings = self.cluster.siblings.get(pod.sibling_key, {}).values()
        # Creation times are whole seconds, so the last victim's replacement may be as new as this one's will be.
        claimed = {other.replacement for other in self.ledger.evictions if self.now - other.at < _SAME_MOMENT}
        cpu, memory = use_of(self.cluster, self.cluster.rows.find([move.source]).item())
        history_key = self._history.key_of(pod)
        eviction = Eviction(
            uid=pod.uid,
            pod=pod.key,
            workload=pod.workload,
            owner=pod.sibling_key,
            node=move.source,
            destination=move.destination,
            at=round(self.now, 3),
            cpu=round(move.usage.cpu, 1),
            memory=round(move.usage.memory),
            ceilings=(round(move.ceilings[0], 4), round(move.ceilings[1], 4)),
            newest_sibling=max((sibling.created_at for sibling in siblings if sibling.uid not in claimed), default=0.0),
            use=(round(move.starved_at or cpu, 4), round(memory, 4)),
            lineage="" if history_key == pod.workload else history_key,
            workload_cpu=workload_cpu(self._history, history_key),
            cost=round(move.cost, 1),
            expected=None if move.expected is None else round(move.expected),
            resource=move.resource,
            starved=move.starved_at is not None,
            fresh_memory=move.fresh_memory and round(move.fresh_memory),
            avoided=move.fresh_memory is None,
        )
        self.ledger.evictions.append(eviction)
        self.adopt(self.ledger)
        return eviction

    def retract(self, eviction: Eviction) -> None:
        """Forget an eviction that is known not to have taken place. Another replica's of the same pod stays."""
        self.ledger.evictions = [other for other in self.ledger.evictions if other is not eviction]
        self.adopt(self.ledger)

    def stand_down(self) -> None:
        """Stop steering and counting relief, until the next review."""
        self.replacements.follow((), self.offset)
        self._flagged_at = {}

    def stuck(self) -> list[Eviction]:
        """Overdue evictions whose victim is still there, or whose workload has a pod that does not start."""
        pods, timeout = self.cluster.pods, self.settings.replacement_timeout
        overdue = (eviction for eviction in self.ledger.evictions if self.now - eviction.at > timeout)
        return [
            late
            for late in overdue
            if late.uid in pods or (not late.replaced_at and (late.replacement or late.waiting) in pods)
        ]

    def _departing(self, usage_of: UsageOf, node: str, resource: str) -> Departing:
        """Our own victims, pods that are terminating, and pods that went too lately for the newest sample to show."""
        cluster, row = self.cluster, self.cluster.rows.index[node]
        ours = {eviction.uid: eviction for eviction in self.ledger.evictions if eviction.node == node}
        unsettled = [eviction for eviction in ours.values() if not eviction.settled]
        signal = cluster.load.signals[resource]
        shown_before = signal.sampled_at.values[row] - max(signal.smoothing - 1e-3, 0)
        departed = [
            gone
            for gone in self.replacements.departures
            if gone.at >= shown_before and gone.pod.node_name == node and gone.pod.uid not in ours
        ]
        pods = [pod for pod in cluster.pods_on_node(node) if pod.terminating and pod.uid not in ours]
        pods += [gone.pod for gone in departed]
        usages = [*(eviction.usage for eviction in unsettled), *map(usage_of, pods)]
        amount = sum(usage.of(resource) for usage in usages if usage and usage.of(resource) > 0)
        levels = [eviction.use for eviction in unsettled] + [gone.use for gone in departed]
        return Departing(
            share=amount / cluster.nodes[node].allocatable[resource],
            before=max((level[RESOURCES.index(resource)] for level in levels), default=0.0),
            starved=any(eviction.starved for eviction in unsettled),
        )
