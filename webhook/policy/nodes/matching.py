"""What a pod's selectors leave of the fleet, with no trace of single nodes."""

from msgspec import Struct

from webhook.policy.model.flavor import Flavor
from webhook.policy.model.requests import Size
from webhook.policy.model.value import Value
from webhook.policy.request.scheduling import NodeConstraints


class FlavorMatch(Value, frozen=True):
    """The nodes of one kind that a pod's selectors accept."""

    flavor: Flavor
    tolerated: bool
    # False if they match only on the chance that a missing or stale label is right.
    sure: bool
    present: bool


class FlavorMatches(Value, frozen=True):
    """Where a pod fits. Pods that differ in size, or in the node that they name, share these."""

    each: tuple[FlavorMatch, ...]
    # The selection, for nodes yet to come; None if it names its nodes.
    outlook: NodeConstraints | None


class SelectorMatch(Struct, frozen=True):
    """The fleet as one selection sees it."""

    matches: FlavorMatches
    # For each spot, its nodes' sizes, less those that another covers.
    sizes: tuple[tuple[Size, ...], ...]
    # A size that every spot holds.
    common: Size

    def holding(self, size: Size) -> FlavorMatches:
        cpu, memory, storage = size
        has = self.common
        if cpu <= has[0] and memory <= has[1] and storage <= has[2]:
            return self.matches
        each = [
            match
            for match, sizes in zip(self.matches.each, self.sizes, strict=True)
            if [has for has in sizes if cpu <= has[0] and memory <= has[1] and storage <= has[2]]
        ]
        return FlavorMatches(tuple(each), self.matches.outlook)
