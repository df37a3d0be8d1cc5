"""Decodes what the API server stores, however deeply a tenant has nested it."""

from typing import Final, TypeVar

import msgspec
import numpy as np

from loadaware.base.kube.errors import KubeError

T = TypeVar("T")

# Far below any field that we read. The API server allows 10,000 levels, and msgspec recurses even to skip a field.
_DEEPEST: Final = 64
_CHUNK_BYTES: Final = 2**18
_STEP: Final = np.array([(byte in b"{[") - (byte in b"}]") for byte in range(256)], np.int8)


def decode(body: bytes | bytearray | msgspec.Raw, kind: type[T]) -> T:
    """Raises ValueError for what is not JSON of that shape."""
    try:
        return msgspec.json.decode(body, type=kind)
    except RecursionError:
        return msgspec.json.decode(_without_deep_parts(bytes(body)), type=kind)


def decode_reply(body: bytes, kind: type[T], what: str) -> T:
    """For a caller to whom a malformed reply is one more failure of the API server. Raises KubeError."""
    try:
        return decode(body, kind)
    except ValueError as error:
        raise KubeError(f"the reply is not {what}: {error}") from None


def _without_deep_parts(body: bytes) -> bytearray:
    """The same document, with spaces for the contents of each object and array that lies too deep."""
    unescaped = np.frombuffer(body.replace(b"\\\\", b"  ").replace(b'\\"', b"  "), np.uint8)
    shallow, depth, quoted = bytearray(body), 0, False
    for start in range(0, len(body), _CHUNK_BYTES):
        chunk = unescaped[start : start + _CHUNK_BYTES]
        in_string = np.logical_xor.accumulate(chunk == ord('"')) ^ quoted
        steps = _STEP[chunk] * ~in_string
        depths = depth + steps.cumsum()
        np.frombuffer(shallow, np.uint8, len(chunk), start)[depths - (steps > 0) > _DEEPEST] = ord(" ")
        depth, quoted = depths[-1], in_string[-1]
    return shallow
