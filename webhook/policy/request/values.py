"""Readers of the values that several request styles share: counts, percentages and MiB."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from webhook.policy.model import quantity
from webhook.policy.model.quantity import MIB, BadValue, Number
from webhook.policy.model.requests import ContainerRequest, Invalid, Share
from webhook.policy.model.value import quote

T = TypeVar("T")

# No card has this much (16 TiB), so such a number of MiB was meant in another unit.
ABSURD_MIB = 2**24


def read_value(key: str, text: str, read: Callable[[str], T]) -> T:
    """Parse a user's value, naming its key and itself if it is wrong."""
    try:
        return read(text)
    except BadValue as error:
        raise Invalid(f"{key}: {quote(text)} {error}.") from None


def find_container(containers: Sequence[ContainerRequest], name: str, key: str) -> ContainerRequest:
    for container in containers:
        if container.name == name:
            return container
    names = ", ".join(quote(container.name) for container in containers[:8])
    raise Invalid(
        f"{key} names container {quote(name)}, but the pod has {names}. Name one of them."
    )


def count(text: str) -> int:
    return quantity.whole(text, 1)


def percent(text: str) -> int:
    value = quantity.parse(text, "50")
    if not isinstance(value, int) or not 0 <= value <= 100:
        raise BadValue("must be a whole percentage from 0 to 100, such as 50")
    return value


def positive(text: str, example: str = "50") -> Number:
    value = quantity.parse(text, example)
    if value <= 0:
        raise BadValue("must be above 0; remove it to ask for no GPU")
    return value


def bare_mib(text: str) -> int:
    """Memory in a resource that counts MiB, where `3k` is 3000 and `16Gi` is a mistake."""
    value = positive(text, "4096")
    if value >= ABSURD_MIB or quantity.unit_of(text) in ("Mi", "Gi", "Ti", "G", "T"):
        raise BadValue(f"counts MiB and takes no unit: write {-(-value // MIB)}")
    if not isinstance(value, int):
        raise BadValue("must be a whole number of MiB, such as 4096")
    return value


def read_counted(
    container: ContainerRequest,
    style: str,
    written: Mapping[str, str],
    names: tuple[str, str, str, str],
) -> Share:
    """Read a share given as resources: devices, memory, a percentage of memory, cores."""
    number, memory, percentage, cores = names
    devices = read_value(number, written[number], count) if number in written else 1
    compute = read_value(cores, written[cores], percent) if cores in written else None
    if memory in written:
        mib = read_value(memory, written[memory], bare_mib)
        return Share(container, style, memory=mib, devices=devices, cores=compute)
    part = 100
    if percentage in written:
        read_value(percentage, written[percentage], positive)
        part = read_value(percentage, written[percentage], percent)
    return Share(container, style, quantity.ratio(part, 100), devices=devices, cores=compute)


def in_whole_numbers(share: Share, style: str, block: int) -> Share:
    """HAMi and Volcano take whole blocks of MiB and whole percentages, so a share is rounded up."""
    fraction = share.fraction and quantity.ratio(math.ceil(share.fraction * 100), 100)
    memory = share.memory and -(-share.memory // block) * block
    return replace(share, style=style, fraction=fraction, memory=memory, rounded=False, block=block)


def write_counted(share: Share, names: tuple[str, str, str, str]) -> dict[str, str]:
    """The resources for a share that is in whole numbers."""
    number, memory, percentage, cores = names
    written = {number: str(share.devices)}
    if share.memory:
        written[memory] = str(share.blocks)
    else:
        written[percentage] = str((share.fraction or 1) * 100)
    if share.cores is not None:
        written[cores] = str(share.cores)
    return written
