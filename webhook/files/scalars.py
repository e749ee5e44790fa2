"""Scalars as kubectl reads them, which remember how they were written."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Spelled:
    """A number or boolean whose spelling Python would not give back: 12.10, 0x1F, `off`."""

    value: bool | int | float
    text: str


WORDS: dict[str, object] = {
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


def written(value: object) -> str:
    """A scalar as it stood in the file."""
    if isinstance(value, Spelled):
        return value.text
    return value if isinstance(value, str) else json.dumps(value)


def plain(value: Any, *, nulls: bool = False) -> Any:
    """JSON's own types only. Keys whose value is null are dropped, unless `nulls`."""
    if isinstance(value, dict):
        return {k: plain(v, nulls=nulls) for k, v in value.items() if nulls or v is not None}
    if isinstance(value, list):
        return [plain(item, nulls=nulls) for item in value]
    return value.value if isinstance(value, Spelled) else value


def describe(value: object) -> str:
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    return repr(value[:60]) if isinstance(value, str) else written(value)


def number(text: str) -> object:
    digits = text.replace("_", "")
    value: float
    if len(text) > 256:
        return text
    if _INTEGER.fullmatch(digits):
        value = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    elif not _FLOAT.fullmatch(digits) or math.isinf(value := float(digits)):
        return text
    return value if repr(value) == text else Spelled(value, text)
