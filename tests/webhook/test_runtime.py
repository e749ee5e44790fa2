import asyncio
import ctypes
import os
import platform

import pytest

from benchmarks.machine import mebibytes
from tests.webhook.background import running
from webhook import runtime

BLOCK = 64 * 1024


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps such holes")
async def test_holes_in_the_heap_go_back_to_the_system():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    blocks = [ctypes.c_void_p(libc.malloc(BLOCK)) for _ in range(1024)]
    for block in blocks:
        ctypes.memset(block, 1, BLOCK)
    for block in blocks[::2]:  # 32 MiB, each piece between two that stay.
        libc.free(block)
    before = mebibytes(os.getpid(), "RssAnon")
    async with running(runtime.return_free_memory()):
        await asyncio.sleep(0)
    after = mebibytes(os.getpid(), "RssAnon")
    for block in blocks[1::2]:
        libc.free(block)
    assert before - after > 20
