"""The GPUs that NVIDIA's DRA driver publishes in ResourceSlices, as plain values."""

from webhook.policy.model.quantity import Number
from webhook.policy.model.value import Value

DRIVER = "gpu.nvidia.com"
# The capacity by which a device is shared, and a claim is charged.
MEMORY = "memory"


class Version(Value, frozen=True):
    """An attribute of the type `version`, which CEL tells from a string."""

    text: str


Attribute = str | int | bool | Version


class Capacity(Value, frozen=True):
    """An amount that a device has. The rest is its `requestPolicy`, if it can be shared."""

    name: str
    value: Number
    default: Number | None = None
    valid_values: tuple[Number, ...] = ()
    least: Number = 0
    most: Number | None = None
    step: Number | None = None


class DeviceKind(Value, frozen=True):
    """Devices that differ only in what tells one from the next, such as a UUID or a PCI address."""

    # Those attributes are listed too, with an empty value.
    attributes: tuple[tuple[str, Attribute], ...] = ()
    capacities: tuple[Capacity, ...] = ()
    # Its `allowMultipleAllocations`.
    shareable: bool = False
    # It is one of several ways to use the same card, as under dynamic MIG.
    overlaps: bool = False

    def text(self, attribute: str) -> str:
        value = dict(self.attributes).get(attribute, "")
        return value.text if isinstance(value, Version) else str(value)

    def capacity(self, name: str) -> Capacity | None:
        return next((each for each in self.capacities if each.name == name), None)


class DeviceGroup(Value, frozen=True):
    """A node's devices of one kind."""

    kind: DeviceKind
    names: tuple[str, ...]


Devices = tuple[DeviceGroup, ...]
