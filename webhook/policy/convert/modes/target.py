"""What every mode must say: which shares its scheduler takes, and how they are written for it."""

from collections.abc import Iterator, Sequence

from webhook.policy.convert.candidates import DeviceRequest
from webhook.policy.convert.patch import PodPatch
from webhook.policy.model import keys, quantity
from webhook.policy.model.config import Mode
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import GpuRequest, Share
from webhook.policy.model.value import quote
from webhook.policy.request import cardtypes
from webhook.policy.request.styles import hami, nvfractions, volcano

# The resources in which some style writes a share. A converted container loses them.
SHARE_RESOURCES = frozenset({*hami.NAMES, *volcano.NAMES, hami.PRIORITY})
_CARD_CHOICES = (
    cardtypes.USE,
    cardtypes.NOUSE,
    "nvidia.com/use-gpuuuid",
    "nvidia.com/nouse-gpuuuid",
    "volcano.sh/vgpu-use-gpuuuid",
    "volcano.sh/vgpu-nouse-gpuuuid",
)


class Target:
    """The defaults are for a scheduler that knows no shares: each becomes whole GPUs."""

    scheduler = ""
    # Whether a share that the scheduler does not take may become replicas or a partition.
    uses_shared_devices = False
    # Whether such a share becomes Volcano's vGPUs instead.
    gives_vgpus = False
    # Or a resource claim.
    gives_claims = False
    # The scheduler's own style, if that counts memory in blocks whose size can be set.
    block_style: str | None = None
    # What it can express beside memory.
    takes_cores = takes_card_choice = takes_priority = takes_nvfractions = False

    def __init__(self, mode: Mode) -> None:
        self.mode = mode

    def scheduler_for(self, named: str) -> str:
        """The scheduler of a pod that asks for a share, and names this one."""
        # These two would refuse, or misread, the device plugin's resources beside a share.
        foreign = named in (keys.KAI_SCHEDULER, keys.HAMI_SCHEDULER)
        return self.scheduler or (keys.DEFAULT_SCHEDULER if foreign else named)

    def scheduled_shares(self, gpus: GpuRequest, block: int) -> tuple[Share, ...]:
        """The shares that the scheduler takes on any node, in its own units."""
        return ()

    def write_share(self, patch: PodPatch, asked: Share, scheduled: Share) -> None:
        """Write one of `scheduled_shares` in the scheduler's own style."""
        raise NotImplementedError

    def write_devices(
        self, patch: PodPatch, shares: Sequence[Share], given: Sequence[DeviceRequest]
    ) -> None:
        """Replace the other shares by the devices that were chosen for them."""
        for share, device in zip(shares, given, strict=True):
            patch.resources(share.container, SHARE_RESOURCES, {device.resource: str(device.count)})

    def losses(self, pod: Pod, shares: Sequence[Share], *, as_devices: bool) -> Iterator[str]:
        """Warnings of what the pod asks for and this mode cannot express."""
        cannot = f"mode {self.mode.value} cannot express it."
        with_nvfractions = self.takes_nvfractions and not as_devices
        for share in shares:
            name = f"container {quote(share.container.name)}"
            keeps_limit = with_nvfractions and nvfractions.fits(share)
            if share.limit and share.limit != share.memory and not keeps_limit:
                limit = quantity.show_mib(share.limit)
                yield f"{name}: the GPU memory limit of {limit} is dropped; {cannot}"
            if share.cores and not self.takes_cores and not (share.whole and share.cores == 100):
                yield f"{name}: the core share of {share.cores}% is dropped; {cannot}"
            if not self.takes_priority and hami.PRIORITY in dict(share.container.gpu):
                yield f"{name}: {hami.PRIORITY} is dropped; {cannot}"
        for key in pod.metadata.annotations:
            if key in _CARD_CHOICES and not self.takes_card_choice:
                yield f"{key} has no effect; {cannot} To choose a model, use {keys.GPU_TYPE}."
            elif nvfractions.is_extra(key) and not with_nvfractions:
                yield f"{quote(key)} has no effect; {cannot}"
