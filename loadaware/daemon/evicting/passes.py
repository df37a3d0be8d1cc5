"""One pass of eviction in the daemon: check that it is safe, review, measure, plan, and carry out."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Final

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.pacing import paced
from loadaware.core.cluster.mirror import Store
from loadaware.core.cluster.usage import Usage
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.evicting.enforcer import Enforcer
from loadaware.daemon.evicting.ledger_store import LedgerStore
from loadaware.daemon.evicting.taint import is_tainted
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.eviction.destinations import Move
from loadaware.eviction.evictor import NODES_PER_PASS, Evictor
from loadaware.eviction.hot_nodes import Heat, HotNode, Stop, nodes_named
from loadaware.eviction.victims import EvictionPlan
from loadaware.usage.meter import PodMeter
from watcher.providers import SourceError
from watcher.snapshot import CPU, MEMORY

# What is not carried out by then, perhaps because the process was paused, is planned anew.
_PLAN_SECONDS: Final = 15.0
_ROUNDS: Final = 5
# A reply's Date has whole seconds, so a smaller change in a clock is noise. A slow reply can fake one of a few seconds.
_CLOCK_NOISE: Final = 2.0
_CLOCK_JUMP: Final = 30.0
_TIMEOUT: Final = 5.0


@dataclass
class PassResult:
    plan: EvictionPlan = field(default_factory=EvictionPlan)
    hot_nodes: list[str] = field(default_factory=list)
    tainted_nodes: int = 0


class Passes:
    def __init__(
        self,
        live: LiveConfig,
        pools: Pools,
        sync: ClusterSync,
        kube: KubeApi,
        namespace: str,
        evictor: Evictor,
        enforcer: Enforcer,
        meter: PodMeter,
    ) -> None:
        self._live, self._cluster, self._pools = live, evictor.cluster, pools
        self._sync, self._evictor, self._enforcer = sync, evictor, enforcer
        settings = live.settings
        self.store = LedgerStore(evictor, kube, namespace, settings.eviction.ledger_name)
        self.meter = meter
        self._kube = kube
        # The API server's clock less the monotonic one at the last pass, and the monotonic time of its last jump.
        self._server_epoch: float | None = None
        self._jumped_at = -math.inf
        # A dry run clears them only once, so that one on a laptop does not fight the daemon in the cluster.
        self._taints_cleared = False
        self._turns = count(1)
        self._last_turn: dict[str, int] = {}

    async def run_one(self) -> PassResult:
        evictor, enforcer = self._evictor, self._enforcer
        stop = self._blind() or await self._read_clock()
        if not stop:
            notices = evictor.review(self._pools.current.values())
            if enforcer.may_write():
                await enforcer.save(self.store)
                await enforcer.announce(notices)

        heat = evictor.heat(self._pools.current.values())
        tainted = await self.keep_taints(heat.hot)
        nodes, usage = self._take_turn(heat), dict[str, Usage]()
        stop = stop or self._unsafe()
        # A leak is restarted even while its pool is hot.
        planned = [node.name for node in nodes if not node.stop or MEMORY in node.thresholds]
        if not stop and (names := planned + evictor.nodes_to_watch()):
            # A longer mean than the one that flagged the node would understate the pod that has just heated it.
            window = max(self._cluster.load.signals[CPU].smoothing, self._live.settings.evict_after)
            pods = evictor.pods_to_measure(names)
            try:
                usage = await self.meter.measure(pods, evictor.now, window)
            except SourceError as error:
                stop = Stop("pod-usage", f"the use of the hot nodes' pods is unknown: {error}") if planned else None
            async for _ in paced(evictor.note_memory(pods, lambda pod: usage.get(pod.key))):
                pass
            # That may have taken seconds.
            heat = evictor.heat(self._pools.current.values())
            nodes = [heat.hot[node.name] for node in nodes if node.name in heat.hot]
        plan = await self._relieve(heat, nodes, usage, stop or self._blind() or self._unsafe(), tainted)
        return PassResult(plan, list(heat.hot), len(tainted))

    async def _relieve(
        self, heat: Heat, nodes: list[HotNode], usage: dict[str, Usage], stop: Stop | None, tainted: set[str]
    ) -> EvictionPlan:
        evictor, enforcer = self._evictor, self._enforcer
        ledger, settings, deadline = evictor.ledger, self._live.settings.eviction, time.monotonic() + _PLAN_SECONDS

        def valid(move: Move) -> bool:
            victim = self._cluster.pods.get(move.pod.uid)
            return (
                evictor.ledger is ledger
                and self._live.settings.eviction == settings == evictor.settings
                and time.monotonic() < deadline
                and not (self._blind() or self._unsafe())
                and victim is not None
                and not victim.terminating
                and bool(nodes_named(self._cluster, move.source, move.destination).fresh().all())
            )

        for _ in range(_ROUNDS):
            plan = EvictionPlan([stop, *heat.stops] if stop else heat.stops)
            async for _ in paced(evictor.plan_in_steps(plan, heat, nodes, lambda pod: usage.get(pod.key), stop)):
                pass
            # The plan counts on the taint to keep the other pods' replacements away.
            moves = [move for move in plan.moves if evictor.steers(move.pod) or move.source in tainted]
            await enforcer.name_leaks(plan.leaks)
            if not await enforcer.carry_out(moves, self.store, valid):
                break
        if plan.moves or ledger.backoffs:
            await enforcer.save(self.store)
        return plan

    def _blind(self) -> Stop | None:
        """Whether our picture of the cluster may be out of date."""
        watched: dict[str, Store[Any]] = {
            "nodes": self._sync.nodes,
            "pods": self._sync.pods,
            "nodescores": self._pools.objects,
            "poddisruptionbudgets": self._evictor.budgets,
            "configmaps": self.store,
        }
        for resource, store in watched.items():
            if store.problem or not store.synced:
                return Stop("api", f"cannot watch {resource}: {store.problem or 'they are not listed yet'}")
        if self.store.unreadable:
            return Stop("ledger", f"cannot read the ConfigMap {self.store.name}: {self.store.unreadable}")
        return None

    def _unsafe(self) -> Stop | None:
        if not self._sync.load_is_current:
            return Stop("stale-metrics", "the last poll of the metrics source failed, or gave nothing fresh")
        if self.store.full:
            return Stop("ledger", f"the ConfigMap {self.store.name} is full until older evictions expire")
        return None

    async def _read_clock(self) -> Stop | None:
        """Eviction goes by the API server's clock, which dates the pods and is the same for all replicas.

        Asking also shows that the server answers, which a silent watch does not.
        """
        evictor, pools = self._evictor, self._pools.current.values()
        flagged = any(pool.saturated or any(pool.flagged.values()) for pool in pools)
        if not (flagged or evictor.ledger.evictions or evictor.ledger.backoffs):
            self._server_epoch = None
            return None
        try:
            _, date = await self._kube.get_dated("/version", timeout=_TIMEOUT, max_bytes=2**16)
        except KubeError as error:
            return Stop("api", f"the API server does not answer: {error}")
        date = date or self._cluster.clock()
        if abs(date - evictor.now) > _CLOCK_NOISE:
            evictor.offset = date - self._cluster.clock()
        # A jump makes every cool-down look longer or shorter than it was.
        before, self._server_epoch = self._server_epoch, date - time.monotonic()
        if before is not None and abs(self._server_epoch - before) > _CLOCK_JUMP:
            self._jumped_at = time.monotonic()
        if time.monotonic() - self._jumped_at < evictor.settings.cooldown:
            return Stop("clock", "the API server's clock has jumped, so eviction waits for one cool-down")
        return None

    async def keep_taints(self, hot_nodes: Collection[str]) -> set[str]:
        """Gives the nodes that have our taint afterwards."""
        nodes, settings = Nodes.all(self._cluster), self._live.settings
        tainted = set(nodes.subset(nodes.derive("hot taint", is_tainted) > 0).names())
        enforcing = self._enforcer.may_write()
        if enforcing or (self._enforcer.leads() and not settings.observe.enabled and not self._taints_cleared):
            wanted = hot_nodes if enforcing and settings.eviction.taint else ()
            tainted = await self._enforcer.keep_taints(tainted, wanted)
            self._taints_cleared = not (enforcing or tainted)
        return tainted

    def _take_turn(self, heat: Heat) -> list[HotNode]:
        last = self._last_turn = {name: self._last_turn.get(name, 0) for name in heat.hot}
        nodes = sorted(heat.hot.values(), key=lambda node: (bool(node.stop), last[node.name]))[:NODES_PER_PASS]
        last |= dict.fromkeys((node.name for node in nodes), next(self._turns))
        return nodes
