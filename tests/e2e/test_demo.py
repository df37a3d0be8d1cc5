"""`loadaware demo`, as a new user runs it."""

import json
import re
import select
import signal
import socket
import subprocess

import psutil

from tests.support.daemon import LOADAWARE, Server, run_loadaware
from tests.support.objects import pod
from tests.support.process import free_port
from tests.support.waiting import wait_for


def test_the_demo_tells_its_story_serves_every_route_and_connects_to_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}"
        env = {"LOADAWARE_PROMETHEUS": url, "METRICS_PROVIDER_ADDRESS": url, "KUBECONFIG": str(tmp_path / "none")}
        demo = Server([*LOADAWARE, "demo"], tmp_path, env=env)
        wait_for(lambda: "or open" in demo.log(), what="the end of the story")
        story = demo.log()
        assert f"Status page: {demo.url}/" in story and "WARNING" not in story and "ERROR" not in story
        assert re.search(r"30 pods placed on \d\d nodes", story) and "node-07 is flagged" in story
        assert re.search(r"node-07 +\w+/\S+ +\d+% +node-\d\d", story)

        nodes = demo.nodes()
        assert len(nodes) == 20 and all(node["state"] == "fresh" for node in nodes.values())
        assert [name for name, node in nodes.items() if node["needEvict"]] == ["node-07"]
        assert max(node["cpu"] + node["cpuHeld"] for node in nodes.values() if node["cpuHeld"] > 0.01) < 0.8
        for path in (
            "/",
            "/metrics",
            "/healthz",
            "/watcher",
            "/watcher/health",
            "/api/v1/evictions",
            "/api/v1/capacity",
        ):
            assert demo.get(path).status_code == 200, path
        assert all(each["ok"] for each in demo.get("/api/v1/findings").json()["findings"])
        assert demo.post("/api/v1/explain", {"pod": pod("p")}).json()["nodes"][-1]["name"] == "node-07"

        suggested = re.search(r"loadaware (explain .*)", story)[1].split()
        decision = json.loads(run_loadaware(*suggested, "-o", "json").stdout)["decision"]
        assert decision["outcome"] == "followed" and decision["estimate"]["source"] == "history"
        wait_for(lambda: demo.metric("loadaware_placements_total", outcome="followed") > 30, what="churn")

        ports = {each.laddr.port for each in psutil.Process(demo.pid).net_connections()}
        assert ports == {int(demo.address.rpartition(":")[2])}
        assert demo.stop() == 0
        assert not select.select([bait], [], [], 0)[0]


def test_with_enforce_the_pod_really_moves_and_ctrl_c_stops_it(tmp_path):
    demo = Server([*LOADAWARE, "demo", "--eviction", "enforce"], tmp_path)
    wait_for(lambda: "or open" in demo.log(), what="the end of the story")
    # The load wanders with the clock, so cooling the node takes one pod or two.
    moved = wait_for(lambda: [each for each in demo.get("/api/v1/evictions").json()["recent"] if each["landedOn"]])
    assert len(moved) <= 2 and all(each["node"] == "node-07" != each["landedOn"] for each in moved)

    taken = run_loadaware("demo", "--listen", demo.address, "--nodes", 1, check=False)
    assert taken.returncode == 1 and "cannot listen" in taken.stderr and "Traceback" not in taken.stderr
    demo.signal(signal.SIGINT)
    wait_for(lambda: not demo.running)
    assert demo.stop() == 0 and "Traceback" not in demo.log()


def test_with_a_floor_load_rises_nodes_join_and_the_heat_goes(tmp_path):
    demo = Server([*LOADAWARE, "demo", "--capacity", "enforce"], tmp_path)
    wait_for(lambda: "or open" in demo.log(), 180, "the end of the story")
    story = demo.log()
    assert "shop/search, which requests 0.6 cores a pod" in story and "node-08 has joined" in story
    assert "Hot nodes: 6" in story and "ERROR" not in story
    nodes = demo.nodes().values()
    assert 8 <= len(nodes) <= 12 and not any(node["hot"] for node in nodes)


def test_it_ends_quietly_when_its_reader_leaves():
    command = [*LOADAWARE, "demo", "--listen", f"127.0.0.1:{free_port()}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        try:
            assert demo.stdout.readline().startswith("Starting")
            demo.stdout.close()
            assert demo.communicate(timeout=60)[1] == ""
        finally:
            demo.kill()
