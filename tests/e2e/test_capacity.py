"""The floor, with the chart, the real control plane and an autoscaler: the real one, if it is on PATH."""

import json
import time

import pytest
import requests

from tests.support import objects
from tests.support.autoscaler import UNNEEDED_SECONDS, Load, autoscaler, group_node, repeating
from tests.support.chart import HelmError, Release, render
from tests.support.daemon import run_loadaware
from tests.support.waiting import wait_for

DEPLOYMENT = "loadaware-floor-general"
MAXIMUM = 10
# Minutes become seconds.
QUICK = {
    "evictAfter": "1s",
    "pollInterval": "0.5s",
    "history": {"interval": "2s"},
    "eviction": {"minPodAge": "1s", "cooldown": "2s", "backoff": "10s"},
}


def values(prometheus, config, **more):
    source = {"metricProvider": {"address": prometheus.url, "queries": {"cpu": Load.QUERY}}}
    return {
        "replicas": 1,
        # The chart's pod is run by the test, and must not land on a node of the pool.
        "nodeSelector": {"pool": "none"},
        "backOut": {"enabled": False},
        "config": config | source | {"capacity": {"fallAfter": "2s"}},
        "eviction": "enforce",
        "capacity": "enforce",
        "nodeScores": {"general": {"nodeSelector": "pool=general", "maxNodes": MAXIMUM}},
    } | more


@pytest.mark.parametrize(
    "timing", [pytest.param(QUICK, id="quick"), pytest.param({}, id="default", marks=pytest.mark.slow)]
)
def test_a_pool_follows_its_load_though_its_requests_fill_two_nodes(
    timing, control_plane, controller_manager, kubelet, prometheus, tmp_path
):
    """Six nodes of 8 cores, and 30 pods that request 0.3 cores and use 0.9."""
    api, release = control_plane, Release(control_plane, tmp_path)
    api.create_namespace("shop", {"loadaware.io/steer": "true"})
    api.create_all([group_node(f"first-{number}") for number in range(6)])
    api.start_scheduler()
    load = Load(api, prometheus.exporter, "shop", cores=0.9)
    # The quick run gives up before pytest's timeout does, which would hide what it last saw.
    patience = 120 if timing else 300

    def floor():
        return (release.get("Deployment", DEPLOYMENT) or {}).get("spec", {}).get("replicas")

    def placeholders():
        return api.list("Pod", release.namespace, labelSelector="loadaware.io/placeholder=general")

    def is_settled(sizes):
        demand = load.demand
        assert len(demand) in sizes and len(demand) == floor(), (floor(), demand)
        assert max(demand.values()) <= 0.8, (
            f"{demand} {requests.get(f'{replica.url}/api/v1/evictions', timeout=60).json()['nodes']}"
        )
        assert sum(demand.values()) == pytest.approx(30 * load.cores / 8)
        assert sorted(pod["spec"].get("nodeName", "") for pod in placeholders()) == sorted(demand)
        return True

    with repeating(load.step, 0.3):
        release.apply(values(prometheus, timing))
        replica = release.start_replica()
        api.create(objects.deployment("search", 30, "300m", namespace="shop", scheduler="loadaware"))
        api.wait_until_bound(30, namespace="shop")
        # They have run for long enough to be evicted.
        for pod in api.list("Pod", "shop"):
            status = objects.running_status(pod["spec"]["containers"], time.time() - 3600)
            api.patch("Pod", pod["metadata"]["name"], {"status": status}, "shop", "status")
        wait_for(lambda: (floor() or 0) >= 5 and len(api.placements(release.namespace)) == floor(), what="a floor")
        assert {pod["spec"]["schedulerName"] for pod in placeholders()} == {"default-scheduler"}

        with autoscaler(api):
            wait_for(lambda: is_settled(range(5, 8)), 120, "the autoscaler to stop at the floor")
            # An autoscaler that could take another node would have done so by then.
            until = time.monotonic() + 1.5 * UNNEEDED_SECONDS
            wait_for(lambda: min(load.sizes) < 5 or time.monotonic() > until)
            assert load.sizes <= {5, 6, 7}
            why = run_loadaware("capacity", "--url", replica.url).stdout
            assert "where requests fill 2" in why

            load.cores = 1.8
            wait_for(lambda: len(load.demand) == MAXIMUM, 90, "the pool to grow")
            arrived = time.monotonic()
            wait_for(lambda: is_settled([MAXIMUM]), patience, "the load to spread over the new nodes")
            print(f"The load was spread {time.monotonic() - arrived:.0f} s after the last node came.")
            assert (
                "shop/search, which requests 0.3 cores a pod" in run_loadaware("capacity", "--url", replica.url).stdout
            )

            load.cores = 0.9
            wait_for(lambda: is_settled(range(5, 8)), patience, "the pool to shrink")
            assert (min(load.sizes), max(load.sizes)) in ((5, MAXIMUM), (6, MAXIMUM))
            replica.assert_never_refused()

            # The daemon loses its rights in the same upgrade, and may be dead as well.
            replica.daemon.kill()
            release.apply(values(prometheus, timing, capacity="dry-run"))
            wait_for(lambda: floor() is None and not placeholders(), what="the placeholders to go")
            wait_for(lambda: len(load.demand) < 5, 120, "the autoscaler to go by requests again")


def test_the_chart_grants_deployments_only_to_enforce_and_only_at_home():
    def may_write(objects):
        return {kind for (kind, _), found in objects.items() if "deployments" in json.dumps(found.get("rules", ()))}

    assert may_write(render({})) == may_write(render({"capacity": False})) == set()
    assert may_write(render({"capacity": "enforce"})) == {"Role"}
    for refused, reason in {"observe": "changes nothing", "scores": "Kubernetes 1.27"}.items():
        with pytest.raises(HelmError, match=reason):
            render({"capacity": "enforce", "mode": refused}, "--kube-version=1.26.3")
