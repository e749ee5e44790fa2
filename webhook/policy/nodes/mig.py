"""The cards that MIG can partition, and how much of its card a partition is."""

from typing import NamedTuple

from webhook.policy.model import gputype
from webhook.policy.model.quantity import Fraction, Number, exact


class MigCard(NamedTuple):
    slices: int
    # In MiB. None if it is not known.
    memory: int | None


# Each model's compute slices and GiB, by NVIDIA's MIG user guide and the GPU Operator's profiles.
# A name may give no size, or that of something else, as GH200-480GB does. The first match counts.
_CARDS = {
    gputype.parse(name): MigCard(slices, gib * 1024)
    for name, slices, gib in (
        ("A30", 4, 24),
        ("A100-40GB", 7, 40),
        ("A100-80GB", 7, 80),
        ("A800-40GB", 7, 40),
        ("A800-80GB", 7, 80),
        ("H100-NVL", 7, 94),
        ("H100-PCIe", 7, 80),
        ("H100-80GB", 7, 80),
        ("H800-NVL", 7, 94),
        ("H800", 7, 80),
        ("H20-3e", 7, 141),
        ("H20", 7, 96),
        ("H200", 7, 141),
        ("GH200-144G", 7, 144),
        ("GH200", 7, 96),
        ("B200", 7, 180),
        ("GB200", 7, 186),
        ("B300", 7, 270),
        ("GB300", 7, 278),
        ("RTX-PRO-4500", 2, 32),
        ("RTX-PRO-5000-72GB", 2, 72),
        ("RTX-PRO-5000", 2, 48),
        ("RTX-PRO-6000", 4, 96),
    )
}
UNKNOWN_CARD = MigCard(7, None)


def card_of(model: str) -> MigCard:
    return next((card for name, card in _CARDS.items() if name.covers(model)), UNKNOWN_CARD)


def partition_shares(profile: str, card: MigCard = UNKNOWN_CARD) -> tuple[Number, Number]:
    """A partition's cost in GPUs, and its share of the card's memory."""
    match = gputype.PROFILE.fullmatch(profile)
    if not match:
        return 1, 1
    compute = min(Fraction(max(1, int(match[1] or match[2])), card.slices), Fraction(1))
    if not card.memory:
        return exact(compute), exact(compute)
    # NVIDIA names a profile after its eighths of the card. Taking the nearest allows for a card
    # that is a little larger or smaller than its row says.
    eighths = round(Fraction(8 * 1024 * int(match[3]), card.memory))
    portion = Fraction(min(8, max(1, eighths)), 8)
    return exact(max(compute, portion)), exact(portion)
