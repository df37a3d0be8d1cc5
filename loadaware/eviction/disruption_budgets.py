"""Disruption budgets. The API server enforces them; we read them so that a plan says what would really happen."""

from collections.abc import Iterable

import msgspec

from loadaware.core.cluster import wire
from loadaware.core.cluster.limits import check_rules
from loadaware.core.cluster.matching import selects
from loadaware.core.cluster.mirror import Store
from loadaware.core.cluster.records import Pod


class _Spec(wire.Wire):
    selector: wire.LabelSelector | None = None


class _Status(wire.Wire):
    disruptions_allowed: int = 0


class BudgetObject(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class Budget(msgspec.Struct, frozen=True, gc=False):
    name: str
    selector: wire.LabelSelector | None
    allowed: int

    def covers(self, pod: Pod) -> bool:
        return selects(self.selector, pod.labels)


class Budgets(Store[BudgetObject]):
    def __init__(self) -> None:
        super().__init__(BudgetObject)
        self._by_namespace: dict[str, dict[str, Budget]] = {}

    def covering(self, pod: Pod) -> list[Budget]:
        return [budget for budget in self._by_namespace.get(pod.namespace, {}).values() if budget.covers(pod)]

    def known(self) -> Iterable[str]:
        return [f"{namespace}/{name}" for namespace, budgets in self._by_namespace.items() for name in budgets]

    def set(self, item: BudgetObject) -> None:
        check_rules(item.spec.selector)
        budget = Budget(item.metadata.name, item.spec.selector, item.status.disruptions_allowed)
        self._by_namespace.setdefault(item.metadata.namespace, {})[budget.name] = budget

    def set_unreadable(self, metadata: wire.Metadata, raw: msgspec.Raw) -> None:
        """It may cover any pod of its namespace, and allow nothing."""
        self.set(BudgetObject(metadata, _Spec(wire.LabelSelector())))

    def delete(self, key: str) -> None:
        namespace, _, name = key.partition("/")
        budgets = self._by_namespace.get(namespace, {})
        budgets.pop(name, None)
        if not budgets:
            self._by_namespace.pop(namespace, None)
