"""The labels that describe what a pod can ask for: `gpu.*` and `mig-<profile>.*`."""

from collections.abc import Sequence

from labeler.config import Sharing
from labeler.hardware import Card, Slice
from labeler.keys import NVIDIA, legal

_PROFILE_SUFFIXES = {
    **dict.fromkeys((7, 8), ".me"),
    **dict.fromkeys((10, 11, 12, 17), ".gfx"),
    **dict.fromkeys((13, 14), "-me"),
    **dict.fromkeys((15, 16), ".me.all"),
}
# The first capability of each family; a major version that is not here has no name.
_FAMILIES = {
    (1, 0): "tesla",
    (2, 0): "fermi",
    (3, 0): "kepler",
    (5, 0): "maxwell",
    (6, 0): "pascal",
    (7, 0): "volta",
    (7, 5): "turing",
    (8, 0): "ampere",
    (8, 9): "ada-lovelace",
    (9, 0): "hopper",
    (10, 0): "blackwell",
    (11, 0): "blackwell",
    (12, 0): "blackwell",
    (13, 0): "rubin",
}


def in_order(cards: Sequence[Card]) -> list[Card]:
    """The first card speaks for the node. The smallest does, so that no label overpromises."""
    return sorted(
        cards, key=lambda card: (card.mig_enabled, card.memory_mib or 0, card.name, card.uuid)
    )


def resource_labels(cards: Sequence[Card], strategy: str, sharing: Sharing) -> dict[str, str]:
    """Labels without their prefix, for cards that are `in_order`."""
    labels = _whole(cards, sharing)
    if strategy == "mixed":
        for profile, found in _by_profile(cards).items():
            labels |= _partitions(f"mig-{profile}", profile, found, sharing)
    elif strategy == "single" and single_is_invalid(cards):
        parent = next(card for card in cards if card.mig_enabled)
        labels |= {
            "gpu.product": legal(parent.name, "-MIG-INVALID"),
            "gpu.count": "0",
            "gpu.replicas": "0",
            "gpu.memory": "0",
            "gpu.sharing-strategy": "",
        }
    elif strategy == "single":
        for profile, found in _by_profile(cards).items():
            labels |= _partitions("gpu", profile, found, sharing)
    return labels


def single_is_invalid(cards: Sequence[Card]) -> str | None:
    """Why the MIG strategy `single` cannot describe these cards, if it cannot."""
    enabled = [card for card in cards if card.mig_enabled]
    if any(not card.slices for card in enabled):
        return "a GPU has MIG enabled and no partitions"
    if enabled and len(enabled) < len(cards):
        return "MIG is enabled on some GPUs and not on others"
    if len(profiles := _by_profile(cards)) > 1:
        return f"the partitions differ ({', '.join(sorted(profiles))})"
    return None


def profile_name(card: Card, part: Slice) -> str:
    """`1g.5gb`, `1c.3g.20gb` or `1g.10gb.me`, as the device plugin names the resource."""
    if card.memory_mib:
        eighths = _ceiling(8 * part.memory_mib, card.memory_mib)
        gigabytes = (eighths * _ceiling(card.memory_mib, 1024) + 4) // 8  # halves round up
    else:
        gigabytes = _ceiling(part.memory_mib, 1024)
    compute = "" if part.ci == part.gi else f"{part.ci}c."
    return f"{compute}{part.gi}g.{gigabytes}gb{_suffix(part)}"


def _suffix(part: Slice) -> str:
    if part.profile_index is not None:
        return _PROFILE_SUFFIXES.get(part.profile_index, "")
    # NVML hides the profile, on a card whose only variant is +me. That one has one or two slices
    # and the optical flow accelerator, which a plain partition gets only if it is the whole card.
    return ".me" if part.gi <= 2 and dict(part.engines).get("ofa") else ""


def family(capability: tuple[int, int]) -> str:
    begun = [first for first in _FAMILIES if first[0] == capability[0] and first <= capability]
    return _FAMILIES[max(begun)] if begun else "undefined"


def _whole(cards: Sequence[Card], sharing: Sharing) -> dict[str, str]:
    card = cards[0]
    count = sum(other.name == card.name for other in cards)
    if card.mig_enabled:
        labels = _offer("gpu", card.name, "", count, Sharing()) | {"gpu.replicas": "0"}
    else:
        labels = _offer("gpu", card.name, "", count, sharing)
    if card.memory_mib:
        labels["gpu.memory"] = str(card.memory_mib)
    major, minor = card.capability
    if major:
        labels["gpu.compute.major"], labels["gpu.compute.minor"] = str(major), str(minor)
        labels["gpu.family"] = family(card.capability)
    return labels


def _partitions(
    resource: str, profile: str, found: Sequence[tuple[Card, Slice]], sharing: Sharing
) -> dict[str, str]:
    # Two models can give a profile different sizes. The smallest overpromises nothing.
    card, part = min(found, key=lambda each: (each[1].memory_mib, each[1].multiprocessors))
    attributes = {
        "memory": part.memory_mib,
        "multiprocessors": part.multiprocessors,
        "slices.gi": part.gi,
        "slices.ci": part.ci,
        **{f"engines.{engine}": count for engine, count in part.engines},
    }
    return _offer(resource, card.name, f"-MIG-{profile}", len(found), sharing) | {
        f"{resource}.{name}": str(value) for name, value in attributes.items()
    }


def _offer(resource: str, name: str, suffix: str, count: int, sharing: Sharing) -> dict[str, str]:
    replicas = sharing.replicas.get(NVIDIA + resource, 1)
    if replicas > 1 and not sharing.renamed:
        suffix += "-SHARED"
    return {
        f"{resource}.product": legal(name, suffix),
        f"{resource}.count": str(count),
        f"{resource}.replicas": str(replicas),
        f"{resource}.sharing-strategy": sharing.strategy if replicas > 1 else "none",
    }


def _by_profile(cards: Sequence[Card]) -> dict[str, list[tuple[Card, Slice]]]:
    found: dict[str, list[tuple[Card, Slice]]] = {}
    for card in cards:
        for part in card.slices:
            found.setdefault(profile_name(card, part), []).append((card, part))
    return found


def _ceiling(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
