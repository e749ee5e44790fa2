"""Node annotations that list each physical card: HAMi's, Volcano's and our labeler's."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated

import msgspec

from webhook.policy.model import keys
from webhook.policy.model.flavor import Card

_KEYS = (keys.HAMI_REGISTER, keys.VOLCANO_REGISTER, keys.CARDS)

_Mib = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class _Registered(msgspec.Struct):
    type: str = ""
    devmem: _Mib = 0
    # How many containers may share the card.
    count: int = 0
    mode: str = ""


class _Listed(msgspec.Struct):
    product: str = ""
    memory: _Mib | None = None
    mig: bool = False


def _fold(cards: Iterable[tuple[str, int | None]]) -> tuple[Card, ...]:
    counted = Counter((product[:128], memory or 0) for product, memory in cards)
    return tuple(Card(name, mib or None, n) for (name, mib), n in sorted(counted.items()))


def _records(text: str, model: int) -> list[_Registered]:
    """The older form: a card's fields are separated by commas, and cards by colons."""
    rows = [row.split(",") for row in text.split(":") if row.strip()]
    return [_Registered(row[model], max(0, int(row[2][:13])), int(row[1][:13])) for row in rows]


def registered(annotations: Mapping[str, str], key: str, *, slots: int | None) -> tuple[Card, ...]:
    """The cards in HAMi's or Volcano's annotation, healthy or not; none if it is malformed.

    Nothing removes the annotation with its plugin. It is a leftover if the node's status has
    another number of `slots`. That is None while the status has no GPU of any kind.
    """
    text = annotations.get(key, "").strip()
    try:
        if text.startswith("[") and key == keys.HAMI_REGISTER:
            cards = msgspec.json.decode(text, type=list[_Registered])
        else:
            cards = _records(text, model=3 if key == keys.VOLCANO_REGISTER else 4)
    except (ValueError, IndexError, RecursionError):
        return ()
    # In HAMi's mode `mig`, a card's count is of partitions, and says nothing of the slots.
    counted = sum(card.count for card in cards if card.mode != "mig")
    leftover = slots == 0 or (slots and counted and counted != slots)
    return () if leftover else _fold((card.type, card.devmem) for card in cards)


def listed(annotations: Mapping[str, str], *, with_mig: bool) -> tuple[Card, ...]:
    """The cards that our labeler found."""
    try:
        cards = msgspec.json.decode(annotations.get(keys.CARDS, "[]"), type=list[_Listed])
    except (ValueError, RecursionError):
        return ()
    return _fold((card.product, card.memory) for card in cards if with_mig or not card.mig)


def notes(annotations: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """The annotations that list cards. UUIDs are dropped from ours, so that equal nodes match."""
    found = {key: annotations[key] for key in _KEYS if key in annotations}
    if text := found.get(keys.CARDS):
        with suppress(ValueError, RecursionError):
            cards = msgspec.json.decode(text, type=list[_Listed])
            found[keys.CARDS] = msgspec.json.encode(cards).decode()
    return tuple(found.items())
