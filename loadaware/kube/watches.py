"""All of the daemon's watches, and their health."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from loadaware.cluster.mirror import Store
from loadaware.kube.informer import Informer
from watcher.findings import Finding
from watcher.kubernetes import KubeApi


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
        return [
            Finding("watch", False, f"cannot watch {_resource(each)}: {each.store.problem}", _fix(each))
            for each in self._informers
            if each.store.problem
        ] or [Finding("watch", True, f"watching {', '.join(sorted(set(map(_resource, self._informers))))}")]

    def collect(self) -> Iterable[Metric]:
        down, failures, lists = Counter[str](), Counter[str](), Counter[str]()
        for each in self._informers:
            down[_resource(each)] += bool(each.store.problem) or not each.store.synced
            failures[_resource(each)] += each.failures
            lists[_resource(each)] += each.lists
        up = GaugeMetricFamily(
            "loadaware_watch_up", "1 while the watch is in step with the API server", labels=["resource"]
        )
        failed = CounterMetricFamily("loadaware_watch_failures", "Failed lists and watches", labels=["resource"])
        listed = CounterMetricFamily("loadaware_watch_lists", "Full lists, the first one included", labels=["resource"])
        for resource in down:
            up.add_metric([resource], not down[resource])
            failed.add_metric([resource], failures[resource])
            listed.add_metric([resource], lists[resource])
        return up, failed, listed


def _resource(informer: Informer[Any]) -> str:
    return informer.path.rpartition("/")[2]


def _fix(informer: Informer[Any]) -> str:
    resource, problem = _resource(informer), informer.store.problem
    if problem.startswith("HTTP 404"):
        if resource == "nodescores":
            return "Install the CRD: kubectl apply -f deploy/crd.yaml"
        return f"Install the CRD for {resource}, or disable the plugin that reads them"
    if problem.startswith("HTTP 403"):
        return f"Grant list and watch on {resource} to the daemon's service account"
    return "Check that the API server can be reached and that the credentials are valid"
