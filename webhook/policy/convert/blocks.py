"""HAMi and Volcano count GPU memory in blocks, which are 1 MiB unless a factor is set."""

from msgspec.structs import replace

from webhook.policy.model import keys
from webhook.policy.model.requests import GpuRequest, Share
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.request.styles import hami, volcano


def block_size(nodes: NodeIndex, style: str) -> int:
    """The MiB in one block of a style's memory.

    A Volcano node with GFD's labels tells it, and overrules those that are not labelled yet.
    Where such nodes differ the smallest counts, so that no pod gets less than it asks for.
    """
    if style != volcano.STYLE:
        return nodes.memory_factor if style == hami.STYLE else 1
    labelled = (flavor for flavor in nodes.flavors if f"{keys.GPU}.memory" in dict(flavor.labels))
    offers = filter(None, (flavor.offer(keys.VGPU) for flavor in labelled))
    return min((o.memory_factor for o in offers if o.register), default=nodes.memory_factor)


def in_mib(nodes: NodeIndex, gpus: GpuRequest, *styles: str) -> GpuRequest:
    """The request, with the memory that these styles give in blocks turned into MiB."""

    def sized(share: Share) -> Share:
        in_blocks = share.style in styles
        return share.in_blocks_of(block_size(nodes, share.style)) if in_blocks else share

    return replace(gpus, shares=tuple(map(sized, gpus.shares)))
