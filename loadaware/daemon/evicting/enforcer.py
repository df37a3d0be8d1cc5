"""Every write that eviction makes: the ledger, evictions, taints and Events. Only the leader makes any."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Final
from urllib.parse import quote

import msgspec

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.events import create_event
from loadaware.base.kube.lease import Leadership
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.daemon.evicting.ledger_store import LedgerStore
from loadaware.daemon.evicting.metrics import EvictionMetrics
from loadaware.daemon.evicting.taint import is_tainted, set_taint
from loadaware.daemon.live_config import LiveConfig
from loadaware.eviction.destinations import Move
from loadaware.eviction.evictor import Evictor
from loadaware.eviction.follow_up import Notice
from loadaware.eviction.leaks import Growth
from loadaware.eviction.ledger import Eviction
from loadaware.eviction.protection import EVICT

log = logging.getLogger(__name__)

_TIMEOUT: Final = 5.0
_RETRY_SECONDS: Final = 60.0
# For the other replicas' watches to bring them the node to avoid before the replacement exists.
_HEAD_START: Final = 0.2
_TAINTS_PER_PASS: Final = 100
_APPS: Final = ("Deployment", "ReplicaSet", "StatefulSet")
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
        # The UIDs of the leaking pods that have had their Event.
        self._known_leaks: set[str] = set()
        # A dry run clears them only once, so that one on a laptop does not fight the daemon in the cluster.
        self._taints_cleared = False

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

    async def carry_out(self, moves: Iterable[Move], store: LedgerStore, valid: Callable[[Move], bool]) -> None:
        """Evict for as long as the plan is `valid`. After a refusal, the next pass plans anew."""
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
            if not await self._evict(move, eviction):
                break

    async def keep_taints(self, hot_nodes: Collection[str]) -> set[str]:
        """Gives the nodes that have our taint afterwards. The leader takes it off in any mode."""
        nodes, settings, enforcing = Nodes.all(self._evictor.cluster), self._live.settings, self.may_write()
        tainted = set(nodes.subset(nodes.derive("hot taint", is_tainted) > 0).names())
        if not self._leadership.holds_lease or settings.observe.enabled or (self._taints_cleared and not enforcing):
            return tainted
        wanted = hot_nodes if enforcing and settings.eviction.taint else ()
        self.failures.pop("taint", None)
        for name in sorted(tainted.symmetric_difference(wanted))[:_TAINTS_PER_PASS]:
            try:
                await set_taint(self._kube, name, name in wanted)
            except KubeError as error:
                if error.status != 409:
                    self.failures["taint"] = f"cannot change the taint on {name}: {error}"
                    break
            else:
                tainted ^= {name}
        self._taints_cleared = not (enforcing or tainted)
        return tainted

    async def announce(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            self._metrics.outcomes[notice.kind].inc()
            log.log(logging.INFO if notice.kind == "cooled" else logging.WARNING, "%s", notice.message)
            await self._event(_node(notice.eviction), _REASONS[notice.kind], notice.message, notice.kind != "cooled")

    async def name_leaks(self, leaks: Iterable[tuple[Pod, Growth]]) -> None:
        self._known_leaks &= self._evictor.cluster.pods.keys()
        for pod, growth in leaks:
            if pod.uid not in self._known_leaks and self.may_write():
                self._known_leaks.add(pod.uid)
                message = f"{pod.key} seems to leak: {growth.describe()}, and {pod.node_name} is running out"
                log.warning("%s", message)
                await self._event(_pod(pod), "MemoryLeak", message, warning=True)

    async def _evict(self, move: Move, eviction: Eviction) -> bool:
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
            if result == "budget":
                await self._event(_pod(pod), "EvictionBlocked", error.message, warning=True)
        else:
            result, eviction.state = "evicted", "terminating"
        self._metrics.results[result].inc()
        if under_way := result in ("evicted", "handed-over"):
            self.failures.pop("evict", None)
            self._evictor.adopt(self._evictor.ledger)
            await self._announce_eviction(move, eviction)
        return under_way

    async def _announce_eviction(self, move: Move, eviction: Eviction) -> None:
        remedy = "a restart frees that" if move.fresh_memory else f"{move.destination} has room for it"
        message = f"{move.pod.key} from {move.source}, where {move.cause}; {remedy}"
        log.info("evicted %s", message)
        for about in (_pod(move.pod), _node(eviction)):
            await self._event(about, "EvictedFromHotNode", f"Evicted {message}")
        # The pod is about to go, and `kubectl describe` then finds none of its Events.
        if workload := await self._workload(move.pod):
            advice = f'To opt out, give its pods the label {EVICT}: "false"'
            await self._event(workload, "EvictedFromHotNode", f"Evicted {message}. {advice}")

    async def _workload(self, pod: Pod) -> dict[str, str] | None:
        """The pod's controller, or a ReplicaSet's own. `kubectl describe` finds Events by UID, which only it knows."""
        if pod.owner is None:
            return None
        owner = msgspec.structs.asdict(pod.owner)
        if pod.owner.kind == "ReplicaSet":
            path = f"/apis/apps/v1/namespaces/{pod.namespace}/replicasets/{quote(pod.owner.name, safe='')}"
            with suppress(KubeError, ValueError):
                replica_set = decode(await self._kube.request("GET", path, timeout=_TIMEOUT), wire.Object)
                for above in replica_set.metadata.owner_references or ():
                    if above.controller:
                        owner = {"kind": above.kind, "name": above.name, "uid": above.uid}
        return owner | {"namespace": pod.namespace, "apiVersion": "apps/v1" if owner["kind"] in _APPS else ""}

    def _refused(self, move: Move, eviction: Eviction, error: KubeError) -> str:
        evictor, pod = self._evictor, move.pod
        # A budget names itself, and an overloaded server says when to retry. Any other 429 is a webhook's, and may mean
        # that the pod is being moved by other means: KubeVirt answers so when it has begun a live migration.
        if error.status == 429 and not error.causes and error.retry_after is None:
            eviction.handed_over = True
            return "handed-over"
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


def _pod(pod: Pod) -> dict[str, str]:
    return {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}


def _node(eviction: Eviction) -> dict[str, str]:
    # The kubelet gives a node's name as its UID, and `kubectl describe node` looks for that.
    return {"kind": "Node", "name": eviction.node, "uid": eviction.node}
