"""How the server runs its loops, and tunes Python's collector and malloc for a large state."""

import asyncio
import ctypes
import gc
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

TRIM_SECONDS = 10.0
# From glibc's malloc.h, and its value at the start.
M_MMAP_THRESHOLD, MMAP_BYTES = -3, 128 * 1024


async def until_one_ends(*loops: Coroutine[Any, Any, object]) -> None:
    """Run them together until one returns or raises, and cancel the others."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@contextmanager
def loading() -> Iterator[None]:
    """Turn the garbage collector off while the state is first read, and tune it afterwards."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
    # The collector must not walk the whole state, which would stall every request.
    gc.freeze()
    gc.set_threshold(10_000)
    # Nor may a thread, which loads a kubeconfig, hold the interpreter for long.
    sys.setswitchinterval(0.0002)
    # glibc raises this threshold when it frees a page of a list. Each TLS connection's buffer of
    # 256 KiB would then lie in the heap, and be resident though little of it is used.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, MMAP_BYTES)


async def return_free_memory() -> None:
    """Give free heap memory back to the system now and then, which glibc does not do itself."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while True:
        if trim:
            trim(0)
        await asyncio.sleep(TRIM_SECONDS)
