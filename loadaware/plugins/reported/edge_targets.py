"""Polls the endpoints at which edge nodes report their own load and forecast."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Annotated, Final

import aiohttp
import msgspec
import numpy as np

_LARGEST_REPLY: Final = 2**16
_NOT_POLLED: Final = "not polled yet"
# A forecast may overshoot a little. Anything further out is in another unit, or broken.
_Share = Annotated[float, msgspec.Meta(ge=-0.5, le=1.5)]


class _Load(msgspec.Struct):
    current: _Share
    future: _Share


class _Reply(msgspec.Struct):
    cpu: _Load
    mem: _Load


class EdgeTargets:
    """Arrays follow the order of `urls`, and end with one entry for nodes that have no target."""

    def __init__(self, urls: Mapping[str, str], clock: Callable[[], float]) -> None:
        self._urls = urls
        self._clock = clock
        # By target, by CPU and memory, then current and future.
        self.load = np.zeros((len(urls) + 1, 2, 2))
        self.read_at = np.full(len(urls) + 1, -np.inf)
        # Why the last poll failed, if it did.
        self.problems = [_NOT_POLLED] * len(urls) + ["no target"]

    def silent(self, stale_after: float) -> dict[str, str]:
        """The nodes whose polls fail and whose last report is too old, each with the reason."""
        old = (np.abs(self._clock() - self.read_at) > stale_after).tolist()
        rows = zip(self._urls, self.problems, old, strict=False)
        return {node: problem for node, problem, is_old in rows if is_old and problem not in ("", _NOT_POLLED)}

    def record(self, position: int, body: bytes) -> None:
        reply = msgspec.json.decode(body, type=_Reply)
        self.load[position] = np.clip([(load.current, load.future) for load in (reply.cpu, reply.mem)], 0, 1)
        self.read_at[position] = self._clock()

    async def run(self, interval: float, timeout: float) -> None:
        """Each target has a task and a connection of its own, so that dead ones cannot delay the others."""
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        async with aiohttp.ClientSession(connector=connector) as session, asyncio.TaskGroup() as tasks:
            for position, url in enumerate(self._urls.values()):
                tasks.create_task(self._follow(session, position, url, interval, timeout))
                # Spreads the polls over the interval, unless they are few.
                await asyncio.sleep(min(interval / len(self._urls), 0.01))

    async def poll_once(self, timeout: float) -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            polls = (self._poll(session, position, url, timeout) for position, url in enumerate(self._urls.values()))
            self.problems[:-1] = await asyncio.gather(*polls)

    async def _follow(
        self, session: aiohttp.ClientSession, position: int, url: str, interval: float, timeout: float
    ) -> None:
        while True:
            self.problems[position] = await self._poll(session, position, url, timeout)
            await asyncio.sleep(interval)

    async def _poll(self, session: aiohttp.ClientSession, position: int, url: str, timeout: float) -> str:
        """What went wrong, if anything."""
        try:
            async with asyncio.timeout(timeout), session.get(url, allow_redirects=False) as response:
                if response.status != 200:
                    return f"HTTP {response.status}"
                body = b""
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _LARGEST_REPLY:
                        return f"the reply is larger than {_LARGEST_REPLY // 1024} KiB"
            self.record(position, body)
        except TimeoutError:
            return f"no reply within {timeout:g}s"
        except (aiohttp.ClientError, OSError) as error:
            return f"no reply ({type(error).__name__})"
        except (ValueError, RecursionError) as error:
            return f"unusable reply: {error}"
        return ""
