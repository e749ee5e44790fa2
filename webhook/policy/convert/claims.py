"""Mode DRA: the claim that gives a container its share of a GPU."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from webhook.policy.dra import own
from webhook.policy.dra.own import OwnTemplate
from webhook.policy.model import keys
from webhook.policy.model.claims import SHARED_MEMORY, Claim
from webhook.policy.model.devices import DRIVER, MEMORY, DeviceGroup
from webhook.policy.model.flavor import Offer
from webhook.policy.model.quantity import MIB, Fraction, Number
from webhook.policy.model.requests import ContainerRequest, GpuConstraints, GpuRequest, Role, Share
from webhook.policy.model.value import Value
from webhook.policy.nodes.devices import offer_of
from webhook.policy.nodes.index import NodeIndex, until_a_flavor_changes

# The style of a share that stands for plain `nvidia.com/gpu`.
PLAIN = "plain"
# For each container: the name of its entry in `spec.resourceClaims`, and that entry's template.
Entries = dict[ContainerRequest, tuple[str, OwnTemplate]]


class ClaimContext(Value, frozen=True):
    """What a claim depends on, besides the share."""

    # A whole GPU with the pod's type and CUDA version.
    base: OwnTemplate
    # The selectors of the driver's two classes.
    classes: tuple[tuple[str, tuple[str, ...]], ...]

    def whole(self, share: Share) -> OwnTemplate:
        return replace(self.base, count=share.devices, memory=math.ceil(share.memory or 0))

    def smallest(
        self, share: Share, group: DeviceGroup, offer: Offer
    ) -> tuple[OwnTemplate, Number] | None:
        """The least of these devices that covers a share, and its size in MiB or cards."""
        kind, mib = group.kind, offer.cards[0].memory or 0
        size = mib if share.memory else offer.portion
        asked = share.memory or _fraction_meant(share)
        if size < asked or len(group.names) < share.devices or kind.text("type") == "vfio":
            return None
        if offer.profile and (share.whole or share.devices > 1):
            return None
        template = replace(self.whole(share), profile=kind.text("profile"))
        # The same amount or profile is another fraction on another card.
        product = (kind.text("productName"),) if kind.text("productName") else ()
        of_this_card = replace(template, products=product) if share.fraction else template
        if not (kind.shareable and (memory := kind.capacity(MEMORY))):
            return of_this_card if offer.profile else template, size
        if share.whole and memory.default in (None, memory.value):
            return template, size
        # A fraction is rounded down, so that three thirds fit one card.
        part = math.ceil(share.memory or 0) or max(
            1, math.floor(mib * asked / Fraction(offer.portion))
        )
        return replace(of_this_card, share=min(part, mib), memory=0), asked

    def claim(self, template: OwnTemplate) -> Claim:
        """As the pod will be read once it names the template."""
        ((ask,),) = own.spec_of(template)
        ask = replace(ask, selectors=dict(self.classes)[template.device_class] + ask.selectors)
        resource = keys.MIG + template.profile.replace("+", ".") if template.profile else keys.GPU
        each = (SHARED_MEMORY, template.share * MIB) if template.share else (resource, 1000)
        return Claim("its claim", ((ask,),), demand=((each[0], each[1] * template.count),))


def _fraction_meant(share: Share) -> Number:
    """The API server rounds a decimal up to thousandths, so 0.334 may stand for a third."""
    written = share.fraction or 1
    simple = Fraction(1, round(1 / Fraction(written)))
    return simple if share.rounded and 0 <= written - simple < Fraction(1, 1000) else written


@until_a_flavor_changes
def context(nodes: NodeIndex, constraints: GpuConstraints) -> ClaimContext:
    kinds = {group.kind for flavor in nodes.flavors for group in flavor.devices}
    models = {k.text("productName"): offer_of(k).model(offer_of(k).cards[0]) for k in kinds}
    types = constraints.types
    products = sorted(name for name in models if any(t.could_cover(models[name]) for t in types))
    words = () if products else tuple(each.of_any_size().words for each in types)
    base = OwnTemplate(products=tuple(products), types=words, cuda=constraints.cuda)
    selectors, by_driver = nodes.classes.selectors, (f"device.driver == '{DRIVER}'",)
    names = own.GPU_CLASS, own.MIG_CLASS
    return ClaimContext(base, tuple((name, selectors.get(name, by_driver)) for name in names))


def with_plain_as_shares(nodes: NodeIndex, gpus: GpuRequest) -> GpuRequest:
    """Where no node serves `nvidia.com/gpu`, a request for it is converted like whole GPUs."""
    asks = {container: dict(units).get(keys.GPU) for container, units in gpus.plain}
    if not any(asks.values()) or nodes.with_plugin or _is_served_by_a_class(nodes):
        return gpus
    whole = (
        Share(container, PLAIN, 1, devices=count) for container, count in asks.items() if count
    )
    rest = ((c, tuple(each for each in units if each[0] != keys.GPU)) for c, units in gpus.plain)
    plain = tuple((container, units) for container, units in rest if units)
    return replace(gpus, plain=plain, shares=(*gpus.shares, *whole))


def _is_served_by_a_class(nodes: NodeIndex) -> bool:
    offers = (flavor.offer(keys.GPU) for flavor in nodes.flavors)
    return any(offer and offer.dra for offer in offers)


def entries(shares: Sequence[Share], templates: Sequence[OwnTemplate | None]) -> Entries:
    """An init container uses the entry of another that asks the same: they never run together."""
    found: Entries = {}
    pairs = ((share.container, each) for share, each in zip(shares, templates, strict=True) if each)
    for container, template in sorted(pairs, key=lambda pair: pair[0].role is Role.INIT):
        reusable = (e for c, e in found.items() if e[1] == template and c.role is not Role.SIDECAR)
        # A container's name may be too long for an entry's, once it has our prefix.
        fresh = f"{own.PREFIX}{container.role}-{container.index}", template
        found[container] = next(reusable, fresh) if container.role is Role.INIT else fresh
    return found
