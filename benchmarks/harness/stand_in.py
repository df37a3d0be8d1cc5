"""An API server and a Prometheus for a cluster of any size, which answer from templates.

On the daemon's own small machine, the real ones would take most of the CPU at 150,000 pods and hide what is measured.
"""

import asyncio
import json
import math
import re
import sys
import time
from collections import defaultdict
from functools import lru_cache

import uvloop
from aiohttp import web

from benchmarks.harness.manifests import (
    PODS_PER_NODE,
    PODS_PER_WORKLOAD,
    namespace_of,
    node_json,
    node_name,
    pod_json,
    replica_set,
)
from loadaware.base.serving import listening
from tests.support.objects import timestamp

SCRAPE_INTERVAL = 15


class StandIn:
    def __init__(self, nodes):
        self.workloads = nodes * PODS_PER_NODE // PODS_PER_WORKLOAD
        self.nodes = dict.fromkeys(range(nodes))
        # By number: the arguments of `pod_json`.
        self.pods = {
            number: {
                "number": number,
                "workload": number // PODS_PER_WORKLOAD,
                "node": node_name(number * 7919 % nodes),
            }
            for number in range(nodes * PODS_PER_NODE)
        }
        self.version = 1
        self.node_score = None
        self.secrets, self.secrets_written = {}, 0
        self.watches = defaultdict(set)
        self.listing = {}

    def routes(self):
        return [
            web.route("*", "/api/v1/query", self.query),
            web.route("*", "/api/v1/query_range", self.query_range),
            web.post("/control", self.control),
            web.get("/secrets-written", self.count_secrets_written),
            web.route("*", "/apis/serverless.pingcap.com/{path:.*}", self.node_scores),
            web.route("*", "/api/v1/namespaces/{namespace}/secrets/{name}", self.secret),
            web.get("/{path:.*}", self.collection),
        ]

    def announce(self, resource, kind, text):
        for queue in self.watches[resource]:
            queue.put_nowait(f'{{"type":"{kind}","object":{text}}}\n'.encode())

    async def control(self, request):
        """Takes a list of changes to the cluster, each an action and its argument."""
        for action, argument in await request.json():
            self.version += 1
            if action == "expire":
                self.announce(argument, "ERROR", '{"code":410,"reason":"Expired"}')
            elif action == "set secrets":
                self.secrets = argument
            elif action == "announce":
                self.announce(*argument)
            elif action == "set pod":
                self.pods[argument["number"]] = argument = argument | {"time": timestamp()}
                self.announce("pods", "MODIFIED", pod_json(**argument, version=self.version))
            elif action == "delete pod" and argument in self.pods:
                self.announce("pods", "DELETED", pod_json(**self.pods.pop(argument), version=self.version))
            elif action == "add node":
                self.nodes[argument] = None
                self.announce("nodes", "ADDED", node_json(argument, self.version))
            elif action == "delete node":
                del self.nodes[argument]
                self.announce("nodes", "DELETED", node_json(argument, self.version))
        return web.Response()

    async def collection(self, request, items=()):
        resource, query = request.path.rpartition("/")[2], request.query
        if "watch" in query:
            return await self.watch(request, resource)
        first, limit, more = int(query.get("continue") or 0), int(query.get("limit", 500)), ""
        if resource in ("nodes", "pods"):
            if not first:
                self.listing[resource] = list(self.pods.values() if resource == "pods" else self.nodes)
            everything = self.listing[resource]
            page = everything[first : first + limit]
            items = [pod_json(**each) for each in page] if resource == "pods" else map(node_json, page)
            more = first + limit if first + limit < len(everything) else ""
        metadata = f'{{"resourceVersion":"{self.version}","continue":"{more}"}}'
        return web.json_response(text=f'{{"metadata":{metadata},"items":[{",".join(items)}]}}')

    async def watch(self, request, resource):
        """Never ends a watch, since it keeps no past to resume from; bookmarks show that it is alive."""
        queue, response = asyncio.Queue(), web.StreamResponse()
        self.watches[resource].add(queue)
        try:
            await response.prepare(request)
            while True:
                try:
                    await response.write(await asyncio.wait_for(queue.get(), 20))
                except TimeoutError:
                    self.announce(resource, "BOOKMARK", f'{{"metadata":{{"resourceVersion":"{self.version}"}}}}')
        finally:
            self.watches[resource].remove(queue)

    async def node_scores(self, request):
        if request.method == "GET":
            return await self.collection(request, filter(None, [self.node_score]))
        self.node_score = await request.text()
        self.announce("nodescores", "MODIFIED", self.node_score)
        return web.json_response(text="{}")

    async def secret(self, request):
        """Each exists, as if the chart had made it."""
        name = request.match_info["name"]
        if request.method == "PATCH":
            self.secrets[name] = (await request.json())["data"]
            self.secrets_written += 1
        return web.json_response({"metadata": {"name": name, "resourceVersion": "1"}, "data": self.secrets.get(name)})

    async def count_secrets_written(self, _request):
        return web.json_response(self.secrets_written)

    async def query(self, request):
        query = await _parameters(request)
        text = query["query"]
        if text == "vector(1)":
            return _result("vector", [f'{{"metric":{{}},"value":[{time.time()},"1"]}}'])
        if "owner_kind" in text:
            return _result("vector", self.workload_use(text, [float(query["time"])], '"value":{}'))
        match = re.fullmatch(r"instance:node_(cpu|memory_utilisation):ratio\[(\d+)s]", text)
        if not match:
            return _result("vector", [])
        end = float(query["time"])
        times = range(math.ceil((end - int(match[2])) / SCRAPE_INTERVAL) * SCRAPE_INTERVAL, int(end), SCRAPE_INTERVAL)
        levels = [
            ",".join(f'[{at},"{0.1 + level / 170 + 0.02 * math.sin(at / 200 + level):.15f}"]' for at in times)
            for level in range(97)
        ]
        step = 31 if match[1] == "cpu" else 17
        return _result(
            "matrix", [f"{_node_series(index)}{levels[index * step % 97]}]}}" for index in self.nodes if times]
        )

    async def query_range(self, request):
        query = await _parameters(request)
        if "owner_kind" not in query["query"]:
            return _result("matrix", [])
        start, end, step = (float(query[key]) for key in ("start", "end", "step"))
        times = [start + step * index for index in range(round((end - start) / step) + 1)]
        return _result("matrix", self.workload_use(query["query"], times, '"values":[{}]'))

    def workload_use(self, query, times, field):
        """With a daily shape."""
        unit = 0.4 if "cpu" in query else 8e8
        shapes = [
            ",".join(
                f'[{at:.3f},"{unit * (0.5 + shape / 24) * (1 + 0.4 * math.sin(at / 13751 + shape))}"]' for at in times
            )
            for shape in range(24)
        ]
        endings = re.search(r'namespace=~"\.\*\[(\w+)]"', query)
        asked = [each for each in range(self.workloads) if not endings or namespace_of(each)[-1] in endings[1]]
        return [f"{_workload_series(each)}{field.format(shapes[each % 24])}}}" for each in asked]


@lru_cache(maxsize=20_000)
def _node_series(index):
    return f'{{"metric":{{"__name__":"rule","instance":"{node_name(index)}","job":"node-exporter"}},"values":['


@lru_cache(maxsize=20_000)
def _workload_series(workload):
    labels = {"namespace": namespace_of(workload), "owner_kind": "ReplicaSet", "owner_name": replica_set(workload)}
    labels["prefix"] = labels["owner_name"]
    return f'{{"metric":{json.dumps(labels)},'


async def _parameters(request):
    """Long queries come as forms."""
    return {**request.query, **await request.post()}


def _result(kind, series):
    return web.json_response(
        text=f'{{"status":"success","data":{{"resultType":"{kind}","result":[{",".join(series)}]}}}}'
    )


async def serve(port, nodes):
    app = web.Application(client_max_size=2**26)
    app.add_routes(StandIn(nodes).routes())
    async with listening(app, "127.0.0.1", port):
        await asyncio.Future()


def main():
    uvloop.run(serve(*map(int, sys.argv[1:])))
