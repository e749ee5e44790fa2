"""Which of a flavor's devices a claim could get, whether those are enough, and what they cost."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from webhook.policy.dra import selectors
from webhook.policy.model import keys
from webhook.policy.model.claims import (
    MAX_DEVICES,
    SHARED_MEMORY,
    AllocatedDevice,
    Claim,
    ClaimSpec,
    DeviceAsk,
)
from webhook.policy.model.devices import MEMORY, Capacity, DeviceGroup, DeviceKind
from webhook.policy.model.flavor import Card, Flavor, Offer
from webhook.policy.model.quantity import Number, ratio
from webhook.policy.model.requests import Amounts
from webhook.policy.model.value import Value
from webhook.policy.nodes.devices import offer_of, offer_on

# A device of which nothing is known.
_UNKNOWN = Offer(keys.GPU, "nvidia", 1, (Card("", None, 1),), dra=True)


class Match(NamedTuple):
    """Devices that a request may get."""

    group: DeviceGroup
    # False if a selector cannot be evaluated here.
    sure: bool
    # The bytes that it consumes of a shareable one, and how many times one can serve it.
    memory: Number
    times: int

    @property
    def places(self) -> int:
        return len(self.group.names) * self.times


class Option(Value, frozen=True):
    """Up to `most` times this part of one of the offer's devices."""

    offer: Offer
    part: Number
    most: int


class Choice(Value, frozen=True):
    """The scheduler takes `count` among the options."""

    count: int
    options: tuple[Option, ...]

    def largest(self, worth: Callable[[Offer], Number]) -> Number:
        """The most that it can come to, if a whole device of each offer is worth so much."""
        total: Number = 0
        left = self.count
        for each, most in sorted((worth(o.offer) * o.part, o.most) for o in self.options)[::-1]:
            total += each * min(left, most)
            left -= min(left, most)
        return total


def matches(ask: DeviceAsk, flavor: Flavor) -> tuple[Match, ...]:
    found = []
    for group in flavor.devices:
        answer = selectors.select(ask.selectors, group.kind).matches
        if answer is not False and (taken := _consumed(ask, group.kind)):
            found.append(Match(group, bool(answer), *taken))
    return tuple(found)


def _consumed(ask: DeviceAsk, kind: DeviceKind) -> tuple[Number, int] | None:
    """As in `Match`. None if the device is too small. On an unshared one, amounts only filter."""
    asked, times = dict(ask.capacity), MAX_DEVICES
    memory: Number = 0
    if any(kind.capacity(name) is None for name in asked):
        return None
    if not kind.shareable:
        return (0, 1) if all(asked.get(c.name, 0) <= c.value for c in kind.capacities) else None
    for capacity in kind.capacities:
        amount = _rounded(asked.get(capacity.name), capacity)
        if amount is None or amount > capacity.value:
            return None
        times = min(times, capacity.value // amount) if amount else times
        memory = amount if capacity.name == MEMORY else memory
    return memory, times


def _rounded(asked: Number | None, capacity: Capacity) -> Number | None:
    """What the device's `requestPolicy` makes of an amount. None if it refuses it."""
    if asked is None:
        return capacity.value if capacity.default is None else capacity.default
    if capacity.valid_values:
        return next((each for each in capacity.valid_values if each >= asked), None)
    beyond = max(0, asked - capacity.least)
    amount = capacity.least + (
        -(-beyond // capacity.step) * capacity.step if capacity.step else beyond
    )
    return None if capacity.most is not None and amount > capacity.most else amount


def places(ask: DeviceAsk, flavor: Flavor) -> int:
    """How many such devices an empty node gives. `All` takes each device once."""
    found = matches(ask, flavor)
    return sum(len(each.group.names) if ask.count is None else each.places for each in found)


def _usable(alternatives: Iterable[DeviceAsk], flavor: Flavor) -> list[DeviceAsk]:
    return [ask for ask in alternatives if places(ask, flavor) >= (ask.count or 1)]


def fits(flavor: Flavor, claims: Iterable[Claim]) -> bool | None:
    """Whether an empty node has the devices; None if it may. Constraints are taken to hold."""
    requests = [_usable(each, flavor) for claim in claims for each in claim.requests]
    if not all(requests) or _compete([each[0] for each in requests if len(each) == 1], flavor):
        return False
    found = (match for each in requests for ask in each for match in matches(ask, flavor))
    return all(match.sure for match in found) or None


def _compete(asks: list[DeviceAsk], flavor: Flavor) -> bool:
    """Whether requests that each fit alone need more of some unshared devices than there are."""
    needs: dict[frozenset[DeviceGroup], int] = {}
    for ask in asks if len(asks) > 1 else ():
        groups = frozenset(each.group for each in matches(ask, flavor))
        if not any(group.kind.shareable for group in groups):
            needs[groups] = needs.get(groups, 0) + (ask.count or places(ask, flavor))
    return any(
        sum(count for own, count in needs.items() if own <= groups)
        > sum(len(group.names) for group in groups)
        for groups in (*needs, frozenset[DeviceGroup]().union(*needs))
    )


def choices(flavor: Flavor | None, claim: Claim) -> Iterator[tuple[Choice, ...]]:
    """For each request, what its alternatives could get. What is not known is a whole GPU."""
    if claim.allocated is not None:
        for device in claim.allocated:
            kind = _kind_of(flavor, device)
            option = _option(flavor, kind, device.memory, 1) if flavor and kind else None
            yield (Choice(1, (option or Option(_UNKNOWN, 1, 1),)),)
        return
    for alternatives in claim.requests:
        if flavor and (usable := _usable(alternatives, flavor)):
            yield tuple(_choice(flavor, ask) for ask in usable)
        else:
            most = max(ask.count or MAX_DEVICES for ask in alternatives)
            yield (Choice(most, (Option(_UNKNOWN, 1, most),)),)


def _choice(flavor: Flavor, ask: DeviceAsk) -> Choice:
    options = (
        _option(flavor, m.group.kind, m.memory, m.places if ask.count else len(m.group.names))
        for m in matches(ask, flavor)
    )
    return Choice(ask.count or places(ask, flavor), tuple(options))


def _option(flavor: Flavor, kind: DeviceKind, memory: Number, most: int) -> Option:
    return Option(offer_on(flavor, kind), _part(kind, memory), most)


def _part(kind: DeviceKind, memory: Number) -> Number:
    """A share costs its part of the memory, and one with no amount costs the whole."""
    whole = kind.capacity(MEMORY)
    return ratio(memory, whole.value) if whole and 0 < memory < whole.value else 1


def _kind_of(flavor: Flavor | None, device: AllocatedDevice) -> DeviceKind | None:
    groups = flavor.devices if flavor else ()
    return next((group.kind for group in groups if device.name in group.names), None)


def demand_of_requests(requests: ClaimSpec, flavors: Iterable[Flavor]) -> Amounts:
    """What they take of any node's room. One that could take different things counts as none."""
    demand: dict[str, int] = {}
    flavors = list(flavors)
    for ask, *others in requests:
        found = (match for flavor in flavors for match in matches(ask, flavor))
        takes = {_takes(ask, match) for match in found}
        if ask.count and not others and len(takes) == 1 and (each := takes.pop()):
            demand[each[0]] = demand.get(each[0], 0) + each[1] * ask.count
    return tuple(demand.items())


def _takes(ask: DeviceAsk, match: Match) -> tuple[str, int] | None:
    if match.group.kind.shareable and MEMORY in dict(ask.capacity):
        return (SHARED_MEMORY, int(match.memory)) if match.memory else None
    return (offer_of(match.group.kind).resource, 1000) if match.times == 1 else None


def demand_of_devices(devices: Iterable[AllocatedDevice], flavor: Flavor | None) -> Amounts:
    """What they take of their own node's room."""
    demand: dict[str, int] = {}
    for device in devices:
        kind = _kind_of(flavor, device) or DeviceKind()
        resource, part = offer_of(kind).resource, _part(kind, device.memory)
        demand[resource] = demand.get(resource, 0) + int(part * 1000)
        if kind.shareable and (memory := kind.capacity(MEMORY)):
            demand[SHARED_MEMORY] = demand.get(SHARED_MEMORY, 0) + int(part * memory.value)
    return tuple(demand.items())
