"""Unquoted values as kubectl reads them, keeping how they were written.

A label needs the text `12.10` or `off`, where another field needs the number or the boolean.
"""

import json
import math
import re
from dataclasses import dataclass

_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Spelled:
    """A number or boolean whose spelling Python would not give back: 12.10, 0x1F, `off`."""

    value: bool | int | float
    text: str


_WORDS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **{
        spelling: Spelled(value, spelling)
        for value, words in ((True, "y yes on true"), (False, "n no off false"))
        for word in words.split()
        for spelling in (word, word.title(), word.upper())
    },
    "true": True,
    "false": False,
}


def unquoted(text: str) -> object:
    """Read a null, a boolean or a number. Anything else is text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-." or len(text) > 256:
        return text
    digits = text.replace("_", "")
    value: float
    if _INTEGER.fullmatch(digits):
        value = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    elif not _FLOAT.fullmatch(digits) or math.isinf(value := float(digits)):
        return text
    return value if repr(value) == text else Spelled(value, text)


def written(value: object) -> str:
    """A scalar as it stood in the file."""
    if isinstance(value, Spelled):
        return value.text
    return value if isinstance(value, str) else json.dumps(value)


def plain(value: object) -> object:
    """A copy in JSON's own types, with the spelling of its scalars forgotten."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.value if isinstance(value, Spelled) else value


def describe(value: object) -> str:
    """A value in a few words, for an error message."""
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    return repr(value[:60]) if isinstance(value, str) else written(value)
