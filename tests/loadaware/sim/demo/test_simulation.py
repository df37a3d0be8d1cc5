import json
import time
from contextlib import aclosing

import pytest

from loadaware.base.kube.errors import KubeError
from loadaware.sim.demo.api_server import SimulatedApi, Target
from loadaware.sim.demo.cluster import SimulatedCluster
from loadaware.sim.demo.metrics import SMOOTHING
from watcher.providers.base import Request, Span

MAPS = "/api/v1/namespaces/a/configmaps"


async def test_a_watch_gets_what_happened_since_its_list_and_only_what_it_selects():
    api = SimulatedApi()
    await api.request("POST", MAPS, body={"metadata": {"name": "old"}})
    version = json.loads(await api.request("GET", MAPS))["metadata"]["resourceVersion"]
    await api.request("POST", "/api/v1/namespaces/b/configmaps", body={"metadata": {"name": "elsewhere"}})
    await api.request("POST", MAPS, body={"metadata": {"name": "new"}, "data": {"kept": "1", "gone": "1"}})
    api.delete(Target("/api/v1/configmaps", "a", "old"))
    async with aclosing(api.stream(MAPS, {"resourceVersion": version}, silence=1)) as stream:
        events = [json.loads(await anext(stream)) for _ in range(2)]
        await api.request("PATCH", f"{MAPS}/new", body={"data": {"gone": None}})
        events.append(json.loads(await anext(stream)))
    assert [(each["type"], each["object"]["metadata"]["name"]) for each in events] == [
        ("ADDED", "new"),
        ("DELETED", "old"),
        ("MODIFIED", "new"),
    ]
    assert events[2]["object"]["data"] == {"kept": "1"}
    assert json.loads(await api.request("GET", MAPS, params={"fieldSelector": "metadata.name=other"}))["items"] == []
    for method, path, status in (("PUT", f"{MAPS}/new", 409), ("POST", MAPS, 409), ("PUT", f"{MAPS}/old", 404)):
        with pytest.raises(KubeError) as caught:
            await api.request(method, path, body=events[0]["object"])
        assert caught.value.status == status


async def test_the_hot_node_has_a_past_in_which_it_was_cool():
    cluster, now = SimulatedCluster(10, scrape_interval=5), time.time()
    await cluster.populate(hot_since=now - 300)
    reading = await cluster.metrics.read(Request({"cpu": Span(now - 900, now + 900)}))
    series = reading.answers["cpu"].series[cluster.hot[0]]
    assert series.times[-1] <= time.time()
    assert series.values[series.times >= now - 300].min() > 0.9
    assert series.values[series.times <= now - 300 - SMOOTHING].max() < 0.6


async def test_long_churn_leaves_nothing_behind(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr("loadaware.sim.demo.metrics.time", type("Clock", (), {"time": lambda: now[0]}))
    monkeypatch.setattr("loadaware.sim.demo.cluster.time", type("Clock", (), {"time": lambda: now[0]}))
    cluster = SimulatedCluster(10, scrape_interval=5)
    await cluster.populate(hot_since=now[0])
    stored = cluster.api._collections["/api/v1/pods"]
    pods, load = len(stored.items), cluster.metrics.level.sum(axis=0)
    for _ in range(3000):
        now[0] += 3
        cluster.replace_any()
        while not cluster.pending.empty():
            cluster.run_on(cluster.pending.get_nowait(), 0, now[0])
    assert len(stored.items) == sum(map(len, cluster.pods.values())) == pods
    assert len(stored.events) <= 5000 and len(cluster.metrics._changes) <= 1210
    assert cluster.metrics.level.sum(axis=0) == pytest.approx(load)
