"""For the commands that ask a running daemon: the calls, and tables for the terminal."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Final, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
import stamina.instrumentation
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from loadaware.base.errors import ConfigError
from loadaware.base.settings import is_base_url
from loadaware.cli.flags import DEFAULT_URL

T = TypeVar("T")

_TIMEOUT_SECONDS: Final = (5, 60)
_UNLIMITED_WIDTH: Final = 10_000


class DaemonError(ConfigError):
    """The daemon gave no answer that we can use. `status` is 0 when there was no reply at all."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _Busy(DaemonError):
    pass


class Client:
    """`shape` is the type to decode a reply into, such as the msgspec Struct that the route encodes."""

    def __init__(self, url: str) -> None:
        url = url.strip()
        self._base = (url if "://" in url else f"http://{url}").rstrip("/")
        if not is_base_url(self._base):
            raise ConfigError(f"--url must be an http or https address with no query, such as {DEFAULT_URL}")
        parts = urlsplit(self._base)
        # Without a password, for messages.
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def get(self, path: str, shape: type[T], **params: str | int | None) -> T:
        return self._call("GET", path, shape, params, None)

    def post(self, path: str, body: object, shape: type[T]) -> T:
        return self._call("POST", path, shape, {}, msgspec.json.encode(body))

    @stamina.retry(on=_Busy, attempts=8, wait_initial=0.25, wait_jitter=0.25, wait_max=2)
    def _call(self, method: str, path: str, shape: type[T], params: dict[str, Any], body: bytes | None) -> T:
        try:
            with requests.Session() as session:
                # The daemon is on loopback or inside the cluster, where a proxy from the environment cannot reach it.
                session.trust_env = False
                headers = {"Content-Type": "application/json"} if body else {}
                if token := os.environ.get("LOADAWARE_TOKEN", "").strip():
                    headers["Authorization"] = f"Bearer {token}"
                reply = session.request(
                    method, self._base + path, params=params, data=body, headers=headers, timeout=_TIMEOUT_SECONDS
                )
        except requests.Timeout:
            raise DaemonError(f"the daemon at {self.url} did not answer in time") from None
        except requests.exceptions.SSLError:
            raise DaemonError(f"TLS with {self.url} failed; the daemon's own port speaks plain http") from None
        except requests.RequestException:
            raise DaemonError(
                f"no daemon answers at {self.url}. Start `loadaware serve` or `loadaware demo`, "
                "use `kubectl loadaware` for a cluster, or pass --url"
            ) from None
        if not reply.ok:
            text = printable(" ".join(reply.text[:1000].split()))
            if not reply.headers.get("Content-Type", "").startswith("text/plain") or text.startswith("404:"):
                text = f"{self.url}{path} answered {reply.status_code} {printable(reply.reason)}; is that loadaware?"
            raise (_Busy if reply.status_code == 429 else DaemonError)(text, reply.status_code)
        try:
            return msgspec.json.decode(reply.content, type=shape)
        except ValueError as error:
            raise DaemonError(
                f"{self.url}{path} did not answer as loadaware does: {error}", reply.status_code
            ) from None


def printable(text: str) -> str:
    """Control characters, which could drive the terminal, become escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def styled(text: str, style: str = "") -> Text:
    """A cell or line with a colour. The text is never read as markup."""
    return Text(printable(text), style)


def say(*parts: str | Text) -> None:
    """One line."""
    # rich would end the process on a closed pipe, from inside whichever task was printing.
    console = Console()
    with console.capture() as captured:
        console.print(Text.assemble(*map(_cell, parts)), soft_wrap=True)
    print(captured.get(), end="", flush=True)


def print_json(reply: object) -> None:
    sys.stdout.write(msgspec.json.format(msgspec.json.encode(reply)).decode() + "\n")
    sys.stdout.flush()


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As kubectl does: one line a row, nothing cut. A header that starts with ">" aligns right. None shows as "-"."""
    columns = [
        Column(styled(header.removeprefix(">")), justify="right" if header.startswith(">") else "left", no_wrap=True)
        for header in headers
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(width=_UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    sys.stdout.flush()


def percent(share: float | None) -> str:
    return "-" if share is None else f"{round(share * 100)}%"


def mebibytes(amount: float) -> str:
    return f"{amount / 2**20:,.0f} MiB"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return (
        f"{seconds:.0f}s" if seconds < 120 else f"{seconds / 60:.0f}m" if seconds < 7200 else f"{seconds / 3600:.0f}h"
    )


def _cell(value: object) -> Text:
    return value if isinstance(value, Text) else styled("-" if value is None else str(value))


stamina.instrumentation.set_on_retry_hooks([])
