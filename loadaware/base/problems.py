"""The one tracker of faults.

Each part of the daemon only says how things stand now, as findings. The tracker remembers how they stood before, so it
alone logs that a fault has begun or ended. `doctor`, the status page and the metric all read their findings from it.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import Final

from loadaware.base.findings import Finding

log = logging.getLogger(__name__)

# A fault that is over sooner may miss the log. Counters such as loadaware_watch_failures_total still show it.
_LOOK_SECONDS: Final = 0.5


class Problems:
    def __init__(self, observe: Callable[[], Iterable[Finding]]) -> None:
        self._observe = observe
        # By check and subject. The message is no part of the key, since its counts and ages change all the time.
        self._open: dict[tuple[str, str], Finding] = {}

    def findings(self) -> list[Finding]:
        """Every check as it stands now, passed or failed."""
        findings = list(self._observe())
        before = self._open
        self._open = {(found.check, found.subject): found for found in findings if not found.ok or found.is_note}
        for key, problem in before.items():
            if key not in self._open:
                log.info("no longer so: %s", problem.message.replace("\n", "; "), extra={"check": problem.check})
        for key, problem in self._open.items():
            if key not in before or before[key].ok != problem.ok:
                level = logging.INFO if problem.ok else logging.WARNING
                text = ". ".join(filter(None, (problem.message, problem.fix))).replace("\n", "; ")
                log.log(level, "%s", text, extra={"check": problem.check})
        return findings

    async def run(self) -> None:
        """Keeps the log current while nobody asks for findings."""
        while True:
            self.findings()
            await asyncio.sleep(_LOOK_SECONDS)
