"""How much more may be evicted: caps, replicas, disruption budgets and back-offs."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.eviction.disruption_budgets import Budgets
from loadaware.eviction.ledger import Ledger, node_key
from loadaware.eviction.protection import Blocker, opted_in
from loadaware.eviction.settings import HOUR, EvictionSettings

# The default hourly cap grows with the cluster. A fixed one leaves a large cluster hot while its new nodes stand empty.
# It stops growing since an hour's evictions share one ConfigMap, which is written whole each time.
_LEAST_AN_HOUR: Final = 30
_MOST_AN_HOUR: Final = 300


class Allowance:
    """Lives for one plan. `planned` is always the victims that the plan has so far."""

    def __init__(
        self, cluster: Cluster, settings: EvictionSettings, ledger: Ledger, budgets: Budgets, now: float
    ) -> None:
        self._cluster = cluster
        self._settings = settings
        self._backoffs = {key: backoff for key, backoff in ledger.backoffs.items() if backoff.until > now}
        self._budgets = budgets
        self._now = now
        self._evicted = {eviction.uid for eviction in ledger.evictions}
        disrupting = [eviction for eviction in ledger.evictions if eviction.disrupts]
        self._by_workload = Counter(eviction.workload for eviction in disrupting)
        self._by_namespace = Counter(eviction.namespace for eviction in disrupting)
        # A node also waits for its metrics to show the relief. A saturated one's would not show it.
        cooling = [eviction for eviction in ledger.evictions if not (eviction.settled or eviction.starved)]
        self._by_node = Counter({eviction.uid: eviction.node for eviction in (*disrupting, *cooling)}.values())
        self._this_hour = Counter(eviction.node for eviction in ledger.evictions if now - eviction.at < HOUR)
        self._replicas: dict[str, tuple[int, int]] = {}

    def why_pod_must_stay(self, pod: Pod) -> Blocker | None:
        if pod.uid in self._evicted:
            return Blocker("being evicted")
        if backed_off := self._backed_off(pod.workload):
            return backed_off
        if self._live(pod) < self._fewest_replicas(pod):
            detail = f"its owner has {self._live(pod)} live; minReplicas is {self._settings.min_replicas}"
            return Blocker("single replica", detail)
        budgets = self._budgets.covering(pod)
        if len(budgets) > 1:
            return Blocker("disruption budget", "the API server evicts no pod that is under two budgets")
        if budgets and budgets[0].allowed < 1:
            return Blocker("disruption budget", f"{budgets[0].name} allows no disruption")
        return None

    def why_pod_must_wait(self, pod: Pod, planned: Sequence[Pod]) -> Blocker | None:
        caps = self._settings.caps
        neighbours = [victim for victim in planned if victim.namespace == pod.namespace]
        replicas = sum(victim.workload == pod.workload for victim in neighbours)
        live = self._live(pod)
        cap = caps.per_workload if caps.per_workload is not None else 1 if live < 4 else max(2, live // 10)
        if self._by_workload[pod.workload] + replicas >= cap:
            return Blocker("workload cap", f"{cap} at once")
        if live - replicas < self._fewest_replicas(pod):
            return Blocker("single replica", "its siblings go first")
        if self._by_namespace[pod.namespace] + len(neighbours) >= caps.per_namespace:
            return Blocker("namespace cap", f"{caps.per_namespace} at once")
        for budget in self._budgets.covering(pod):
            if sum(map(budget.covers, neighbours)) >= budget.allowed:
                return Blocker("disruption budget", f"{budget.name} allows {budget.allowed} at once")
        return None

    def why_node_must_wait(self, node: str, planned: Sequence[Pod]) -> Blocker | None:
        caps = self._settings.caps
        here = sum(victim.node_name == node for victim in planned)
        if self._by_node[node] + here >= caps.per_node:
            return Blocker("node cap", f"{caps.per_node} at once")
        if self._this_hour[node] + here >= caps.per_node_per_hour:
            return Blocker("node cap", f"{caps.per_node_per_hour} an hour")
        by_size = min(max(len(self._cluster.nodes) // 2, _LEAST_AN_HOUR), _MOST_AN_HOUR)
        per_hour = by_size if caps.per_hour is None else caps.per_hour
        if self._this_hour.total() + len(planned) >= per_hour:
            return Blocker("hourly cap", f"{per_hour} an hour")
        return None

    def why_node_is_left_alone(self, node: str, resource: str) -> Blocker | None:
        return self._backed_off(node_key(node, resource))

    def _backed_off(self, key: str) -> Blocker | None:
        if (backoff := self._backoffs.get(key)) is None:
            return None
        return Blocker("backed off", f"for {backoff.until - self._now:.0f}s more: {backoff.reason}")

    def _fewest_replicas(self, pod: Pod) -> int:
        return 1 if opted_in(pod) else self._settings.min_replicas

    def _live(self, pod: Pod) -> int:
        """The owner's running pods. If this one serves, only those that serve too can stand in for it."""
        key = pod.sibling_key
        if key not in self._replicas:
            running = [
                sibling.ready
                for sibling in self._cluster.siblings.get(key, {}).values()
                if sibling.phase == "Running" and not sibling.terminating and sibling.uid not in self._evicted
            ]
            self._replicas[key] = (len(running), sum(running))
        return self._replicas[key][pod.ready]
