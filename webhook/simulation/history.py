"""What became of each pod in a replay."""

from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.simulation.traces.trace import TracePod


@dataclass(slots=True)
class Attempt:
    """One life of a pod, from its creation on. An eviction is followed by another."""

    created: float
    start: float | None = None
    end: float | None = None
    node: str | None = None
    charged: float = 0


class Reason(NamedTuple):
    code: str
    message: str


@dataclass(eq=False, slots=True)
class History:
    traced: TracePod
    # As `Namespace/name`, `Volcano/name` or `KAI/name`.
    queue: str = ""
    asked: float = 0
    attempts: list[Attempt] = field(default_factory=list)
    evictions: int = 0
    refused: bool = False
    # Why it was refused, or was still waiting when it was deleted or the replay ended.
    reason: Reason | None = None

    @property
    def runs(self) -> list[Attempt]:
        return [each for each in self.attempts if each.start is not None]
