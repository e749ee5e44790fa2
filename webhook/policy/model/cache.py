"""Bounded caches of functions' results. Each must pay its way in `python -m benchmarks caches`.

A cache holds a bounded number of entries, but users decide how large an entry is. So all caches
are emptied together when large objects have been read, or when the heap has grown.
"""

import sys
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar, cast
from weakref import WeakSet

V = TypeVar("V")
F = TypeVar("F", bound=Callable[..., Any])

ENTRIES = 4096
# An object above the first size is large, and the caches may hold parts of this much of them.
LARGE_BYTES, KEPT_BYTES = 32 * 1024, 2**20
# About 35 MiB.
MAX_GROWTH_BLOCKS = 500_000


class Cache:
    """Results that depend on some state. The owner of that state clears it on a change."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}
        caches.of_states.add(self)

    def get(self, function: Callable[..., V], state: object, arguments: tuple[Hashable, ...]) -> V:
        key = function, arguments
        if (result := self._results.get(key)) is None:
            result = function(state, *arguments)
            if len(self._results) >= ENTRIES:
                self.clear()
            self._results[key] = result
        return result

    def clear(self) -> None:
        self._results.clear()


class Caches:
    """All caches of this process, and the bound on their size."""

    def __init__(self) -> None:
        self.of_states: WeakSet[Cache] = WeakSet()
        self.of_functions: list[Any] = []
        self._large_bytes = 0
        self._read_since_trim = False
        self._fewest_blocks = sys.getallocatedblocks()

    def weigh(self, size: int) -> None:
        """Note the size in bytes of an object that is about to be read."""
        self._read_since_trim = True
        if size > LARGE_BYTES:
            self._large_bytes += size
            if self._large_bytes > KEPT_BYTES:
                self._large_bytes = size
                self.clear()

    def trim(self) -> None:
        """Empty the caches if the heap has grown, since a small pod can leave large results."""
        if not self._read_since_trim:
            return
        self._read_since_trim, blocks = False, sys.getallocatedblocks()
        if blocks > self._fewest_blocks + MAX_GROWTH_BLOCKS:
            self.clear()
            self._fewest_blocks = sys.getallocatedblocks()
        else:
            self._fewest_blocks = min(self._fewest_blocks, blocks)

    def clear(self) -> None:
        for function in self.of_functions:
            function.cache_clear()
        for cache in self.of_states:
            cache.clear()


caches = Caches()


def cached(function: F) -> F:
    """Cache a function whose result depends on its arguments alone."""
    wrapped = lru_cache(ENTRIES)(function)
    caches.of_functions.append(wrapped)
    return cast("F", wrapped)


@cached
def shared(value: V) -> V:
    """One copy of an immutable value that thousands of pods or nodes hold, to save memory."""
    return value
