"""A flavor is all that GPU decisions read of a node. Even a large cluster has only a few."""

from webhook.policy.model import gputype, keys
from webhook.policy.model.devices import Devices
from webhook.policy.model.objects import Taint
from webhook.policy.model.quantity import Number
from webhook.policy.model.value import Value


class Card(Value, frozen=True):
    """`count` devices of one model. An empty product, or None, is not known."""

    product: str
    memory: int | None
    count: int | None


class Offer(Value, frozen=True):
    """One resource of one node. A device is a card or a partition; a unit is one replica of it."""

    resource: str
    vendor: str
    # None: the node has some, or soon will, but does not say how many.
    units: int | None
    cards: tuple[Card, ...]
    replicas: int = 1
    strategy: str = "none"
    profile: str | None = None
    # A device's cost in GPUs, and its part of the card's memory.
    cost: Number = 1
    portion: Number = 1
    # The cloud's label for the model, and its words, which count as the product's too.
    type_label: str | None = None
    cloud_model: str = ""
    # The register annotation that the cards come from.
    register: str | None = None
    # The MiB of a physical card. `cards` does not tell it of partitions, and HAMi can scale it.
    card_memory: int | None = None
    # The MiB in one unit of HAMi's `gpumem` or Volcano's `vgpu-memory`.
    memory_factor: int = 1
    # The rest is for devices of the DRA driver. Unless a DeviceClass serves the resource, only a
    # claim can get them.
    dra: bool = False
    claim_only: bool = False
    shareable: bool = False
    # Its devices are other ways to use cards that another offer counts.
    overlaps: bool = False

    @property
    def whole(self) -> bool:
        return self.replicas == 1 and self.profile is None

    @property
    def devices(self) -> int | None:
        return None if self.units is None else max(1, self.units // self.replicas)

    @property
    def prefix(self) -> str:
        return label_prefix(self.resource)

    def model(self, card: Card) -> str:
        """The text that type names are matched against; empty if the model is not known."""
        name = f"{card.product} {self.cloud_model}".strip()
        memory = self.card_memory if self.profile or self.register else card.memory
        return f"{name} {gputype.sizes(memory)}" if name and memory else name


def label_prefix(resource: str) -> str:
    return keys.GPU if resource == keys.VGPU else resource.removesuffix(".shared")


class Flavor(Value, frozen=True):
    offers: tuple[Offer, ...] = ()
    # The labels that all of the above was read from: affinity is written with these.
    labels: tuple[tuple[str, str], ...] = ()
    group: str | None = None
    mode: str | None = None
    cuda: tuple[int, int] | None = None
    taints: tuple[Taint, ...] = ()
    # Taints that only keep out pods without the accelerator.
    gpu_taints: tuple[Taint, ...] = ()
    stale: bool = False
    # What the DRA driver publishes for the node.
    devices: Devices = ()

    def offer(self, resource: str) -> Offer | None:
        """What a container gets that asks for this resource."""
        return next((o for o in self.offers if o.resource == resource and not o.claim_only), None)

    @property
    def blank(self) -> bool:
        """Whether it has NVIDIA cards, but does not advertise them as resources yet."""
        return any(offer.vendor == "nvidia" and offer.units is None for offer in self.offers)
