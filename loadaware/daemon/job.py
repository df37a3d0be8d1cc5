"""What the daemon asks of each of its jobs."""

from collections.abc import Iterable

from aiohttp import web

from loadaware.base.findings import Finding


class Job:
    """It is handed what it needs, and declares its metrics when it is built."""

    def routes(self) -> Iterable[web.RouteDef]:
        """Served on `--listen`, and must change nothing."""
        return ()

    def extender_routes(self) -> Iterable[web.RouteDef]:
        """Served only where the scheduler alone can reach them."""
        return ()

    def findings(self) -> Iterable[Finding]:
        """How things stand now. It is asked often, so it must be cheap. `Problems` logs the faults; a job does not."""
        return ()

    async def run(self) -> None:
        """If overridden, it must run until it is cancelled: the daemon stops when a job does."""
