"""The base of policy's frozen values, and the small caches that they are keys of."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from msgspec import Struct

K = TypeVar("K")
V = TypeVar("V")
F = TypeVar("F", bound=Callable[..., Any])

LARGE_BYTES = 32 * 1024
KEPT_BYTES = 2**20


class Value(Struct, frozen=True, cache_hash=True, gc=False):
    """It holds only other values, so it is in no cycle, and the collector can skip it."""


class Memo(dict[K, V]):
    """`memo[key]` computes what is missing. It starts afresh when full, so it stays bounded."""

    __slots__ = ("__weakref__", "_compute", "_size")

    def __init__(self, compute: Callable[[K], V], size: int = 4096) -> None:
        self._compute = compute
        self._size = size
        caches.memos[id(self)] = self

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if len(self) >= self._size:
            self.clear()
        self[key] = value
        return value


class Caches:
    """Each cache bounds its number of entries. This bounds their size."""

    def __init__(self) -> None:
        self.memos: WeakValueDictionary[int, Memo[Any, Any]] = WeakValueDictionary()
        self.functions: list[Callable[[], None]] = []
        # How many objects have been read. While it stays the same, no cache grows much.
        self.reads = 0
        self._weight = 0

    def weigh(self, size: int) -> None:
        """Note an object that is about to be read. Parts of large ones must not pile up."""
        self.reads += 1
        if size > LARGE_BYTES:
            self._weight += size
            if self._weight > KEPT_BYTES:
                self._weight = size
                self.clear()

    def clear(self) -> None:
        for clear in (*self.functions, *(memo.clear for memo in self.memos.values())):
            clear()


caches = Caches()


def cached(size: int) -> Callable[[F], F]:
    """`lru_cache`, for a function whose arguments come from users' objects."""

    def wrap(function: F) -> F:
        wrapped = lru_cache(size)(function)
        caches.functions.append(wrapped.cache_clear)
        return cast("F", wrapped)

    return wrap


def quote(text: str) -> str:
    """A user's text for a message: short, on one line, and free of control characters."""
    return json.dumps(text if len(text) <= 80 else text[:77] + "...")
