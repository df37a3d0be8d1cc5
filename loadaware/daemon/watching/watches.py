"""All of the daemon's watches, and their health."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Final

from prometheus_client.metrics_core import Metric

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.core.cluster.mirror import Store
from loadaware.daemon.labelled import family
from loadaware.daemon.watching.informer import Informer

_MOST_NAMED: Final = 5


class Watches:
    def __init__(self, kube: KubeApi) -> None:
        self._kube = kube
        self._informers: list[Informer[Any]] = []

    async def watch(self, path: str, store: Store[Any], params: Mapping[str, str] | None = None) -> None:
        informer = Informer(self._kube, path, store, params)
        self._informers.append(informer)
        try:
            await informer.run()
        finally:
            self._informers.remove(informer)

    def findings(self) -> list[Finding]:
        watched = ", ".join(sorted({informer.resource for informer in self._informers}))
        failing = [informer.finding() for informer in self._informers if informer.store.problem]
        set_aside = [_set_aside(informer) for informer in self._informers if informer.store.set_aside]
        return [*(failing or [Finding("watch", True, f"watching {watched}")]), *set_aside]

    def collect(self) -> Iterable[Metric]:
        down, failures, lists, set_aside = (Counter[str]() for _ in range(4))
        for informer in self._informers:
            down[informer.resource] += bool(informer.store.problem) or not informer.store.synced
            failures[informer.resource] += informer.failures
            lists[informer.resource] += informer.lists
            set_aside[informer.resource] += len(informer.store.set_aside)
        up = {resource: not count for resource, count in down.items()}
        yield family("loadaware_watch_up", "1 while the watch is in step with the API server", "resource", up)
        yield family("loadaware_watch_failures_total", "Failed lists and watches", "resource", failures)
        yield family("loadaware_watch_lists_total", "Full lists, the first one included", "resource", lists)
        meaning = "Objects that are unreadable or past a limit"
        yield family("loadaware_watch_objects_set_aside", meaning, "resource", set_aside)


def _set_aside(informer: Informer[Any]) -> Finding:
    """A tenant's object harms only that tenant, and must not page the cluster's operator."""
    causes = informer.store.set_aside.values()
    message = f"{informer.resource} set aside ({len(causes)}): {'; '.join(islice(causes, _MOST_NAMED))}"
    fix = f"Bring the {informer.resource} within the sizes in docs/limits.md"
    return Finding("watch", informer.resource != "nodes", message, fix, f"{informer.path} set aside")
