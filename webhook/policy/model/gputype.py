"""Accelerator types: how users name them, and which products a name covers."""

import re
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
    "google": re.compile(r"google|tpu[0-9]*x?|v[2-9][a-z]?"),
    "aws": re.compile(r"aws|neuron|(trn|inf|trainium|inferentia)[0-9]*n?"),
    "habana": re.compile(r"habana|intel|gaudi[0-9]*"),
}
PROFILE = re.compile(r"(?:([0-9]{1,2})c\.)?([0-9]{1,2})g\.([0-9]{1,4})gb(?:[.+-][a-z.]+)?")


class GpuType(NamedTuple):
    """A name such as `A100-80GB` or `A100/1g.5gb`, reduced to what tells it from others."""

    vendor: str
    words: tuple[str, ...]
    profile: str | None = None

    def __str__(self) -> str:
        name = f"{_PREFIXES[self.vendor]}/{'-'.join((self.vendor, *self.words))}"
        return f"{name}/{self.profile}" if self.profile else name

    def covers(self, product: str) -> bool:
        """Whether every word of the name is a whole word of the product."""
        return set(_split(product)).issuperset(self.words)

    def overlaps(self, other: "GpuType") -> bool:
        """Whether one card can be of both types, as with `A100` and `A100-80GB`."""
        mine, theirs = set(self.words), set(other.words)
        return self.vendor == other.vendor and (mine <= theirs or theirs <= mine)


def _split(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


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
