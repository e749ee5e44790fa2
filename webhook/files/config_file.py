"""Reads the configuration file into a `Config`."""

from typing import Any

from msgspec.structs import fields

from common import pasted
from webhook.errors import InputError
from webhook.extender.placement import settings as placement
from webhook.files import syntax
from webhook.files.scalars import describe, plain, written
from webhook.policy.model import schema
from webhook.policy.model.config import Config

_KEYS = dict(schema.known_words(Config))
# Here a boolean is not read as text: `runtimeClassName: false` must not name a class "false".
_KEEP_BOOLEAN = {field.encode_name for field in fields(Config) if field.type in (bool, str | None)}


def load_config(path: str | None) -> Config:
    """The defaults if there is no file, or nothing in it."""
    config = None if path is None else parse_config(syntax.read_text(path), path)
    return config or Config()


def parse_config(text: str, path: str) -> Config | None:
    """None if the text holds no document."""
    source = syntax.source_name(path)
    found = syntax.parse(text, source)
    if len(found) > 1:
        raise InputError(f"{source}:{found[1][1]}: a second document; there must be only one")
    if not found:
        return None
    try:
        config: Config = schema.convert(_settings(found[0][0]), Config)
        placement.read(config.placement or {})
    except ValueError as error:
        raise InputError(pasted.with_hint(f"{source}: {error}", pasted.hint(text))) from None
    return config


def _settings(document: object) -> object:
    """The file's values as `Config` takes them: text as it was written, with a few exceptions."""
    if not isinstance(document, dict):
        raise ValueError(f"the file: expected keys with values, not {describe(document)}")
    settings = _as_text(document)
    for key, value in document.items():
        meant = plain(value)
        if key == "nodeGroupIsolation" and meant is False:
            # A bare `off` is YAML's false, and tools such as Helm write it out again as `false`.
            settings[key] = "off"
        elif key == "placement" or (isinstance(meant, bool) and key in _KEEP_BOOLEAN):
            settings[key] = meant
        elif key == "runtimeClassName" and meant is None:
            settings[key] = None  # no class at all, which is not the default
    return settings


def _as_text(value: object, path: str = "") -> Any:
    """Turn every scalar into text. A setting left empty is dropped, and so has its default."""
    if isinstance(value, dict):
        return {
            name: _as_text(item, f"{path}.{name}")
            for name, item in value.items()
            if item is not None or name not in _KEYS.get(path, ())
        }
    if isinstance(value, list):
        return [_as_text(item, path) for item in value]
    return "" if value is None else written(value)
