"""The annotations by which HAMi and Volcano let a pod choose its type of card."""

from collections.abc import Mapping

from webhook.policy.model.requests import CardTypes

USE = "nvidia.com/use-gputype"
NOUSE = "nvidia.com/nouse-gputype"


def for_hami(annotations: Mapping[str, str]) -> CardTypes | None:
    """HAMi trims each entry, and applies both annotations."""
    use, nouse = (
        tuple(filter(None, map(str.strip, _entries(annotations, key)))) for key in (USE, NOUSE)
    )
    return CardTypes(use, nouse) if use or nouse else None


def for_volcano(annotations: Mapping[str, str]) -> CardTypes | None:
    """Volcano takes the entries as they are, and reads `nouse-gputype` only if it stands alone."""
    if USE in annotations:
        return CardTypes(use=_entries(annotations, USE))
    return CardTypes(nouse=_entries(annotations, NOUSE)) if NOUSE in annotations else None


def _entries(annotations: Mapping[str, str], key: str) -> tuple[str, ...]:
    return tuple(annotations.get(key, "").upper().split(","))
