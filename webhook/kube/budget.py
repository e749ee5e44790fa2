"""Long work, cut into slices so that it and the reviews both get their share of the event loop."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

# Work done before reviews get a turn on the event loop.
SLICE_SECONDS = 0.0002


class TimeBudget:
    """A slice is short while the loop has time to spare, since a review takes several turns.

    On a crowded loop it lasts as long as the rest of a turn does. Otherwise a flood of reviews
    would starve the watch, and no gate would be lifted until the flood had ended.
    """

    # The CPU time of all slices. One must not grow because another has.
    _spent = 0.0

    def __init__(self, clock: Callable[[], float] = time.thread_time) -> None:
        self._clock = clock
        # What the rest took in the last two turns. One long turn is not yet a crowd.
        self._rest = 0.0, 0.0
        self._used = 0.0

    async def each(self, handle: Callable[[T], object], items: Iterable[T], least: float) -> None:
        """Handle the items in order, for at least `least` seconds at a time."""
        before = self._clock()
        for item in items:
            handle(item)
            now = self._clock()
            self._used += now - before
            TimeBudget._spent += now - before
            if self._used >= max(least, min(self._rest)):
                spent = TimeBudget._spent
                await asyncio.sleep(0)
                paused, now = now, self._clock()
                self._rest = self._rest[1], now - paused - (TimeBudget._spent - spent)
                self._used = 0.0
            before = now
