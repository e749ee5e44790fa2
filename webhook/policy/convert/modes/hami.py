"""Mode Hami: every share becomes HAMi's resources."""

from collections.abc import Iterator, Sequence

from webhook.policy.convert.modes.target import SHARE_RESOURCES, Target
from webhook.policy.convert.patch import PodPatch
from webhook.policy.model import keys
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import GpuRequest, Share
from webhook.policy.request.styles import hami
from webhook.policy.request.values import in_whole_numbers


class Hami(Target):
    scheduler = keys.HAMI_SCHEDULER
    block_style = hami.STYLE
    takes_cores = takes_card_choice = takes_priority = True

    def scheduled_shares(self, gpus: GpuRequest, block: int) -> tuple[Share, ...]:
        return tuple(in_whole_numbers(share, hami.STYLE, block) for share in gpus.shares)

    def write_share(self, patch: PodPatch, asked: Share, scheduled: Share) -> None:
        if asked.style != hami.STYLE or keys.GPU not in dict(asked.container.gpu):
            drop = SHARE_RESOURCES - {hami.PRIORITY}
            patch.resources(asked.container, drop, hami.write(scheduled))

    def losses(self, pod: Pod, shares: Sequence[Share], *, as_devices: bool) -> Iterator[str]:
        yield from super().losses(pod, shares, as_devices=as_devices)
        contexts = (c.security_context for c in pod.spec.containers + pod.spec.init_containers)
        if pod.spec.node_name or any(context and context.privileged for context in contexts):
            yield "HAMi refuses GPU pods that set nodeName or have a privileged container."
