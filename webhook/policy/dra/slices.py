"""Read a ResourceSlice's devices into kinds. Even a large cluster has only a few."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from webhook.policy.dra import cel
from webhook.policy.dra.objects import (
    AttributeValue,
    CapacityValue,
    Device,
    Quantity,
    RequestPolicy,
    ValidRange,
)
from webhook.policy.model import quantity
from webhook.policy.model.cache import shared
from webhook.policy.model.devices import (
    DRIVER,
    Attribute,
    Capacity,
    DeviceGroup,
    DeviceKind,
    Devices,
    Version,
)
from webhook.policy.model.objects import ApiObject
from webhook.policy.model.quantity import BadValue, Number

_PER_DEVICE = re.compile(
    r"(?:resource\.kubernetes\.io/)?"
    r"(?:uuid|parentUUID|pcie?BusID|pcieRoot|numa(?:Node)?|gpuModuleID|partition[0-9]+"
    r"|index|minor|parentIndex|parentMinor)"
)


def is_per_device(attribute: str) -> bool:
    """Whether it tells one device from the next, in any release of the driver."""
    return bool(_PER_DEVICE.fullmatch(attribute))


def amount(written: Quantity) -> Number:
    """Raises BadValue."""
    return quantity.parse(str(written))


def read(devices: Iterable[Device]) -> Devices:
    """Raises BadValue for what no API server stores."""
    return merge(DeviceGroup(_kind(each.basic or each), (each.name,)) for each in devices)


def merge(groups: Iterable[DeviceGroup]) -> Devices:
    """One group for each kind, in the order of their names, so that equal nodes compare equal."""
    names: dict[DeviceKind, list[str]] = {}
    for group in groups:
        names.setdefault(group.kind, []).extend(group.names)
    merged = (DeviceGroup(shared(kind), tuple(sorted(each))) for kind, each in names.items())
    return shared(tuple(sorted(merged, key=lambda group: group.names)))


def _kind(device: Device) -> DeviceKind:
    attributes = {name.removeprefix(f"{DRIVER}/"): each for name, each in device.attributes.items()}
    return DeviceKind(
        tuple((name, _attribute(name, attributes[name])) for name in sorted(attributes)),
        tuple(_capacity(name, device.capacity[name]) for name in sorted(device.capacity)),
        device.allow_multiple_allocations,
        overlaps=bool(device.consumes_counters),
    )


def _attribute(name: str, value: AttributeValue) -> Attribute:
    if is_per_device(name):
        return ""
    if value.version is None:
        return next((v for v in (value.string, value.number, value.flag) if v is not None), "")
    try:
        cel.of_version(value.version)
    except ValueError as error:
        raise BadValue(f"or version is wrong: {error}") from None
    return Version(value.version)


def _capacity(name: str, written: CapacityValue) -> Capacity:
    policy, valid = written.request_policy, written.request_policy.valid_range
    default, most, step = (
        None if each is None else amount(each) for each in (policy.default, valid.max, valid.step)
    )
    values = tuple(sorted(map(amount, policy.valid_values)))
    return Capacity(name, amount(written.value), default, values, amount(valid.min), most, step)


def write(devices: Devices) -> tuple[Device, ...]:
    """The other way than `read`, for nodes that are remembered in a ConfigMap."""
    return tuple(_device(name, group.kind) for group in devices for name in group.names)


def _device(name: str, kind: DeviceKind) -> Device:
    def attribute(value: Attribute) -> AttributeValue:
        if isinstance(value, Version):
            return AttributeValue(version=value.text)
        field = {str: "string", int: "number", bool: "flag"}[type(value)]
        return replace(AttributeValue(), **{field: value})

    def capacity(each: Capacity) -> CapacityValue:
        value, least, default, most, step = (
            None if n is None else quantity.decimal(n)
            for n in (each.value, each.least, each.default, each.most, each.step)
        )
        values, valid = (
            tuple(map(quantity.decimal, each.valid_values)),
            ValidRange(least or 0, most, step),
        )
        return CapacityValue(value or 0, RequestPolicy(default, values, valid))

    return Device(
        name,
        {key: attribute(value) for key, value in kind.attributes},
        {each.name: capacity(each) for each in kind.capacities},
        kind.shareable,
        (ApiObject(),) * kind.overlaps,
    )
