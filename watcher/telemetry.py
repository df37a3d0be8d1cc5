"""The watcher's own metrics."""

from collections.abc import Sequence
from itertools import product
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from loadaware.base.findings import CHECKS
from watcher.intake import DROP_REASONS

Metric = TypeVar("Metric", Counter, Gauge)


class Telemetry:
    """Every series exists from the start. `registry` is itself a collector, to be registered in another."""

    def __init__(self, signals: Sequence[str]) -> None:
        self.registry = CollectorRegistry()
        label_values = {"signal": signals, "reason": DROP_REASONS, "check": CHECKS}

        def new(kind: type[Metric], name: str, text: str, *labels: str) -> Metric:
            metric = kind(name, text, labels, namespace="loadaware", registry=self.registry)
            if labels:
                for values in product(*(label_values[label] for label in labels)):
                    metric.labels(*values)
            return metric

        self.polls = new(Counter, "polls_total", "Polls of the metrics source.")
        self.failures = new(Counter, "poll_failures_total", "Polls that could not read a signal.", "signal")
        self.retries = new(Counter, "poll_retries_total", "Reads repeated within a poll.")
        self.backfill_failures = new(Counter, "backfill_failures_total", "Failed reads of history.", "signal")
        self.dropped = new(Counter, "dropped_samples_total", "Samples refused as impossible.", "signal", "reason")
        self.last_success = new(
            Gauge, "poll_last_success_timestamp_seconds", "When a poll last gave usable samples of a signal.", "signal"
        )
        self.unmatched_nodes = new(Gauge, "unmatched_nodes", "Nodes that never had a usable sample.", "signal")
        self.unmatched_series = new(Gauge, "unmatched_series", "Series that match no node, or more than one.", "signal")
        self.failing = new(Gauge, "metrics_check_failing", "1 while this check of the metrics source fails.", "check")
        self.duration = Histogram(
            "loadaware_poll_duration_seconds",
            "Time for one poll, retries and backfill included.",
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30),
            registry=self.registry,
        )
