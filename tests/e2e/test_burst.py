"""Queued pods are decided far faster than they are bound, and no metric shows any of them."""

from collections import Counter

import pytest

from tests.support.bursts import build_cluster, loads_after, packing_at, zone_of
from tests.support.objects import deployment, pod
from tests.support.waiting import wait_for

ONE_CORE = {"cpu": "1", "limits": {"cpu": "1"}}


def overruled_share(daemon, pods):
    wait_for(lambda: daemon.metric("loadaware_unbound_decisions") == 0)
    return daemon.metric("loadaware_placements_total", outcome="overruled") / pods


def test_a_burst_of_400_pods_takes_no_node_past_50_percent(control_plane, prometheus, start_daemon):
    loads = build_cluster(control_plane, prometheus)
    control_plane.create_all([pod(f"p{index}", **ONE_CORE) for index in range(400)])
    daemon = start_daemon(config=packing_at(40))
    daemon.wait_until_fresh(100)

    daemon.start_scheduler()

    assert max(loads_after(loads, control_plane.wait_until_bound(400, timeout=180)).values()) <= 0.5
    assert overruled_share(daemon, 400) <= 0.02


@pytest.mark.usefixtures("controller_manager")
def test_a_deployments_burst_stays_spread_over_zones_and_piles_on_no_node(control_plane, prometheus, start_daemon):
    loads = build_cluster(control_plane, prometheus)
    daemon = start_daemon(config=packing_at(40))
    daemon.wait_until_fresh(100)
    control_plane.create(deployment("web", 400, **ONE_CORE))
    wait_for(lambda: daemon.metric("loadaware_pods") == 400, timeout=180)

    daemon.start_scheduler()

    placements = control_plane.wait_until_bound(400, timeout=180)
    per_zone = Counter(map(zone_of, placements.values()))
    assert max(loads_after(loads, placements).values()) <= 0.5
    assert len(per_zone) == 3
    assert max(per_zone.values()) - min(per_zone.values()) <= 20
    assert overruled_share(daemon, 400) <= 0.02
