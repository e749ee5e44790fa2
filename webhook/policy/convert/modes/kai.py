"""The modes of KAI's scheduler: a share becomes annotations, spelt as KAI's validation wants."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from webhook.policy.convert.candidates import DeviceRequest
from webhook.policy.convert.modes.target import SHARE_RESOURCES, Target
from webhook.policy.convert.patch import PodPatch
from webhook.policy.model import keys
from webhook.policy.model.requests import GpuRequest, Share
from webhook.policy.request import resources
from webhook.policy.request.styles import kai, nvfractions

_MEMORY_LIMIT = "gpu-memory.limit"


class Kai(Target):
    """Modes NonMemoryEnforced and HamiCore: `gpu-fraction` or `gpu-memory`."""

    scheduler = keys.KAI_SCHEDULER

    def scheduled_shares(self, gpus: GpuRequest, block: int) -> tuple[Share, ...]:
        """KAI shares a GPU with one container only, and not beside whole ones."""
        shares = gpus.shares
        if len(shares) != 1 or shares[0].whole or "nvidia" in GpuRequest(gpus.plain).vendors():
            return ()
        memory = shares[0].memory and math.ceil(shares[0].memory)
        return (replace(shares[0], style=kai.STYLE, memory=memory, cores=None, rounded=False),)

    def write_share(self, patch: PodPatch, asked: Share, scheduled: Share) -> None:
        # KAI refuses the key `nvidia.com/gpu` in any container, even at 0.
        for container in resources.split(patch.pod)[0]:
            patch.resources(container, SHARE_RESOURCES, {})
        have, written = patch.annotations, self._annotations(patch, scheduled)
        if kai.DEVICES in have:
            written[kai.DEVICES] = str(scheduled.devices)
        if kai.CONTAINER in have:
            written[kai.CONTAINER] = scheduled.container.name
        for key, value in written.items():
            # The user's spelling stays if KAI takes it, so that a second apply is no change.
            if not (key in kai.KEYS and key in have and kai.takes(key, have[key])):
                patch.annotate(key, value)

    def _annotations(self, patch: PodPatch, share: Share) -> dict[str, str]:
        return kai.write(share) | kai.placement(share)

    def write_devices(
        self, patch: PodPatch, shares: Sequence[Share], given: Sequence[DeviceRequest]
    ) -> None:
        super().write_devices(patch, shares, given)
        # KAI refuses any sign of a fraction beside `nvidia.com/gpu`.
        for key in list(patch.annotations):
            newer = key.startswith(nvfractions.PREFIX) or nvfractions.is_extra(key)
            if newer or key in (*kai.KEYS, "mps"):
                patch.annotate(key, None)


class NvFractions(Kai):
    """Memory becomes a request and a limit for the container. A fraction stays `gpu-fraction`."""

    takes_nvfractions = True

    def _annotations(self, patch: PodPatch, share: Share) -> dict[str, str]:
        have, written = patch.annotations, super()._annotations(patch, share)
        if not share.memory:
            return written
        if not nvfractions.fits(share):
            patch.annotate(nvfractions.key(share.container.name, "limit"), None)
            return written
        limit = share.limit and max(share.limit, share.memory)
        written |= nvfractions.write(replace(share, limit=limit))
        # KAI compares its shorthand with the container's limit as text, not by amount.
        if (text := have.get(_MEMORY_LIMIT)) and nvfractions.is_amount(text, limit):
            written[nvfractions.key(share.container.name, "limit")] = text
        # `gpu-memory` may stay beside a request, but not beside a limit.
        if kai.MEMORY not in have or (limit and _MEMORY_LIMIT not in have):
            patch.annotate(kai.MEMORY, None)
            del written[kai.MEMORY]
            written.pop(kai.CONTAINER, None)
        return written
