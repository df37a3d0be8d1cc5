"""The mutating webhook. It admits every pod, and sets `schedulerName` on some.

Other webhooks claim pods for their own schedulers, and most skip a pod that already has one. The API server calls
webhooks in the order of their names, so we may well come first. But it calls a webhook again, after all the others,
if a later one has changed the pod. The chart uses that to let us decide last, with a label that counts the calls:

    1. /steer/last    sets the label to "first"
    2. /steer/again   changes it to "again", which earns the third call; then every other webhook has its turn
    3. /steer/last    takes the label off, and decides

The second call is made only for a pod that has the label, so a hung daemon costs a pod one timeout.
`/steer` decides at once, for a webhook that was registered by hand.

The members of a PodGroup have webhooks of their own, so that a gang starts whole while other pods never wait for us.
The API server refuses new members while no daemon answers these:

    /gang/steer   steers a member of a steered namespace
    /gang/mark    adds the marker resource, without which the second scheduler would not hand us the member's binding
"""

from contextlib import AbstractAsyncContextManager
from ssl import SSLContext
from typing import Final, Literal, get_args

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry

from loadaware.base.http import bad_request_on_error, json_reply, read_body
from loadaware.base.kube.decoding import decode
from loadaware.base.serving import listening
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import pod_record
from loadaware.core.feasibility.check import BIND_MARKER
from loadaware.daemon.labelled import counters
from loadaware.daemon.steering.rules import STEERED_ANNOTATION
from loadaware.daemon.steering.service import Result, Steering

# `doctor` creates a Lease with this label, as a dry run. That it comes back as "answered" proves the whole path.
PROBE_LABEL: Final = "loadaware.io/webhook-probe"
_CALL_LABEL: Final = "loadaware.io/webhook-call"
# Any pod may call this port, and each open connection can make us hold this much. A larger pod is not steered.
_MAX_REVIEW_BYTES: Final = 512 * 1024

_Patch = list[dict[str, object]]


class _Created(wire.Object):
    kind: str = ""
    spec: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict)


class _Request(wire.Wire):
    uid: str
    operation: str = ""
    namespace: str = ""
    object: msgspec.Raw = msgspec.Raw(b"null")


class _Review(wire.Wire):
    request: _Request


class Webhook:
    def __init__(self, steering: Steering, registry: CollectorRegistry) -> None:
        self._steering = steering
        meaning, results = "New pods that the webhook was shown", (*get_args(Result), "unreadable")
        self._reviews = counters(registry, "loadaware_steering_reviews", meaning, "result", results)

    def serving(self, host: str, port: int, tls: SSLContext) -> AbstractAsyncContextManager[int]:
        app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
        paths = ("/steer", "/steer/last", "/steer/again", "/gang/steer", "/gang/mark")
        app.add_routes(web.post(path, self._review) for path in paths)
        return listening(app, host, port, ssl_context=tls, trusted_prefix=None)

    async def _review(self, call: web.Request) -> web.Response:
        # After an error, the API server admits the pod as it is, unless it is a gang's member.
        with self._reviews["unreadable"].count_exceptions(web.HTTPException), bad_request_on_error():
            request = decode(await read_body(call, _MAX_REVIEW_BYTES), _Review).request
            patch = self._patch(call.path, request)
        change = {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)} if patch else {}
        response = {"uid": request.uid, "allowed": True, **change}
        return json_reply({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})

    def _patch(self, route: str, request: _Request) -> _Patch:
        created = decode(request.object, _Created) if request.operation == "CREATE" else _Created()
        metadata, labels = created.metadata, created.metadata.labels or {}
        if created.kind != "Pod":
            return _set(metadata, "labels", PROBE_LABEL, "answered") if PROBE_LABEL in labels else []
        if route == "/steer/again":
            return _set(metadata, "labels", _CALL_LABEL, "again")
        if route == "/steer/last" and labels.get(_CALL_LABEL) != "again":
            return _set(metadata, "labels", _CALL_LABEL, "first")

        pod = decode(request.object, wire.PodObject)
        pod.metadata.namespace = request.namespace
        if route == "/gang/mark":
            return _mark(pod.spec.containers) if self._steering.has_coscheduling(pod.spec.scheduler_name) else []
        if route == "/gang/steer":
            return self._steer(metadata) if self._steering.steers_gang_member(pod_record(pod)) else []
        result = self._steering.decide(pod_record(pod), created.spec.keys())
        self._reviews[result].inc()
        patch: _Patch = [{"op": "remove", "path": _pointer("labels", _CALL_LABEL)}] if _CALL_LABEL in labels else []
        return patch + self._steer(metadata) if result == "steered" else patch

    def _steer(self, metadata: wire.Metadata) -> _Patch:
        name: _Patch = [{"op": "add", "path": "/spec/schedulerName", "value": self._steering.steer_to}]
        return name + _set(metadata, "annotations", STEERED_ANNOTATION, "true")


def _mark(containers: list[wire.Container] | None) -> _Patch:
    if not containers:
        return []
    limits = (containers[0].resources and containers[0].resources.limits) or {}
    return [{"op": "add", "path": "/spec/containers/0/resources/limits", "value": limits | {BIND_MARKER: "0"}}]


def _set(metadata: wire.Metadata, field: Literal["labels", "annotations"], key: str, value: str) -> _Patch:
    """A JSON patch cannot add a key to a map that is absent."""
    if getattr(metadata, field):
        return [{"op": "add", "path": _pointer(field, key), "value": value}]
    return [{"op": "add", "path": f"/metadata/{field}", "value": {key: value}}]


def _pointer(field: str, key: str) -> str:
    return f"/metadata/{field}/{key.replace('/', '~1')}"
