"""YAML and JSON text to Python values, read as kubectl reads them.

PyYAML and `json` do the parsing. This module adds what they lack: maps know their line, a
repeated key is an error, and nesting and aliases have limits.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import Composer

from common import pasted
from webhook.errors import InputError
from webhook.files.scalars import describe, unquoted, written

MAX_DEPTH = 100
# Aliases may add this many values to a file, and ALIAS_FACTOR more for each one written out.
ALIAS_ALLOWANCE = 200_000
ALIAS_FACTOR = 50

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_TEXT_TAGS = {"!", "tag:yaml.org,2002:str", "tag:yaml.org,2002:timestamp"}
_NOT_BLANK = re.compile(r"[^ \t\r\n]")
# JSON up to the next bracket that is outside a string.
_TO_BRACKET = re.compile(r'[^][{}"]*+(?:"[^"\\]*+(?:\\.[^"\\]*+)*+"?[^][{}"]*+)*+(.?)', re.DOTALL)
# Half a surrogate pair, unless the group matches: an escaped backslash, or a whole pair.
_HALF_PAIR = re.compile(r"\\(?:(\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|u[dD][89a-fA-F]\w\w)")


class Map(dict[str, Any]):
    """A map that knows the line on which it starts."""

    __slots__ = ("line",)
    line: int


class _Refused(Exception):
    """Text that parses but that we do not take. The arguments are the line and the cause."""


def source_name(path: str) -> str:
    return "<stdin>" if path == "-" else path


def read_text(path: str) -> str:
    """A file in UTF-8, UTF-16 or UTF-32, or standard input for "-"."""
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"{source_name(path)}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        cause = f"not {error.encoding.upper()} text: {error.reason}"
        raise InputError(f"{source_name(path)}:{line}: {cause}") from None


def parse(text: str, source: str) -> list[tuple[Any, int]]:
    """Every document that is not empty, with its line."""
    text = text.replace("\n\ufeff", "\n")  # the byte order marks of files that were joined
    looks_like_json = re.match(r'\s*(?:\[\s*)?\{\s*(?:"|/[/*])', text)
    try:
        found = _json_or_yaml(text) if looks_like_json else list(_yaml(text))
    except _Refused as error:
        message = f"{source}:{error.args[0]}: {error.args[1]}"
        raise InputError(pasted.with_hint(message, pasted.hint(text))) from None
    return [(value, line) for value, line in found if value is not None]


def _json_or_yaml(text: str) -> list[tuple[Any, int]]:
    """YAML can start as JSON does, for instance with `---` between JSON objects."""
    try:
        return list(_json(text))
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        if text.startswith(("//", "/*"), error.pos):
            raise _Refused(error.lineno, "not valid JSON: it can have no comments") from None
        # YAML would take a no-break space for a part of the value beside it.
        if not pasted.has_stray_space(text[error.pos : error.pos + 1]):
            try:
                return list(_yaml(text))
            except _Refused:
                if re.search(r"^---", text, re.MULTILINE):
                    raise
        raise _Refused(error.lineno, f"not valid JSON: {cause}") from None


def _json(text: str) -> Iterator[tuple[Any, int]]:
    """One value or several in a row. msgspec's decoder would let a repeated key pass."""
    # Half a surrogate pair cannot be encoded again; Go reads it as U+FFFD too.
    text = _HALF_PAIR.sub(lambda match: match[0] if match[1] else r"\ufffd", text)
    places = _object_places(text)

    def to_map(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found, (line, depth) = dict(pairs), next(places)
        if len(found) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise _Refused(line, f"the key {key!r} is given twice")
        if depth <= 2:  # as deep as a List's items; plain dicts load a large cluster faster
            found = Map(found)
            found.line = line
        return found

    decoder = json.JSONDecoder(
        object_pairs_hook=to_map, parse_float=unquoted, parse_int=unquoted, parse_constant=str
    )
    line, start, end = 1, 0, 0
    while following := _NOT_BLANK.search(text, end):
        line += text.count("\n", start, following.start())
        start = following.start()
        value, end = decoder.raw_decode(text, start)
        yield value, line


def _object_places(text: str) -> Iterator[tuple[int, int]]:
    """The first line and the depth of each JSON object, in the order in which the objects end.

    The decoder builds them in that order, but tells no positions.
    """
    line, still_open, lines, depths = 1, [], [], []
    for match in _TO_BRACKET.finditer(text):
        line += match[0].count("\n")
        if match[1] in ("{", "["):
            still_open.append(line)
            if len(still_open) > MAX_DEPTH:
                raise _Refused(line, _TOO_DEEP)
        elif still_open:
            opened = still_open.pop()
            if match[1] == "}":
                lines.append(opened)
                depths.append(len(still_open))
    return zip(lines, depths, strict=True)


def _yaml(text: str) -> Iterator[tuple[Any, int]]:
    try:
        loader = _Loader(text)
        anchors = loader.anchors
        while loader.check_node():
            loader.anchors = anchors  # a document may use the anchors of an earlier one
            node: Any = loader.get_node()
            yield node.value, _line(node)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"not valid YAML: {error.problem}"
        if "\t" in "".join(text.split("\n")[line - 1 : line]):
            cause += " (YAML is indented with spaces, not tabs)"
        elif error.context and error.context_mark:
            cause += f" ({error.context} from line {error.context_mark.line + 1})"
        raise _Refused(line, cause) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise _Refused(line, f"not valid YAML: {error.reason}") from None


class _Loader(Composer, yaml.CBaseLoader):
    """libyaml's parser under PyYAML's composer: the one in C overflows the stack on deep input.

    A node is given its Python value as soon as it is complete, which frees its children. The
    nodes of a whole cluster would take many times the memory of their values. Each node also
    keeps its `size` and `height`, which an alias to it adds to the file.
    """

    def __init__(self, text: str) -> None:
        yaml.CBaseLoader.__init__(self, text)
        Composer.__init__(self)
        self.depth = 0
        self.size = 0  # values so far, with aliases expanded
        self.allowed_size = ALIAS_ALLOWANCE + len(text)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        self.allowed_size += ALIAS_FACTOR
        if isinstance(event, yaml.AliasEvent):
            return self._expand(event, super().compose_node(parent, index))
        size_before = self.size
        node: Any
        if isinstance(event, yaml.ScalarEvent):
            node = self.compose_scalar_node(event.anchor)  # type: ignore[arg-type]
            node.height, node.value = 0, _scalar(event)
            self.size += len(event.value) // 64
        else:
            node = self._collection(event)
        self.size += 1
        node.size = self.size - size_before
        return node

    def _collection(self, start: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _Refused(_line(start), _TOO_DEEP)
        node: Any
        if isinstance(start, yaml.SequenceStartEvent):
            node = self.compose_sequence_node(start.anchor)  # type: ignore[arg-type]
            children, node.value = node.value, [item.value for item in node.value]
        else:
            node = self.compose_mapping_node(start.anchor)
            children, node.value = [item for _, item in node.value], _map(node)
        node.height = 1 + max([child.height for child in children], default=0)
        self.depth -= 1
        return node

    def _expand(self, alias: Any, node: Any) -> Any:
        """Count what an alias stands for against the limits."""
        if node.end_mark is None:
            raise _Refused(_line(alias), f"the alias *{alias.anchor} is inside its own anchor")
        self.size += node.size
        if self.size > self.allowed_size:
            raise _Refused(_line(alias), "aliases expand to far more than the file holds")
        if self.depth + node.height > MAX_DEPTH:
            raise _Refused(_line(alias), _TOO_DEEP)
        return node


def _scalar(event: Any) -> object:
    if event.tag in _TEXT_TAGS or (event.tag is None and event.style):
        return event.value
    if event.tag is None or event.tag in _TAGS:
        return unquoted(event.value)
    cause = f"the tag {event.tag!r} is not supported; quote the value if it is text"
    raise _Refused(_line(event), cause)


def _map(node: Any) -> Map:
    """A map's own keys win over those merged with `<<`, and an earlier merge over a later one."""
    found = Map()
    merged: list[tuple[str, Any]] = []
    found.line = _line(node)
    for key, item in node.value:
        if not isinstance(key, yaml.ScalarNode):
            cause = "a key is a map or a list; is this an unrendered {{ template }}?"
            raise _Refused(_line(key), cause)
        if key.value == "<<" and not key.style:
            for other in item.value if isinstance(item.value, list) else [item.value]:
                if not isinstance(other, dict):
                    raise _Refused(_line(key), f"<< merges maps, not {describe(other)}")
                merged += other.items()
        elif (name := written(key.value)) in found:
            raise _Refused(_line(key), f"the key {name!r} is given twice; is a --- missing?")
        elif not key.style and pasted.has_stray_space(name):
            raise _Refused(_line(key), f"the key {name!r} has a stray space")
        else:
            found[name] = item.value
    for name, value in merged:
        found.setdefault(name, value)
    return found


def _line(event_or_node: Any) -> int:
    return int(event_or_node.start_mark.line) + 1
