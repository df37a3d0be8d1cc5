"""HTTP access to a metrics source: credentials, TLS, limits, and errors that name their fix."""

import asyncio
import base64
import io
import re
import ssl
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec
import requests
import urllib3
from pydantic import SecretStr

from loadaware.base.clock import http_date
from loadaware.base.proxy import is_local
from watcher.providers.base import Answer, Provider, Reading, Request, SourceError, too_slow
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU, MEMORY

T = TypeVar("T")

_TRANSIENT: Final = frozenset({408, 429, 499, 500, 502, 503, 504})
_LONGEST_WAIT: Final = 3600.0
_ERROR_BYTES: Final = 2**14
_AUTH_FIX: Final = (
    "Check metricProvider's token, tokenFile, basicAuth and headers. Google's, Amazon's and Azure's managed "
    "Prometheus need the vendor's proxy as a sidecar, with a role that may query: see docs/metrics-sources.md."
)


def too_large(how: str) -> SourceError:
    fix = "Make the query give one series for each node, or raise metricProvider.maxReplyBytes."
    return SourceError(f"the reply {how}", check="query", fix=fix)


def _read_secret(value: SecretStr | None, path: Path | None, *, ascii_only: bool) -> str | None:
    if path is None:
        return value.get_secret_value() if value else None
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        problem = error.strerror
    except UnicodeError:
        problem = "it is not UTF-8 text"
    else:
        if text and text.isprintable() and (text.isascii() or not ascii_only):
            return text
        problem = f"it must hold exactly one line of printable {'ASCII' if ascii_only else 'text'}"
    raise SourceError(
        f"cannot use {path}: {problem}", check="auth", fix=f"Put the secret, and nothing else, in {path}."
    )


class SourceHttp(requests.Session):
    """Applies our settings to every request, whichever library makes it."""

    def __init__(
        self,
        settings: ProviderSettings,
        default_address: str = "",
        *,
        token_header: str = "Authorization",
        app_key_header: str | None = None,
        auth_fix: str = _AUTH_FIX,
    ) -> None:
        super().__init__()
        self.address = settings.address or default_address
        # The server's clock, from the Date header of the reply that `fetch` returned last.
        self.date: float | None = None
        self._settings = settings
        self._token_header = token_header
        self._app_key_header = app_key_header
        self._auth_fix = auth_fix
        self.headers["User-Agent"] = "loadaware"
        self.hooks["response"].append(self._receive)
        self._secrets: set[str] = set()
        if settings.insecure_skip_verify:
            # The user asked for it; a warning on every request would drown the log.
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    async def fetch(self, path: str, params: Mapping[str, str | int] | None = None, *, json: object = None) -> bytes:
        """GET the path, or POST `json` to it."""

        def send(timeout: float) -> tuple[bytes, float | None]:
            method = "GET" if json is None else "POST"
            response = self.request(method, self.address + path, params=params, json=json, timeout=timeout)
            return response.content, http_date(response.headers.get("Date", ""))

        body, self.date = await self.call(send)
        return body

    async def call(self, send: Callable[[float], T], timeout: float | None = None) -> T:
        """Run a blocking request on this session, off the event loop. `send` is given the timeout."""
        seconds = timeout or self._settings.timeout
        outcome: Future[T] = Future()

        def work() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(send(seconds))
                except Exception as error:
                    outcome.set_exception(self._explain(error, seconds))

        # Not a pool's thread, which would hold up the process's exit for as long as a server hangs.
        threading.Thread(target=work, name="metrics-request", daemon=True).start()
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.wrap_future(outcome)
        except TimeoutError:
            raise too_slow(seconds) from None

    def request(self, method: Any, url: Any, *_: Any, **options: Any) -> requests.Response:
        settings, tls = self._settings, self._settings.tls
        params = {**(options.get("params") or {}), **settings.params}
        # Proxies commonly refuse a URL past 8 KiB.
        as_form = len(str(params.get("query", ""))) > 2000 and "/api/v1/query" in url
        credentials = self._credentials()

        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers.update(credentials)
            return request

        return super().request(
            "POST" if as_form else method,
            url,
            params=None if as_form else params,
            data=params if as_form else None,
            json=options.get("json"),
            auth=sign,
            verify=False if settings.insecure_skip_verify else str(tls.ca_file) if tls.ca_file else True,
            cert=(str(tls.cert_file), str(tls.key_file or tls.cert_file)) if tls.cert_file else None,
            timeout=options["timeout"],
            # A sidecar is reached directly, whatever the environment says.
            proxies=dict.fromkeys(("http", "https", "all"), "") if is_local(url) else None,
            stream=True,
            # A redirect would carry our token headers to another host.
            allow_redirects=False,
        )

    def _credentials(self) -> dict[str, str]:
        settings = self._settings
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        # A server may echo `Bearer abc` whole, or the token alone.
        secrets = {part for value in headers.values() for part in (value, value.rpartition(" ")[2])}
        if basic := settings.basic_auth:
            password = _read_secret(basic.password, basic.password_file, ascii_only=False) or ""
            encoded = base64.b64encode(f"{basic.username}:{password}".encode()).decode()
            headers["Authorization"] = f"Basic {encoded}"
            secrets |= {password, encoded}
        for header, value, path in (
            (self._token_header, settings.token, settings.token_file),
            (self._app_key_header, settings.app_key, settings.app_key_file),
        ):
            if header and (secret := _read_secret(value, path, ascii_only=True)):
                headers[header] = f"Bearer {secret}" if header == "Authorization" else secret
                secrets.add(secret)
        self._secrets = secrets - {""}
        return headers

    def redact(self, text: str) -> str:
        """One short, printable line of a server's words, less any secret that it echoes."""
        # Cut first, so that a huge text costs nothing, but with room for a secret that starts in the part shown.
        text = text[: _ERROR_BYTES + max(map(len, self._secrets), default=0)]
        for secret in sorted(self._secrets, key=len, reverse=True):
            # A short value, such as a tenant's number, is also part of many innocent words.
            pattern = re.escape(secret) if len(secret) > 5 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            text = re.sub(pattern, "***", text)
        return "".join(filter(str.isprintable, " ".join(text[:2000].split())))[:300]

    def _receive(self, response: requests.Response, **sent: Any) -> None:
        """Buffer the body within our limits of size and time."""
        timeout = sent["timeout"]
        deadline = time.monotonic() + timeout - response.elapsed.total_seconds()
        limit = self._settings.max_reply_bytes if response.status_code == 200 else _ERROR_BYTES
        chunks, size = [], 0
        with response:
            # read1 returns whatever has come, so a server that drips bytes cannot outlast the deadline.
            while size <= limit and (chunk := response.raw.read1(2**18, decode_content=True)):
                chunks.append(chunk)
                size += len(chunk)
                if time.monotonic() > deadline:
                    raise too_slow(timeout)
        if response.status_code != 200:
            raise self._refusal(response, b"".join(chunks))
        if size > limit:
            raise too_large(f"is larger than {limit} bytes")
        response.raw = io.BytesIO(b"".join(chunks))

    def _refusal(self, response: requests.Response, body: bytes) -> SourceError:
        status, text = response.status_code, body.decode(errors="replace")
        with suppress(msgspec.DecodeError, RecursionError):
            fields = msgspec.json.decode(text, type=dict[str, Any])
            said = fields.get("error") or fields.get("message") or fields.get("errors") or text
            # Google and Azure nest their message.
            text = str(said.get("message", said) if isinstance(said, dict) else said)
        check, fix = "source", ""
        if status in (401, 403):
            check, fix = "auth", self._auth_fix
        elif status in (400, 422):
            check, fix = "query", "Correct the query in metricProvider.queries or metricProvider.signals."
        elif status == 429:
            fix = "Raise --poll-interval, or the source's rate limit."
        elif status == 404:
            fix = "Check the path in metricProvider.address: Mimir and clustered VictoriaMetrics need a prefix."
        elif response.is_redirect:
            text = f"redirects to {response.headers['Location'].partition('?')[0]}"
            fix = "Set metricProvider.address to the final URL. A redirect to a login page means credentials are due."
        wait = response.headers.get("Retry-After", "")
        if status == 429 and not wait:
            wait = response.headers.get("X-RateLimit-Reset", "")
        return SourceError(
            f"HTTP {status}: {self.redact(text) or self.redact(response.reason or '')}",
            check=check,
            fix=fix,
            status=status,
            transient=status in _TRANSIENT,
            retry_after=min(float(wait), _LONGEST_WAIT) if wait.isdecimal() else None,
        )

    def _explain(self, error: Exception, timeout: float) -> Exception:
        if not isinstance(error, OSError | urllib3.exceptions.HTTPError):
            return error
        # The outer messages repeat the whole URL, parameters and all.
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        if isinstance(cause, TimeoutError):
            return too_slow(timeout)
        message = f"cannot read from {self.address}: {self.redact(str(cause)) or type(cause).__name__}"
        if isinstance(cause, ssl.SSLCertVerificationError):
            fix = "Set metricProvider.tls.caFile to the server's CA, and use a host name that its certificate lists."
            return SourceError(message, check="auth", fix=fix)
        if isinstance(cause, ssl.SSLError) or type(error) is OSError:
            fix = "Check the files in metricProvider.tls, and whether the server speaks https or plain http."
            return SourceError(message, check="auth", fix=fix)
        return SourceError(message, transient=True)


class QueryProvider(Provider):
    """A source with a query language, which is asked for each signal apart."""

    def __init__(self, settings: ProviderSettings, http: SourceHttp, default_unit: str = "ratio") -> None:
        self.signals = (CPU, MEMORY, *settings.signals)
        self.signal_types = settings.signal_types
        self._settings = settings
        self._http = http
        divisor = 100 if (settings.queries.unit or default_unit) == "percent" else 1
        # The user's own queries by signal, each with what to divide its values by.
        self._own_queries = {name: (signal.query, 1) for name, signal in settings.signals.items()}
        for signal, text in ((CPU, settings.queries.cpu), (MEMORY, settings.queries.memory)):
            if text:
                self._own_queries[signal] = (text, divisor)

    async def read(self, request: Request) -> Reading:
        """The signals are read side by side, so that one that is slow or broken costs the others nothing."""
        answers = await asyncio.gather(*(self._attempt(signal, request) for signal in request.spans))
        answered = any(isinstance(answer, Answer) for answer in answers)
        return Reading(dict(zip(request.spans, answers, strict=True)), self._http.date if answered else None)

    async def close(self) -> None:
        self._http.close()

    @abstractmethod
    async def _read(self, signal: str, request: Request) -> Answer: ...

    async def _attempt(self, signal: str, request: Request) -> Answer | SourceError:
        try:
            async with asyncio.timeout(request.timeout):
                answer = await self._read(signal, request)
        except TimeoutError:
            return too_slow(request.timeout)
        except SourceError as error:
            # Its traceback would keep the reply alive.
            return error.with_traceback(None)
        stated = self._settings.queries.cpu_smoothing
        return replace(answer, smoothing=stated) if stated and signal == CPU else answer
