"""A collection as it is at one moment, read in pages."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from typing import TypeVar

from webhook.kube import wire
from webhook.kube.api import Api, ApiError

T = TypeVar("T")

PAGE_SIZE = 500
PAGE_SECONDS = 60.0


async def list_objects(
    api: Api, path: str, type: type[T], params: Mapping[str, str] | None = None
) -> AsyncIterator[T]:
    """One consistent list. An object that does not decode is logged and left out."""
    async with aclosing(raw_pages(api, path, params or {})) as pages:
        async for page in pages:
            for item in page.items or ():
                if (obj := wire.decode_or_skip(item, type, path)) is not None:
                    yield obj


async def raw_pages(
    api: Api, path: str, params: Mapping[str, str]
) -> AsyncGenerator[wire.Page, None]:
    def fetch(more: Mapping[str, str]) -> asyncio.Task[bytes]:
        query = {"limit": str(PAGE_SIZE), **params, **more}
        return asyncio.create_task(api.request("GET", path, params=query, timeout=PAGE_SECONDS))

    coming = fetch({})
    try:
        while True:
            try:
                page = wire.decode(await coming, wire.Page)
            except ValueError as error:
                raise ApiError(0, f"GET {path}: the answer is not a list: {error}") from None
            if page.metadata.next_page:
                coming = fetch({"continue": page.metadata.next_page})
                await asyncio.sleep(0)  # lets the request leave before this page is worked on
            yield page
            if not page.metadata.next_page:
                return
    finally:
        if not coming.cancel() and not coming.cancelled():
            coming.exception()
