"""HAMi and Volcano count GPU memory in blocks, which are 1 MiB unless a factor is set."""

from collections.abc import Container

from msgspec.structs import replace

from webhook.policy.model.requests import GpuRequest
from webhook.policy.nodes.index import NodeIndex


def block_size(nodes: NodeIndex) -> int:
    """In MiB. Where nodes differ it is the smallest, so that no pod gets less than it asks for."""
    sizes = (o.memory_factor for flavor in nodes.flavors for o in flavor.offers if o.register)
    return min(sizes, default=nodes.memory_factor)


def in_mib(gpus: GpuRequest, styles: Container[str], block: int) -> GpuRequest:
    """The request, with the memory that these styles give in blocks turned into MiB."""
    shares = (each.in_blocks_of(block) if each.style in styles else each for each in gpus.shares)
    return replace(gpus, shares=tuple(shares))
