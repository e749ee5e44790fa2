"""The care of Python's collector and of malloc, for a server with a large and changing state."""

import asyncio
import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_SECONDS = 10.0


@contextmanager
def loading() -> Iterator[None]:
    """Read the state within this block."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
    # The collector must not walk the whole state, which would stall every request.
    gc.freeze()
    gc.set_threshold(10_000)
    # Nor may a thread, which formats metrics, hold the interpreter for long.
    sys.setswitchinterval(0.0002)


async def return_free_memory() -> None:
    """Buffers and rebuilt tables leave holes in the heap, and glibc keeps them resident."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while True:
        if trim:
            trim(0)
        await asyncio.sleep(TRIM_SECONDS)
