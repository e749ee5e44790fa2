"""One plugin's arguments. Volcano writes some keys nested and some dotted; both mean the same."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, TypeVar, cast

from msgspec import Meta

from webhook.policy.model import schema
from webhook.policy.model.value import quote

T = TypeVar("T")

Weight = Annotated[float, Meta(ge=0, le=10**6)]
Factor = Annotated[float, Meta(ge=1, le=10**6)]
Ratio = Annotated[float, Meta(ge=0, le=1)]
Percent = Annotated[float, Meta(ge=0, le=100)]


class Arguments:
    """`take` removes each key that is read, and `close` refuses the rest. Raises ValueError."""

    def __init__(self, place: str, written: object) -> None:
        self.place = place
        self._known: list[str] = []
        self._left: dict[str, object] = {}
        if not isinstance(written, dict | None):
            raise ValueError(f"{place}: expected keys with values, not {_show(written)}")
        for key, value in _dotted(written or {}):
            if self._left.setdefault(key, value) != value:
                raise ValueError(f"{place}: {quote(key)} is given twice")

    def take(self, key: str, type: Any, default: T) -> T:
        """The key's value as a `type`, or the default if it is left out or empty."""
        self._known.append(key)
        if (value := self._left.pop(key, None)) is None:
            return default
        try:
            return cast("T", schema.convert(_unquoted(value, type), type))
        except ValueError as error:
            raise ValueError(f"{self.place}: {key}: {error}") from None

    def under(self, key: str) -> list[str]:
        """The rest of each key that starts with this one and has not been taken."""
        return [each.removeprefix(f"{key}.") for each in self._left if each.startswith(f"{key}.")]

    def error(self, key: str, expected: str, value: object) -> ValueError:
        return ValueError(f"{self.place}: {key}: expected {expected}, not {_show(value)}")

    def close(self) -> None:
        for key, value in self._left.items():
            if not any(known.startswith(f"{key}.") for known in self._known):
                hint = schema.hint(key, self._known, "keys")
                raise ValueError(f"{self.place}: unknown key {quote(key)}. {hint}")
            if value is not None:
                raise self.error(key, "keys with values", value)


def _dotted(written: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in written.items():
        if isinstance(value, dict) and value:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", None if value == {} else value


def _unquoted(value: object, type: Any) -> object:
    """Volcano's arguments are often quoted, numbers and booleans included."""
    if not isinstance(value, str):
        return value
    if type in (Weight, Factor, Ratio, Percent):
        with suppress(ValueError):
            return float(value)
    return value == "true" if type is bool and value in ("true", "false") else value.strip()


def _show(value: object) -> str:
    return quote(value) if isinstance(value, str) else json.dumps(value)[:80]
