import base64
import json
from types import SimpleNamespace

import aiohttp
from prometheus_client import CollectorRegistry

from loadaware.daemon.steering.webhook import Webhook
from tests.support.objects import pod

STEERED = [
    {"op": "add", "path": "/spec/schedulerName", "value": "ours"},
    {"op": "add", "path": "/metadata/annotations", "value": {"loadaware.io/steered": "true"}},
]
CALL, CALL_PATH = "loadaware.io/webhook-call", "/metadata/labels/loadaware.io~1webhook-call"


def review(manifest, **request):
    return json.dumps(
        {"request": {"uid": "u", "operation": "CREATE", "namespace": "shop", "object": manifest} | request}
    )


async def ask(body, route="/steer", *, result="steered"):
    """The patch, or the HTTP status, and what was counted."""
    registry = CollectorRegistry()
    steering = SimpleNamespace(
        steer_to="ours",
        decide=lambda pod, fields: result,
        steers_gang_member=lambda pod: pod.name == "member",
        has_coscheduling=lambda scheduler: scheduler == "ours",
    )
    webhook = Webhook(steering, registry)
    async with (
        webhook.serving("127.0.0.1", 0, None) as port,
        aiohttp.ClientSession() as session,
        session.post(f"http://127.0.0.1:{port}{route}", data=body) as reply,
    ):
        response = (await reply.json())["response"] if reply.ok else None
    samples = [sample for family in registry.collect() for sample in family.samples if sample.name.endswith("total")]
    counted = "".join(sample.labels["result"] for sample in samples if sample.value)
    if response is None:
        return reply.status, counted
    assert (response["uid"], response["allowed"]) == ("u", True)
    return json.loads(base64.b64decode(response["patch"])) if "patch" in response else None, counted


async def test_only_a_new_pod_that_is_to_be_steered_is_changed():
    assert await ask(review(pod("p"))) == (STEERED, "steered")
    assert await ask(review(pod("p")), result="scheduler_down") == (None, "scheduler_down")
    assert await ask(review(pod("p"), operation="UPDATE")) == (None, "")


async def test_the_third_call_decides_and_takes_our_label_off():
    first = [{"op": "add", "path": "/metadata/labels", "value": {CALL: "first"}}]
    assert await ask(review(pod("p")), "/steer/last") == (first, "")
    again = [{"op": "add", "path": CALL_PATH, "value": "again"}]
    assert await ask(review(pod("p", labels={CALL: "first"})), "/steer/again") == (again, "")
    third, removal = review(pod("p", labels={CALL: "again"})), {"op": "remove", "path": CALL_PATH}
    assert await ask(third, "/steer/last") == ([removal, *STEERED], "steered")
    assert await ask(third, "/steer/last", result="exempt") == ([removal], "exempt")


async def test_a_gangs_member_is_steered_and_then_marked_if_its_scheduler_is_ours():
    assert await ask(review(pod("member")), "/gang/steer", result="scheduler_down") == (STEERED, "")
    assert await ask(review(pod("other")), "/gang/steer") == (None, "")
    [marking], _ = await ask(review(pod("member", scheduler="ours", limits={"cpu": "1"})), "/gang/mark")
    assert marking["path"] == "/spec/containers/0/resources/limits"
    assert marking["value"] == {"cpu": "1", "loadaware.io/bind": "0"}
    assert await ask(review(pod("member")), "/gang/mark") == (None, "")


async def test_a_deeply_nested_pod_is_steered_and_nonsense_is_refused():
    nested = review(pod("p") | {"extra": "HERE"}).replace('"HERE"', '{"f":' * 5000 + "{}" + "}" * 5000)
    assert await ask(nested) == (STEERED, "steered")
    for body in ("", "{}", b"\xff", review({"spec": []}), review(None), review(pod("p", cpu="lots"))):
        assert await ask(body) == (400, "unreadable")
    assert await ask(review(pod("p", annotations={"large": "x" * 2**19}))) == (413, "unreadable")
