"""Phrases for a demand, shared by messages, warnings and the record of a conversion."""

from webhook.policy.model.requests import GpuRequest
from webhook.policy.model.value import quote


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _amounts(gpus: GpuRequest) -> list[str]:
    return [*map(str, gpus.shares), *(f"{n} {name}" for name, n in gpus.units())]


def _constraints(gpus: GpuRequest) -> list[str]:
    constraints = gpus.constraints
    parts = [f"type {' or '.join(map(str, constraints.types))}"] if constraints.types else []
    parts += [f"{constraints.mode} mode"] if constraints.mode else []
    return parts + (["CUDA {}.{}".format(*constraints.cuda)] if constraints.cuda else [])


def brief(gpus: GpuRequest) -> str:
    return ", ".join(_amounts(gpus) + _constraints(gpus))


def asks(gpus: GpuRequest) -> str:
    """Such as `container "train" asks for 48Gi of one GPU`."""
    containers = gpus.containers()
    who = f"container {quote(containers.pop().name)}" if len(containers) == 1 else "the pod"
    what = " and ".join(_amounts(gpus)[:8]) or "no GPU"
    narrowed = ", ".join(_constraints(gpus))
    return f"{who} asks for {what}" + (f" ({narrowed})" if narrowed else "")
