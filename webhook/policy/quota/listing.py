"""The lists and maps that queue annotations are written in. Every scalar stays text."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
import yaml

from webhook.policy.model.quantity import BadValue
from webhook.policy.model.value import quote

T = TypeVar("T")

MAX_LENGTH = 16384
MAX_DEPTH = 8

Tree = str | list["Tree"] | dict[str, "Tree"]


def _bounded(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise BadValue(f"is longer than {MAX_LENGTH} characters")
    return text.strip()


class _Loader(yaml.BaseLoader):
    """PyYAML's loader that leaves scalars as text, without aliases, repeated keys or depth."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise BadValue("uses a YAML alias; write the value out")
        self.depth += 1
        if self.depth >= MAX_DEPTH and self.check_event(yaml.CollectionStartEvent):
            raise BadValue("is nested too deeply")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return _unique(self.construct_pairs(node, deep))


def tree(text: str) -> Tree:
    """JSON or YAML, without aliases or repeated keys."""
    # The parser looks ahead through all opening brackets before it reports the first.
    if re.search(rf"(?:[\[{{]\s*){{{MAX_DEPTH}}}", _bounded(text)):
        raise BadValue("is nested too deeply")
    try:
        found: list[Tree] = list(yaml.load_all(_bounded(text).replace("\t", " "), _Loader))
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", "bad character")
        raise BadValue(f"is not JSON or YAML ({problem})") from None
    except (OverflowError, UnicodeError):
        raise BadValue("is not JSON or YAML (bad escape)") from None
    if len(found) != 1:
        raise BadValue("must be one JSON or YAML value")
    return found[0]


def _unique(items: Iterable[tuple[Tree, Tree]]) -> dict[str, Tree]:
    found: dict[str, Tree] = {}
    for key, value in items:
        if not isinstance(key, str) or key in found:
            raise BadValue(f"has the key {quote(str(key))} twice, or it is not a name")
        found[key] = value
    return found


def shaped(value: Tree, shape: type[T], example: str) -> T:
    """The value as maps or lists of the given shape."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        what = "a list of names" if shape == list[str] else "a map"
        raise BadValue(f"must be {what} such as {example}") from None


def names(text: str) -> tuple[str, ...]:
    """Entries apart by commas or new lines, or a JSON or YAML list."""
    text = _bounded(text)
    if text.startswith("["):
        return tuple(shaped(tree(text), list[str], '["a", "b"]'))
    entries = re.split(r"[,\n]", re.sub(r"(^|\s)#.*", "", text))
    return tuple(name for e in entries if (name := e.strip().removeprefix("- ").strip("'\" ")))


def pairs(text: str, example: str) -> dict[str, str]:
    """`a=1, b=2`, with commas or new lines, or a JSON or YAML map."""
    if _bounded(text).startswith("{"):
        return shaped(tree(text), dict[str, str], example)
    found = []
    for entry in names(text) or ("",):
        parts = [part.strip("'\" \t") for part in re.split(r"[=:]", entry)]
        if len(parts) != 2 or not all(parts):
            raise BadValue(f"has {quote(entry)} where a name and an amount belong, as in {example}")
        found.append((parts[0], parts[1]))
    return shaped(_unique(found), dict[str, str], example)
