"""Which templates an update leaves as they were.

An operator that updates its custom resource writes the whole spec again in its own spelling:
`resources: {}` appears, and `1024Mi` becomes `1Gi`. That is no change.
"""

from contextlib import suppress
from typing import Any

import msgspec

from webhook.policy.model import quantity
from webhook.policy.model.quantity import BadValue
from webhook.policy.workloads.templates import QUANTITY_MAPS, PodTemplate


def changed(now: list[PodTemplate], before: list[PodTemplate]) -> list[bool]:
    """For each template of `now`, whether none before made the same pods."""
    if not before:
        return [True] * len(now)
    known = [_pods_of(template) for template in before]
    return [_pods_of(template) not in known for template in now]


def _pods_of(template: PodTemplate) -> Any:
    return _canonical(msgspec.to_builtins([template.metadata, template.spec]))


def _canonical(value: Any, key: str = "") -> Any:
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if not isinstance(value, dict):
        return value
    if key in QUANTITY_MAPS:
        return {name: _amount(text) for name, text in value.items()}
    fields = ((name, _canonical(item, name)) for name, item in value.items())
    return {name: item for name, item in fields if item not in ({}, [])}


def _amount(text: str) -> int | str:
    with suppress(BadValue):
        return quantity.milli(text)
    return text
