"""Who may read the API, with the real API server's identities and the chart's roles."""

import time
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from loadaware.base.kube.client import KubeApi
from loadaware.daemon.web.readers import Readers, replica_headers

POD_IP, ADDRESS = "192.0.2.7", "192.0.2.7:2020"
LEASE = SimpleNamespace(lease_uid="5d1c0a52-7a0e-4b43-9d0c-3f1b6f0e8a11")
RBAC = "rbac.authorization.k8s.io"


def grant(control_plane, account, *rules):
    role = {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": account}}
    control_plane.create(role | {"rules": list(rules)})
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": "default"}]
    reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": account}
    control_plane.create(role | {"kind": "ClusterRoleBinding", "roleRef": reference, "subjects": subjects})


def bearer(control_plane, account):
    token = yaml.safe_load(control_plane.kubeconfig_for(account).read_text())["users"][0]["user"]["token"]
    return {"Authorization": f"Bearer {token}"}


@asynccontextmanager
async def guarded(kubeconfig):
    """Gives a function that calls a route, as if over a socket with the given two ends. No such socket is opened."""
    kube = await KubeApi.connect(kubeconfig)
    readers = Readers(kube, LEASE, ADDRESS)

    async def answer(_):
        return web.Response(text="pods")

    async def call(headers=None, path="/api/v1/pods", ours=POD_IP, theirs="192.0.2.99"):
        ends = {"sockname": (ours, 2020), "peername": (theirs, 40000)}
        request = make_mocked_request("GET", path, headers, transport=mock.Mock(get_extra_info=ends.get))
        try:
            reply = await readers.guard(web.get(path, answer)).handler(request)
        except web.HTTPException as refusal:
            reply = refusal
        return reply.status, reply.text

    with mock.patch.object(kube, "request", wraps=kube.request) as call.requests:
        yield call
    await kube.close()


async def test_only_a_reader_a_replica_or_loopback_learns_of_pods(control_plane, monkeypatch):
    grant(control_plane, "reader", {"nonResourceURLs": ["/loadaware"], "verbs": ["get"]})
    reader, tenant = bearer(control_plane, "reader"), bearer(control_plane, "tenant")
    async with guarded(control_plane.kubeconfig) as call:
        assert [await call(reader) for _ in range(30)] == [(200, "pods")] * 30
        assert call.requests.call_count == 2, "one TokenReview and one SubjectAccessReview"
        # Every identity may get /api/*, so a review of the route's own path would let this one in.
        status, text = await call(tenant)
        assert status == 403 and "system:serviceaccount:default:tenant may not get" in text
        status, text = await call({"Authorization": "Bearer s3cret"})
        assert status == 401 and "s3cret" not in text
        assert (await call())[0] == (await call(theirs="127.0.0.6"))[0] == 401, "a mesh's proxy is no port-forward"

        for ours in ("127.0.0.1", "::1"):
            assert await call(ours=ours) == (200, "pods")
        for path in ("/healthz", "/readyz", "/metrics", "/watcher", "/", "/static/status.js"):
            assert (await call(path=path))[0] == 200

        proof = replica_headers(LEASE, ADDRESS)
        assert await call(proof) == (200, "pods")
        assert LEASE.lease_uid not in str(proof)
        for other in (
            replica_headers(LEASE, "192.0.2.8:2020"),
            replica_headers(SimpleNamespace(lease_uid=""), ADDRESS),
        ):
            assert (await call(other))[0] == 401
        later = time.time() + 600
        monkeypatch.setattr(time, "time", lambda: later)
        assert (await call(proof))[0] == 401


@pytest.mark.parametrize(("callers", "most"), [(1, 5), (50, 20)])
async def test_made_up_tokens_cost_the_api_server_little_and_known_readers_nothing(control_plane, callers, most):
    admin = {"Authorization": f"Bearer {control_plane.token}"}
    async with guarded(control_plane.kubeconfig) as call:
        await call(admin, theirs="192.0.2.200")
        call.requests.reset_mock()
        began = time.monotonic()
        flood = [await call({"Authorization": f"Bearer x{n}"}, theirs=f"192.0.2.{n % callers}") for n in range(200)]
        assert call.requests.call_count <= most * (time.monotonic() - began + 1)
        assert {status for status, _ in flood} <= {401, 429}
        assert await call(admin) == (200, "pods")


async def test_a_daemon_that_cannot_check_lets_nobody_in(control_plane):
    async with guarded(control_plane.kubeconfig_for("no-rights")) as call:
        status, text = await call({"Authorization": f"Bearer {control_plane.token}"})
    assert status == 503 and "HTTP 403 for authentication.k8s.io/v1/tokenreviews" in text
