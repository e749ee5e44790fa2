"""A seeded mix of gangs and single pods of awkward sizes, each of which fits the empty nodes."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpugate.demo.api import Object
from tests.e2e import build
from tests.e2e.team import member_of, settings

CLIQUE = "nvidia.com/gpu.clique"
GPUS, CPUS = 8, 64


class Size(NamedTuple):
    gpus: int
    cpus: int


class Work(NamedTuple):
    """A gang, or with one size a single pod."""

    namespace: str
    name: str
    sizes: Sequence[Size]
    one_clique: bool = False

    @property
    def names(self) -> list[str]:
        return [f"{self.name}-{number}" for number in range(len(self.sizes))]

    def pods(self) -> Iterator[Object]:
        fields = member_of(self.name, len(self.sizes)) if len(self.sizes) > 1 else {}
        if self.one_clique:
            fields["annotations"] = {**fields["annotations"], **settings(gang_topology=CLIQUE)}
        for name, (gpus, cpus) in zip(self.names, self.sizes, strict=True):
            yield build.pod(self.namespace, name, gpus=gpus or None, limits={"cpu": cpus}, **fields)


def nodes(count: int) -> list[Object]:
    """In two cliques. Ask for four or more, so that each can hold a gang of two."""
    return [build.node(f"h100-{n}", "h100", labels={CLIQUE: "ab"[n % 2]}) for n in range(count)]


def generate(
    chance: random.Random, count: int, nodes: int, capped: Sequence[str], uncapped: str
) -> Iterator[Work]:
    """Single pods go only where a cap gates them: nothing keeps the others from a gang's room."""
    for number in range(count):
        if number % 2 == 0:
            yield Work(chance.choice(capped), f"single{number}", [_size(chance)])
            continue
        kind = number // 2
        one_clique, alike = kind % 4 >= 2, kind % 2 == 0
        sizes = _members(chance, nodes // 2 if one_clique else nodes, alike=alike)
        yield Work([*capped, uncapped][kind % 3], f"gang{number}", sizes, one_clique)


def _size(chance: random.Random) -> Size:
    return Size(chance.choice((1, 1, 2, 3, 4, 5, 8)), chance.choice((1, 1, 8, 40)))


def _members(chance: random.Random, nodes: int, *, alike: bool) -> list[Size]:
    """Each is put on one of so many empty nodes, which proves that the gang fits."""
    free, members, size = [Size(GPUS, CPUS)] * nodes, [], _size(chance)
    for _ in range(chance.randint(2, nodes + 2)):
        if not alike:  # One in five is a launcher, with no GPU.
            size = Size(0, 24) if members and chance.random() < 0.2 else _size(chance)
        fitting = [
            n for n, has in enumerate(free) if has.gpus >= size.gpus and has.cpus >= size.cpus
        ]
        if fitting:
            n = chance.choice(fitting)
            free[n] = Size(free[n].gpus - size.gpus, free[n].cpus - size.cpus)
            members.append(size)
    return members
