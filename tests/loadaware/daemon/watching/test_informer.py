"""The informer against a scripted API server, for the faults that a real one cannot be made to show on demand."""

import asyncio
import json
from contextlib import suppress

import pytest
import yaml
from aiohttp import web

from loadaware.base.kube import paging
from loadaware.base.kube.client import KubeApi
from loadaware.base.serving import listening
from loadaware.core.cluster.mirror import NodeStore
from loadaware.daemon.watching import informer as module
from loadaware.daemon.watching.informer import Informer
from tests.support.objects import node
from tests.support.world import World

SILENCE = object()


def at(version, name, **fields):
    manifest = node(name, **fields)
    manifest["metadata"]["resourceVersion"] = str(version)
    return manifest


def page(version, *items, more=""):
    return json.dumps({"metadata": {"resourceVersion": str(version), "continue": more}, "items": items})


def events(*pairs):
    return "".join(json.dumps({"type": kind, "object": item}) + "\n" for kind, item in pairs)


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Runs an informer through the replies. Gives it, the nodes that it ends with, and what each request asked."""
    monkeypatch.setattr(module, "_FIRST_PAUSE", 0.001)

    async def play(*replies):
        script, asked, finished, over = list(replies), [], asyncio.Event(), asyncio.Event()

        async def answer(request):
            query = request.query
            asked.append(
                f"watch {query['resourceVersion']}" if "watch" in query else f"list {query.get('continue', '')}".strip()
            )
            if not script:
                finished.set()
                await over.wait()
                return web.Response()
            reply = script.pop(0)
            if isinstance(reply, int):
                return web.json_response({"message": "scripted"}, status=reply)
            if reply is SILENCE:
                await (response := web.StreamResponse()).prepare(request)
                await over.wait()
                return response
            return web.Response(text=reply)

        app = web.Application()
        app.router.add_get("/api/v1/nodes", answer)
        async with listening(app, "127.0.0.1", 0) as port:
            kubeconfig = {
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c"}}],
                "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            }
            (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
            kube, cluster = await KubeApi.connect(tmp_path / "kubeconfig"), World().cluster
            informer = Informer(kube, "/api/v1/nodes", NodeStore(cluster))
            task = asyncio.create_task(informer.run())
            task.add_done_callback(lambda _: finished.set())
            await finished.wait()
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            over.set()
            await kube.close()
        return informer, sorted(cluster.nodes), asked

    return play


async def test_pages_events_bookmarks_and_very_long_lines(play):
    long_line = at(6, "c", annotations={"note": "x" * 3_000_000})
    bookmark = {"metadata": {"resourceVersion": "9"}}
    stream = events(("ADDED", long_line), ("DELETED", at(7, "a")), ("NOVEL", {}), ("BOOKMARK", bookmark))
    informer, nodes, asked = await play(page(5, at(1, "a"), more="next"), page(5, at(2, "b")), stream)
    assert (nodes, asked, informer.failures) == (["b", "c"], ["list", "list next", "watch 5", "watch 9"], 0)


@pytest.mark.parametrize("expiry", [410, events(("ERROR", {"code": 410, "reason": "Expired"})), "not json\n"])
async def test_a_relist_forgets_what_went_in_the_meantime(play, expiry):
    _, nodes, asked = await play(page(5, at(1, "a"), at(2, "b")), expiry, page(8, at(2, "b")))
    assert (nodes, asked) == (["b"], ["list", "watch 5", "list", "watch 8"])


async def test_a_list_that_expires_between_pages_starts_again(play):
    _, nodes, asked = await play(page(5, at(1, "a"), more="next"), 410, page(8, at(2, "b")))
    assert (nodes, asked) == (["b"], ["list", "list next", "list", "watch 8"])


async def test_refusals_and_cut_lines_resume_without_a_relist(play):
    cut = events(("ADDED", at(6, "b")), ("ADDED", at(7, "c")))[:-20]
    informer, nodes, asked = await play(page(5, at(1, "a")), 429, 403, 500, cut)
    assert (nodes, asked) == (["a", "b"], ["list", *["watch 5"] * 4, "watch 6"])
    assert (informer.failures, informer.store.problem) == (3, "")


async def test_a_silent_connection_is_replaced(play, monkeypatch):
    monkeypatch.setattr(module, "WATCH_SECONDS", 0)
    monkeypatch.setattr(module, "_GRACE_SECONDS", 0.2)
    informer, _, asked = await play(page(5, at(1, "a")), SILENCE)
    assert asked[:3] == ["list", "watch 5", "watch 5"]
    assert "nothing from" in informer.finding().message


async def test_one_unreadable_object_does_not_cost_the_others(play):
    informer, nodes, _ = await play(page(5, at(1, "bad", cpu="lots"), at(2, "odd", taints=5), at(3, "good")))
    assert nodes == ["good"]
    assert informer.store.set_aside["bad"].startswith("bad: ")


async def test_deep_nesting_costs_nothing_in_a_list_or_a_watch(play):
    def nested(text):
        return text.replace('"DEEP"', '{"f:a":' * 1200 + "{}" + "}" * 1200)

    listed, added, deleted = (at(number, name, note="DEEP") for number, name in enumerate("abc"))
    stream = events(("ADDED", added), ("DELETED", deleted))
    informer, nodes, _ = await play(nested(page(5, listed, deleted, at(1, "plain"))), nested(stream))
    assert (nodes, informer.failures, informer.store.set_aside) == (["a", "b", "plain"], 0, {})


async def test_an_object_is_named_and_counted_until_it_is_mended_or_gone(play):
    bad = {name: at(1, name, cpu="lots") for name in ("stays", "mended", "deleted", "missed")}
    bad["deleted"]["metadata"]["creationTimestamp"] = "0000-01-01T00:00:00Z"
    stream = events(("MODIFIED", bad["stays"]), ("MODIFIED", at(6, "mended")), ("DELETED", bad["deleted"]))
    informer, nodes, _ = await play(page(5, *bad.values()), stream, 410, page(9, bad["stays"], at(6, "mended")))
    assert (nodes, list(informer.store.set_aside), informer.failures) == (["mended"], ["stays"], 0)
    assert "stays: 'lots' is not a quantity" in informer.store.set_aside["stays"]


async def test_a_page_that_is_too_large_is_asked_for_again_with_fewer_objects(play, monkeypatch):
    monkeypatch.setattr(paging, "_PAGE_BYTES", 1000)
    a, b, c = (at(1, name) for name in "abc")
    informer, nodes, asked = await play(page(5, a, b, c), page(5, a, more="1"), page(5, b, more="2"), page(5, c))
    assert (nodes, asked[:4], informer.failures) == (["a", "b", "c"], ["list", "list", "list 1", "list 2"], 0)
