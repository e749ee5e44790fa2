"""A pod's effective request, computed as the scheduler and ResourceQuota compute it."""

import sys
from collections.abc import Mapping

from webhook.policy.model import keys, quantity
from webhook.policy.model.objects import Container, Pod, PodSpec
from webhook.policy.model.quantity import BadValue
from webhook.policy.model.requests import (
    ContainerRequest,
    Invalid,
    Requests,
    Role,
    Size,
    Written,
    peak,
)
from webhook.policy.model.value import cached, quote


def in_start_order(spec: PodSpec) -> list[tuple[Role, int, Container]]:
    found = [(Role.MAIN, i, container) for i, container in enumerate(spec.containers)]
    if spec.init_containers:
        found[:0] = [
            (Role.SIDECAR if container.restart_policy == "Always" else Role.INIT, i, container)
            for i, container in enumerate(spec.init_containers)
        ]
    return found


@cached(1024)
def _is_gpu_key(resource: str) -> bool:
    return (
        resource.startswith(("nvidia.com/", "volcano.sh/vgpu-")) or resource in keys.OTHER_VENDORS
    )


@cached(4096)
def milli(resource: str, text: str) -> int:
    try:
        amount = quantity.milli(text)
    except BadValue as error:
        raise Invalid(f"resource {quote(resource)}: {quote(text)} {error}.") from None
    if amount < 0:
        raise Invalid(f"resource {quote(resource)}: {quote(text)} is negative.")
    return amount


def split(pod: Pod) -> tuple[tuple[ContainerRequest, ...], Requests]:
    """Part a pod's resources into each container's accelerators, and all the rest."""
    spec = pod.spec
    places = []
    asked = []
    for role, index, container in in_start_order(spec):
        resources = container.resources
        gpu, requests = [], []
        for item in (resources.limits | resources.requests).items() if resources else ():
            if "/" in item[0] and _is_gpu_key(item[0]):
                gpu.append(item)
                if keys.vendor_of(item[0]):
                    continue
            requests.append(item)
        places.append((container.name, role, index, tuple(gpu)))
        asked.append((role, tuple(requests)))
    if pod.status.container_statuses:
        asked = _with_resizes(pod, asked)
    if len(asked) == 1 and not spec.resources and not spec.overhead:
        return _boxes(*places), _single(asked[0][1])
    pod_level = _pod_level(spec, asked) if spec.resources else ()
    return _boxes(*places), _host(tuple(asked), pod_level, tuple(spec.overhead.items()))


@cached(2048)
def _boxes(*places: tuple[str, Role, int, Written]) -> tuple[ContainerRequest, ...]:
    return tuple(ContainerRequest(*place) for place in places)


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
                if len(texts) > 1:
                    amounts[name] = max((milli(name, text), text) for text in texts)[1]
                elif texts:
                    amounts[name] = texts.pop()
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


@cached(4096)
def _single(written: Written) -> Requests:
    return _total({name: milli(name, text) for name, text in written})


@cached(4096)
def _host(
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
    return _total(totals)


def _total(totals: dict[str, int]) -> Requests:
    amounts = tuple(sorted([(sys.intern(name), n) for name, n in totals.items() if n]))
    return Requests(amounts, size_of(totals, 0))


def size_of(amounts: Mapping[str, int], missing: int) -> Size:
    get = amounts.get
    return get("cpu", missing), get("memory", missing), get("ephemeral-storage", missing)
