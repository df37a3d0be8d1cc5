"""The outcome of one check, as `doctor` prints it and the daemon logs and exports it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

# These become values of a metric label, so the set is fixed.
CHECKS: Final = ("source", "auth", "query", "units", "scrape-interval", "sample-age", "clock", "join")
_EXAMPLES: Final = 5


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    message: str
    fix: str = ""
    # Tells apart the faults that one check can have at once, such as "cpu" and "memory" for `query`.
    subject: str = ""

    @property
    def is_note(self) -> bool:
        """Nothing is wrong, but there is something to do."""
        return self.ok and bool(self.fix)


def listing(names: Sequence[str]) -> str:
    """A few of the names. They come from outside, so they are cut short and kept printable."""
    shown = ", ".join("".join(filter(str.isprintable, name[:200])) for name in names[:_EXAMPLES])
    return shown + (f" and {len(names) - _EXAMPLES} more" if len(names) > _EXAMPLES else "")
