"""What one refresh of each Grafana dashboard costs a real Prometheus.

    python -m benchmarks.cost.dashboard_cost [--nodes 5000]

The daemon runs on the demo's cluster. Prometheus is given three hours of its series, for two replicas scraped every
30 s. Every query and variable is then asked as Grafana would, at a step of 15 s; the second scheduler's find no data.
Exits with 1 if a dashboard takes 5 CPU-seconds.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time

import numpy as np
import psutil
import requests
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from grafana.dashboards import files
from loadaware.sim.demo.cluster import SimulatedCluster
from tests.support.prometheus import Prometheus
from tests.support.simulation import daemon_on, until

# A little under three hours, at which Prometheus would begin to compact while it is measured.
SECONDS, SCRAPE, STEP, ROUNDS, TARGET = 10_680, 30, 15, 3, 5.0
SCRAPES_PER_WRITE, SERIES_PER_WRITE = 90, 5000


async def scrape(nodes):
    """The labels and the value of each series."""
    cluster = SimulatedCluster(nodes, scrape_interval=15)
    await cluster.populate(hot_since=time.time() - 400)
    async with daemon_on(cluster, {"pollInterval": "300s", "staleAfter": "900s"}) as daemon:
        await until(lambda: daemon.parts.pools.current["default"].source.status.update_time, timeout=600)
        async with daemon.session.get(f"{daemon.url}/metrics") as reply:
            families = text_string_to_metric_families(await reply.text())
    return [({"__name__": each.name, **each.labels}, each.value) for family in families for each in family.samples]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, body):
    return bytes([number << 3 | 2]) + varint(len(body)) + body


def fill(url, series, end):
    """By remote write, which takes these tens of millions of samples many times faster than promtool's text does."""
    rng, names, levels = np.random.default_rng(1), [], []
    for replica in ("10.0.0.1:2020", "10.0.0.2:2020"):
        for labels, value in series:
            pairs = sorted((labels | {"cluster": "prod", "job": "loadaware", "instance": replica}).items())
            names.append(b"".join(field(1, field(1, key.encode()) + field(2, text.encode())) for key, text in pairs))
            levels.append((value, 0.05 if value % 1 else 0))
    times = range((end - SECONDS) * 1000, end * 1000 + 1, SCRAPE * 1000)
    for first in range(0, len(times), SCRAPES_PER_WRITE):
        stamps = times[first : first + SCRAPES_PER_WRITE]
        blank = np.array([list(field(2, b"\x09" + bytes(8) + b"\x10" + varint(at))) for at in stamps], np.uint8)
        for start in range(0, len(names), SERIES_PER_WRITE):
            part = slice(start, start + SERIES_PER_WRITE)
            level, noise = np.array(levels[part]).T[..., None]
            values = level * (1 + noise * rng.standard_normal((len(level), len(stamps))))
            samples = np.tile(blank, (len(level), 1, 1))
            samples[..., 3:11] = values[..., None].view(np.uint8)
            body = b"".join(field(1, name + row.tobytes()) for name, row in zip(names[part], samples, strict=True))
            # Snappy, as one literal.
            packed = varint(len(body)) + b"\xfc" + (len(body) - 1).to_bytes(4, "little") + body
            requests.post(f"{url}/api/v1/write", packed, timeout=600).raise_for_status()


def calls(dashboard, node, end):
    """The path and parameters of each request that a refresh makes."""
    values = {"cluster": "prod", "job": "loadaware", "pool": "default", "node": node}
    values |= {"__rate_interval": f"{4 * SCRAPE}s", "__range": f"{SECONDS}s"}
    span = {"start": end - SECONDS, "end": end}

    def expand(text):
        return re.sub(r"\$(\w+)", lambda found: values[found[1]], text)

    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            yield f"label/{found[2]}/values", {"match[]": expand(found[1]), **span}
    for target in (target for panel in dashboard["panels"] for target in panel.get("targets", ())):
        query = {"query": expand(target["expr"])}
        yield ("query", query | {"time": end}) if target["instant"] else ("query_range", query | span | {"step": STEP})


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=5000)
    nodes = parser.parse_args().nodes
    series = uvloop.run(scrape(nodes))
    node, end, worst = next(labels["node"] for labels, _ in series if "node" in labels), int(time.time()), 0.0
    flags = ["--web.enable-remote-write-receiver"]
    with tempfile.TemporaryDirectory() as directory, Prometheus(directory, flags=flags) as prometheus:
        fill(prometheus.url, series, end)
        process = psutil.Process(prometheus.pid)
        print(f"{nodes:,} nodes, {2 * len(series):,} series; median CPU-seconds of Prometheus in {ROUNDS} refreshes")
        for path, text in files().items():
            asked, costs = list(calls(json.loads(text), node, end)), []
            for _ in range(ROUNDS):
                before, answered = sum(process.cpu_times()[:2]), 0
                for route, params in asked:
                    data = requests.get(f"{prometheus.url}/api/v1/{route}", params, timeout=600).json()["data"]
                    answered += bool(data if isinstance(data, list) else data["result"])
                costs.append(sum(process.cpu_times()[:2]) - before)
            worst = max(worst, statistics.median(costs))
            print(f"{path.stem:12} {statistics.median(costs):5.2f}   {answered} of {len(asked)} requests gave data")
    sys.exit(worst >= TARGET)


if __name__ == "__main__":
    main()
