"""HAMi's resources, beside `nvidia.com/gpu`, which then counts cards."""

from webhook.policy.model import keys
from webhook.policy.model.requests import ContainerRequest, Share
from webhook.policy.request.resources import milli
from webhook.policy.request.values import read_counted, write_counted

STYLE = "hami"
MEMORY = "nvidia.com/gpumem"
PERCENTAGE = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
NAMES = (keys.GPU, MEMORY, PERCENTAGE, CORES)
PRIORITY = "nvidia.com/priority"


def read(container: ContainerRequest) -> Share | None:
    written = dict(container.gpu)
    if not written.keys() & NAMES[1:]:
        return None
    cards = milli(keys.GPU, written.get(keys.GPU, "1"))
    if cards == 0:
        return None
    if cards % 1000:
        # A decimal request, to which HAMi's webhook adds `gpucores` if it runs first.
        del written[keys.GPU]
        if MEMORY not in written and PERCENTAGE not in written:
            return None
    return read_counted(container, STYLE, written, NAMES)  # With both, HAMi goes by memory.


def write(share: Share) -> dict[str, str]:
    return write_counted(share, NAMES)
