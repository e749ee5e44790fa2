"""What a pod's selectors leave of the fleet, with no trace of single nodes."""

from msgspec import Struct

from webhook.policy.model.flavor import Kind
from webhook.policy.model.requests import Size
from webhook.policy.model.value import Value
from webhook.policy.request.scheduling import Selection


class Spot(Value, frozen=True):
    """The nodes of one kind that a pod's selectors accept."""

    kind: Kind
    tolerated: bool
    # False if they match only on the chance that a missing or stale label is right.
    sure: bool
    present: bool


class Spots(Value, frozen=True):
    """Where a pod fits. Pods that differ in size, or in the node that they name, share these."""

    each: tuple[Spot, ...]
    # The selection, for nodes yet to come; None if it names its nodes.
    outlook: Selection | None


class View(Struct, frozen=True):
    """The fleet as one selection sees it."""

    spots: Spots
    # For each spot, its nodes' sizes, less those that another covers.
    sizes: tuple[tuple[Size, ...], ...]
    # A size that every spot holds.
    common: Size

    def holding(self, size: Size) -> Spots:
        cpu, memory, storage = size
        has = self.common
        if cpu <= has[0] and memory <= has[1] and storage <= has[2]:
            return self.spots
        each = [
            spot
            for spot, sizes in zip(self.spots.each, self.sizes, strict=True)
            if [has for has in sizes if cpu <= has[0] and memory <= has[1] and storage <= has[2]]
        ]
        return Spots(tuple(each), self.spots.outlook)
