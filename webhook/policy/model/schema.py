"""msgspec's typed conversion, with errors that name the key and say what to write instead."""

import re
from collections.abc import Collection, Iterator
from enum import EnumType
from typing import Any, Literal, get_args, get_origin

import msgspec

from webhook.policy.model import spelling

_UNKNOWN_KEY = "Object contains unknown field "
_UNKNOWN_CHOICE = "Invalid enum value "


def convert(value: object, type: Any) -> Any:
    """Convert plain values to `type`. Raises ValueError, with the path to the bad key first."""
    try:
        return msgspec.convert(value, type)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).replace("`", "").partition(" - at $")
    known = dict(known_words(type)).get(re.sub(r"\[\d+\]", "", path), [])
    if cause.startswith(_UNKNOWN_KEY):
        key = cause.removeprefix(_UNKNOWN_KEY)
        cause = f"unknown key {key!r}. {hint(key, known, 'keys')}"
    elif cause.startswith(_UNKNOWN_CHOICE):
        choice = cause.removeprefix(_UNKNOWN_CHOICE)[:80]
        cause = f"{choice} is not one of {', '.join(known)}. {hint(choice[1:-1], known)}".strip()
    cause = cause[:1].lower() + cause[1:].replace(" | ", " or ")
    raise ValueError(f"{path.removeprefix('.')}: {cause}" if path else cause)


def hint(word: str, known: Collection[str], plural: str = "") -> str:
    """Suggest the known word that was probably meant. Failing that, list them as `plural`."""
    prefixed = (each for each in known if each.lower().endswith(f".{word.lower()}"))
    if meant := next(prefixed, None) or spelling.misspelt(word, known, 0.7):
        return f"Did you mean {meant}?"
    return f"The {plural} are {', '.join(known)}." if plural else ""


def known_words(type: Any, path: str = "") -> Iterator[tuple[str, list[str]]]:
    """The keys or choices that each path in a type takes, such as `.nodePools.taints`."""
    if get_origin(type) is Literal:
        yield path, list(get_args(type))
    elif get_origin(type) is tuple:
        yield from known_words(get_args(type)[0], path)
    elif isinstance(type, EnumType):
        yield path, [member.value for member in type]  # type: ignore[var-annotated]
    elif hasattr(type, "__struct_fields__"):
        fields = msgspec.structs.fields(type)
        yield path, [field.encode_name for field in fields]
        for field in fields:
            yield from known_words(field.type, f"{path}.{field.encode_name}")
