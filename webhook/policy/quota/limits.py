"""The amounts in a queue's settings: its caps, and what it deserves or is guaranteed."""

import math
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from webhook.policy.model import gputype, keys, quantity
from webhook.policy.model.caps import Gpus, OfType, QuotaResource, Resource
from webhook.policy.model.quantity import BadValue, Number
from webhook.policy.model.requests import SIZED, UNLIMITED
from webhook.policy.model.value import quote
from webhook.policy.quota import listing

T = TypeVar("T")

Limits = tuple[tuple[QuotaResource, Number], ...]

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_RESOURCE = re.compile(r"pods|hugepages-\w+|[a-z0-9.-]+/[\w.-]+", re.ASCII)
# KAI counts GPUs, millicores and megabytes.
KAI_RESOURCES: dict[str, tuple[QuotaResource, int]] = {
    "gpu": (Gpus(), 1),
    "cpu": (Resource("cpu"), 1),
    "memory": (Resource("memory"), 10**9),
}


def _limit(text: str, example: str = "8, 500m or 64Gi") -> Number:
    value = quantity.parse(text, example)
    if value < 0:
        raise BadValue("is negative; remove it for no cap")
    return value


def _item(name: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except BadValue as error:
        raise BadValue(f"has {quote(name)}, where {quote(text)} {error}") from None


def _gpus(text: str) -> Number:
    value = _limit(text, "8 or 2.5")
    if quantity.unit_of(text) not in ("", "m", "k"):
        raise BadValue("counts GPUs and takes no unit: write a number such as 8 or 2.5")
    return value


def _gpus_or_all(text: str) -> Number:
    return UNLIMITED if text.strip().lower() == "all" else _gpus(text)


def _thousandths(text: str) -> Number:
    return quantity.exact(_limit(text) * 1000)


def _each_once(amounts: list[tuple[QuotaResource, Number]]) -> Limits:
    seen = set()
    for resource, _ in amounts:
        if resource in seen:
            name = resource.type if isinstance(resource, OfType) else "the GPUs"
            raise BadValue(f"names {name} twice")
        seen.add(resource)
    return tuple(amounts)


def _of_type(name: str) -> OfType:
    return OfType(_item(name, name, gputype.parse))


def max_gpus(text: str) -> Limits:
    return ((Gpus(), _gpus_or_all(text)),)


def max_types(text: str) -> Limits:
    pairs = listing.pairs(text, "H100=10, A100/1g.5gb=4").items()
    return _each_once([(_of_type(name), _item(name, n, _gpus_or_all)) for name, n in pairs])


def _resources(amounts: Mapping[str, str]) -> dict[str, Number]:
    for name in amounts:
        if name not in SIZED and not _RESOURCE.fullmatch(name):
            raise BadValue(
                f"has {quote(name)}, which is not a resource such as cpu, memory or nvidia.com/gpu"
            )
    return {name: _item(name, amounts[name], _thousandths) for name in amounts}


def max_resources(text: str) -> Limits:
    limits = _resources(listing.pairs(text, "cpu=512, memory=2Ti"))
    return tuple((Resource(name), limit) for name, limit in limits.items())


def _resource_list(text: str) -> dict[str, str]:
    """Volcano takes any resource name, so none is a fault."""
    return listing.shaped(listing.tree(text), dict[str, str], '{"cpu": "8"}')


def capability(text: str) -> Limits:
    """To Volcano, 0 CPU or memory is no limit."""
    amounts = {name: _item(name, n, _thousandths) for name, n in _resource_list(text).items()}
    return tuple(
        (Resource(name, counts_vgpus=False), limit)
        for name, limit in amounts.items()
        if limit or name not in ("cpu", "memory")
    )


def group_name(name: str) -> str:
    if not _LABEL_VALUE.fullmatch(name):
        raise BadValue(f"has {quote(name)}, which cannot be the name of a node group")
    return name


def group_limits(text: str) -> Limits:
    if text.strip() in ("", "null"):  # As Volcano reads them.
        return ()
    example = '{"g1": {"cpu": "8", "nvidia.com/gpu": "2"}}'
    groups = listing.shaped(listing.tree(text), dict[str, dict[str, str]], example)
    return tuple(
        (Resource(name, group, counts_vgpus=False), limit)
        for group in map(group_name, groups)
        for name, limit in _resources(groups[group]).items()
    )


def kai_amount(name: str, value: float) -> Number:
    """To KAI, -1 is no limit."""
    if value < 0 or not math.isfinite(value):
        return UNLIMITED
    return quantity.exact(quantity.parse(f"{min(value, 1e18):.9f}") * KAI_RESOURCES[name][1])


def _share_of(name: str, text: str) -> tuple[QuotaResource, Number]:
    if name in ("gpus", keys.GPU):
        return Gpus(), _item(name, text, _gpus)
    return Resource(name), _item(name, text, _thousandths)


def share(text: str) -> Limits:
    """Such as `gpus=16, H100=8, cpu=64`."""
    amounts = []
    for name, amount in listing.pairs(text, "gpus=16, H100=8, cpu=64").items():
        lower, (domain, _, rest) = name.lower(), name.partition("/")
        if meant := {"gpu": "gpus", "cpus": "cpu", "mem": "memory"}.get(lower):
            raise BadValue(f"has {quote(name)}; write {meant}")
        # A type can have a slash too, but no dot before it.
        is_resource = _RESOURCE.fullmatch(lower) and (not rest or "." in domain)
        if lower in ("gpus", *SIZED) or is_resource:
            amounts.append(_share_of(name if rest else lower, amount))
        else:
            amounts.append((_of_type(name), _item(name, amount, _gpus)))
    return _each_once(amounts)


def volcano_share(text: str) -> Limits:
    """An amount of 0 is the same as none."""
    amounts = (_share_of(name, amount) for name, amount in _resource_list(text).items())
    return tuple(each for each in amounts if each[1])


def weight(text: str) -> Number:
    value = quantity.parse(text, "2 or 0.5")
    if value <= 0 or quantity.unit_of(text):
        raise BadValue("must be a number above 0, such as 2 or 0.5")
    return value
