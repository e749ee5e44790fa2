"""Many requests to an API server, with only a few of them in flight."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def for_each(
    items: Iterable[T], work: Callable[[T], Awaitable[object]], *, at_once: int
) -> None:
    """An item is taken only when its work can start, so a generator sees the latest state."""
    rest = iter(items)

    async def one_by_one() -> None:
        for item in rest:
            await work(item)

    await asyncio.gather(*(one_by_one() for _ in range(at_once)))
