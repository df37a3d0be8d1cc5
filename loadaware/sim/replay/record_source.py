"""The Prometheus that `record` reads, and the checks that its series are whole and belong to one cluster."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Final

import stamina

from loadaware.base.errors import ConfigError
from loadaware.base.findings import listing
from loadaware.usage.queries import CPU_SECONDS, WORKING_SET
from watcher.providers import promql
from watcher.providers.base import SourceError
from watcher.providers.prometheus_api import LabelledSeries, PrometheusClient

# How far back Prometheus looks for a series' newest sample.
LOOKBACK: Final = 300
_TIMEOUT_SECONDS: Final = 120
_KUBELETS: Final = "the kubelets' /metrics/cadvisor"
_STATE: Final = "kube-state-metrics, version 2 or later"
# Each series that is required: who exports it, and the labels that say whose it is.
_REQUIRED: Final = {
    CPU_SECONDS: (_KUBELETS, ("namespace", "pod")),
    WORKING_SET: (_KUBELETS, ("namespace", "pod")),
    "kube_pod_info": (_STATE, ("namespace", "pod", "node")),
    "kube_pod_owner": (_STATE, ("namespace", "pod", "owner_kind", "owner_name")),
    "kube_pod_container_resource_requests": (_STATE, ("namespace", "pod", "container", "resource")),
    "kube_node_status_allocatable": (_STATE, ("node", "resource")),
}
# Labels that differ between the nodes, scrape targets, shards or Prometheus replicas of one cluster.
_WITHIN_A_CLUSTER: Final = re.compile(
    r"job|resource|unit|uid|service|namespace|container|endpoint|.*(instance|node|host|pod|replica|shard|_ip$).*"
)


def labels_of(series: LabelledSeries, *names: str) -> tuple[str, ...]:
    """In lower case, since Azure's Prometheus keeps none."""
    return tuple([series.labels.get(name, "").lower() for name in names])


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, SourceError) and error.transient


@dataclass(frozen=True)
class Source:
    client: PrometheusClient
    # The labels that select the cluster, besides the client's own. A value that begins with ~ is a pattern.
    cluster: Mapping[str, str] = field(default_factory=dict)

    @stamina.retry(on=_is_transient, attempts=4, timeout=None, wait_initial=0.5)
    async def ask(self, query: str, end: int, start: int | None = None, step: int = 0) -> list[LabelledSeries]:
        for label, value in self.cluster.items():
            query = promql.with_matcher(query, label, value.removeprefix("~"), "=~" if value.startswith("~") else "=")
        return await self.client.series(query, end, start, step, _TIMEOUT_SECONDS)

    async def has(self, selector: str, end: int, seconds: int) -> bool:
        return bool(await self.ask(f"count(last_over_time({selector}[{seconds}s]))", end))

    async def check_series(self, end: int, seconds: int) -> None:
        for name, (exporter, labels) in _REQUIRED.items():
            if not await self.has(name, end, seconds):
                selected = " that match --cluster" if self.cluster else ""
                raise ConfigError(
                    f"Prometheus has no recent {name} series{selected} at the end of the span; it must scrape "
                    f"{exporter}, and any allow-list must keep that name"
                )
            for label in labels:
                if await self.has(f'{name}{{exported_{label}!=""}}', end, seconds):
                    raise ConfigError(
                        f"{name} has the label exported_{label}, so {label} names the scrape target and not the "
                        f'object. Scrape {exporter} with honor_labels: true; --cluster exported_{label}="" leaves '
                        "such series out"
                    )
                if not await self.has(f'{name}{{{label}!=""}}', end, seconds):
                    raise ConfigError(
                        f"{name} has no label {label}; keep it in metric_relabel_configs, or give --prometheus a "
                        "server that does"
                    )

    async def check_one_cluster(self, at: int) -> None:
        """Two clusters may use the same names for everything, and would be recorded as their mean."""
        nodes = await self.ask('kube_node_status_allocatable{resource="cpu"}', at)
        suspects = {label for label in _varying(nodes) if "cluster" in label or not _WITHIN_A_CLUSTER.fullmatch(label)}
        # A cluster that has no kube-state-metrics still adds to cAdvisor's series.
        for label in sorted({*suspects, self.client.cluster_label}):
            found = await self.ask(f'group by ({promql.label_name(label)}) ({WORKING_SET}{{pod!=""}})', at)
            # A label that cAdvisor's series lack tells kube-state-metrics' own pods apart, and not clusters.
            if len(found) > 1 or (label in suspects and "cluster" in label):
                raise _several_clusters(label, [*found, *nodes])
        nodes_by_job = defaultdict[str, set[str]](set)
        for job, node in (labels_of(series, "job", "node") for series in nodes):
            nodes_by_job[job].add(node)
        if any(first.isdisjoint(second) for first, second in combinations(nodes_by_job.values(), 2)):
            raise _several_clusters("job", nodes)
        # Whatever the label is called, two pods of one name cannot both live on for long.
        lasting = f"kube_pod_info and kube_pod_info offset {3 * LOOKBACK}s"
        twins = f'count by (namespace, pod) (group by (namespace, pod, uid) ({lasting} and kube_pod_info{{uid!=""}}))'
        if pods := await self.ask(f"kube_pod_info and on (namespace, pod) topk(1, {twins} > 1)", at):
            label = min(
                _varying(pods), key=lambda name: (name == "uid", name not in ("job", "instance"), name != "job")
            )
            raise _several_clusters(label, pods)


def _varying(found: list[LabelledSeries]) -> list[str]:
    labels = {label for series in found for label in series.labels}
    return sorted(label for label in labels if len({labels_of(series, label) for series in found}) > 1)


def _several_clusters(label: str, found: list[LabelledSeries]) -> ConfigError:
    values = sorted({series.labels.get(label, "")[:64] for series in found}, reverse=True)
    return ConfigError(
        f"Prometheus seems to hold several clusters: the label {label} has the values "
        f"{listing([repr(value) for value in values])}. Choose one with --cluster {label}=VALUE, or {label}=~REGEX"
    )
