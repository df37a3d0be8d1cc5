"""Every write that eviction makes: the ledger, evictions, taints and Events. Only an enforcing leader makes any."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import Final

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.events import create_event
from loadaware.base.kube.lease import Leadership
from loadaware.daemon.evicting.ledger_store import LedgerStore
from loadaware.daemon.evicting.metrics import EvictionMetrics
from loadaware.daemon.evicting.taint import set_taint
from loadaware.daemon.live_config import LiveConfig
from loadaware.eviction.destinations import Move
from loadaware.eviction.evictor import Evictor
from loadaware.eviction.follow_up import Notice
from loadaware.eviction.ledger import Eviction

log = logging.getLogger(__name__)

_TIMEOUT: Final = 5.0
_RETRY_SECONDS: Final = 60.0
# For the other replicas' watches to bring them the node to avoid before the replacement exists.
_HEAD_START: Final = 0.2
_TAINTS_PER_PASS: Final = 100
_REASONS: Final = {
    "cooled": "NodeCooled",
    "cooled-anyway": "NodeCooledAnyway",
    "still-hot": "NodeStillHot",
    "bounced": "EvictionBounced",
    "unreplaced": "EvictionNotReplaced",
    "abandoned": "EvictionAbandoned",
}


class Enforcer:
    def __init__(
        self, live: LiveConfig, leadership: Leadership, kube: KubeApi, evictor: Evictor, metrics: EvictionMetrics
    ) -> None:
        # By kind of write: why the last one failed.
        self.failures: dict[str, str] = {}
        self._live, self._leadership, self._kube = live, leadership, kube
        self._evictor = evictor
        self._metrics = metrics

    def may_write(self) -> bool:
        """Ask right before each write."""
        return self._live.settings.eviction.mode == "enforce" and self._leadership.holds_lease

    async def save(self, store: LedgerStore) -> bool:
        """Whether the ledger was written."""
        if store.unreadable or not store.behind or not self.may_write():
            return False
        try:
            await store.save()
        except KubeError as error:
            # Another replica wrote first, and its ledger is now ours.
            if error.status != 409:
                self.failures["ledger"] = f"cannot write the ConfigMap {store.name}: {error}"
            return False
        self.failures.pop("ledger", None)
        return True

    async def carry_out(self, moves: Iterable[Move], store: LedgerStore, valid: Callable[[Move], bool]) -> bool:
        """Evict for as long as the plan is `valid`. True if a budget said no, and another victim should be tried."""
        for move in moves:
            if not (valid(move) and self.may_write()):
                break
            # Once this is stored it counts against every cap, whether or not we live to send the eviction.
            eviction = self._evictor.record(move)
            saved = await self.save(store)
            if saved and self._live.settings.leader_election.enabled:
                await asyncio.sleep(_HEAD_START)
            if not (saved and valid(move) and self.may_write()):
                self._evictor.retract(eviction)
                break
            if (result := await self._evict(move, eviction)) != "evicted":
                return result == "budget"
        return False

    async def keep_taints(self, tainted: Collection[str], wanted: Collection[str]) -> set[str]:
        """Gives the nodes that have the taint afterwards."""
        result = set(tainted)
        self.failures.pop("taint", None)
        for name in islice(sorted(result.symmetric_difference(wanted)), _TAINTS_PER_PASS):
            try:
                await set_taint(self._kube, name, name in wanted, self.may_write)
            except KubeError as error:
                if error.status != 409:
                    self.failures["taint"] = f"cannot change the taint on {name}: {error}"
                    break
            else:
                result ^= {name}
        return result

    async def announce(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            self._metrics.outcomes.labels(notice.kind).inc()
            log.log(logging.INFO if notice.kind == "cooled" else logging.WARNING, "%s", notice.message)
            await self._event(_node(notice.eviction), _REASONS[notice.kind], notice.message, notice.kind != "cooled")

    async def _evict(self, move: Move, eviction: Eviction) -> str:
        pod = move.pod
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            # A StatefulSet's next pod has the same name.
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            await self._kube.request("POST", f"{pod.path}/eviction", body=body, timeout=_TIMEOUT)
        except KubeError as error:
            result = self._refused(move, eviction, error)
            self._metrics.results.labels(result).inc()
            if result == "budget":
                await self._event(_pod(move), "EvictionBlocked", error.message, warning=True)
            return result
        self.failures.pop("evict", None)
        eviction.state = "terminating"
        self._evictor.adopt(self._evictor.ledger)
        self._metrics.results.labels("evicted").inc()
        message = f"{pod.key} from {move.source}, where {move.cause}; {move.destination} has room for it"
        log.info("evicted %s", message)
        await self._event(_pod(move), "EvictedFromHotNode", f"Evicted {message}")
        await self._event(_node(eviction), "EvictedFromHotNode", f"Evicted {message}")
        return "evicted"

    def _refused(self, move: Move, eviction: Eviction, error: KubeError) -> str:
        evictor, pod = self._evictor, move.pod
        # With no reply, or a fault in the server, the pod may have been evicted all the same.
        if 400 <= error.status < 500:
            evictor.retract(eviction)
        if error.status in (404, 409):
            return "gone"
        # The next victim is then another workload's, which an admission webhook or a budget may well let go.
        pause = min(_RETRY_SECONDS, evictor.settings.cooldown)
        evictor.ledger.postpone(pod.workload, error.message[:200], evictor.now + pause)
        if error.status == 429 and "DisruptionBudget" in error.causes:
            log.info("%s stays: %s", pod.key, error.message)
            return "budget"
        self.failures["evict"] = f"cannot evict {pod.key}: {error}"
        return "error"

    async def _event(self, about: dict[str, str], reason: str, message: str, warning: bool = False) -> None:
        if not self.may_write():
            return
        try:
            await create_event(self._kube, about, reason, message, self._evictor.now, warning=warning)
        except KubeError as error:
            self.failures["event"] = f"cannot create an Event: {error}"
        else:
            self.failures.pop("event", None)


def _pod(move: Move) -> dict[str, str]:
    return {"kind": "Pod", "namespace": move.pod.namespace, "name": move.pod.name, "uid": move.pod.uid}


def _node(eviction: Eviction) -> dict[str, str]:
    # The kubelet gives a node's name as its UID, and `kubectl describe node` looks for that.
    return {"kind": "Node", "name": eviction.node, "uid": eviction.node}
