"""Phrases that refusals, warnings and the command line share."""

import math
from collections.abc import Iterable

from webhook.policy.model import quantity
from webhook.policy.model.caps import Cap, QueueId
from webhook.policy.model.claims import Claim, DeviceAsk
from webhook.policy.model.devices import MEMORY
from webhook.policy.model.requests import GpuRequest
from webhook.policy.model.value import quote


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def queue(name: QueueId) -> str:
    kinds = {"Namespace": "queue", "ResourceQuota": "ResourceQuota"}
    return f"{kinds.get(name.system, f'{name.system} queue')} {quote(name.name)}"


def ceiling(cap: Cap) -> str:
    """Such as `max-gpus 8 of queue "org", less 3 guaranteed to others`."""
    kept = cap.limit - cap.ceiling
    less = f", less {cap.show(kept)} guaranteed to others" if kept else ""
    return f"{cap.name} {cap.show(cap.limit)} of {queue(cap.queue)}{less}"


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few names in order, and how many are left out."""
    listed = sorted(set(names))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if listed[most:] else "")


def devices(ask: DeviceAsk) -> str:
    """Such as `8Gi of 1 device of class "gpu.nvidia.com"`."""
    memory = dict(ask.capacity).get(MEMORY)
    part = f"{quantity.binary(math.ceil(memory))} of " if memory else ""
    count = "all devices" if ask.count is None else plural(ask.count, "device")
    return f"{part}{count} of class {quote(ask.device_class)}"


def _claimed(claim: Claim) -> list[str]:
    if claim.allocated:
        return [f"{plural(len(claim.allocated), 'device')} by {claim.source}"]
    return [" or ".join(map(devices, alternatives)) for alternatives in claim.requests]


def _amounts(gpus: GpuRequest) -> list[str]:
    claimed = (text for claim in gpus.claims for text in _claimed(claim))
    return [*map(str, gpus.shares), *(f"{n} {name}" for name, n in gpus.units()), *claimed]


def _constraints(gpus: GpuRequest) -> list[str]:
    constraints = gpus.constraints
    parts = [f"type {' or '.join(map(str, constraints.types))}"] if constraints.types else []
    if cards := constraints.cards:
        lists = (("use-gputype", cards.use), ("nouse-gputype", cards.nouse))
        parts += [f"{key} {quote(','.join(texts))}" for key, texts in lists if texts]
    parts += [f"{constraints.mode} mode"] if constraints.mode else []
    return parts + (["CUDA {}.{}".format(*constraints.cuda)] if constraints.cuda else [])


def brief(gpus: GpuRequest) -> str:
    return ", ".join(_amounts(gpus) + _constraints(gpus))


def asks(gpus: GpuRequest) -> str:
    """Such as `container "train" asks for 48Gi of one GPU`."""
    containers = gpus.containers()
    who = (
        f"container {quote(containers.pop().name)}"
        if len(containers) == 1 and not gpus.claims
        else "the pod"
    )
    what = " and ".join(_amounts(gpus)[:8]) or "no GPU"
    narrowed = ", ".join(_constraints(gpus))
    return f"{who} asks for {what}" + (f" ({narrowed})" if narrowed else "")
