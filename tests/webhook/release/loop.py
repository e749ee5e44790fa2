"""Simulated time, and an asyncio event loop for each process that runs in it."""

import asyncio
import heapq
import itertools
from collections.abc import Callable


class Timeline:
    """Everything that is yet to happen, in order. Time jumps from one thing to the next."""

    def __init__(self) -> None:
        self.now = 1000.0
        self._due: list[tuple] = []
        self._numbers = itertools.count()

    def at(self, when: float, callback: Callable, *args) -> None:
        heapq.heappush(self._due, (max(when, self.now), next(self._numbers), callback, args))

    def after(self, seconds: float, callback: Callable, *args) -> None:
        self.at(self.now + seconds, callback, *args)

    def run(self, seconds: float) -> None:
        end, due = self.now + seconds, self._due
        while due and due[0][0] <= end:
            self.now, _, callback, args = heapq.heappop(due)
            callback(*args)
        self.now = end


class _Task(asyncio.Task):
    """asyncio keeps tasks in sets, which would otherwise be ordered by their addresses."""

    def __init__(self, number: int, coroutine, **options) -> None:
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._number


class Loop(asyncio.AbstractEventLoop):
    """It can be frozen, as its process can, while the time goes on for the others."""

    def __init__(self, timeline: Timeline) -> None:
        self.frozen = False
        self.woke_at = 0.0
        self.errors: list[dict] = []
        self._timeline = timeline
        self._overdue: list[asyncio.Handle] = []
        self._numbers = itertools.count()

    def wake(self) -> None:
        self.frozen, self.woke_at = False, self.time()
        for handle in self._overdue:
            self._timeline.after(0, self._run, handle)
        self._overdue.clear()

    def _run(self, handle: asyncio.Handle) -> None:
        if handle.cancelled():
            return
        if self.frozen:
            self._overdue.append(handle)
            return
        asyncio._set_running_loop(self)
        try:
            handle._run()
        finally:
            asyncio._set_running_loop(None)

    # What asyncio's tasks, futures and timeouts ask of a loop.

    def time(self) -> float:
        return self._timeline.now

    def call_at(self, when, callback, *args, context=None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._timeline.at(when, self._run, handle)
        return handle

    def call_later(self, delay, callback, *args, context=None) -> asyncio.Handle:
        return self.call_at(self._timeline.now + delay, callback, *args, context=context)

    def call_soon(self, callback, *args, context=None) -> asyncio.Handle:
        return self.call_at(self._timeline.now, callback, *args, context=context)

    def create_future(self) -> asyncio.Future:
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options) -> asyncio.Task:
        return _Task(next(self._numbers), coroutine, loop=self, **options)

    def call_exception_handler(self, context: dict) -> None:
        self.errors.append(context)

    def get_debug(self) -> bool:
        return False
