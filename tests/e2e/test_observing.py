"""`--observe` beside the default scheduler."""

import json

from tests.support.daemon import run_loadaware
from tests.support.faults import Throttler, stored_scores
from tests.support.objects import deployment, node, pod
from tests.support.waiting import wait_for

# All that would act on pods and nodes, were the daemon not observing.
EAGER = {
    "evictAfter": "1s",
    "eviction": {"taint": True},
    "leaderElection": {"enabled": True},
    "profiles": [{"pluginConfig": [{"name": "Overload", "args": {"strict": True}}]}],
}


class Recorder(Throttler):
    def __init__(self, control_plane):
        super().__init__(control_plane)
        self.written = set()

    async def _forward(self, request):
        if request.method != "GET":
            self.written.add(request.path.split("/")[2])
        return await super()._forward(request)


def test_a_rollout_onto_a_hot_node_is_reported_and_only_our_own_objects_are_written(
    control_plane, controller_manager, kubelet, prometheus, exporter, start_daemon
):
    for name, cpu in {"hot": 0.95, "warming": 0.5, "cool": 0.1}.items():
        control_plane.create(node(name, 32))
        exporter.set(name, cpu, 0.2)
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Overload: too hot"}
    control_plane.create(pod("parked", scheduler="another"))
    control_plane.patch("Pod", "parked", {"status": {"conditions": [refused]}}, subresource="status")
    prometheus.wait_for_scrape()
    control_plane.start_scheduler()

    with Recorder(control_plane).running() as recorder:
        daemon = start_daemon("--observe", config=EAGER, kubeconfig=recorder.kubeconfig)
        daemon.wait_until_fresh(3)
        control_plane.create(deployment("web", 9, "500m"))
        placed = control_plane.wait_until_bound(9)
        on = {name: {f"default/{pod}" for pod in placed if placed[pod] == name} for name in ("hot", "warming", "cool")}
        assert all(on.values())

        def reported(outcome):
            examples = daemon.get("/api/v1/observed").json()["examples"]
            return {each["pod"] for each in examples if each["outcome"] == outcome}

        wait_for(lambda: daemon.get("/api/v1/observed").json()["bound"] == 9)
        assert (reported("wasHot"), reported("becameHot")) == (on["hot"], set())
        exporter.set("warming", 0.9, 0.2)
        wait_for(lambda: reported("becameHot") == on["warming"])

        report = json.loads(run_loadaware("observed", "--url", daemon.url, "-o", "json").stdout)
        misplaced = 9 - len(on["cool"])
        assert (report["judged"], report["misplaced"], report["following"]) == (9, misplaced, len(on["cool"]))
        # Until it turned hot, the warming node was safe too, and the spread could make it our pick.
        safe = {"wasHot": {"cool", "warming"}, "becameHot": {"cool"}}
        assert all(each["safeNode"]["name"] in safe[each["outcome"]] for each in report["examples"])
        assert report["workloads"] == [{"workload": "default/Deployment/web", "misplaced": misplaced}]
        text = run_loadaware("observed", "--url", daemon.url).stdout
        assert text.startswith(f"{misplaced} of 9 judged pods") and min(on["hot"]) in text
        assert "9 were bound: 9 judged, and 0 not" in " ".join(text.split())
        assert daemon.metric("loadaware_observed_pods_total", outcome="wasHot") == len(on["hot"])

        assert daemon.post("/extender/prioritize", {"Pod": pod("p"), "NodeNames": ["cool"]}).status_code == 404
        wait_for(lambda: stored_scores(control_plane) and daemon.nodes()["hot"]["needEvict"])
        daemon.kill()
    # NodeScores, the Lease, and asking what it may do, which stores nothing.
    assert recorder.written == {"serverless.pingcap.com", "coordination.k8s.io", "authorization.k8s.io"}
    assert "Traceback" not in daemon.log()
