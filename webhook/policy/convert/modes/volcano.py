"""Mode VolcanoVgpu: every share becomes Volcano's vGPU resources."""

from webhook.policy.convert.modes.target import SHARE_RESOURCES, Target
from webhook.policy.convert.patch import PodPatch
from webhook.policy.model import keys
from webhook.policy.model.requests import GpuRequest, Invalid, Role, Share
from webhook.policy.model.value import quote
from webhook.policy.request.styles import volcano
from webhook.policy.request.values import in_whole_numbers


class VolcanoVgpu(Target):
    scheduler = keys.VOLCANO_SCHEDULER
    takes_cores = takes_card_choice = True

    def scheduled_shares(self, gpus: GpuRequest) -> tuple[Share, ...]:
        for share in gpus.shares:
            if share.container.role is not Role.MAIN:
                raise Invalid(
                    f"init container {quote(share.container.name)} asks for {share}, but Volcano "
                    "gives shares to ordinary containers only. Move the request to one of those."
                )
        return tuple(in_whole_numbers(share, volcano.STYLE) for share in gpus.shares)

    def write_share(self, patch: PodPatch, asked: Share, scheduled: Share) -> None:
        if asked.style != volcano.STYLE or keys.VGPU not in dict(asked.container.gpu):
            patch.resources(asked.container, SHARE_RESOURCES, volcano.write(scheduled))
