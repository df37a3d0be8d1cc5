"""What is particular to each provider."""

import json
import math

import pytest
from aiohttp import web

from tests.watcher.helpers import ages, faults, latest, mean, metric, nodes, std
from tests.watcher.sources import FakeDatadog, FakeLoadWatcher, FakeMetricsServer, FakePrometheus, FakeSignalFx
from watcher.join import NodeIdentity
from watcher.providers import make_provider
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU, MEMORY


def edited(change):
    """A fault that changes the JSON of the right reply in place."""

    async def fault(request, response):
        body = json.loads(response.body)
        change(request, body)
        return web.json_response(body)

    return fault


@pytest.mark.parametrize("mark", [{"warnings": ["store b is down"]}, {"isPartial": True}])
async def test_prometheus_keeps_what_a_partial_answer_has_and_reports_it(serve, watch, mark):
    source = await serve(FakePrometheus())
    source.set("a", 0.3, ages=[600, 60])
    source.set("b", 0.95, ages=[60])
    watcher = await watch(source, nodes("a", "b"))
    await watcher.poll()
    del source.load["b"]
    source.set("a", 0.4, ages=[10])
    source.fault = edited(lambda _, body: body.update(mark))
    await watcher.poll()
    assert latest(watcher) == {"a": 0.4, "b": 0.95}
    assert "partial" in faults(watcher, "query")[0]


async def test_prometheus_refuses_a_partial_sum_but_not_advice(serve, watch):
    source = await serve(FakePrometheus())
    source.set("a", 0.3)
    watcher = await watch(source, signals={"net": {"query": "sum by (instance) (x)"}}, poll_interval=0.001)
    source.fault = edited(lambda _, body: body.update(warnings=["PromQL info: metric might not be a counter"]))
    await watcher.poll()
    assert "partial" not in str(faults(watcher))
    source.fault = edited(lambda _, body: body.update(warnings=["store b is down"]))
    await watcher.poll()
    assert "net: the answer is partial: store b is down" in faults(watcher, "source")[0]


async def test_prometheus_drops_and_counts_impossible_values(serve, watch):
    source = await serve(FakePrometheus())
    for node, value in {"a": -50.3, "b": "NaN", "c": "+Inf", "d": 1.02, "e": 0.4}.items():
        source.set(node, value)
    watcher = await watch(source, nodes(*"abcde"))
    for _ in range(2):
        await watcher.poll()
    assert latest(watcher) == {"d": 1.0, "e": 0.4}
    assert metric(watcher, "dropped_samples_total", signal=CPU, reason="not_finite") == 2
    assert metric(watcher, "dropped_samples_total", signal=CPU, reason="out_of_range") == 1
    assert "-50.3 for a" in faults(watcher, "units")[0]


async def test_signalfx_pages_through_dimensions_once_and_again_for_a_new_node(serve, watch):
    source = await serve(FakeSignalFx())
    source.page_limit = 50
    names = [f"n{number}" for number in range(120)]
    for name in names:
        source.set(name, 0.3)
    watcher = await watch(source, nodes(*names, "new"), clusterName="prod")
    for _ in range(2):
        await watcher.poll()
    assert len(latest(watcher)) == 120
    assert sum(request.path == "/v2/metrictimeseries" for request in source.requests) == 2 * 3
    source.set("new", 0.6)
    await watcher.poll()
    assert latest(watcher)["new"] == 0.6


async def test_signalfx_reads_the_old_dimensions_and_keeps_to_its_cluster(serve, watch):
    source = await serve(FakeSignalFx())
    source.dimensions = lambda node: {"host": f"{node}.corp.example", "cluster": "other" if node == "x" else "prod"}
    source.set("a.dc1", 0.3)
    source.set("x", 0.9)
    watcher = await watch(source, clusterName="prod", hostSuffix=".corp.example")
    await watcher.poll()
    assert latest(watcher) == {"a.dc1": 0.3}


async def test_signalfx_reports_a_bad_query_errors_and_its_series_limit(serve, watch):
    source = await serve(FakeSignalFx())
    source.set("n1", 0.3)
    watcher = await watch(source, nodes("n1"), signals={"odd": {"query": "sf_metric:("}})
    await watcher.poll()
    assert ["odd: HTTP 400: Invalid query" in fault for fault in faults(watcher)] == [True]
    source.fault = edited(lambda _, body: body.update(errors=[{"message": "timed out"}]))
    await watcher.poll()
    assert "timed out" in faults(watcher, "query")[0]
    source.fault = edited(lambda _, body: body.get("data", {}).update({str(n): [] for n in range(9999)}))
    await watcher.poll()
    assert "at most 10000 series" in faults(watcher, "query")[0]


async def test_datadog_strips_the_cluster_from_hosts_and_follows_a_filling_bucket(serve, watch):
    source = await serve(FakeDatadog())
    source.set("n1.dc1-prod", 0.2)
    source.load["all-null"] = []
    watcher = await watch(source, nodes("n1.dc1", "all-null"), clusterName="prod")
    await watcher.poll()
    assert source.scope == "cluster_name:prod"
    assert latest(watcher) == pytest.approx({"n1.dc1": 0.2})
    [(at, _, memory)] = source.load["n1.dc1-prod"]
    source.load["n1.dc1-prod"] = [(at, 0.7, memory)]
    await watcher.poll()
    assert latest(watcher) == mean(watcher) == pytest.approx({"n1.dc1": 0.7})


async def test_datadog_reports_errors_inside_a_success_and_a_ragged_table(serve, watch):
    source = await serve(FakeDatadog())
    source.set("n1", 0.2)
    watcher = await watch(source, queries={"cpu": "avg:cpu.utilization{*} by {host}"})
    await watcher.poll()
    assert "no such metric" in faults(watcher, "query")[0]
    source.fault = edited(lambda _, body: body["data"]["attributes"].get("times", [0]).pop())
    await watcher.poll()
    assert "not one value for each time" in faults(watcher, "source")[0]


async def test_datadog_needs_both_keys(serve, watch):
    watcher = await watch(await serve(FakeDatadog()), appKey="")
    await watcher.poll()
    assert "appKey" in faults(watcher, "auth")[0]


async def test_metrics_server_without_a_list_of_nodes_names_the_right_to_grant(serve, watch):
    source = await serve(FakeMetricsServer())
    source.set("n1", 0.5)
    watcher = await watch(source)
    await watcher.poll()
    assert "Grant get and list on nodes" in faults(watcher, "auth")[0]


async def test_metrics_server_says_how_long_its_cpu_rate_averages_over(serve, watch):
    source = await serve(FakeMetricsServer())
    source.set("n1", 0.5)
    watcher = await watch(source, nodes("n1"))
    await watcher.poll()
    assert watcher.snapshot.signals[CPU].smoothing == 20.05


async def test_metrics_server_drops_only_the_node_with_a_bad_entry(serve, watch):
    def spoil(_request, body):
        body["items"][0]["usage"]["cpu"] = "lots"
        body["items"][1]["timestamp"] = None

    source = await serve(FakeMetricsServer())
    for name in "abc":
        source.set(name, 0.5)
    source.set("early", 0.1, ages=[-600])
    source.fault = edited(spoil)
    watcher = await watch(source, nodes(*"abc", "early"))
    for _ in range(2):
        await watcher.poll()
    assert latest(watcher) == {"c": 0.5}
    assert latest(watcher, MEMORY) == {"a": 0.5, "c": 0.5}
    assert metric(watcher, "dropped_samples_total", signal=CPU, reason="future") == 1


def test_metrics_server_needs_a_cluster():
    with pytest.raises(ValueError, match="--kubeconfig"):
        make_provider(ProviderSettings(), None)


async def test_load_watcher_survives_bare_nan_and_null(serve, watch):
    source = await serve(FakeLoadWatcher())
    source.set("nan", math.nan)
    source.set("fine", 0.3)
    watcher = await watch(source)
    await watcher.poll()
    assert latest(watcher) == mean(watcher, window=300) == pytest.approx({"fine": 0.3})
    assert watcher.snapshot.signals[CPU].smoothing == 900


async def test_load_watcher_that_has_stopped_polling_reads_as_stale(serve, watch):
    source = await serve(FakeLoadWatcher())
    source.set("n1", 0.3, ages=[400])
    watcher = await watch(source, nodes("n1"))
    await watcher.poll()
    assert ages(watcher)["n1"] >= 400
    assert mean(watcher, window=300) == {}
    assert faults(watcher, "sample-age")


async def test_load_watcher_in_front_of_metrics_server_gives_only_latest(serve, watch):
    def only_latest(_request, body):
        body["data"]["NodeMetricsMap"]["n1"]["metrics"] = [
            {"name": "", "type": "CPU", "operator": "Latest", "value": 42},
            {"name": "net", "type": "Bandwidth", "operator": "AVG", "value": 1234},
        ]

    source = await serve(FakeLoadWatcher())
    source.set("n1", 0.3)
    source.fault = edited(only_latest)
    watcher = await watch(source, signals={"network": {"query": "net"}})
    await watcher.poll()
    assert (mean(watcher), std(watcher), mean(watcher, "network")) == ({"n1": 0.42}, {"n1": 0}, {"n1": 1234})
    assert watcher.snapshot.signals[CPU].smoothing == 0


@pytest.mark.parametrize("answer", ["nothing", "an old sample", 400, 403, 404])
async def test_a_proxy_that_serves_only_the_node_queries_will_do(serve, watch, answer):
    async def narrow(request, response):
        if "instance:" in request.query["query"]:
            return response
        if isinstance(answer, int):
            return web.Response(status=answer)
        result = [] if answer == "nothing" else [{"metric": {"instance": "n1"}, "value": [source.now() - 60, 0.3]}]
        return web.json_response({"status": "success", "data": {"resultType": "vector", "result": result}})

    source = await serve(FakePrometheus())
    source.set("n1", 0.3, ages=[60])
    source.fault = narrow
    watcher = await watch(source, nodes("n1"))
    await watcher.diagnose()
    assert (latest(watcher), faults(watcher)) == ({"n1": 0.3}, [])
    assert ages(watcher)["n1"] >= 60


async def test_signalfx_needs_no_offset_and_soon_asks_again_for_a_series_not_listed_yet(serve, watch):
    def plain(request, body):
        assert request.query.get("offset", "0") == "0"
        if body.pop("count", None):
            body["results"] = [item for item in body["results"] if not item["id"].startswith(unlisted)]

    source, unlisted = await serve(FakeSignalFx()), "new/"
    source.fault = edited(plain)
    source.set("n1", 0.3)
    watcher = await watch(source)
    await watcher.poll()
    source.set("new", 0.6)
    await watcher.poll()
    assert (latest(watcher), int(source.requests[-1].query["limit"])) == ({"n1": 0.3}, 10_000)
    unlisted = "none"
    await watcher.poll()
    assert latest(watcher) == {"n1": 0.3, "new": 0.6}


async def test_load_watchers_newest_value_follows_a_summary_that_changes_within_a_second(serve, watch):
    source = await serve(FakeLoadWatcher())
    source.set("n1", 0.2)
    watcher = await watch(source)
    await watcher.poll()
    source.load["n1"] = [(source.load["n1"][0][0], 0.9, 0.5)]
    await watcher.poll()
    assert latest(watcher) == mean(watcher) == pytest.approx({"n1": 0.9})


@pytest.mark.parametrize(("kind", "advice"), [(FakeSignalFx, "realm"), (FakeDatadog, "site")])
async def test_a_refused_key_may_be_one_of_another_region(serve, watch, kind, advice):
    watcher = await watch(await serve(kind()), token="of-another-region")
    await watcher.poll()
    assert advice in faults(watcher, "auth")[0]


async def test_datadog_hosts_on_ec2_join_by_instance_id(serve, watch):
    source = await serve(FakeDatadog())
    source.set("i-0a1b2c3d4e5f67890", 0.2)
    source.set("7", 0.9)
    known = [
        NodeIdentity("ip-10-0-1-5.ec2.internal", provider_id="aws:///us-east-1a/i-0a1b2c3d4e5f67890"),
        NodeIdentity("aks-pool-vmss000007", provider_id="azure:///subscriptions/s/virtualMachines/7"),
    ]
    watcher = await watch(source, known, clusterName="prod")
    await watcher.poll()
    assert latest(watcher) == pytest.approx({"ip-10-0-1-5.ec2.internal": 0.2})


@pytest.mark.parametrize(("window", "seconds"), [("30s", 30), ("1m0s", 60), ("59.943s", 59.943)])
async def test_metrics_server_gives_quantities_with_every_suffix(serve, watch, window, seconds):
    source = await serve(FakeMetricsServer())
    source.window = window
    shares = {"whole": 0.5, "milli": 0.3125, "micro": 0.1234375, "nano": 0.123456789, "idle": 0}
    for name, share in shares.items():
        source.set(name, share, share)
    watcher = await watch(source, nodes(*shares))
    await watcher.poll()
    assert latest(watcher) == pytest.approx(shares)
    assert latest(watcher, MEMORY) == pytest.approx(shares)
    assert watcher.snapshot.signals[CPU].smoothing == seconds


async def test_prometheus_refuses_a_reply_that_would_be_huge_once_parsed(serve, watch):
    source = await serve(FakePrometheus())
    source.set("n1", 0.3)
    source.fault = edited(lambda request, body: "[" in request.query["query"] and body.update(stats=[[]] * 20_000))
    watcher = await watch(source, maxReplyBytes=100_000)
    await watcher.poll()
    assert "has more than 1562 values" in faults(watcher, "query")[0]


@pytest.mark.parametrize("kind", [FakePrometheus, FakeSignalFx, FakeDatadog])
async def test_a_stated_cpu_smoothing_holds_for_every_source_with_queries(serve, watch, kind):
    source = await serve(kind())
    source.set("n1", 0.3)
    watcher = await watch(source, queries={"cpuSmoothing": "7m"})
    await watcher.poll()
    assert [watcher.snapshot.signals[signal].smoothing for signal in (CPU, MEMORY)] == [420, 0]


@pytest.mark.parametrize(
    ("kind", "queries"),
    [
        (FakePrometheus, {"cpu": "instance:node_cpu:ratio", "unit": "ratio"}),
        (FakeSignalFx, {"cpu": 'sf_metric:"cpu.utilization"'}),
        (FakeDatadog, {"cpu": "avg:system.cpu.idle{*} by {host}", "unit": "percent"}),
    ],
)
async def test_the_unit_applies_to_the_users_own_query_alone(serve, watch, kind, queries):
    source = await serve(kind())
    source.set("n1", 0.5, 0.7)
    watcher = await watch(source, queries=queries)
    await watcher.poll()
    assert (latest(watcher), latest(watcher, MEMORY)) == ({"n1": 0.5}, pytest.approx({"n1": 0.7}))
