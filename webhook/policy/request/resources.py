"""A pod's effective request, computed as the scheduler and ResourceQuota compute it."""

import sys

from webhook.policy.model import keys, quantity
from webhook.policy.model.cache import cached
from webhook.policy.model.objects import Container, Pod, PodSpec
from webhook.policy.model.quantity import BadValue
from webhook.policy.model.requests import (
    SIZED,
    ContainerRequest,
    Invalid,
    Requests,
    Role,
    Written,
    peak,
)
from webhook.policy.model.value import quote


def in_start_order(spec: PodSpec) -> list[tuple[Role, int, Container]]:
    """Each container, with its role and its index in its own list of the spec."""
    first = [
        (Role.SIDECAR if container.restart_policy == "Always" else Role.INIT, i, container)
        for i, container in enumerate(spec.init_containers)
    ]
    return first + [(Role.MAIN, i, container) for i, container in enumerate(spec.containers)]


def milli(resource: str, text: str) -> int:
    """Thousandths of a container's resource. Raises Invalid."""
    try:
        amount = quantity.milli(text)
    except BadValue as error:
        raise Invalid(f"resource {quote(resource)}: {quote(text)} {error}.") from None
    if amount < 0:
        raise Invalid(f"resource {quote(resource)}: {quote(text)} is negative.")
    return amount


def split(pod: Pod) -> tuple[tuple[ContainerRequest, ...], Requests]:
    """Split a pod's resources into each container's accelerators, and the total of the rest."""
    spec = pod.spec
    containers, asked = [], []
    for role, index, container in in_start_order(spec):
        resources = container.resources
        written = (resources.limits | resources.requests).items() if resources else ()
        gpu = tuple(item for item in written if _is_accelerator(item[0]))
        has_claim = bool(resources and resources.claims)
        containers.append(ContainerRequest(container.name, role, index, gpu, has_claim))
        asked.append((role, tuple(item for item in written if not keys.vendor_of(item[0]))))
    if pod.status.container_statuses:
        asked = _with_resizes(pod, asked)
    pod_level = _pod_level(spec, asked) if spec.resources else ()
    return tuple(containers), _effective(tuple(asked), pod_level, tuple(spec.overhead.items()))


def _is_accelerator(name: str) -> bool:
    return name.startswith(("nvidia.com/", "volcano.sh/vgpu-")) or name in keys.OTHER_VENDORS


@cached
def _effective(
    asked: tuple[tuple[Role, Written], ...], pod_level: Written, overhead: Written
) -> Requests:
    each: dict[str, list[tuple[Role, int]]] = {}
    for role, written in asked:
        for name, text in written:
            each.setdefault(name, []).append((role, milli(name, text)))
    totals = {name: peak(amounts) for name, amounts in each.items()}
    for name, text in pod_level:
        totals[name] = milli(name, text)
    for name, text in overhead:
        totals[name] = totals.get(name, 0) + milli(name, text)
    cpu, memory, storage = (totals.get(name, 0) for name in SIZED)
    amounts = sorted([(sys.intern(name), amount) for name, amount in totals.items() if amount])
    return Requests(tuple(amounts), (cpu, memory, storage))


def _with_resizes(pod: Pod, asked: list[tuple[Role, Written]]) -> list[tuple[Role, Written]]:
    """While a container is resized it holds the larger of its old and its new request."""
    status = pod.status
    reported = status.container_statuses + status.init_container_statuses
    statuses = {s.name: s for s in reported if s.allocated_resources or s.resources}
    if not statuses:
        return asked
    refused = any(
        c.type == "PodResizePending" and c.reason == "Infeasible" for c in status.conditions
    )
    merged = []
    for (role, written), (_, _, container) in zip(asked, in_start_order(pod.spec), strict=True):
        amounts = dict(written)
        if state := statuses.get(container.name):
            held = state.allocated_resources, state.resources.requests if state.resources else {}
            for name in "cpu", "memory":
                texts = {each[name] for each in held if name in each}
                if name in amounts and not (refused and texts):
                    texts.add(amounts[name])
                if texts:
                    amounts[name] = max((milli(name, text), text) for text in texts)[1]
        merged.append((role, tuple(amounts.items())))
    return merged


def _pod_level(spec: PodSpec, asked: list[tuple[Role, Written]]) -> Written:
    """A pod-level limit stands in for the request only where no container asks."""
    assert spec.resources
    named = {name for _, written in asked for name, _ in written}
    limits = {name: text for name, text in spec.resources.limits.items() if name not in named}
    return tuple(
        (name, text)
        for name, text in (limits | spec.resources.requests).items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    )
