"""What each device has free, where a scheduler picks devices: under DRA, KAI, HAMi or Volcano.

A pool is the devices of one kind on one node. A replayed pod has one container, so all of its
devices come from one pool.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from webhook.policy.convert.modes import TARGETS
from webhook.policy.model import keys
from webhook.policy.model.claims import AllocatedDevice
from webhook.policy.model.devices import MEMORY
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import GpuRequest
from webhook.policy.nodes import claims
from webhook.policy.nodes.amounts import NodeAmounts
from webhook.policy.nodes.assignments import Fit, assign, fit_of
from webhook.policy.nodes.devices import offer_of
from webhook.policy.nodes.index import NodeInfo
from webhook.policy.state import State

WHOLE = 10**6
# The pool of the cards that shares are cut from. DRA's pools are numbered as the flavor lists them.
_CARDS = -1
_TOTAL = "total"


class Need(NamedTuple):
    """So many millionths of each of so many devices of a pool."""

    pool: int
    devices: int
    part: int
    # The bytes that a claim consumes of each.
    memory: Number = 0


class Devices:
    def __init__(self, state: State) -> None:
        self._packs_shares = not TARGETS[state.config.mode].uses_shared_devices
        self._free: dict[str, dict[int, list[int]]] = {}
        self._taken: dict[str, tuple[NodeInfo, Need, list[int]]] = {}
        # For each node and pool: what the emptiest device has free, what the next has, and so on.
        self._ranked = NodeAmounts()
        for node in state.cluster.nodes.by_name.values():
            if sizes := self._pools(node.flavor):
                self._free[node.name] = {pool: [WHOLE] * size for pool, size in sizes.items()}
                self._rank(node)

    def _pools(self, flavor: Flavor) -> dict[int, int]:
        sizes = {pool: len(group.names) for pool, group in enumerate(flavor.devices)}
        offer = flavor.offer(keys.VGPU) or flavor.offer(keys.GPU)
        return sizes | {_CARDS: offer.units or 0} if offer and self._packs_shares else sizes

    def needs(self, gpus: GpuRequest, flavor: Flavor) -> Sequence[Need | None]:
        """The ways in which such a node can serve it. None takes only what the node counts."""
        sizes = self._pools(flavor)
        if sizes and fit_of(flavor, gpus) is Fit.NEVER:
            return []
        found = [*_of_claims(gpus, flavor), *self._of_cards(gpus, flavor)]
        if not found:
            return [] if gpus.shares or gpus.claims else [None]
        return [need for need in found if need.devices <= sizes.get(need.pool, 0)]

    def _of_cards(self, gpus: GpuRequest, flavor: Flavor) -> Iterator[Need]:
        """A whole GPU needs a card that holds no share."""
        cards = dict(gpus.units()).get(keys.GPU, 0) + sum(share.devices for share in gpus.shares)
        if cards and self._packs_shares:
            thousandths = dict(assign(flavor, gpus).resources)[keys.GPU]
            yield Need(_CARDS, cards, thousandths * WHOLE // (1000 * cards))

    def holding(self, need: Need | None, among: int) -> int:
        if need is None:
            return among
        return self._ranked.holding(((f"{need.pool}/{need.devices}", need.part),), among)

    def fullest(self, among: int) -> int:
        return next(self._ranked.fullest_first(_TOTAL, among))

    def take(self, uid: str, node: NodeInfo, need: Need) -> tuple[AllocatedDevice, ...]:
        """From the fullest devices that have enough. The result is for the pod's claim."""
        free = self._free[node.name][need.pool]
        enough = sorted((part, device) for device, part in enumerate(free) if part >= need.part)
        chosen = [device for _, device in enough[: need.devices]]
        self._taken[uid] = node, need, chosen
        self._change(node, need, chosen, sign=-1)
        if need.pool == _CARDS:
            return ()
        names = sorted(node.flavor.devices[need.pool].names)
        return tuple(AllocatedDevice(names[device], need.memory) for device in chosen)

    def give_back(self, uid: str) -> None:
        if taken := self._taken.pop(uid, None):
            self._change(*taken, sign=1)

    def _change(self, node: NodeInfo, need: Need, devices: list[int], *, sign: int) -> None:
        for device in devices:
            self._free[node.name][need.pool][device] += sign * need.part
        self._rank(node)

    def _rank(self, node: NodeInfo) -> None:
        ranked = {
            f"{pool}/{rank}": part
            for pool, free in self._free[node.name].items()
            for rank, part in enumerate(sorted(free, reverse=True), 1)
        }
        self._ranked.put(node.slot, ranked | {_TOTAL: sum(ranked.values())})


def _of_claims(gpus: GpuRequest, flavor: Flavor) -> Iterator[Need]:
    """A resource that a DeviceClass serves becomes a claim too, for whole devices."""
    for ask in (ask for claim in gpus.claims for each in claim.requests for ask in each):
        for match in claims.matches(ask, flavor):
            size = match.group.kind.capacity(MEMORY)
            part = match.memory * WHOLE // size.value if size and match.memory else WHOLE
            yield Need(flavor.devices.index(match.group), ask.count or 1, part, match.memory)
    for resource, count in gpus.units():
        if (offer := flavor.offer(resource)) and offer.dra:
            for pool, group in enumerate(flavor.devices):
                if offer_of(group.kind).resource == resource:
                    yield Need(pool, count, WHOLE)
