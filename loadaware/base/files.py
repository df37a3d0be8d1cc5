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
    taken = {_real(path) for path in inputs if path}
    for path in filter(None, outputs):
        if (target := _real(path)) in taken:
            raise ConfigError(f"{path} is named twice, and would be overwritten")
        taken.add(target)
        with _naming(path):
            if path.is_dir():
                raise ConfigError(f"cannot write {path}: it is a directory")
            needed = [path] * path.exists() + [target.parent] * (not _is_stream(path))
            if not all(os.access(place, os.W_OK) for place in needed):
                raise ConfigError(f"cannot write {path}: no such directory, or no permission")


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once the block has ended well."""
    with _naming(path), path.open("wb") if _is_stream(path) else _replacement(_real(path)) as file:
        yield file


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as file:
        file.write(text.encode())


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def _real(path: Path) -> Path:
    # `resolve` raises an error of its own for a loop of links.
    return Path(os.path.realpath(path))


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a named pipe, which must be written to and never replaced."""
    return path.exists() and not path.is_file()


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
