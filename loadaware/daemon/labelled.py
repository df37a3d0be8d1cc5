"""Metrics with one label."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

Value = TypeVar("Value", bound=str)


def counters(
    registry: CollectorRegistry, name: str, meaning: str, label: str, values: Iterable[str]
) -> dict[str, Counter]:
    """By the label's value. Every series exists from the start, so that `rate` sees its first event."""
    counter = Counter(name, meaning, [label], registry=registry)
    return {value: counter.labels(value) for value in values}


def family(name: str, meaning: str, label: str, figures: Mapping[Value, float]) -> Metric:
    """For figures that are read at each scrape. As usual, a name that ends in `_total` is a counter's."""
    metric = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(name, meaning, labels=[label])
    for value, figure in figures.items():
        metric.add_metric([value], figure)
    return metric
