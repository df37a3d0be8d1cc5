"""A small raw client of the Kubernetes API. Callers decode the bytes into slim records of their own."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Final, Self

import aiohttp
import msgspec

from loadaware.base.clock import http_date
from loadaware.base.kube.access import RELOAD_SECONDS, Access, read_access
from loadaware.base.kube.errors import KubeError, Status

Params = Mapping[str, str | int | float]

_CONNECT_SECONDS: Final = 10.0


class KubeApi:
    def __init__(self, kubeconfig: Path | None, access: Access) -> None:
        self._kubeconfig = kubeconfig
        self._access = access
        self._reload_at = time.monotonic() + access.lasts
        self._reloading = asyncio.Lock()
        self._session = aiohttp.ClientSession(headers={"User-Agent": "loadaware"}, read_bufsize=2**18)
        self.namespace = access.namespace
        self.server = access.server

    @classmethod
    async def connect(cls, kubeconfig: Path | None) -> Self:
        """Load the given file, else the pod's service account, else $KUBECONFIG or ~/.kube/config. Sends nothing."""
        return cls(kubeconfig, await read_access(kubeconfig))

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Params | None = None,
        body: object = None,
        content_type: str = "application/json",
        timeout: float = 30,
    ) -> bytes:
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        limits = aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_SECONDS)
        async with self._open(method, path, params, limits, data, content_type) as response:
            return await response.read()

    async def get_dated(self, path: str, *, timeout: float, max_bytes: int) -> tuple[bytes, float | None]:
        """A body of bounded size, and the server's clock from its Date header."""
        async with self._open("GET", path, None, aiohttp.ClientTimeout(total=timeout)) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > max_bytes:
                    raise KubeError(f"the reply is larger than {max_bytes} bytes", status=response.status)
            return bytes(body), http_date(response.headers.get("Date", ""))

    async def stream(
        self, path: str, params: Params | None, *, silence: float, on_open: Callable[[], None] | None = None
    ) -> AsyncGenerator[bytes]:
        """Chunks as they arrive, not cut at line ends. Wrap in `contextlib.aclosing` to leave early."""
        limits = aiohttp.ClientTimeout(connect=max(silence, _CONNECT_SECONDS), sock_read=silence)
        async with self._open("GET", path, params, limits) as response:
            if on_open:
                on_open()
            async for chunk in response.content.iter_any():
                yield chunk

    async def close(self) -> None:
        await self._session.close()

    async def _reload(self, used: Access) -> bool:
        """Read the credentials again, unless another request just has. Say whether they differ from those `used`."""
        async with self._reloading:
            if self._access is used:
                self._reload_at = time.monotonic() + RELOAD_SECONDS
                # A file caught half-written, or a plugin that fails once, must not cost us credentials that still work.
                with suppress(KubeError):
                    access = await read_access(self._kubeconfig, used)
                    # If someone switches the file's context, the new cluster's credentials are not ours to send here.
                    if access.server == self.server:
                        self._access, self._reload_at = access, time.monotonic() + access.lasts
        return self._access != used

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        params: Params | None,
        limits: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = "",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async def send() -> aiohttp.ClientResponse:
            access = self._access
            headers = {"Accept": "application/json"}
            if access.authorization:
                headers["Authorization"] = access.authorization
            if data is not None:
                headers["Content-Type"] = content_type
            return await self._session.request(
                method,
                self.server + path,
                params=params,
                data=data,
                headers=headers,
                timeout=limits,
                ssl=access.tls,
                server_hostname=access.server_name,
                proxy=access.proxy,
                allow_redirects=False,
            )

        if time.monotonic() >= self._reload_at:
            await self._reload(self._access)
        try:
            used = self._access
            response = await send()
            if response.status == 401 and await self._reload(used):
                response.close()
                response = await send()
            async with response:
                if response.status >= 300:
                    raise await _refusal(response, self._access.authorization)
                yield response
        except TimeoutError:
            waited = limits.total or limits.sock_read
            raise KubeError(f"{method} {path}: nothing from {self.server} in {waited:g}s", reason="Timeout") from None
        except aiohttp.ClientHttpProxyError as error:
            # Its own text has the proxy's URL, password and all.
            raise KubeError(f"the proxy refuses {self.server} with HTTP {error.status}", reason="Unreachable") from None
        except (aiohttp.ClientError, OSError) as error:
            cause = error.__cause__ if isinstance(error, aiohttp.ClientConnectorError) and error.__cause__ else error
            text = " ".join(str(cause).split()) or type(cause).__name__
            raise KubeError(f"{method} {self.server}{path}: {text}", reason="Unreachable") from None


async def _refusal(response: aiohttp.ClientResponse, authorization: str | None) -> KubeError:
    body = await response.read()
    if authorization and response.status == 401:
        # A proxy in front of the API server may echo the token that it refuses.
        body = body.replace(authorization.rpartition(" ")[2].encode(), b"***")
    try:
        status = msgspec.json.decode(body, type=Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        status = Status(message="".join(filter(str.isprintable, " ".join(body[:300].decode(errors="replace").split()))))
    wait = response.headers.get("Retry-After", "")
    status.code, status.reason = response.status, status.reason or response.reason or ""
    return status.as_error(float(wait) if wait.isdecimal() else None)
