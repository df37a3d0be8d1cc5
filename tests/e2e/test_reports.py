"""From a real Prometheus through `record` to the reports of `savings` and `replay`, read in Chromium."""

import json
import os
import time

import pytest
from playwright.async_api import async_playwright

from tests.support.cadvisor import MIB, container
from tests.support.daemon import run_loadaware
from tests.support.programs import program
from tests.support.prometheus import Prometheus, samples, series

END = int(time.time()) // 300 * 300 - 600
# Advice needs a warm-up of eight hours.
SECONDS = 12 * 3600
PROXY = "<img src=x onerror=alert(1)>" + "-long" * 10
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
OFF_THE_PAGE = """() => [...document.querySelectorAll('td:not(:empty), tbody th, dd, p, svg')]
    .map(each => [each, each.getBoundingClientRect()])
    .filter(([each, box]) => !box.width || box.right > innerWidth || each.scrollWidth > box.width + 1)
    .map(([each]) => each.outerHTML)"""


def cluster():
    """Six nodes of 4 cores in two zones. Each runs one replica, which requests 3.5 cores and uses 1.1."""
    history = {}

    def state(name, value=1, **labels):
        history[series(name, **labels)] = samples(value, SECONDS, 240, END)

    for index in range(6):
        node, name = f"node-{index}", f"web-5d9c7b6f4-{'bcdfgh'[index] * 5}"
        state("kube_node_labels", node=node, label_topology_kubernetes_io_zone="ab"[index % 2])
        for resource, amount in (("cpu", 4), ("memory", 16384 * MIB)):
            state("kube_node_status_allocatable", amount, node=node, resource=resource)
        pod = {"namespace": "default", "pod": name, "uid": name}
        state("kube_pod_info", **pod, node=node)
        state("kube_pod_owner", **pod, owner_kind="ReplicaSet", owner_name="web-5d9c7b6f4", owner_is_controller="true")
        state("kube_pod_status_qos_class", **pod, qos_class="Burstable")
        for part, cores, size in (("main", 3, 2048), (PROXY, 0.5, 32)):
            state("kube_pod_container_status_restarts_total", 0, **pod, container=part)
            state("kube_pod_container_resource_limits", 4096 * MIB, **pod, container=part, resource="memory")
            for resource, amount in (("cpu", cores), ("memory", size * MIB)):
                state("kube_pod_container_resource_requests", amount, **pod, container=part, resource=resource)

        # One replica doubles its memory for one sample, which a mean over replicas or over a step would hide.
        def memory(at, index=index):
            return (800 if index == 0 and at == END - 6 * 3600 - 120 else 400) * MIB

        history |= container(name, 1, SECONDS, end=END, size=memory)
        history |= container(name, 0.1, SECONDS, end=END, size=100 * MIB, container=PROXY)
    return history


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    with Prometheus(folder, history=cluster()) as prometheus:
        times = ("--since", "11h", "--warmup", "9h", "--until", END)
        run_loadaware("record", "--prometheus", prometheus.url, *times, "--out", folder / "mine.npz")
    return folder / "mine.npz"


async def test_the_right_requests_reach_a_report_that_loses_no_column(recorded, tmp_path):
    savings, replay = tmp_path / "savings.html", tmp_path / "replay.html"
    reply = json.loads(run_loadaware("savings", recorded, "--jobs", 1, "--html", savings, "-o", "json").stdout)
    proposed = {
        each["container"]: (each["cpu_proposed"], each["memory_proposed"] / MIB) for each in reply["containers"]
    }
    assert proposed == {"main": (1, 920), PROXY: (0.1, 115)}
    # Two replicas keep a node at 55%, and three would make it hot.
    assert [each["nodes"] for each in reply["options"]] == [6, 6, 3, 3]
    assert reply["options"][-1]["nodes_by_zone"] == {"a": 2, "b": 1}
    assert [each["container"] for each in reply["too_small"]] == [PROXY]
    run_loadaware("replay", recorded, "--jobs", 1, "--eviction", "enforce", "--html", replay)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=program("chromium"), chromium_sandbox=os.geteuid() != 0, args=QUIET
        )
        page = await browser.new_page()
        for path, texts in (
            (savings, (reply["conclusion"], "3 nodes in place of 6", PROXY, "920Mi")),
            (replay, ("nodes were hot for 0 minutes", "Koordinator", "over hosts and 2 zones")),
        ):
            await page.goto(path.as_uri())
            shown = await page.inner_text("body")
            assert [text for text in texts if text not in shown] == []
            # The last is an upright A4 sheet within its margins.
            for media, width in (("screen", 1280), ("screen", 1220), ("screen", 920), ("screen", 360), ("print", 700)):
                await page.emulate_media(media=media)
                await page.set_viewport_size({"width": width, "height": 900})
                assert await page.evaluate(OFF_THE_PAGE) == [], (path.name, media, width)
        await browser.close()
