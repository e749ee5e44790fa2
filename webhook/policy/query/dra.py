"""What is amiss with DRA's classes, nodes and claims."""

from collections.abc import Iterator

from webhook.policy.dra import selectors
from webhook.policy.state import State


def failing_classes(state: State) -> Iterator[tuple[str, str]]:
    """Each DeviceClass whose selectors fail on some GPU, and the error."""
    nodes = state.cluster.nodes
    kinds = {group.kind for flavor in nodes.flavors for group in flavor.devices}
    for name, own in sorted(nodes.classes.selectors.items()):
        failures = filter(None, (selectors.select(own, kind).failure for kind in kinds))
        if failure := min(failures, default=None):
            yield name, failure[1]


def claims_kept_from_deletion(state: State) -> list[str]:
    """Those that have been deleted, and that our finalizer still holds."""
    index = state.cluster.claims
    return ["/".join(key) for key in index.guarded if index.claims[key].deleted]
