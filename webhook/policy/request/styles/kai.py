"""KAI's annotations: `gpu-fraction` or `gpu-memory`, for one container."""

import math
from collections.abc import Mapping, Sequence

from webhook.policy.model import quantity
from webhook.policy.model.quantity import MIB, BadValue, Number
from webhook.policy.model.requests import ContainerRequest, Invalid, Role, Share
from webhook.policy.request.values import ABSURD_MIB, count, find_container, positive, read_value

STYLE = "kai"
FRACTION = "gpu-fraction"
MEMORY = "gpu-memory"
DEVICES = "gpu-fraction-num-devices"
CONTAINER = "gpu-fraction-container-name"
KEYS = (FRACTION, MEMORY, DEVICES, CONTAINER)


def _fraction(text: str) -> Number:
    value = positive(text, "0.5")
    if value > 1:
        hint = f"{quantity.decimal(quantity.ratio(value, 100))} for that percentage, or "
        raise BadValue(
            f"is more than one GPU: write {hint if 5 <= value < 100 else ''}"
            f"whole GPUs as nvidia.com/gpu, or a share of several with {DEVICES}"
        )
    return value


def _memory(text: str) -> Number:
    """A bare number counts MiB; one with a unit counts bytes."""
    value = positive(text, "4096 or 4Gi")
    unit = quantity.unit_of(text)
    mib = value if unit in ("", "k") else quantity.ratio(value, MIB)
    if mib < 1:
        raise BadValue("is less than 1 MiB: write MiB, such as 4096, or a quantity such as 4Gi")
    if mib >= ABSURD_MIB and not unit:
        raise BadValue(f"counts MiB, not bytes: write {-(-value // MIB)}")
    return mib


def devices(annotations: Mapping[str, str]) -> int:
    return read_value(DEVICES, annotations[DEVICES], count) if DEVICES in annotations else 1


def target(
    annotations: Mapping[str, str], containers: Sequence[ContainerRequest]
) -> ContainerRequest | None:
    """The container that the annotations name, if they name one."""
    if CONTAINER not in annotations:
        return None
    return find_container(containers, annotations[CONTAINER].strip(), CONTAINER)


def read(
    annotations: Mapping[str, str],
    containers: Sequence[ContainerRequest],
    default: ContainerRequest | None,
) -> Share | None:
    if FRACTION not in annotations and MEMORY not in annotations:
        return None
    if FRACTION in annotations and MEMORY in annotations:
        raise Invalid(f"the pod has both {FRACTION} and {MEMORY}. Keep one of them.")
    first = next((container for container in containers if container.role is Role.MAIN), None)
    container = target(annotations, containers) or default or first
    if container is None:
        raise Invalid("the pod asks for part of a GPU, but has no container. Add one.")
    if FRACTION in annotations:
        fraction = read_value(FRACTION, annotations[FRACTION], _fraction)
        return Share(container, STYLE, fraction, devices=devices(annotations))
    memory = read_value(MEMORY, annotations[MEMORY], _memory)
    return Share(container, STYLE, memory=memory, devices=devices(annotations))


def placement(share: Share) -> dict[str, str]:
    """The annotations that say where a share goes, where that is not KAI's default."""
    written = {}
    if share.devices > 1:
        written[DEVICES] = str(share.devices)
    if share.container.role is not Role.MAIN or share.container.index:
        written[CONTAINER] = share.container.name
    return written


def write(share: Share) -> dict[str, str]:
    if share.memory:
        return {MEMORY: str(math.ceil(share.memory))}
    # KAI refuses 1, which a fraction just below it would round to.
    text = quantity.decimal(share.fraction or 0)
    return {FRACTION: "0.999999999" if text == "1" else text}


def takes(key: str, text: str) -> bool:
    """Whether KAI's own validation accepts this spelling of a value that we accept."""
    if key == FRACTION:
        return text == text.strip() and not quantity.unit_of(text)
    return text == text.strip() if key == CONTAINER else text.isdigit()
