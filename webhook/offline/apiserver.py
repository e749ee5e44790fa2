"""What the API server does to a pod before, between and after the webhooks."""

from collections.abc import Mapping
from typing import Any

import jsonpatch
import msgspec
from msgspec.structs import replace

from webhook.policy.convert.patch import Patch
from webhook.policy.model import keys
from webhook.policy.model.objects import Pod, PodSpec, PriorityClass, Resources, RuntimeClass
from webhook.policy.model.requests import Invalid
from webhook.policy.model.value import quote
from webhook.policy.request import resources

Json = dict[str, Any]


def default(pod: Json) -> None:
    """Set each missing request to its limit."""
    spec = pod.setdefault("spec", {})
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        amounts = container.get("resources", {})
        if amounts.get("limits"):
            amounts["requests"] = amounts["limits"] | amounts.get("requests", {})


def merge_runtime_class(pod: Json, found: RuntimeClass) -> None:
    """Raises Invalid where the API server would refuse the pod."""
    spec = pod["spec"]
    if found.overhead.pod_fixed:
        spec["overhead"] = dict(found.overhead.pod_fixed)
    for key, value in found.scheduling.node_selector.items():
        if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
            raise Invalid(
                f"nodeSelector {quote(key)} contradicts that of the RuntimeClass "
                f"{quote(found.metadata.name)}. Remove it, or use another class."
            )
    for toleration in msgspec.to_builtins(found.scheduling.tolerations):
        if toleration not in spec.setdefault("tolerations", []):
            spec["tolerations"].append(toleration)


def with_priority(spec: PodSpec, classes: Mapping[str, PriorityClass]) -> PodSpec:
    """With the value and the policy of its PriorityClass, or of the default one."""
    by_default = (each for each in classes.values() if each.global_default)
    name = spec.priority_class_name
    if found := classes.get(name) if name else next(by_default, None):
        return replace(spec, priority=found.value, preemption_policy=found.preemption_policy)
    return spec


def apply(pod: Json, patch: Patch) -> None:
    jsonpatch.apply_patch(pod, msgspec.json.decode(msgspec.json.encode(patch)), in_place=True)


def check_devices(pod: Pod) -> None:
    """An accelerator needs a limit, and a request equal to it. Raises Invalid."""
    for _, _, container in resources.in_start_order(pod.spec):
        amounts = container.resources or Resources()
        for name, text in amounts.requests.items():
            limit = amounts.limits.get(name)
            if not keys.vendor_of(name):
                continue
            if limit is None or resources.milli(name, limit) != resources.milli(name, text):
                has = f"a limit of {quote(limit)}" if limit else "no limit"
                raise Invalid(
                    f"container {quote(container.name)} requests {quote(text)} of {name}, with "
                    f"{has}. The API server wants the two equal: write it as a limit."
                )
