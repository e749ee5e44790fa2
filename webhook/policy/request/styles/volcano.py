"""Volcano's vGPU resources."""

from webhook.policy.model import keys
from webhook.policy.model.requests import ContainerRequest, Share
from webhook.policy.request.resources import milli
from webhook.policy.request.values import read_counted, write_counted

STYLE = "volcano"
MEMORY = "volcano.sh/vgpu-memory"
PERCENTAGE = "volcano.sh/vgpu-memory-percentage"
CORES = "volcano.sh/vgpu-cores"
NAMES = (keys.VGPU, MEMORY, PERCENTAGE, CORES)


def read(container: ContainerRequest) -> Share | None:
    written = dict(container.gpu)
    if not written.keys() & NAMES or milli(keys.VGPU, written.get(keys.VGPU, "1")) == 0:
        return None
    if PERCENTAGE in written:
        written.pop(MEMORY, None)  # With both, Volcano goes by the percentage.
    return read_counted(container, STYLE, written, NAMES)


def write(share: Share) -> dict[str, str]:
    """With no memory, Volcano gives the whole card. It is never given a percentage."""
    written = write_counted(share, NAMES)
    written.pop(PERCENTAGE, None)
    return written
