"""Mode DRA: every share becomes a resource claim, which the stock scheduler serves."""

from collections.abc import Sequence

from webhook.policy.convert import claims
from webhook.policy.convert.candidates import DeviceRequest
from webhook.policy.convert.modes.target import SHARE_RESOURCES, Target
from webhook.policy.convert.patch import PodPatch
from webhook.policy.dra import own
from webhook.policy.model import keys
from webhook.policy.model.objects import PodClaim
from webhook.policy.model.requests import Share


class Dra(Target):
    """A part of a shareable device, or else a MIG partition, or else a whole GPU."""

    uses_shared_devices = gives_claims = True

    def write_devices(
        self, patch: PodPatch, shares: Sequence[Share], given: Sequence[DeviceRequest]
    ) -> None:
        entries = claims.entries(shares, [device.template for device in given])
        for container, (name, _) in entries.items():
            patch.resources(container, SHARE_RESOURCES, {})
            patch.use_claim(container, name)
        templates = dict(entries.values())
        for name, template in templates.items():
            entry = PodClaim(name, resource_claim_template_name=template.name)
            patch.append("/spec/resourceClaims", patch.pod.spec.resource_claims, entry)
        earlier = own.read(patch.annotations.get(keys.CLAIM_TEMPLATES, "")).values()
        patch.annotate(keys.CLAIM_TEMPLATES, own.write([*earlier, *templates.values()]))
