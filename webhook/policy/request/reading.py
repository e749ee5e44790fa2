"""Read every request style into one GpuRequest: what was asked, and what the scheduler acts on."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from webhook.policy.model import gputype, keys
from webhook.policy.model.cache import cached
from webhook.policy.model.config import KAI_MODES, Mode
from webhook.policy.model.quantity import BadValue
from webhook.policy.model.requests import (
    ContainerRequest,
    GpuConstraints,
    GpuRequest,
    Invalid,
    Share,
    Units,
    Written,
    start_order,
)
from webhook.policy.model.value import quote
from webhook.policy.request.resources import milli
from webhook.policy.request.styles import decimal, hami, kai, nvfractions, volcano
from webhook.policy.request.values import read_value

MAX_KEYS = 256
CONSTRAINTS = (keys.GPU_TYPE, keys.GPU_MODE, keys.MIN_CUDA)
_READ = frozenset({*kai.KEYS, *CONSTRAINTS, keys.CONVERTED})


def gpu_annotations(annotations: Mapping[str, str]) -> Written:
    """The annotations that a GpuRequest depends on. Of `converted`, only its presence matters."""
    return tuple(
        (key, "" if key == keys.CONVERTED else text)
        for key, text in annotations.items()
        if key in _READ or key.startswith(nvfractions.PREFIX)
    )


@cached
def asked(containers: tuple[ContainerRequest, ...], written: Written) -> GpuRequest:
    """What the user asks for. Raises Invalid."""
    annotations = dict(written)
    if len(written) + sum(len(container.gpu) for container in containers) > MAX_KEYS:
        raise Invalid(
            f"the pod has more than {MAX_KEYS} GPU resources and annotations over all its "
            "containers. Split it into several pods."
        )
    shares = [
        share
        for container in containers
        for read in (decimal.read, hami.read, volcano.read)
        if container.gpu and (share := read(container))
    ]
    # A converted pod keeps its annotations, but its resources or claims replace them.
    converted = keys.CONVERTED in annotations
    shares += [
        share
        for share in annotated(annotations, containers)
        if not (converted and _is_converted(share.container))
    ]
    merged = _merge(shares)
    plain = _plain(containers, merged, strict=True)
    constraints = _constraints(annotations) if plain or merged else GpuConstraints()
    return GpuRequest(plain, merged, constraints)


@cached
def scheduled(
    containers: tuple[ContainerRequest, ...], written: Written, mode: Mode, scheduler: str
) -> GpuRequest:
    """What the scheduler will allocate, and so what is charged. Malformed values count as none."""
    annotations = dict(written)
    reads: list[Callable[[ContainerRequest], Share | None]] = [volcano.read]
    if mode is Mode.HAMI or scheduler == keys.HAMI_SCHEDULER:
        reads.append(hami.read)
    shares = [s for each in containers for read in reads if (s := _leniently(partial(read, each)))]
    if mode in KAI_MODES or scheduler == keys.KAI_SCHEDULER:
        shares += [
            s for s in _acted_on_by_kai(annotations, containers, mode) if not _has_gpu(s.container)
        ]
    shares.sort(key=lambda share: start_order(share.container))
    plain = _plain(containers, shares, strict=False)
    types: tuple[gputype.GpuType, ...] = ()
    with suppress(BadValue):
        if keys.GPU_TYPE in annotations and (plain or shares):
            types = gputype.parse_list(annotations[keys.GPU_TYPE])
    return GpuRequest(plain, tuple(shares), GpuConstraints(types))


def annotated(
    annotations: Mapping[str, str], containers: tuple[ContainerRequest, ...]
) -> list[Share]:
    """The shares that KAI's and NvFractions' annotations ask for. Raises Invalid."""
    if not annotations:
        return []
    shares = nvfractions.read(annotations, containers, kai.devices(annotations))
    if shares and (named := kai.target(annotations, containers)) not in (None, shares[0].container):
        assert named
        raise Invalid(
            f"{kai.CONTAINER} names {quote(named.name)}, but the GPU memory annotation names "
            f"{quote(shares[0].container.name)}. Name the same container in both."
        )
    if legacy := kai.read(
        annotations, containers, shares[0].container if len(shares) == 1 else None
    ):
        shares.append(legacy)
    return shares


def _acted_on_by_kai(
    annotations: Mapping[str, str], containers: tuple[ContainerRequest, ...], mode: Mode
) -> list[Share]:
    newer: list[Share] = []
    with suppress(Invalid):
        newer = nvfractions.read(annotations, containers, kai.devices(annotations))
    legacy = _leniently(partial(kai.read, annotations, containers, None))
    return newer if legacy is None or (newer and mode is Mode.NV_FRACTIONS) else [legacy]


def _leniently(read: Callable[[], Share | None]) -> Share | None:
    try:
        return read()
    except Invalid:
        return None


def _is_converted(container: ContainerRequest) -> bool:
    return container.has_claim or _has_gpu(container)


def _has_gpu(container: ContainerRequest) -> bool:
    return any(
        (keys.vendor_of(name) == "nvidia" or name == keys.VGPU) and milli(name, text)
        for name, text in container.gpu
    )


def _merge(shares: Iterable[Share]) -> tuple[Share, ...]:
    """One share for each container. Styles may repeat each other, but not disagree."""
    merged: dict[ContainerRequest, Share] = {}
    for share in shares:
        first = merged.setdefault(share.container, share)
        if first is share:
            continue
        if first.extent != share.extent:
            raise Invalid(
                f"container {quote(share.container.name)} asks for {first} in {first.style} "
                f"style, and for {share} in {share.style} style. Keep one of them."
            )
        cores = share.cores if first.cores is None else first.cores
        merged[share.container] = replace(first, limit=first.limit or share.limit, cores=cores)
    return tuple(sorted(merged.values(), key=lambda share: start_order(share.container)))


def _plain(
    containers: Iterable[ContainerRequest], shares: Iterable[Share], *, strict: bool
) -> tuple[tuple[ContainerRequest, Units], ...]:
    shared = {share.container: share for share in shares}
    plain = []
    for container in containers:
        units = []
        for name, text in sorted(container.gpu):
            vendor = keys.vendor_of(name)
            if not vendor or not (thousandths := milli(name, text)):
                continue
            share = shared.get(container)
            if share and name == keys.GPU and _counts_for(share, thousandths):
                continue
            if strict and share and vendor == "nvidia":
                raise Invalid(
                    f"container {quote(container.name)} asks for {share} in {share.style} "
                    f"style, and also for {quote(text)} of {quote(name)}. Keep one of them."
                )
            if strict and thousandths % 1000:
                raise Invalid(
                    f"container {quote(container.name)} asks for {quote(text)} of {quote(name)}, "
                    "which comes in whole units. Write a whole number, or a fraction of "
                    f"{keys.GPU}."
                )
            units.append((name, -(-thousandths // 1000)))
        if units:
            plain.append((container, tuple(units)))
    return tuple(plain)


def _counts_for(share: Share, thousandths: int) -> bool:
    """Whether this amount of `nvidia.com/gpu` is part of the share, and not a further request."""
    if share.style in (hami.STYLE, decimal.STYLE):
        return True
    return share.whole and thousandths == share.devices * 1000


def _constraints(annotations: Mapping[str, str]) -> GpuConstraints:
    types, mode, cuda = (annotations.get(key) for key in CONSTRAINTS)
    return GpuConstraints(
        () if types is None else read_value(keys.GPU_TYPE, types, gputype.parse_list),
        None if mode is None else read_value(keys.GPU_MODE, mode, _mode),
        None if cuda is None else read_value(keys.MIN_CUDA, cuda, _version),
    )


def _mode(text: str) -> str:
    mode = text.strip().lower()
    if mode not in ("graphics", "compute"):
        raise BadValue("is not a mode: write graphics or compute")
    return mode


def _version(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9][0-9]{0,2})(?:\.([0-9]{1,3})(?:\.[0-9]{1,4})?)?", text.strip())
    if not match:
        raise BadValue('is not a CUDA version: write one such as "12.8"')
    return int(match[1]), int(match[2] or 0)
