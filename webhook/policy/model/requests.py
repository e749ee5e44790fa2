"""What a pod asks for, in the one form that every request style is read into."""

import math
from collections.abc import Iterable
from enum import StrEnum
from typing import TypeVar

from msgspec.structs import replace

from webhook.policy.model import keys, quantity
from webhook.policy.model.claims import Claim
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.quantity import Number
from webhook.policy.model.value import Value

N = TypeVar("N", int, Number)
# Resource -> thousandths, sorted by name.
Amounts = tuple[tuple[str, int], ...]
# Keys and values as the user wrote them.
Written = tuple[tuple[str, str], ...]
# The resources by which a node can be too small for a pod, and their amounts in that order.
SIZED = ("cpu", "memory", "ephemeral-storage")
Size = tuple[int, int, int]
UNLIMITED = 10**30
# Resource -> a whole number of units, sorted by name.
Units = tuple[tuple[str, int], ...]


class Invalid(Exception):
    """A pod's request is malformed. The message says what was written and what to write."""


class Role(StrEnum):
    INIT = "init"
    SIDECAR = "sidecar"
    MAIN = "main"


class ContainerRequest(Value, frozen=True):
    """A container, and its accelerator resources as they were written."""

    name: str
    role: Role
    index: int
    gpu: Written = ()
    # Whether it uses one of the pod's resource claims.
    has_claim: bool = False

    def unnamed(self) -> "ContainerRequest":
        """Only its place in the start order, so that pods which are alike compare as equal."""
        return ContainerRequest("", self.role, self.index)


class Requests(Value, frozen=True):
    """What a pod requests, apart from accelerators."""

    amounts: Amounts = ()
    size: Size = (0, 0, 0)

    def get(self, resource: str) -> int:
        return dict(self.amounts).get(resource, 0)


def peak(amounts: Iterable[tuple[Role, N]]) -> N:
    """The most that containers hold at one time, as the scheduler counts it. Give them in order."""
    running: N = 0
    starting: N = 0
    for role, amount in amounts:
        if role is Role.INIT:
            starting = max(starting, running + amount)
        else:
            running += amount
    return max(running, starting)


class Share(Value, frozen=True):
    """One container's part of each of `devices` GPUs: a fraction, or memory in MiB."""

    container: ContainerRequest
    style: str
    fraction: Number | None = None
    memory: Number | None = None
    devices: int = 1
    limit: Number | None = None
    cores: int | None = None
    # The API server rounded the fraction up to thousandths, so a little less may be meant.
    rounded: bool = False
    # HAMi and Volcano count memory in blocks of this many MiB. As a pod is read it is 1: only the
    # nodes tell the true size.
    block: int = 1

    @property
    def whole(self) -> bool:
        return self.fraction == 1

    @property
    def blocks(self) -> int:
        return -(-(self.memory or 0) // self.block)

    def in_blocks_of(self, mib: int) -> "Share":
        """The same number of blocks, where each is this large."""
        return replace(self, memory=self.memory and self.blocks * mib, block=mib)

    @property
    def extent(self) -> tuple[int, Number, int]:
        """What must be equal for two spellings to mean one share. Some count whole MiB only."""
        return self.devices, self.fraction or 0, math.ceil(self.memory or 0)

    def __str__(self) -> str:
        if self.whole:
            return "a whole GPU" if self.devices == 1 else f"{self.devices} whole GPUs"
        memory = self.memory
        part = quantity.show_mib(memory) if memory else quantity.decimal(self.fraction or 0)
        return f"{part} of " + ("one GPU" if self.devices == 1 else f"each of {self.devices} GPUs")


class CardTypes(Value, frozen=True):
    """Texts, in upper case, of which a card's name must hold one, and must hold none."""

    use: tuple[str, ...] = ()
    nouse: tuple[str, ...] = ()

    def allow(self, name: str) -> bool:
        wanted = not self.use or any(text in name.upper() for text in self.use)
        return wanted and not any(text in name.upper() for text in self.nouse)


class GpuConstraints(Value, frozen=True):
    """What the annotations gpu-type, gpu-mode and min-cuda ask for, and HAMi's and Volcano's."""

    types: tuple[GpuType, ...] = ()
    mode: str | None = None
    cuda: tuple[int, int] | None = None
    cards: CardTypes | None = None

    def __bool__(self) -> bool:
        return bool(self.types or self.mode or self.cuda or self.cards)


class GpuRequest(Value, frozen=True):
    """A pod's accelerators. It is false if the pod asks for none."""

    # Each container's device-plugin resources, apart from those that spell its share.
    plain: tuple[tuple[ContainerRequest, Units], ...] = ()
    shares: tuple[Share, ...] = ()
    constraints: GpuConstraints = GpuConstraints()
    claims: tuple[Claim, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.plain or self.shares or self.claims)

    @property
    def fractional(self) -> bool:
        return not all(share.whole for share in self.shares)

    def units(self) -> Units:
        """The most of each device-plugin resource that the pod holds at one time."""
        if len(self.plain) == 1:
            return self.plain[0][1]
        each: dict[str, list[tuple[Role, int]]] = {}
        for container, units in sorted(self.plain, key=lambda item: start_order(item[0])):
            for name, amount in units:
                each.setdefault(name, []).append((container.role, amount))
        return tuple((name, peak(each[name])) for name in sorted(each))

    def sum_of(self, resource: str) -> int:
        """What all containers ask, whether or not they run at the same time."""
        return sum(dict(units).get(resource, 0) for _, units in self.plain)

    def demand(self) -> Amounts:
        """What it takes of a node's room. A share for KAI or HAMi takes none that we count."""
        amounts = {name: count * 1000 for name, count in self.units()}
        for claim in self.claims:
            for name, amount in claim.demand:
                amounts[name] = amounts.get(name, 0) + amount
        return tuple(amounts.items())

    def containers(self) -> set[ContainerRequest]:
        return {share.container for share in self.shares} | {each for each, _ in self.plain}

    def vendors(self) -> set[str]:
        found = {keys.vendor_of(name) or "" for _, units in self.plain for name, _ in units}
        return found | {"nvidia"} if self.shares or self.claims else found


def start_order(container: ContainerRequest) -> tuple[bool, int]:
    return container.role is Role.MAIN, container.index
