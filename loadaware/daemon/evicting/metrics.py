"""Eviction's metrics."""

from typing import Final, get_args

from prometheus_client import CollectorRegistry, Gauge, Histogram

from loadaware.base.settings import Mode
from loadaware.daemon.labelled import counters
from loadaware.eviction.follow_up import EvictionOutcome
from loadaware.eviction.hot_nodes import StopReason
from loadaware.eviction.report import Report

_BUCKETS: Final = (0.001, 0.01, 0.1, 0.5, 2.5, 10, 30)


class EvictionMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"loadaware_eviction_{name}", text, labels, registry=registry)

        results, outcomes = ("evicted", "handed-over", "budget", "gone", "error"), get_args(EvictionOutcome)
        self.results = counters(registry, "loadaware_evictions", "Calls to the Eviction API", "result", results)
        self.outcomes = counters(registry, "loadaware_eviction_outcomes", "How evictions ended", "outcome", outcomes)
        self.duration = Histogram(
            "loadaware_eviction_pass_duration_seconds", "Time for one pass", buckets=_BUCKETS, registry=registry
        )
        self.hot_nodes = gauge("hot_nodes", "Nodes flagged by the NodeScore whose thresholds hold for them")
        self.tainted_nodes = gauge("tainted_nodes", "Nodes that have our taint")
        self.stuck_pods = gauge("stuck_pods", "Evicted pods that are overdue to go, or whose replacement is to start")
        self.stuck = gauge("stuck", "1 on an enforcing leader that cannot relieve a hot node, or has stuck pods")
        self._mode = gauge("mode", "1 for the mode in force", "mode")
        self._stopped = gauge("stopped", "1 for each reason why eviction is stopped", "reason")
        self._planned = gauge("planned_pods", "Evictions in the last plan")
        self._unrelieved = gauge("unrelieved_nodes", "Hot nodes that the last plan leaves above their threshold")
        self._backed_off = gauge("backed_off_workloads", "Workloads that are left alone for now")
        self._spared = gauge("spared_nodes", "Hot nodes that the last plan leaves alone, since no move is worth it")
        self._saved = gauge("saved_seconds", "The mean hot time that the latest evictions saved in the hour after")
        self._cost = gauge("cost_seconds", "The mean hot time that those evictions had to save")
        # A scrape adds a label `namespace` of its own.
        self._leaks = gauge("leaking_pods", "Pods that leak memory on hot nodes", "workload_namespace")
        self._last_pass = gauge("last_pass_timestamp_seconds", "When the last pass ended")

    def show(self, report: Report) -> None:
        for mode in get_args(Mode):
            self._mode.labels(mode).set(mode == report.mode)
        for reason in get_args(StopReason):
            self._stopped.labels(reason).set(any(stop.reason == reason for stop in report.stopped))
        self._planned.set(sum(pod.action == "evict" for node in report.nodes for pod in node.pods))
        self._unrelieved.set(sum(not node.relieved for node in report.nodes))
        self._backed_off.set(len(report.backoffs))
        self._spared.set(sum(node.spared for node in report.nodes))
        self._saved.set(report.payoff.saved if report.payoff else 0)
        self._cost.set(report.payoff.cost if report.payoff else 0)
        self._leaks.clear()
        for pod in (pod for node in report.nodes for pod in node.leaks):
            self._leaks.labels(pod.partition("/")[0]).inc()
        self._last_pass.set(report.time)
