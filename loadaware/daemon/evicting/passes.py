"""One pass of eviction in the daemon: check that it is safe, review, measure, plan, and carry out."""

import math
import time
from dataclasses import dataclass, field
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
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.eviction.destinations import Move
from loadaware.eviction.evictor import NODES_PER_PASS, Evictor
from loadaware.eviction.hot_nodes import Heat, HotNode, Stop
from loadaware.eviction.victims import EvictionPlan
from loadaware.usage.meter import PodMeter
from watcher.providers import SourceError
from watcher.snapshot import CPU, MEMORY

# What is not carried out by then, perhaps because the process was paused, is planned anew.
_PLAN_SECONDS: Final = 15.0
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
        self.store = LedgerStore(evictor, kube, namespace, live.settings.eviction.ledger_name)
        self.meter = meter
        self._kube = kube
        # The API server's clock less the monotonic one at the last pass, and the monotonic time of its last jump.
        self._server_epoch: float | None = None
        self._jumped_at = -math.inf
        # The hot nodes, those first that have waited longest for a plan.
        self._queue: list[str] = []

    async def run_one(self) -> PassResult:
        evictor, enforcer = self._evictor, self._enforcer
        stop = self._blind() or await self._read_clock()
        if not stop:
            notices = evictor.review(self._pools.current.values())
            if enforcer.may_write():
                await enforcer.save(self.store)
                await enforcer.announce(notices)

        heat = evictor.heat(self._pools.current.values())
        tainted = await enforcer.keep_taints(heat.hot)
        nodes, usage = self._take_turn(heat), dict[str, Usage]()
        stop = stop or self._stale()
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
        plan = await self._relieve(heat, nodes, usage, stop or self._blind() or self._stale(), tainted)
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
                and not (self._blind() or self._stale())
                and victim is not None
                and not victim.terminating
                and bool(Nodes.named(self._cluster, [move.source, move.destination]).fresh().all())
            )

        plan = EvictionPlan([stop, *heat.stops] if stop else heat.stops)
        async for _ in paced(evictor.plan_in_steps(plan, heat, nodes, lambda pod: usage.get(pod.key), stop)):
            pass
        # The plan counts on the taint to keep the other pods' replacements away.
        moves = [move for move in plan.moves if evictor.steers(move.pod) or move.source in tainted]
        await enforcer.name_leaks(plan.leaks)
        await enforcer.carry_out(moves, self.store, valid)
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

    def _stale(self) -> Stop | None:
        if not self._sync.load_is_current:
            return Stop("stale-metrics", "the last poll of the metrics source failed, or gave nothing fresh")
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

    def _take_turn(self, heat: Heat) -> list[HotNode]:
        waiting = [heat.hot[name] for name in dict.fromkeys([*self._queue, *heat.hot]) if name in heat.hot]
        waiting.sort(key=lambda node: bool(node.stop))
        self._queue = [node.name for node in (*waiting[NODES_PER_PASS:], *waiting[:NODES_PER_PASS])]
        return waiting[:NODES_PER_PASS]
