"""One plugin's arguments. Volcano writes some keys nested and some dotted; both mean the same."""

import math
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from webhook.policy.model.value import quote

_RESOURCE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/+-]*")
LARGEST = 10**6


class Arguments:
    """Each reader takes its key away, and `close` refuses what is left. Raises ValueError."""

    def __init__(self, place: str, written: object) -> None:
        self.place = place
        self._known: list[str] = []
        self._left: dict[str, object] = {}
        if not isinstance(written, dict | None):
            raise ValueError(f"{place}: expected keys with values, not {_show(written)}")
        for key, value in _flat(written or {}, ""):
            if self._left.setdefault(key, value) != value:
                raise ValueError(f"{place}: {quote(key)} is given twice")

    def take(self, key: str) -> object:
        self._known.append(key)
        for other in self._left:
            if other.startswith(f"{key}."):
                raise self.error(key, "a single value", {})
        return self._left.pop(key, None)

    def error(self, key: str, expected: str, value: object) -> ValueError:
        key = key if key.isprintable() else quote(key)
        return ValueError(f"{self.place}: {key}: expected {expected}, not {_show(value)}")

    def number(self, key: str, default: float, least: float = 0, most: float = LARGEST) -> float:
        value = self.take(key)
        if value is None:
            return default
        try:
            number = float(value) if isinstance(value, str | int | float) else math.nan
        except (ValueError, OverflowError):
            number = math.nan
        if isinstance(value, bool) or not least <= number <= most:
            raise self.error(key, f"a number from {least} to {most}", value)
        return number

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.take(key)
        if value is None:
            return default
        if not isinstance(value, bool) and value not in ("true", "false"):
            raise self.error(key, "true or false", value)
        return value in (True, "true")

    def text(self, key: str, default: str) -> str:
        value = self.take(key)
        if isinstance(value, bool | list):
            raise self.error(key, "text", value)
        return default if value is None else str(value).strip()

    def choice(self, key: str, *allowed: str) -> str:
        """The first is the default."""
        value = self.text(key, allowed[0])
        if value not in allowed:
            raise self.error(key, " or ".join(allowed), value)
        return value

    def resources(self, key: str, *, wildcards: bool = False) -> list[str]:
        """A YAML list, or names apart by commas."""
        value = self.take(key)
        names: list[str] = []
        for item in value if isinstance(value, list) else [] if value is None else [value]:
            if not isinstance(item, str):
                raise self.error(key, "names of resources", item)
            names += filter(None, map(str.strip, item.split(",")))
        return [self.resource(key, name, wildcards=wildcards) for name in dict.fromkeys(names)]

    def resource(self, key: str, name: str, *, wildcards: bool = False) -> str:
        if not _RESOURCE.fullmatch(name.removesuffix("*") if wildcards else name):
            also = ", or a prefix and one * at its end" if wildcards else ""
            raise self.error(key, f"a resource such as nvidia.com/gpu{also}", name)
        return name

    def under(self, key: str) -> list[str]:
        """The rest of each key that starts with this one."""
        return [each[len(key) + 1 :] for each in self._left if each.startswith(f"{key}.")]

    def ignore(self, *keys: str) -> None:
        for key in keys:
            self.take(key)

    def close(self) -> None:
        for key, value in self._left.items():
            inner = [known for known in self._known if known.startswith(f"{key}.")]
            if not inner:
                raise unknown(self.place, "key", key, self._known)
            if value is not None:
                raise self.error(key, "keys with values", value)


def unknown(place: str, what: str, name: str, known: Iterable[str]) -> ValueError:
    by_lower = {each.lower(): each for each in known}
    close = [each for each in by_lower if each.endswith(f".{name.lower()}")]
    close += get_close_matches(name.lower()[:100], by_lower, n=1, cutoff=0.7)
    listed = f"The {what}s are {', '.join(by_lower.values())}."
    hint = f"Did you mean {by_lower[close[0]]}?" if close else listed
    return ValueError(f"{place}: unknown {what} {quote(name)}. {hint}")


def _flat(written: dict[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in written.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", None if value == {} else value


def _show(value: object) -> str:
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    return quote(value) if isinstance(value, str) else str(value).lower()[:80]
