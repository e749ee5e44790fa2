"""Shares of the event loop, on a clock that only the work itself moves."""

import asyncio
from itertools import groupby

import pytest

from tests.webhook.background import running
from webhook.kube.budget import TimeBudget


class Loop:
    def __init__(self):
        self.now, self.done = 0, []

    def work(self, name, cost=1):
        self.now += cost
        self.done.append(name)

    async def reviews(self, costs):
        while True:
            self.work("reviews", next(costs, 0))
            await asyncio.sleep(0)

    async def sliced(self, name, chunks, size):
        slices = TimeBudget(lambda: self.now)
        for _ in range(chunks):
            await slices.each(self.work, [name] * size, least=2)

    def slices_of(self, name):
        return [len(list(run)) for each, run in groupby(self.done) if each == name]


TURNS = {
    "a quiet loop": ([1] * 100, [2] * 100),
    "one long turn": ([1, 1, 1, 500, 1, 1], [2] * 100),
    "a flood": ([49] * 100, [2, 2, 49, 49, 49, 49]),
    "a flood that ends": ([90] * 3, [2, 2, 90, 90] + [2] * 8),
}


@pytest.mark.parametrize(("chunks", "size"), [(1, 200), (200, 1)], ids=["at once", "one by one"])
@pytest.mark.parametrize(("costs", "expected"), TURNS.values(), ids=TURNS)
async def test_a_slice_grows_only_while_the_loop_is_crowded(costs, expected, chunks, size):
    loop = Loop()
    async with running(loop.reviews(iter(costs))):
        await loop.sliced("watch", chunks, size)
    assert loop.slices_of("watch") == expected


async def test_two_watches_do_not_lengthen_each_other():
    loop = Loop()
    async with running(loop.reviews(iter([5] * 1000))):
        await asyncio.gather(loop.sliced("pods", 1, 300), loop.sliced("nodes", 1, 300))
    assert max(loop.slices_of("pods") + loop.slices_of("nodes")) == 5
