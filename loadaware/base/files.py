"""The files that commands write. Each is written whole or not at all, so a full disk never costs the one before."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from loadaware.base.errors import ConfigError


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Finds before the work what would go wrong after it."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        if (target := os.path.realpath(path)) in taken:
            raise ConfigError(f"{path} is named twice, and would be overwritten")
        taken.add(target)
        if os.path.isdir(target):
            raise ConfigError(f"cannot write {path}: it is a directory")
        if not _is_stream(path) and not os.access(os.path.dirname(target), os.W_OK):
            raise ConfigError(f"cannot write {path}: no such directory, or no permission")


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once the block has ended well."""
    try:
        with path.open("wb") if _is_stream(path) else _replacement(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as file:
        file.write(text.encode())


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a named pipe, which must be written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _replacement(target: Path) -> Iterator[BinaryIO]:
    # Beside the target, since a rename is atomic only within one file system.
    draft = target.with_name(f".loadaware-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
