"""The Event that tells a team why its pod is where it is."""

from tests.support.objects import node, pod
from tests.support.waiting import wait_for


def test_bound_pods_get_their_reason_and_no_namespace_takes_the_whole_allowance(control_plane, exporter, start_daemon):
    for name, use in (("a", 0.1), ("b", 0.6)):
        control_plane.create(node(name))
        exporter.set(name, cpu=use, mem=use)
    control_plane.create_namespace("quiet")
    daemon = start_daemon(config={"telemetry": {"decisionEventsPerMinute": 4}})
    daemon.wait_until_fresh(2)
    daemon.start_scheduler()
    control_plane.create_all([*(pod(f"p{number}") for number in range(5)), pod("q", namespace="quiet")])
    wait_for(lambda: daemon.metric("loadaware_placements_total") == 6)
    wait_for(lambda: len(control_plane.list("Event", fieldSelector="reason=PlacedByLoad")) >= 3)

    events = control_plane.list("Event", fieldSelector="reason=PlacedByLoad")
    assert sorted(each["metadata"]["namespace"] for each in events) == ["default", "default", "quiet"]
    assert events[-1]["involvedObject"]["uid"] == control_plane.get("Pod", "q", "quiet")["metadata"]["uid"]
    # The exporter's 10% are of capacity, and a reason gives shares of allocatable.
    assert all(each["message"].startswith("a (CPU 11%, memory 11%) had the highest score") for each in events)
