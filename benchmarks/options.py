"""The sizes of a run. The defaults are those at which the goals are set."""

from dataclasses import dataclass

from benchmarks.reviews import MIXES, ROUTES

SMALLEST = 50


@dataclass(frozen=True)
class Options:
    nodes: int = 5000
    reviews: int = 4000
    seconds: float = 15
    waiting: int = 10_000
    waiting_queues: int = 2000
    gang: int = 4000
    burst: int = 2000
    soak_seconds: float = 600
    mixes: tuple[str, ...] = MIXES
    routes: tuple[str, ...] = ROUTES
    listing: str | None = None

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(sorted({SMALLEST, max(SMALLEST, self.nodes // 10), self.nodes}))
