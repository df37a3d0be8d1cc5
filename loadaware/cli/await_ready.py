"""`loadaware await-ready`."""

import asyncio
from contextlib import suppress
from typing import Annotated, Final

import aiohttp
import typer

from loadaware.cli.flags import DEFAULT_URL, Url, duration_option

_PAUSE: Final = 0.25


def command(
    url: Url = DEFAULT_URL,
    timeout: Annotated[float, duration_option("--timeout", "Default: 60s.")] = 60,
) -> None:
    """Wait until the daemon is ready or the time is up. Succeeds either way, so that a scheduler can start next."""
    ready = asyncio.run(_becomes_ready(f"{url.rstrip('/')}/readyz", timeout))
    typer.echo("The daemon is ready." if ready else f"The daemon is not ready after {timeout:g}s.")


async def _becomes_ready(url: str, timeout: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout), aiohttp.ClientSession() as session:
            while True:
                with suppress(aiohttp.ClientError):
                    async with session.get(url) as reply:
                        if reply.ok:
                            return True
                await asyncio.sleep(_PAUSE)
    return False
