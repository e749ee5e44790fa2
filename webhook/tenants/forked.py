"""Runs a function in a child process, on a copy of this process's memory as it is now.

The copy costs a few milliseconds, as pages are shared until one side writes to them. So work that
walks or changes the whole state delays no review, and sees no change halfway.
"""

import asyncio
import gc
import logging
import os
import signal
import traceback
from collections.abc import Callable
from typing import NoReturn

import msgspec

# Where the two compete for a core, the parent gets nine tenths.
NICENESS = 10
_PIPE = 3


class ChildFailed(Exception):
    pass


async def run(work: Callable[[], list[bytes]], seconds: float) -> list[bytes]:
    """Raises TimeoutError if it takes longer than `seconds`, or else ChildFailed or OSError."""
    reading, writing = os.pipe()
    try:
        if (child := os.fork()) == 0:
            _work_and_exit(work, writing, seconds)
    except OSError:
        os.close(reading)
        raise
    finally:
        os.close(writing)
    # Shielded, so that the child is reaped also if the caller is cancelled at once.
    data, status = await asyncio.shield(asyncio.to_thread(_collect, child, reading))
    if status == -signal.SIGALRM:
        raise TimeoutError
    if status:
        raise ChildFailed(data.decode(errors="replace") or f"it ended with status {status}")
    return msgspec.msgpack.decode(data, type=list[bytes])


def _collect(child: int, reading: int) -> tuple[bytes, int]:
    with open(reading, "rb") as pipe:
        data = pipe.read()
    return data, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _work_and_exit(work: Callable[[], list[bytes]], writing: int, seconds: float) -> NoReturn:
    status = 1
    try:
        _detach(writing, seconds)
        with open(_PIPE, "wb") as pipe:
            try:
                pipe.write(msgspec.msgpack.encode(work()))
                status = 0
            except Exception:
                pipe.write(traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(status)


def _detach(writing: int, seconds: float) -> None:
    """Let go of all that is the parent's: its signals, its connections and its threads."""
    gc.disable()  # A collection would write to every object, and so copy every page.
    logging.disable()  # The log's thread does not exist here, and may have held its lock.
    signal.set_wakeup_fd(-1)
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGALRM:
        signal.signal(number, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    os.dup2(writing, _PIPE)
    os.closerange(_PIPE + 1, os.sysconf("SC_OPEN_MAX"))
    os.nice(NICENESS)
