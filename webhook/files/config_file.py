"""The configuration file to a `Config`, with errors that say what to write instead."""

from difflib import get_close_matches
from typing import Any

import msgspec
from msgspec import inspect

from webhook.errors import InputError
from webhook.extender.placement import settings as placement
from webhook.files import scalars, syntax
from webhook.files.scalars import Spelled, describe, written
from webhook.policy.model.config import Config


def load_config(path: str | None) -> Config:
    """The defaults if there is no file, or nothing in it."""
    config = None if path is None else parse_config(syntax.read_text(path), path)
    return config or Config()


def parse_config(text: str, path: str) -> Config | None:
    """None if the text holds no document."""
    source = syntax.source_name(path)
    found = syntax.parse(text, source)
    if len(found) > 1:
        raise InputError(f"{source}:{found[1].line}: a second document; there must be only one")
    if not found:
        return None
    try:
        config = msgspec.convert(_read(found[0].value, inspect.type_info(Config), ""), Config)
        placement.read(config.placement or {})
        return config
    except msgspec.ValidationError as error:
        path_given = " - at `$" in str(error)
        raise InputError(f"{source}: {syntax.mismatch(error) if path_given else error}") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None


def _read(value: Any, wanted: inspect.Type, key: str) -> Any:
    """Fit what YAML made of the text to the type that `key` has."""

    def refuse(expected: str) -> ValueError:
        return ValueError(f"{key or 'the file'}: expected {expected}, not {describe(value)}")

    meant = scalars.plain(value, nulls=True)
    match wanted:
        case inspect.UnionType():
            inner = next(t for t in wanted.types if not isinstance(t, inspect.NoneType))
            if isinstance(meant, bool) and isinstance(inner, inspect.StrType):
                raise refuse("text, or null for none")
            return None if value is None else _read(value, inner, key)
        case inspect.StructType():
            if not isinstance(value, dict):
                raise refuse("keys with values")
            return _section(value, wanted, key)
        case inspect.VarTupleType():
            if not isinstance(value, list):
                raise refuse("a list")
            return [_read(item, wanted.item_type, f"{key}[{n}]") for n, item in enumerate(value)]
        case inspect.DictType():
            if not isinstance(value, dict):
                raise refuse("keys with values")
            return {
                name: _read(item, wanted.value_type, f"{key}[{name!r}]")
                for name, item in value.items()
            }
        case inspect.LiteralType():
            return _choice(value, [str(choice) for choice in wanted.values], key)
        case inspect.EnumType():
            return _choice(value, [member.value for member in wanted.cls], key)
        case inspect.BoolType() if not isinstance(meant, bool):
            raise refuse("true or false")
        case inspect.StrType():
            if isinstance(value, dict | list):
                raise refuse("text")
            return "" if value is None else written(value)
    return meant


def _section(value: dict[str, Any], wanted: inspect.StructType, key: str) -> dict[str, Any]:
    fields = {field.encode_name: field for field in wanted.fields}
    place = f"{key}: " if key else ""
    result = {}
    for name, item in value.items():
        if name not in fields:
            hint = _nearest(name, list(fields)) or f"The keys are {', '.join(fields)}."
            raise ValueError(f"{place}unknown key {name!r}. {hint}")
        kind = fields[name].type
        if item is not None or isinstance(kind, inspect.UnionType):
            result[name] = _read(item, kind, f"{key}.{name}".removeprefix("."))
    for name, field in fields.items():
        if field.required and not result.get(name):
            raise ValueError(f"{place}{name} is missing")
    return result


def _choice(value: object, allowed: list[str], key: str) -> str:
    # A bare `off` is YAML's false, and tools such as Helm write it out again as `false`.
    if "off" in allowed and (value.value if isinstance(value, Spelled) else value) is False:
        return "off"
    if isinstance(value, str) and value in allowed:
        return value
    hint = _nearest(value, allowed) if isinstance(value, str) else ""
    raise ValueError(f"{key}: {describe(value)} is not one of {', '.join(allowed)}. {hint}".strip())


def _nearest(word: str, known: list[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=0.7)
    return f"Did you mean {by_lower[close[0]]}?" if close else ""
