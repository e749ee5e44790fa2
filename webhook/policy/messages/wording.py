"""Phrases for a demand, shared by messages, warnings and the record of a conversion."""

from webhook.policy.model.requests import Demand
from webhook.policy.model.value import quote


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _amounts(demand: Demand) -> list[str]:
    return [*map(str, demand.shares), *(f"{n} {name}" for name, n in demand.units())]


def _narrowing(demand: Demand) -> list[str]:
    narrowing = demand.narrowing
    parts = [f"type {' or '.join(map(str, narrowing.types))}"] if narrowing.types else []
    parts += [f"{narrowing.mode} mode"] if narrowing.mode else []
    return parts + (["CUDA {}.{}".format(*narrowing.cuda)] if narrowing.cuda else [])


def brief(demand: Demand) -> str:
    return ", ".join(_amounts(demand) + _narrowing(demand))


def asks(demand: Demand) -> str:
    """Such as `container "train" asks for 48Gi of one GPU`."""
    boxes = {share.box for share in demand.shares} | {box for box, _ in demand.plain}
    who = f"container {quote(boxes.pop().name)}" if len(boxes) == 1 else "the pod"
    what = " and ".join(_amounts(demand)[:8]) or "no GPU"
    narrowed = ", ".join(_narrowing(demand))
    return f"{who} asks for {what}" + (f" ({narrowed})" if narrowed else "")
