"""What each mode's scheduler can be given, and how a share is written for it."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from webhook.policy.convert.choice import WHOLE_ONLY, ConversionRequest, DeviceRequest
from webhook.policy.convert.patch import PodPatch
from webhook.policy.model import keys, quantity
from webhook.policy.model.config import KAI_MODES, Mode
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import ContainerRequest, GpuRequest, Invalid, Role, Share
from webhook.policy.model.value import cached, quote
from webhook.policy.request.styles import hami, kai, nvfractions, volcano

_SCHEDULERS = {
    **dict.fromkeys(KAI_MODES, keys.KAI_SCHEDULER),
    Mode.HAMI: keys.HAMI_SCHEDULER,
    Mode.VOLCANO_VGPU: keys.VOLCANO_SCHEDULER,
}
_STYLE_RESOURCES = frozenset({*hami.NAMES, *volcano.NAMES})
_LIMIT_SHORTHANDS = ("gpu-fraction.limit", "gpu-memory.limit")
_CARD_CHOICES = (
    "nvidia.com/use-gputype",
    "nvidia.com/nouse-gputype",
    "nvidia.com/use-gpuuuid",
    "nvidia.com/nouse-gpuuuid",
    "volcano.sh/vgpu-use-gpuuuid",
    "volcano.sh/vgpu-nouse-gpuuuid",
)


def scheduler(mode: Mode, named: str) -> str:
    """The scheduler of a pod that asks for a share."""
    # These two would refuse, or misread, the device plugin's resources beside a share.
    foreign = named in (keys.KAI_SCHEDULER, keys.HAMI_SCHEDULER)
    return _SCHEDULERS.get(mode) or (keys.DEFAULT_SCHEDULER if foreign else named)


@cached(2048)
def wanted(gpus: GpuRequest, mode: Mode, multi_replica: str) -> ConversionRequest:
    """Part the shares into those that the scheduler takes, and those that need a pick."""
    shares = gpus.shares
    others = (name for name, _ in gpus.units() if name in keys.OTHER_VENDORS)
    untyped = None if gpus.constraints.types else next(others, None)
    # KAI shares a GPU with one container only, and not beside whole ones.
    for_kai = len(shares) == 1 and not shares[0].whole and "nvidia" not in _vendors(gpus)
    if mode in (Mode.HAMI, Mode.VOLCANO_VGPU) or (mode in KAI_MODES and for_kai):
        kept = tuple(_as_scheduled(share, mode) for share in shares)
        return ConversionRequest(replace(gpus, shares=kept), (), multi_replica, untyped)
    if mode is not Mode.DEVICE_PLUGIN:
        multi_replica = WHOLE_ONLY
    return ConversionRequest(replace(gpus, shares=()), shares, multi_replica, untyped)


def _vendors(gpus: GpuRequest) -> set[str]:
    return GpuRequest(gpus.plain).vendors()


def _as_scheduled(share: Share, mode: Mode) -> Share:
    """The share in the units of the target system, rounded up."""
    memory = share.memory and math.ceil(share.memory)
    if mode in KAI_MODES:
        return replace(share, style=kai.STYLE, memory=memory, rounded=False)
    if mode is Mode.VOLCANO_VGPU and share.container.role is not Role.MAIN:
        raise Invalid(
            f"init container {quote(share.container.name)} asks for {share}, but Volcano gives "
            "shares to ordinary containers only. Move the request to one of those."
        )
    fraction = share.fraction and quantity.ratio(math.ceil(share.fraction * 100), 100)
    style = hami.STYLE if mode is Mode.HAMI else volcano.STYLE
    return replace(share, style=style, fraction=fraction, memory=memory, rounded=False)


def write_device_requests(
    edit: PodPatch,
    mode: Mode,
    shares: tuple[Share, ...],
    device_requests: tuple[DeviceRequest, ...],
) -> None:
    for share, device_request in zip(shares, device_requests, strict=True):
        drop = _STYLE_RESOURCES | {hami.PRIORITY}
        edit.resources(share.container, drop, {device_request.resource: str(device_request.count)})
    if device_requests and mode in KAI_MODES:
        # KAI refuses any sign of a fraction beside `nvidia.com/gpu`.
        for key in list(edit.annotations):
            if key in (*kai.KEYS, "mps") or key.startswith(nvfractions.PREFIX) or _is_extra(key):
                edit.annotate(key, None)


def write_shares(
    edit: PodPatch,
    mode: Mode,
    containers: tuple[ContainerRequest, ...],
    asked: tuple[Share, ...],
    kept: tuple[Share, ...],
) -> None:
    """Write shares in the style of the mode's own scheduler."""
    for original, share in zip(asked, kept, strict=True):
        if mode in KAI_MODES:
            _write_for_kai(edit, mode, containers, share)
            continue
        write, count = (hami.write, keys.GPU) if mode is Mode.HAMI else (volcano.write, keys.VGPU)
        if original.style != share.style or count not in dict(share.container.gpu):
            drop = _STYLE_RESOURCES | (set() if mode is Mode.HAMI else {hami.PRIORITY})
            edit.resources(share.container, drop, write(share))


def _write_for_kai(
    edit: PodPatch, mode: Mode, containers: tuple[ContainerRequest, ...], share: Share
) -> None:
    # KAI refuses the key `nvidia.com/gpu` in any container, even at 0.
    for container in containers:
        edit.resources(container, _STYLE_RESOURCES | {hami.PRIORITY}, {})
    have = edit.annotations
    written = kai.write(share) | kai.placement(share)
    if mode is Mode.NV_FRACTIONS and share.memory:
        if not nvfractions.fits(share):
            edit.annotate(nvfractions.key(share.container.name, "limit"), None)
        else:
            limit = share.limit and max(share.limit, share.memory)
            written |= nvfractions.write(replace(share, limit=limit))
            # `gpu-memory` may stay beside a request, but not beside a limit.
            if kai.MEMORY not in have or (limit and "gpu-memory.limit" not in have):
                del written[kai.MEMORY]
                edit.annotate(kai.MEMORY, None)
            if kai.CONTAINER not in have and kai.MEMORY not in written:
                written.pop(kai.CONTAINER, None)
    for key in kai.DEVICES, kai.CONTAINER:
        if key in have:
            written[key] = str(share.devices) if key == kai.DEVICES else share.container.name
    for key, value in written.items():
        if not (key in kai.KEYS and key in have and kai.takes(key, have[key])):
            edit.annotate(key, value)


def _is_extra(key: str) -> bool:
    extra = key.startswith(nvfractions.PREFIX) and key.endswith(nvfractions.EXTRAS[:3])
    return extra or key in _LIMIT_SHORTHANDS or key.endswith(".gpu-memory.portion.limit")


def losses(
    pod: Pod, mode: Mode, shares: tuple[Share, ...], wanted: ConversionRequest
) -> Iterator[str]:
    """Warnings of what the pod asks for and this mode cannot express."""
    counted = mode in (Mode.HAMI, Mode.VOLCANO_VGPU)
    for share in shares:
        name = quote(share.container.name)
        limited = mode is Mode.NV_FRACTIONS and not wanted.converted and nvfractions.fits(share)
        if share.limit and share.limit != share.memory and not limited:
            limit = quantity.show_mib(share.limit)
            yield f"container {name}: the GPU memory limit of {limit} is dropped; {_cannot(mode)}"
        if share.cores and not counted and not (share.whole and share.cores == 100):
            yield f"container {name}: the core share of {share.cores}% is dropped; {_cannot(mode)}"
        if mode is not Mode.HAMI and hami.PRIORITY in dict(share.container.gpu):
            yield f"container {name}: {hami.PRIORITY} is dropped; {_cannot(mode)}"
    for key in pod.metadata.annotations:
        if key in _CARD_CHOICES and not counted:
            yield f"{key} has no effect; {_cannot(mode)} To choose a model, use {keys.GPU_TYPE}."
        elif _is_extra(key) and (mode is not Mode.NV_FRACTIONS or wanted.converted):
            yield f"{quote(key)} has no effect; {_cannot(mode)}"
    if mode is Mode.HAMI:
        contexts = (c.security_context for c in pod.spec.containers + pod.spec.init_containers)
        if pod.spec.node_name or any(context and context.privileged for context in contexts):
            yield "HAMi refuses GPU pods that set nodeName or have a privileged container."


def _cannot(mode: Mode) -> str:
    return f"mode {mode.value} cannot express it."
