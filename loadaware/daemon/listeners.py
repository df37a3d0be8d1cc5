"""Where the daemon's routes are served. The extender's change state, so only the scheduler may reach them."""

import ssl
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Final

from aiohttp import web

from loadaware.base.errors import ConfigError
from loadaware.base.http import limited
from loadaware.base.proxy import is_loopback_host
from loadaware.base.serving import listening, parse_address
from loadaware.config.model import Configuration, ExtenderTls
from loadaware.daemon.web.readers import Readers

_EXTENDER: Final = "/extender/"
_UNLIMITED: Final = (_EXTENDER, "/healthz", "/readyz")


@dataclass(frozen=True)
class Listener:
    host: str
    port: int
    tls: ExtenderTls | None
    public_routes: bool
    extender_routes: bool

    @property
    def is_loopback(self) -> bool:
        return is_loopback_host(self.host)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"


def plan_listeners(settings: Configuration) -> list[Listener]:
    host, port = parse_address(settings.listen, "listen")
    steers = is_loopback_host(host) and not settings.observe.enabled
    listeners = [Listener(host, port, None, public_routes=True, extender_routes=steers)]
    extender = settings.extender
    if extender.listen:
        host, port = parse_address(extender.listen, "extender.listen")
        if not is_loopback_host(host) and extender.tls is None:
            raise ConfigError(
                f"extender.listen: {extender.listen} is not loopback, so it must demand a client certificate: "
                "set extender.tls (certFile, keyFile, clientCaFile)"
            )
        listeners.append(Listener(host, port, extender.tls, public_routes=False, extender_routes=True))
    elif extender.tls:
        raise ConfigError("extender.tls needs extender.listen (--extender-listen)")
    webhook_address(settings)
    return listeners


def serves_extender(settings: Configuration) -> bool:
    return any(listener.extender_routes for listener in plan_listeners(settings))


def webhook_address(settings: Configuration) -> tuple[str, int] | None:
    if not settings.webhook.listen:
        return None
    if not settings.second_scheduler.lease_name:
        raise ConfigError(
            "webhook.listen needs secondScheduler.leaseName (--scheduler-lease-name), to know that the scheduler runs"
        )
    return parse_address(settings.webhook.listen, "webhook.listen")


def serve_routes(
    listener: Listener,
    routes: Iterable[web.RouteDef],
    readers: Readers | None,
    max_request_bytes: int,
    tls: ssl.SSLContext | None,
) -> AbstractAsyncContextManager[int]:
    app = web.Application(client_max_size=max_request_bytes)
    routes = [route if route.path.startswith(_UNLIMITED) else limited(route) for route in routes]
    # The guard comes first, so that callers who are refused take no reader's place.
    app.add_routes(map(readers.guard, routes) if readers else routes)
    return listening(
        app,
        listener.host,
        listener.port,
        ssl_context=tls,
        trusted_prefix=_EXTENDER if listener.extender_routes else None,
    )
