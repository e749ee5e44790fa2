"""The questions that wait for an answer. Namespaces take turns, so that none can starve another."""

import asyncio
from dataclasses import dataclass, field

from webhook.tenants.answers import SHARED
from webhook.tenants.protocol import Topic

MAX_WAITING, MAX_WAITING_IN_NAMESPACE = 256, 16
MAX_WAITING_BYTES = 32 * 2**20


@dataclass(eq=False)
class Asked:
    topic: Topic
    namespace: str
    data: bytes
    answer: asyncio.Future[bytes] = field(default_factory=asyncio.Future)


class Turns:
    def __init__(self) -> None:
        self._waiting: list[Asked] = []
        self._arrived = asyncio.Event()

    def join(self, new: Asked) -> bool:
        """False if too many wait already."""
        waiting = self._waiting
        if (
            len(waiting) >= MAX_WAITING
            or sum(each.namespace == new.namespace for each in waiting) >= MAX_WAITING_IN_NAMESPACE
            or sum(len(each.data) for each in waiting) >= MAX_WAITING_BYTES
        ):
            return False
        waiting.append(new)
        self._arrived.set()
        return True

    def leave(self, asked: Asked) -> None:
        """Its asker has an answer, or has given up."""
        if asked in self._waiting:
            self._waiting.remove(asked)

    async def next(self) -> list[Asked]:
        """The first question, with all that the same work answers."""
        while not self._waiting:
            self._arrived.clear()
            await self._arrived.wait()
        first = self._waiting[0]
        if first.topic in SHARED:
            return [each for each in self._waiting if each.topic == first.topic]
        return [first]

    def served(self, batch: list[Asked]) -> None:
        """The other questions of its first namespace go last, also behind those that came since."""
        rest = (each for each in self._waiting if each not in batch)
        self._waiting = sorted(rest, key=lambda each: each.namespace == batch[0].namespace)
