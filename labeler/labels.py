"""From what a pass found to what is published. Nothing here touches the machine or the cluster."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from labeler import keys
from labeler.config import Sharing
from labeler.errors import MIG_PERMISSIONS
from labeler.hardware import Card, Gpus, Host
from labeler.keys import legal
from labeler.resources import in_order, resource_labels, single_is_invalid

_MODES: dict[int | None, str] = {0x030000: "graphics", 0x030200: "compute"}


@dataclass(frozen=True)
class Report:
    """`labels` are GFD's, and go to every output. The rest needs the Node itself."""

    labels: Mapping[str, str] = field(default_factory=dict)
    own_labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    problems: tuple[str, ...] = ()


def describe(
    gpus: Gpus, host: Host, mig_strategy: str, sharing: Sharing, timestamp: int | None
) -> Report:
    cards = in_order(gpus.cards)
    labels = _vgpu(cards, host)
    if timestamp is not None:
        labels["gfd.timestamp"] = str(timestamp)
    if not cards:
        return Report(_prefixed(labels))

    problems = tuple(_problems(gpus, mig_strategy, sharing))
    if _mps_meets_mig(cards, sharing):
        sharing = Sharing()
    labels |= _versions(gpus) | _clique(cards) | resource_labels(cards, mig_strategy, sharing)
    labels |= {
        "gpu.machine": legal(host.machine) or "unknown",
        "gpu.mode": _mode(host),
        "mig.capable": _flag(any(card.mig_capable for card in cards)),
        "mps.capable": _flag(sharing.strategy == "mps"),
    }
    if mig_strategy != "none":
        labels["mig.strategy"] = mig_strategy
    return Report(_prefixed(labels), _own(cards, gpus), {keys.CARDS: _listing(cards)}, problems)


def _versions(gpus: Gpus) -> dict[str, str]:
    major, minor, revision, *_ = [*map(legal, gpus.driver.split(".")), "", ""]
    cuda_major, cuda_minor = str(gpus.cuda // 1000), str(gpus.cuda % 1000 // 10)
    return {
        "cuda.driver-version.full": legal(gpus.driver),
        "cuda.driver-version.major": major,
        "cuda.driver-version.minor": minor,
        "cuda.driver-version.revision": revision,
        "cuda.runtime-version.full": f"{cuda_major}.{cuda_minor}",
        "cuda.runtime-version.major": cuda_major,
        "cuda.runtime-version.minor": cuda_minor,
        # Deprecated, and still selected on.
        "cuda.driver.major": major,
        "cuda.driver.minor": minor,
        "cuda.driver.rev": revision,
        "cuda.runtime.major": cuda_major,
        "cuda.runtime.minor": cuda_minor,
    }


def _mode(host: Host) -> str:
    modes = {_MODES.get(pci_class, "unknown") for pci_class in host.pci_classes}
    return modes.pop() if len(modes) == 1 else "unknown"


def _clique(cards: Sequence[Card]) -> dict[str, str]:
    cliques = {card.clique for card in cards if card.clique}
    if len(cliques) != 1:
        return {}
    cluster, clique = cliques.pop()
    return {"gpu.clique": f"{uuid.UUID(bytes=cluster)}.{clique}"}


def _vgpu(cards: Sequence[Card], host: Host) -> dict[str, str]:
    if host.vgpus is None and all(card.vgpu is None for card in cards):
        return {}
    labels = {"vgpu.present": _flag(bool(host.vgpus) or any(card.vgpu for card in cards))}
    for vgpu in host.vgpus or ():
        if vgpu.host_version:
            labels["vgpu.host-driver-version"] = legal(vgpu.host_version)
            labels["vgpu.host-driver-branch"] = legal(vgpu.host_branch)
    return labels


def _own(cards: Sequence[Card], gpus: Gpus) -> dict[str, str]:
    labels = {keys.TOTAL: str(len(cards) + len(gpus.lost))}
    if len({card.name for card in cards}) == 1:
        labels[keys.MODEL] = legal(cards[0].name)
    if gpus.lost:
        labels[keys.LOST] = str(len(gpus.lost))
    if all(card.memory_mib is None for card in cards):
        labels[keys.UNIFIED_MEMORY] = "true"
    return labels


def _listing(cards: Sequence[Card]) -> str:
    listed = [
        {
            "uuid": card.uuid,
            "product": legal(card.name),
            "memory": card.memory_mib,
            "mig": card.mig_enabled,
        }
        for card in sorted(cards, key=lambda card: card.uuid)
    ]
    return json.dumps(listed, separators=(",", ":"))


def _problems(gpus: Gpus, mig_strategy: str, sharing: Sharing) -> Iterator[str]:
    for index, why in gpus.lost:
        yield f"GPU {index} is left out: {why}"
    if mig_strategy == "single" and (invalid := single_is_invalid(gpus.cards)):
        yield f"MIG strategy single is invalid here: {invalid}"
    if _mps_meets_mig(gpus.cards, sharing):
        yield "the config asks for MPS, which cannot be used with MIG: labelled as unshared"
    if any(part.profile_index is None for card in gpus.cards for part in card.slices):
        yield f"NVML hides the MIG profiles, so they are named by their engines: {MIG_PERMISSIONS}"


def _mps_meets_mig(cards: Sequence[Card], sharing: Sharing) -> bool:
    return sharing.strategy == "mps" and any(card.mig_enabled for card in cards)


def _prefixed(labels: Mapping[str, str]) -> dict[str, str]:
    return {keys.NVIDIA + key: labels[key] for key in sorted(labels)}


def _flag(value: bool) -> str:
    return "true" if value else "false"
