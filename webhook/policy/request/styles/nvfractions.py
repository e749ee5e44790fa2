"""NvFractions: a memory request and limit in annotations, for each container by name."""

import math
import re
from collections.abc import Mapping, Sequence

from webhook.policy.model import quantity
from webhook.policy.model.quantity import MIB, BadValue, Number
from webhook.policy.model.requests import ContainerRequest, Invalid, Share
from webhook.policy.model.value import quote
from webhook.policy.request.values import find_container, positive, read_value

STYLE = "nvfractions"
PREFIX = "nvidia.com/container."
KEY = re.compile(r"nvidia\.com/container\.([^./]+)\.gpu-memory\.(request|limit)")
# The other suffixes that KAI accepts. They ask for no memory, and only NvFractions acts on them.
EXTRAS = (
    "gpu-compute.mode",
    "gpu-compute.min-guaranteed",
    "gpu-compute.max-allowed",
    "gpus.devices",
)


def key(container: str, bound: str) -> str:
    return f"{PREFIX}{container}.gpu-memory.{bound}"


def is_extra(annotation: str) -> bool:
    """Whether it asks for a share of compute, or for a limit, as only NvFractions can."""
    compute = annotation.startswith(PREFIX) and annotation.endswith(EXTRAS[:3])
    limit = annotation in ("gpu-fraction.limit", "gpu-memory.limit")
    return compute or limit or annotation.endswith(".gpu-memory.portion.limit")


def _memory(text: str) -> Number:
    value = positive(text, "4Gi")
    if value < MIB:
        meant = f"{text.strip()}Mi" if not quantity.unit_of(text) else "a quantity such as 4Gi"
        raise BadValue(f"counts bytes, and is less than 1 MiB: write {meant}")
    return quantity.ratio(value, MIB)


def is_amount(text: str, mib: Number | None) -> bool:
    """Whether the text is a quantity of this many MiB."""
    try:
        return _memory(text) == mib
    except BadValue:
        return False


def read(
    annotations: Mapping[str, str], containers: Sequence[ContainerRequest], devices: int
) -> list[Share]:
    bounds: dict[ContainerRequest, dict[str, Number]] = {}
    for name, text in annotations.items():
        if match := KEY.fullmatch(name):
            container = find_container(containers, match[1], quote(name))
            bounds.setdefault(container, {})[match[2]] = read_value(quote(name), text, _memory)
    shares = []
    for container, given in bounds.items():
        request, limit = given.get("request") or given["limit"], given.get("limit")
        if limit and limit < request:
            raise Invalid(
                f"container {quote(container.name)} has a GPU memory limit of "
                f"{quantity.show_mib(limit)}, below its request of {quantity.show_mib(request)}. "
                "Raise the limit."
            )
        shares.append(Share(container, STYLE, memory=request, devices=devices, limit=limit))
    return shares


def fits(share: Share) -> bool:
    """An annotation's name has at most 63 characters, which a long container name exceeds."""
    return len(key(share.container.name, "request").partition("/")[2]) <= 63


def write(share: Share) -> dict[str, str]:
    bounds = {"request": share.memory, "limit": share.limit}
    return {
        key(share.container.name, bound): quantity.binary(math.ceil(mib * MIB))
        for bound, mib in bounds.items()
        if mib
    }
