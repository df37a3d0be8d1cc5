"""Eviction without I/O: review what was done, plan what to do, and record it. The daemon and replay both drive this."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Final

from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.usage import UsageOf
from loadaware.core.nodescore.status import Pool
from loadaware.core.scoring.placer import Placer
from loadaware.eviction.caps import Allowance
from loadaware.eviction.destinations import Destinations, Move
from loadaware.eviction.disruption_budgets import Budgets
from loadaware.eviction.follow_up import FollowUp, Notice
from loadaware.eviction.hot_nodes import Heat, HotNode, Stop
from loadaware.eviction.ledger import Eviction, Ledger
from loadaware.eviction.payoff import workload_cpu
from loadaware.eviction.protection import Protection
from loadaware.eviction.replacements import Replacements, use_of
from loadaware.eviction.settings import HOUR, EvictionSettings
from loadaware.eviction.victims import Departing, EvictionPlan, VictimSelector

_SAME_MOMENT: Final = 5.0


class Evictor:
    def __init__(self, placer: Placer, settings: EvictionSettings) -> None:
        self.settings = settings
        self.ledger = Ledger()
        self.budgets = Budgets()
        # Whether a scheduler follows our advice at all.
        self.advising = True
        # The API server's clock less ours. Pods' start times and the ledger's times are on that clock.
        self.offset = 0.0
        self._placer = placer
        self._history = placer.context.history
        # By node, on the API server's clock. After a restart, heat has to prove itself anew.
        self._flagged_at: dict[str, float] = {}
        self.cluster = placer.cluster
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
        heat = self.heat(pools)
        plan = EvictionPlan(heat.stops)
        for _ in self.plan_in_steps(plan, heat, heat.hot.values(), usage_of) if heat.hot else ():
            pass
        return plan

    def plan_in_steps(
        self, plan: EvictionPlan, heat: Heat, nodes: Iterable[HotNode], usage_of: UsageOf, stop: Stop | None = None
    ) -> Iterator[None]:
        """Each step is short, and the cluster may change between steps."""
        cluster, settings, evictions = self.cluster, self.settings, self.ledger.evictions
        selector = VictimSelector(
            cluster,
            self._history,
            settings,
            Protection(settings, self._placer, self.steers, self.now),
            Allowance(cluster, settings, self.ledger, self.budgets, self.now),
            Destinations(self._placer, heat, settings.headroom, evictions),
            usage_of,
            partial(self._departing, usage_of),
            {name: self.now - at for name, at in self._flagged_at.items()},
            self._pause,
        )
        return selector.steps(nodes, plan, stop)

    def pods_to_measure(self, nodes: Iterable[str]) -> list[Pod]:
        cluster, names = self.cluster, set(nodes)
        present = (pod for name in names for pod in cluster.pods_on.get(cluster.rows.index.get(name, 0), {}).values())
        departed = (each.pod for each in self.replacements.departures if each.pod.node_name in names)
        return [pod for pod in (*present, *departed) if pod.started_at]

    def steers(self, pod: Pod) -> bool:
        names = self.settings.scheduler_names
        return (
            self.advising
            and self._placer.profile_for(pod) is not None
            and pod.scheduler_name in (names or [pod.scheduler_name])
        )

    def record(self, move: Move) -> Eviction:
        """Call before the eviction is sent."""
        pod = move.pod
        siblings = self.cluster.siblings.get(pod.sibling_key, {}).values()
        # Creation times are whole seconds, so the last victim's replacement may be as new as this one's will be.
        claimed = {each.replacement for each in self.ledger.evictions if self.now - each.at < _SAME_MOMENT}
        cpu, memory = use_of(self.cluster, self.cluster.rows.find([move.source]).item())
        lineage = self._history.lineage_of(pod)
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
            newest_sibling=max((each.created_at for each in siblings if each.uid not in claimed), default=0.0),
            use=(round(cpu, 4), round(memory, 4)),
            lineage="" if lineage == pod.workload else lineage,
            workload_cpu=workload_cpu(self._history, lineage),
            cost=round(move.cost, 1),
            expected=None if move.expected is None else round(move.expected),
        )
        self.ledger.evictions.append(eviction)
        self.adopt(self.ledger)
        return eviction

    def retract(self, eviction: Eviction) -> None:
        """Forget an eviction that is known not to have taken place. Another replica's of the same pod stays."""
        self.ledger.evictions = [each for each in self.ledger.evictions if each is not eviction]
        self.adopt(self.ledger)

    def stand_down(self) -> None:
        """Stop steering and counting relief, until the next review."""
        self.replacements.follow((), self.offset)
        self._flagged_at = {}

    def stuck(self) -> list[Eviction]:
        """Overdue evictions whose victim is still there, or whose workload has a pod that does not start."""
        cluster = self.cluster
        late = [each for each in self.ledger.evictions if self.now - each.at > self.settings.replacement_timeout]
        return [
            each
            for each in late
            if each.uid in cluster.pods or (not each.replaced_at and (each.replacement or each.waiting) in cluster.pods)
        ]

    def _departing(self, usage_of: UsageOf, node: str, resource: str) -> Departing:
        """Counted in full until the metrics must have caught up, which errs towards evicting less."""
        cluster = self.cluster
        ours = {each.uid: each for each in self.ledger.evictions if each.node == node}
        unsettled = [each for each in ours.values() if not each.settled]
        row, signal = cluster.rows.index.get(node, 0), cluster.load.signals[resource]
        shown_before = signal.sampled_at.values[row] - max(signal.smoothing - 1e-3, 0)
        gone = [
            each
            for each in self.replacements.departures
            if each.at >= shown_before and each.pod.node_name == node and each.pod.uid not in ours
        ]
        pods = [pod for pod in cluster.pods_on.get(row, {}).values() if pod.terminating and pod.uid not in ours]
        usages = [*(each.usage for each in unsettled), *map(usage_of, (*pods, *(each.pod for each in gone)))]
        uses = [each.use for each in unsettled] + [each.use for each in gone]
        before = max((use[RESOURCES.index(resource)] for use in uses), default=0.0)
        return Departing(sum(usage.of(resource) for usage in usages if usage and usage.of(resource) > 0), before)
