"""Accelerator types: how users name them, and which products a name covers."""

import math
import re
from itertools import combinations
from typing import NamedTuple

from webhook.policy.model.quantity import BadValue

NVIDIA = "nvidia"
# Vendor -> the prefix of its canonical type names.
_PREFIXES = {
    NVIDIA: "nvidia_gpu",
    "amd": "amd_gpu",
    "google": "google_tpu",
    "aws": "aws_neuron",
    "habana": "habana_gaudi",
}
_VENDOR_WORDS = frozenset({*_PREFIXES, "tesla", "geforce", "gpu", "instinct", "intel", "tpu"})
_OTHER_VENDORS = {
    "amd": re.compile(r"amd|instinct|radeon|mi[0-9]+[a-z]*"),
    "google": re.compile(r"google|tpu.*|v[2-9]([a-z]|lite|litepod)?|trillium|ironwood"),
    "aws": re.compile(r"aws|neuron|(trn|inf|trainium|inferentia)[0-9]*n?"),
    "habana": re.compile(r"habana|intel|gaudi[0-9]*"),
}
# Each row holds the names of one chip: in its cloud's labels, instance types and catalogue.
_SAME_CHIP = (
    {"v5e", "tpuv5e", "v5lite", "tpuv5lite", "v5litepod"},
    {"v6e", "tpuv6e", "v6", "tpuv6", "trillium"},
    {"tpu7x", "7x", "v7x", "tpuv7x", "v7", "tpuv7", "ironwood"},
    {"inf1", "inferentia1"},
    {"inf2", "inferentia2"},
    {"trn1", "trn1n", "trainium1"},
    {"trn2", "trainium2"},
    {"trn3", "trainium3"},
)
# Bounds the work for a product from an annotation, which can be of any length.
_MAX_WORDS = 32
_SIZE = re.compile(r"[0-9]+gb")
PROFILE = re.compile(r"(?:([0-9]{1,2})c\.)?([0-9]{1,2})g\.([0-9]{1,4})gb(?:[.+-][a-z.]+)?")


class GpuType(NamedTuple):
    """A name such as `A100-80GB` or `A100/1g.5gb`, reduced to what tells it from others."""

    vendor: str
    words: tuple[str, ...]
    profile: str | None = None

    def __str__(self) -> str:
        name = f"{_PREFIXES[self.vendor]}/{'-'.join((self.vendor, *self.words))}"
        return f"{name}/{self.profile}" if self.profile else name

    @property
    def size(self) -> str | None:
        """The word that gives the card's memory, such as `80gb`."""
        return next(filter(_SIZE.fullmatch, self.words), None)

    def of_any_size(self) -> "GpuType":
        return self._replace(words=tuple(word for word in self.words if word != self.size))

    def covers(self, product: str) -> bool:
        """Whether the name is made of whole words of the product, with or without gaps between."""
        words = _split(product)[:_MAX_WORDS]
        # Most names are one word, which the product plainly has or lacks.
        if len(self.words) == 1 and self.words[0] in words:
            return True
        if self.vendor == NVIDIA and self.words and self.words[0] not in "".join(words):
            return False
        names = _names_in(words)
        # Each number here is a count of the name's first words that the product has.
        found = [0]
        for end in range(1, len(self.words) + 1):
            if any("".join(self.words[start:end]) in names for start in found):
                found.append(end)
        return found[-1] == len(self.words)

    def could_cover(self, product: str) -> bool:
        """Like `covers`, but a product that gives no size could be of any."""
        if self.size and not any(map(_SIZE.fullmatch, _split(product))):
            return self.of_any_size().covers(product)
        return self.covers(product)

    def overlaps(self, other: "GpuType") -> bool:
        """Whether one card can be of both types, as with `A100` and `A100-80GB`."""
        mine, theirs = " ".join(self.words), " ".join(other.words)
        return self.vendor == other.vendor and (self.could_cover(theirs) or other.could_cover(mine))


def _split(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[0-9])[ _-]gb\b", "gb", text.lower()))


def _names_in(words: list[str]) -> set[str]:
    """Each word of a product, each run of words written as one, and the chip's other names."""
    names = {"".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2)}
    return names.union(*(same for same in _SAME_CHIP if same & names))


def sizes(mib: int) -> str:
    """The sizes that a card with this much memory is sold as, in words that a name can match.

    Error correction takes a sixteenth of some cards: the 16GB T4 reports 15360 MiB.
    """
    reported, with_ecc = math.ceil(mib / 1024), round(mib / 960)
    return f"{reported}gb {with_ecc}gb" if with_ecc % 4 == 0 else f"{reported}gb"


def parse(text: str) -> GpuType:
    if len(text) > 128 or not re.fullmatch(r"[A-Za-z0-9 ._/+-]+", text):
        raise BadValue("is not a type name such as H100, A100-80GB or A100/1g.5gb")
    parts = [part.strip() for part in text.lower().replace("-mig-", "/").split("/")]
    vendor = next((v for v, prefix in _PREFIXES.items() if parts[0] == prefix), None)
    name, *rest = parts[1:] if vendor and parts[1:] else parts
    profile = rest[0].removeprefix("mig-").removesuffix("-shared") if rest else None
    if len(rest) > 1 or (profile is not None and not PROFILE.fullmatch(profile)):
        raise BadValue("names no partition: write a type and a profile, such as A100/1g.5gb")
    words = _split(name)
    model = tuple(word for word in words if word not in _VENDOR_WORDS and word != "shared")
    if not model or PROFILE.fullmatch(name.removeprefix("mig-")):
        raise BadValue("names no model: write one such as H100 or A100/1g.5gb")
    return GpuType(vendor or _vendor_of(words), model, profile and profile.replace("+", "."))


def _vendor_of(words: list[str]) -> str:
    if NVIDIA not in words:
        for vendor, pattern in _OTHER_VENDORS.items():
            if any(map(pattern.fullmatch, words)):
                return vendor
    return NVIDIA


def parse_list(text: str) -> tuple[GpuType, ...]:
    """Read a list of acceptable types, separated by commas or new lines."""
    names = [name.strip() for name in re.split(r"[,\n]", text) if name.strip()]
    if not 0 < len(names) <= 32:
        raise BadValue("must name 1 to 32 types, such as H100 or A100,H100")
    return tuple(dict.fromkeys(map(parse, names)))
