"""Who may read the API, which tells of every tenant's pods: their names, their use and where they went.

A caller needs a Kubernetes identity that may `get` the non-resource URL `/loadaware`. The routes' own paths would not
do, since Kubernetes lets every identity read `/api/*`.
"""

import hashlib
import hmac
import time
from ipaddress import ip_address
from typing import Any, Final

import msgspec
from aiohttp import web
from cachetools import TTLCache

from loadaware.base.http import too_many_requests
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode_reply
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.lease import Leadership

_PROTECTED: Final = "/api/"
_RIGHT: Final = {"verb": "get", "path": "/loadaware"}
REPLICA_HEADER: Final = "X-Loadaware-Replica"
# How far two replicas' clocks may differ.
_PROOF_SECONDS: Final = 300
# A revoked right, and a new one, take effect within these many seconds.
_ALLOWED_SECONDS: Final = 60
_REFUSED_SECONDS: Final = 10
_MOST_CACHED: Final = 1024
# Anyone can make us ask the API server about a made-up token. The lower limit keeps one caller from using up the other.
_REVIEWS_PER_SECOND: Final = 20
_REVIEWS_PER_SECOND_AND_CALLER: Final = 5
_HOW: Final = "Use `kubectl loadaware`, or send the bearer token of an identity that has the chart's reader role"


class _Status(msgspec.Struct):
    """Of a TokenReview or a SubjectAccessReview."""

    authenticated: bool = False
    user: dict[str, Any] = {}
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Status = msgspec.field(default_factory=_Status)


def replica_headers(leadership: Leadership, address: str) -> dict[str, str]:
    """Proves to the replica at HOST:PORT that we are one too: we can read the Lease.

    Our own token is never sent, since a dead replica's address may have gone to a tenant's pod. The proof is good for
    that address alone.
    """
    return {REPLICA_HEADER: _proof(leadership.lease_uid, address, int(time.time()))}


def _proof(secret: str, address: str, moment: int) -> str:
    return f"{moment}.{hmac.new(secret.encode(), f'{address} {moment}'.encode(), 'sha256').hexdigest()}"


def _arrived_on_loopback(request: web.Request) -> bool:
    """Our own end of the socket decides. A mesh's proxy calls from loopback, but to the pod's address."""
    ours = request.get_extra_info("sockname")
    return bool(ours) and ip_address(ours[0]).is_loopback


class Readers:
    def __init__(self, kube: KubeApi, leadership: Leadership, own_address: str | None) -> None:
        self._kube, self._leadership, self._own_address = kube, leadership, own_address
        # By the token's hash. The two are apart, so that made-up tokens cannot push out good ones.
        self._allowed: TTLCache[bytes, bool] = TTLCache(_MOST_CACHED, _ALLOWED_SECONDS)
        # Who was refused; "" for a token that is not valid.
        self._refused: TTLCache[bytes, str] = TTLCache(_MOST_CACHED, _REFUSED_SECONDS)
        # The caller of each review of the last second.
        self._recent: TTLCache[object, str | None] = TTLCache(_REVIEWS_PER_SECOND, 1)

    def guard(self, route: web.RouteDef) -> web.RouteDef:
        """Probes, `/metrics`, `/watcher` and the page's own files stay open."""

        async def handle(request: web.Request) -> web.StreamResponse:
            if not (_arrived_on_loopback(request) or self._is_replica(request)):
                await self._admit(request)
            return await route.handler(request)

        return web.route(route.method, route.path, handle) if route.path.startswith(_PROTECTED) else route

    def _is_replica(self, request: web.Request) -> bool:
        given, secret = request.headers.get(REPLICA_HEADER, ""), self._leadership.lease_uid
        moment = given.partition(".")[0][:20]
        if not (secret and self._own_address and given.isascii() and moment.isdecimal()):
            return False
        expected = _proof(secret, self._own_address, int(moment))
        return abs(time.time() - int(moment)) < _PROOF_SECONDS and hmac.compare_digest(given, expected)

    async def _admit(self, request: web.Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()) or not token.isascii():
            raise _unauthorized("this route needs a Kubernetes identity")
        key = hashlib.sha256(token.encode()).digest()
        if key in self._allowed:
            return
        if (user := self._refused.get(key)) is None:
            self._take_turn(request.remote)
            user, allowed = await self._review(token)
            if allowed:
                self._allowed[key] = True
                return
            self._refused[key] = user
        if not user:
            raise _unauthorized("the API server does not accept this token")
        raise web.HTTPForbidden(text=f"{user} may not get the non-resource URL {_RIGHT['path']}. {_HOW}\n")

    def _take_turn(self, caller: str | None) -> None:
        callers = list(self._recent.values())
        if len(callers) >= _REVIEWS_PER_SECOND or callers.count(caller) >= _REVIEWS_PER_SECOND_AND_CALLER:
            raise too_many_requests()
        self._recent[object()] = caller

    async def _review(self, token: str) -> tuple[str, bool]:
        """Whose token it is, if anybody's, and whether they may read."""
        identity = await self._ask("authentication.k8s.io/v1/tokenreviews", {"token": token})
        if not identity.authenticated:
            return "", False
        name = identity.user.pop("username")
        asked = {**identity.user, "user": name, "nonResourceAttributes": _RIGHT}
        return name, (await self._ask("authorization.k8s.io/v1/subjectaccessreviews", asked)).allowed

    async def _ask(self, path: str, spec: dict[str, Any]) -> _Status:
        try:
            reply = await self._kube.request("POST", f"/apis/{path}", body={"spec": spec})
            return decode_reply(reply, _Review, "a review").status
        except KubeError as error:
            # The error's own text is not for a caller whom we do not know yet.
            cause = f"HTTP {error.status}" if error.status else "no reply"
            text = f"cannot check who is asking ({cause} for {path}); `kubectl loadaware doctor` says why\n"
            raise web.HTTPServiceUnavailable(text=text) from None


def _unauthorized(cause: str) -> web.HTTPUnauthorized:
    return web.HTTPUnauthorized(text=f"{cause}. {_HOW}\n", headers={"WWW-Authenticate": "Bearer"})
