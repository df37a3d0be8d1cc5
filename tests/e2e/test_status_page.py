"""The status page in headless Chromium."""

import asyncio
import os
import time
from contextlib import asynccontextmanager

import aiohttp
import msgspec
import numpy as np
import pytest
from aiohttp import web
from playwright.async_api import async_playwright, expect

from loadaware.base.serving import listening
from loadaware.eviction.report import EvictionRow, Report
from loadaware.sim.demo.cluster import SimulatedCluster
from tests.support import objects
from tests.support.eviction import export_usage
from tests.support.programs import program
from tests.support.simulation import bare_cluster, daemon_on, until
from watcher.providers.base import SourceError

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
PREFIX = "/api/v1/namespaces/loadaware/services/loadaware:2020/proxy"
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
COLOUR_AT = "([x, y]) => [...document.querySelector('canvas').getContext('2d').getImageData(x, y, 1, 1).data]"

expect.set_options(timeout=60_000)


@pytest.fixture
async def page():
    """It has `problems`: script errors, blocked content and dialogs; and `requests`."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=program("chromium"), chromium_sandbox=os.geteuid() != 0, args=QUIET
        )
        page = await browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(60_000)
        page.problems, page.requests = [], []
        page.on("console", lambda message: message.type == "error" and page.problems.append(message.text))
        page.on("pageerror", lambda error: page.problems.append(error))
        page.on("dialog", lambda dialog: page.problems.append(dialog.message))
        page.on("request", lambda request: page.requests.append(request))
        yield page
        await browser.close()


@asynccontextmanager
async def behind_a_prefix(url):
    async def forward(request):
        async with aiohttp.request("GET", url + request.raw_path.removeprefix(PREFIX)) as reply:
            return web.Response(status=reply.status, body=await reply.read(), headers=reply.headers)

    app = web.Application()
    app.router.add_get(PREFIX + "/{rest:.*}", forward)
    async with listening(app, "127.0.0.1", 0) as port:
        yield f"http://127.0.0.1:{port}{PREFIX}/"


async def test_behind_a_prefix_it_shows_nodes_holds_decisions_and_the_plan_and_only_reads(page):
    cluster = SimulatedCluster(20, scrape_interval=15)
    await cluster.populate(hot_since=time.time() - 400)
    async with daemon_on(cluster) as daemon, behind_a_prefix(daemon.url) as url:
        scores = await daemon.ask(objects.pod("newcomer", cpu="2"))
        picked = max(scores, key=lambda each: each["Score"])["Host"]
        await page.goto(url)
        await expect(page.locator("#node h2")).to_have_text("node-07needs relief: CPU")
        await expect(page.locator("#eviction tbody tr").first).to_contain_text("media/transcoder")
        await expect(page.locator("#eviction tbody tr").first).to_contain_text("would evict → node-")
        await expect(page.locator("#eviction")).to_contain_text("threshold 80%")
        await expect(page.locator("#node .answer")).to_contain_text("media/transcoder")
        await expect(page.locator("#decisions summary")).to_contain_text(f"default/newcomer{picked}being bound")

        await page.locator("#decisions a").first.click()
        await expect(page.locator("#node h2")).to_have_text(picked)
        await expect(page.locator("#node")).to_contain_text("default/newcomerbinding 2.00 cores to come")
        await page.locator("#node summary").click()
        await page.locator("#decisions summary .quiet").first.click()
        await daemon.put_pod(objects.pod("newcomer", cpu="2"), "node-07")
        await expect(page.locator("#decisions .answer")).to_contain_text("bound the pod to node-07 instead")
        await expect(page.locator("#decisions .answer")).to_be_visible()
        await expect(page.locator("#node")).not_to_contain_text("newcomer")
        await expect(page.locator("#node details")).to_have_attribute("open", "")

        # The first tile is the hottest node of the first zone.
        red, _, blue, _ = light = await page.evaluate(COLOUR_AT, [90, 55])
        assert red > 3 * blue
        await page.emulate_media(color_scheme="dark")
        await expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")
        await page.locator("canvas").click(position={"x": 90, "y": 55})
        await expect(page.locator("#node h2")).to_contain_text("node-07")
        assert await page.evaluate(COLOUR_AT, [90, 55]) != light
        assert page.problems == []
        assert all(each.method == "GET" and each.url.startswith(url) for each in page.requests)
    await expect(page.locator("#outage")).to_contain_text("the daemon does not answer")


async def test_markup_stays_text_and_a_node_without_data_is_not_idle(page):
    async def broken(_):
        raise SourceError(MARKUP, fix=f"mend {MARKUP}")

    cluster = bare_cluster([(0.5, 0.5)] * 2)
    labels = {"topology.kubernetes.io/zone": MARKUP, MARKUP: "x"}
    cluster.api.put("/api/v1/nodes", objects.node(MARKUP, labels=labels, taints=[{"key": MARKUP}]))
    async with daemon_on(cluster) as daemon:
        await daemon.ask(objects.pod(MARKUP), names=[MARKUP])
        cluster.metrics.read = broken
        await page.goto(daemon.url)
        await expect(page.locator("#faults")).to_contain_text(f"Fix: mend {MARKUP}")
        await expect(page.locator("#summary")).to_contain_text("1 unknown")
        await page.locator("#decisions summary a").click()
        for part in ("#node h2", "#node details", "#decisions", "#top", "#checks"):
            await expect(page.locator(part)).to_contain_text(MARKUP)
        await expect(page.locator("#node")).to_contain_text("scored from requests")
        await page.locator("#search").fill("unknown")
        await page.locator("canvas").hover(position={"x": 80, "y": 35})
        await expect(page.locator("#tip")).to_contain_text(MARKUP)
        assert (await page.evaluate(COLOUR_AT, [50, 62]))[3] == 0, "its tile has no colour"
        assert await page.locator("main img:not(.trend), main b").count() == 0 and page.problems == []

        await page.goto(f"{daemon.url}/#node=<b>gone</b>")
        await expect(page.locator("#node")).to_have_text("Cannot tell: there is no node named <b>gone</b>.")
        refusal = "() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; } }"
        assert await page.evaluate(refusal) == "TypeError"


async def test_an_eviction_that_was_not_needed_gets_no_credit_for_a_cool_node(page):
    needed = EvictionRow(1.0, "shop/needed", "shop/Deployment/web", "a", "b", "b", "cooled")
    needless = msgspec.structs.replace(needed, pod="shop/needless", cooled_anyway=True)
    report = msgspec.to_builtins(Report("enforce", True, 2.0, recent=[needed, needless]))
    await page.route("**/api/v1/evictions", lambda route: route.fulfill(json=report))
    async with daemon_on(bare_cluster([(0.5, 0.5)] * 2)) as daemon:
        await page.goto(daemon.url)
        await expect(page.locator("#eviction tbody td:last-child")).to_have_text(["cooled", "cooled anyway"])


async def test_an_engineer_woken_at_night_sees_the_trend_the_heat_and_the_right_names(page):
    cluster = bare_cluster([(0.5, 0.3), (0.2, 0.2)], scrape_interval=1)
    names = [f"ip-10-0-12-{number}.eu-west-1.compute.internal" for number in (34, 35)]
    cluster.api.put("/api/v1/nodes", objects.node(names[0], ready=False))
    cluster.api.put("/api/v1/nodes", objects.node(names[1]))
    async with daemon_on(cluster, {"evictAfter": "10m"}) as daemon:
        cluster.metrics.level[0, 0] = 0.97
        await daemon.put_pod(objects.pod("never-decided"), "node-02")
        await page.goto(daemon.url)
        # Not flagged yet, and yet not all clear.
        await expect(page.locator("#node h2")).to_have_text("node-01hot: CPU")
        await expect(page.locator("#summary")).to_contain_text("Hot nodes10 flagged")
        await expect(page.locator("#summary")).to_contain_text("1 not ready")
        await expect(page.locator("#eviction")).to_contain_text(
            "not for long enough to be flagged: 1. node-01 is at 97%"
        )
        await expect(page.locator("#top a")).to_have_text(["node-01", "node-02", "ip-10-0-12-34", "ip-10-0-12-35"])
        await expect(page.locator("#capacity summary")).to_contain_text("default has")
        for chart in ("#node .trend", "#capacity .trend >> nth=0", "#capacity .trend >> nth=1"):
            await expect(page.locator(chart)).to_have_js_property("naturalWidth", 410)

        for _ in range(6):
            await page.keyboard.press("Tab")
        await expect(page.locator("#node")).to_be_focused()

        await page.locator("#search").fill("never-decided")
        await expect(page.locator("#matches")).to_have_text("1 of 4 match")
        await expect(page.locator("#top a")).to_have_text(["node-02"])
        assert page.problems == []


async def test_five_thousand_nodes_fit_on_one_screen_and_each_can_be_found(page):
    loads = np.random.default_rng(0).uniform(0.1, 0.7, (5000, 2))
    loads[4241] = 0.97, 0.5
    async with daemon_on(bare_cluster(loads), {"pollInterval": "60s", "nodeScore": {"minInterval": "0.2s"}}) as daemon:
        await until(lambda: daemon.parts.pools.current["default"].flagged["cpu"])
        await page.goto(daemon.url)
        await expect(page.locator("#summary")).to_contain_text("5,000")
        await expect(page.locator("#top tbody tr").first).to_contain_text("node-424297%")
        box = await page.locator("canvas").bounding_box()
        assert box["y"] + box["height"] < 900 and await page.locator("*").count() < 1000

        await page.locator("#search").fill("flagged")
        await expect(page.locator("#matches")).to_have_text("1 of 5,000 match")
        await page.locator("#search").fill(" NODE-0077")
        await page.locator("canvas").click(position={"x": 50, "y": 45})
        await expect(page.locator("#node h2")).to_have_text("node-0077")
        await expect(page.locator("#node .answer")).to_contain_text(f"CPU {loads[76, 0]:.0%}")
        assert page.problems == []


async def test_a_refresh_takes_away_no_focus_selection_or_click(page):
    cluster = bare_cluster([(0.7, 0.1), (0.5, 0.1), (0.3, 0.1)], scrape_interval=1)

    async def turn_round():
        cluster.metrics.level[:] = cluster.metrics.level[::-1].copy()
        hottest = cluster.names[cluster.metrics.level[:, 0].argmax()]
        await expect(page.locator(f"#top tr[data-key={hottest}]")).to_contain_text("70%")
        return hottest

    async with daemon_on(cluster) as daemon:
        await page.goto(daemon.url)
        await page.locator("#top a", has_text="node-01").focus()
        assert await turn_round() == await page.locator("#top a").first.inner_text() == "node-03"
        assert await page.evaluate("document.activeElement.textContent") == "node-01"

        await page.locator("#node h2").select_text()
        await page.locator("#top a", has_text="node-03").hover()
        await turn_round()
        await expect(page.locator("#node .answer")).to_contain_text("CPU 70%")
        assert await page.evaluate("getSelection().toString().trim()") == "node-01"
        assert await page.locator("#top a").first.inner_text() == "node-03", "rows under the pointer stay put"

        await page.mouse.down()
        await asyncio.sleep(2.5)
        await page.mouse.up()
        await expect(page.locator("#node h2")).to_have_text("node-03")

        await page.locator("#zones").uncheck()
        await page.keyboard.press("Tab")
        await expect(page.locator("#tip")).to_contain_text("node-01")
        await turn_round()
        for key in ("ArrowRight", "ArrowRight", "ArrowLeft", "ArrowLeft", "Enter"):
            await page.keyboard.press(key)
        await expect(page.locator("#node h2")).to_have_text("node-01")
        assert page.problems == []


async def test_on_a_phone_with_two_real_replicas_long_names_and_outages(page, control_plane, exporter, start_pair):
    hot, cool = (f"gke-prod-europe-west1-general-pool-3f9a1c2e-{end}" for end in ("b99a", "x41k"))
    for name, use in ((hot, 0.95), (cool, 0.1)):
        control_plane.create(objects.node(name, cpu="10", reserved=False))
        exporter.set(name, cpu=use, mem=0.2)
    owner = ("ReplicaSet", "transcoder")
    for number in range(4):
        name = f"transcoder-with-a-very-long-name-7c9d5b6f4-whw9{number}"
        control_plane.create(objects.pod(name, node=hot, owner=owner, running_since=time.time() - 3600))
        export_usage(exporter, name, 0.2)
    leader, follower = start_pair("--stale-after", "8s", "--evict-after", "1s")
    await page.set_viewport_size({"width": 375, "height": 700})
    await page.goto(follower.url)

    await expect(page.locator("#badges")).to_contain_text("follower")
    destination = page.locator("#eviction td[data-title=Plan] a").first
    await expect(destination).to_have_text(cool)
    await destination.scroll_into_view_if_needed()
    await expect(destination).to_be_in_viewport(ratio=1)
    assert await page.evaluate("document.documentElement.scrollWidth") == 375
    # What is left of a long name is its end.
    box, text = await destination.bounding_box(), await destination.locator("bdi").bounding_box()
    assert text["x"] < box["x"] and abs(text["x"] + text["width"] - box["x"] - box["width"]) < 2

    await page.goto(f"{follower.url}/#node={cool}")
    await page.locator("#search").fill("whw93")
    await expect(page.locator("#pods")).to_contain_text(hot)
    await page.keyboard.press("Enter")
    await expect(page.locator("#node h2")).to_contain_text(hot)
    await expect(page.locator("#node h2")).to_be_in_viewport(ratio=1)
    await expect(page.locator("#node")).to_contain_text("Load that no pod explains: 1.5")
    await expect(page.locator("#node tbody").first).to_contain_text("2.00 of 0.10")

    exporter.clear()
    await expect(page.locator("#outage")).to_contain_text("Cannot tell the load of 2 of 2 nodes")
    await expect(page.locator("#outage")).to_be_in_viewport()
    await expect(page.locator("#eviction")).to_contain_text(f"{hot} was last seen at 95%")
    await expect(page.locator("#node")).to_contain_text("Last seen")
    assert "No node needs relief" not in await page.locator("main").inner_text()

    leader.freeze()
    follower.freeze()
    await expect(page.locator("#outage")).to_contain_text("no answer in 6 seconds")
    await expect(page.locator("#eviction")).to_have_text("Cannot tell: no answer in 6 seconds.")
    await page.route("**/api/**", lambda route: route.fulfill(status=502, content_type="text/html", body="<h1>nginx"))
    await expect(page.locator("#outage")).to_contain_text("(HTTP 502 from a proxy)")
    await expect(page.locator("#outage")).to_be_in_viewport()
