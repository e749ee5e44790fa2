"""Reads a workload's JSON by path. A custom resource may have no schema, so no type is trusted."""

from collections.abc import Iterator
from typing import Any, NamedTuple

Json = dict[str, Any]

_TYPES = {dict: "a map", list: "a list", str: "a string", int: "a whole number"}


class Unreadable(Exception):
    """A field is not of the type that its kind gives it. The message starts with its path."""


class Field(NamedTuple):
    # None if the field is absent.
    value: Any
    path: str = ""
    # For an entry of a map, its key; for one of a list, its `name` if it has one.
    entry: str = ""

    def at(self, path: str) -> "Field":
        """The field at a dotted path below this one."""
        found = self
        for key in path.split("."):
            found = Field(found.map().get(key), f"{found.path}.{key}".lstrip("."), self.entry)
        return found

    def each(self, path: str) -> Iterator["Field"]:
        """The fields that exist at a path, in which `*` is every entry of a list or map."""
        before, star, after = path.partition("*")
        found = self.at(before.strip(".")) if before.strip(".") else self
        if found.value is None:
            return
        if not star:
            yield found
            return
        for entry in found._entries():
            yield from entry.each(after)

    def _entries(self) -> Iterator["Field"]:
        if isinstance(self.value, dict):
            for key, item in self.value.items():
                yield Field(item, f"{self.path}.{key[:63]}", key)
            return
        for index, item in enumerate(self.items()):
            name = item.get("name") if isinstance(item, dict) else None
            yield Field(item, f"{self.path}[{index}]", name if isinstance(name, str) else "")

    def map(self) -> Json:
        return self._typed(dict) or {}

    def items(self) -> list[Any]:
        return self._typed(list) or []

    def text(self) -> str:
        return self._typed(str) or ""

    def number(self, default: int) -> int:
        """A number of pods, so never below 0."""
        number: int | None = self._typed(int)
        if number is not None and number >= 2**31:
            raise Unreadable(f"{self.path}: too large for a number of pods")
        return default if number is None else max(0, number)

    def _typed(self, wanted: type) -> Any:
        if self.value is not None and type(self.value) is not wanted:
            found = _TYPES.get(type(self.value)) or str(self.value).lower()
            raise Unreadable(f"{self.path}: expected {_TYPES[wanted]}, got {found}")
        return self.value
