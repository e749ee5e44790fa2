"""Mode VolcanoVgpu: every share becomes Volcano's vGPU resources.

Volcano holds each of a pod's resources against what the node advertises, and no node advertises a
percentage. So a fraction becomes memory, and how much depends on the card that is chosen for it.
"""

from collections.abc import Sequence

from webhook.policy.convert.candidates import DeviceRequest
from webhook.policy.convert.modes.target import SHARE_RESOURCES, Target
from webhook.policy.convert.patch import PodPatch
from webhook.policy.model import keys
from webhook.policy.model.requests import GpuRequest, Invalid, Role, Share
from webhook.policy.model.value import quote
from webhook.policy.request.styles import volcano
from webhook.policy.request.values import in_whole_numbers


class VolcanoVgpu(Target):
    scheduler = keys.VOLCANO_SCHEDULER
    block_style = volcano.STYLE
    gives_vgpus = takes_cores = takes_card_choice = True

    def scheduled_shares(self, gpus: GpuRequest, block: int) -> tuple[Share, ...]:
        for share in gpus.shares:
            if share.container.role is not Role.MAIN:
                raise Invalid(
                    f"init container {quote(share.container.name)} asks for {share}, but Volcano "
                    "gives shares to ordinary containers only. Move the request to one of those."
                )
        as_asked = (share for share in gpus.shares if share.memory or share.whole)
        return tuple(in_whole_numbers(share, volcano.STYLE, block) for share in as_asked)

    def write_share(self, patch: PodPatch, asked: Share, scheduled: Share) -> None:
        written = dict(asked.container.gpu)
        if (
            asked.style != volcano.STYLE
            or keys.VGPU not in written
            or volcano.PERCENTAGE in written
        ):
            patch.resources(asked.container, SHARE_RESOURCES, volcano.write(scheduled))

    def write_devices(
        self, patch: PodPatch, shares: Sequence[Share], given: Sequence[DeviceRequest]
    ) -> None:
        for share, device in zip(shares, given, strict=True):
            patch.resources(share.container, SHARE_RESOURCES, volcano.write(device.as_vgpu(share)))
