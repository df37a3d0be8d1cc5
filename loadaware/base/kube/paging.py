"""Lists a collection a page at a time."""

import logging
from collections.abc import AsyncIterator
from typing import Final, TypeVar
from urllib.parse import urlencode

import msgspec

from loadaware.base.kube.client import KubeApi, Params
from loadaware.base.kube.decoding import decode, decode_reply
from loadaware.base.kube.errors import KubeError

log = logging.getLogger(__name__)

T = TypeVar("T")

PAGE_SIZE: Final = 500
# The server limits a page by count alone, and 500 of the largest objects would take a gigabyte.
_PAGE_BYTES: Final = 16 * 2**20


class ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: ListMetadata
    items: list[msgspec.Raw] | None = None


async def pages(kube: KubeApi, path: str, params: Params | None = None, size: int = PAGE_SIZE) -> AsyncIterator[Page]:
    """Items are left undecoded, so that one which cannot be read does not cost the others."""
    limit, position = size, dict[str, str]()
    while True:
        query = urlencode({**(params or {}), "limit": limit, **position})
        try:
            body, _ = await kube.get_dated(f"{path}?{query}", timeout=60, max_bytes=_PAGE_BYTES)
        except KubeError as error:
            too_large = error.status == 200
            if not too_large or limit == 1:
                raise
            limit = max(limit // 8, 1)
            continue
        page = decode_reply(body, Page, f"a list of {path}")
        yield page
        if not page.metadata.next_page:
            return
        position = {"continue": page.metadata.next_page}
        if len(body) < _PAGE_BYTES // 4:
            limit = min(limit * 2, size)


async def list_objects(kube: KubeApi, path: str, kind: type[T], params: Params | None = None) -> AsyncIterator[T]:
    """Each object that can be read as `kind`."""
    async for page in pages(kube, path, params):
        for raw in page.items or ():
            try:
                yield decode(raw, kind)
            except ValueError as error:
                log.warning("ignoring an object in %s: %s", path, error)
