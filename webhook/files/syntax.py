"""YAML and JSON text to plain values, read as kubectl reads them, with nothing silently lost.

PyYAML only tokenises: its own builder recurses without limit, lets a duplicate key win, and
forgets that 12.1 was written 12.10.
"""

import codecs
import json
import re
import sys
from dataclasses import dataclass, field
from typing import Any

import yaml

from webhook.errors import InputError
from webhook.files.scalars import WORDS, describe, number, written

MAX_DEPTH = 100
# Aliases may add this many values to a file, and ALIAS_FACTOR more for each one written out.
ALIAS_ALLOWANCE = 200_000
ALIAS_FACTOR = 50

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_TEXT_TAGS = {"!", "tag:yaml.org,2002:str", "tag:yaml.org,2002:timestamp"}
_BLANK = re.compile(r"[ \t\r\n]*")
_MERGE, _NO_KEY = object(), object()


@dataclass(frozen=True)
class Parsed:
    value: Any
    line: int
    lines: dict[int, int]  # the line of an outer mapping, by its `id`


def mismatch(error: Exception) -> str:
    """A msgspec validation error, with the field first."""
    cause, _, path = str(error).partition(" - at `$")
    cause = cause[:1].lower() + cause[1:].replace("`", "").replace(" | null", "")
    return f"{path.strip('.`')}: {cause}" if path else cause


def source_name(path: str) -> str:
    return "<stdin>" if path == "-" else path


def read_text(path: str) -> str:
    try:
        if path == "-":
            data = sys.stdin.buffer.read()
        else:
            with open(path, "rb") as file:
                data = file.read()
    except OSError as error:
        raise InputError(f"{source_name(path)}: cannot be read: {error.strerror}") from None
    # JSON's rule (a BOM, else where the zero bytes are) suits YAML too: both start in ASCII.
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        name = codecs.lookup(encoding).name.upper().removesuffix("-SIG")
        raise InputError(f"{source_name(path)}:{line}: not {name} text: {error.reason}") from None
    return text.replace("\n\ufeff", "\n")  # from files that were joined


def parse(text: str, source: str) -> list[Parsed]:
    """Every document that is not empty."""
    if not re.match(r'\s*(?:\[\s*)?\{\s*"', text):
        return _parse_yaml(text, source)
    try:
        return _JsonReader(text, source).documents()
    except json.JSONDecodeError as error:
        try:
            return _parse_yaml(text, source)
        except InputError:
            if re.search(r"^---", text, re.MULTILINE):
                raise
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise InputError(f"{source}:{error.lineno}: not valid JSON: {cause}") from None


def _scalar(event: yaml.ScalarEvent) -> object:
    text = event.value
    if event.tag in _TEXT_TAGS or (event.tag is None and event.style):
        return text
    if event.tag is not None and event.tag not in _TAGS:
        raise ValueError(f"the tag {event.tag!r} is not supported; quote the value if it is text")
    if text in WORDS:
        return WORDS[text]
    return number(text) if text[0] in "0123456789+-." else text


@dataclass(slots=True)
class _Open:
    """A map or list being built. `start` is the count of values before it, aliases expanded."""

    value: Any
    anchor: str | None
    start: int
    height: int = 0
    key: Any = _NO_KEY
    merged: list[Any] = field(default_factory=list)

    def add(self, item: object) -> None:
        if isinstance(self.value, list):
            self.value.append(item)
        elif self.key is _NO_KEY:
            if isinstance(item, dict | list):
                raise ValueError("a key is a map or a list; is this an unrendered {{ template }}?")
            self.key = item if item is _MERGE else written(item)
            if self.key in self.value:
                raise ValueError(f"the key {self.key!r} is given twice; is a --- missing?")
        else:
            if self.key is _MERGE:
                self.merged += item if isinstance(item, list) else [item]
            else:
                self.value[self.key] = item
            self.key = _NO_KEY

    def close(self) -> None:
        for other in self.merged:
            if not isinstance(other, dict):
                raise ValueError(f"<< merges maps, not {describe(other)}")
            for key, item in other.items():
                self.value.setdefault(key, item)


def _parse_yaml(text: str, source: str) -> list[Parsed]:
    found: list[Parsed] = []
    lines: dict[int, int] = {}
    anchors: dict[str, tuple[object, int, int]] = {}
    stack: list[_Open] = []
    size = 0
    event: Any = None
    try:
        for count, event in enumerate(yaml.parse(text, _LOADER)):
            start, height, anchor = size, 0, None
            if isinstance(event, yaml.ScalarEvent):
                value, anchor = _scalar(event), event.anchor
                size += 1 + len(event.value) // 64
                if value == "<<" and not event.style and stack and stack[-1].key is _NO_KEY:
                    value = _MERGE if isinstance(stack[-1].value, dict) else value
            elif isinstance(event, yaml.CollectionStartEvent):
                value = {} if isinstance(event, yaml.MappingStartEvent) else []
                if len(stack) >= MAX_DEPTH:
                    raise ValueError(_TOO_DEEP)
                if len(stack) <= 4:
                    lines[id(value)] = _line(event)
                stack.append(_Open(value, event.anchor, size))
                size += 1
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                done = stack.pop()
                done.close()
                value, anchor, start, height = done.value, done.anchor, done.start, done.height + 1
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise ValueError(f"the alias *{event.anchor} has no complete anchor before it")
                value, added, height = anchors[event.anchor]
                size += added
                if size > ALIAS_ALLOWANCE + ALIAS_FACTOR * count + len(text):
                    raise ValueError("aliases expand to far more than the file holds")
                if len(stack) + height > MAX_DEPTH:
                    raise ValueError(_TOO_DEEP)
            else:
                continue
            if anchor:
                anchors[anchor] = value, size - start, height
            if stack:
                stack[-1].add(value)
                stack[-1].height = max(stack[-1].height, height)
            elif value is not None:
                first_line = lines.get(id(value), 0) if height else 0
                found.append(Parsed(value, first_line or _line(event), lines))
    except ValueError as error:
        raise InputError(f"{source}:{_line(event)}: {error}") from None
    except yaml.MarkedYAMLError as error:
        mark, context = error.problem_mark, error.context_mark
        line = mark.line + 1 if mark else 1
        cause = f"{error.problem}"
        if "\t" in "".join(text.split("\n")[line - 1 : line]):
            cause += " (YAML is indented with spaces, not tabs)"
        elif error.context and context:
            cause += f" ({error.context} from line {context.line + 1})"
        raise InputError(f"{source}:{line}: not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        bad = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, bad.start() if bad else 0) + 1
        raise InputError(f"{source}:{line}: not valid YAML: {error.reason}") from None
    return found


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1 if event else 1


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} is given twice")
            seen.add(key)
    return result


class _JsonReader:
    """Walks the outer list or object by hand, to learn the line of each item."""

    def __init__(self, text: str, source: str) -> None:
        # Half a surrogate pair cannot be encoded again; Go reads it as U+FFFD too.
        self._text = re.sub(
            r"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w",
            lambda match: match[1] or r"\ufffd",
            text,
        )
        self._source = source
        self._at = self._counted = 0
        self._line = 1
        self._lines: dict[int, int] = {}
        self._decode = json.JSONDecoder(
            object_pairs_hook=_unique, parse_float=number, parse_int=number, parse_constant=str
        ).raw_decode

    def documents(self) -> list[Parsed]:
        found = []
        try:
            while first := self._peek():
                line = self._line
                value = self._object() if first == "{" else self._items()
                found.append(Parsed(value, line, self._lines))
        except json.JSONDecodeError:
            raise
        except (ValueError, RecursionError) as error:
            cause = _TOO_DEEP if isinstance(error, RecursionError) else error
            raise InputError(f"{self._source}:{self._line}: {cause}") from None
        return [parsed for parsed in found if parsed.value is not None]

    def _peek(self) -> str:
        if blank := _BLANK.match(self._text, self._at):
            self._at = blank.end()
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._text[self._at : self._at + 1]

    def _take(self, *marks: str) -> str:
        if (mark := self._peek()) not in marks:
            wanted = " or ".join(map(repr, marks))
            raise json.JSONDecodeError(f"Expecting {wanted}", self._text, self._at)
        self._at += 1
        return mark

    def _value(self) -> Any:
        self._peek()
        value, self._at = self._decode(self._text, self._at)
        level = [value]
        for _ in range(MAX_DEPTH):
            inner = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
            if not (level := [v for part in inner for v in part if type(v) is not str]):
                break
        else:
            raise ValueError(_TOO_DEEP)
        if isinstance(value, dict):
            self._lines[id(value)] = self._line
        return value

    def _object(self) -> dict[str, Any]:
        pairs: list[tuple[str, Any]] = []
        self._take("{")
        mark = self._take("}") if self._peek() == "}" else ","
        while mark == ",":
            if self._peek() != '"':
                self._take('"')
            key = self._value()
            self._take(":")
            pairs.append((key, self._items() if key == "items" else self._value()))
            mark = self._take(",", "}")
        return _unique(pairs)

    def _items(self) -> Any:
        if self._peek() != "[":
            return self._value()
        items = []
        self._take("[")
        mark = self._take("]") if self._peek() == "]" else ","
        while mark == ",":
            items.append(self._value())
            mark = self._take(",", "]")
        return items
