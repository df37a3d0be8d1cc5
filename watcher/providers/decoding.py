"""JSON replies to records, with a fault in them as a SourceError."""

from typing import TypeVar

import msgspec

from watcher.providers.base import SourceError

T = TypeVar("T")


def unexpected(detail: str) -> SourceError:
    return SourceError(f"the reply is not the JSON that this provider expects: {detail[:300]}", transient=True)


def decode(body: bytes | msgspec.Raw, shape: type[T], *, strict: bool = True) -> T:
    """Unless `strict`, a number may be quoted, which is how Java writes NaN."""
    try:
        return msgspec.json.decode(body, type=shape, strict=strict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise unexpected(str(error)) from None
