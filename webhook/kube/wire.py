"""The API server's JSON, decoded so that one odd object cannot spoil the others."""

import logging
import re
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from webhook.policy.model.cache import caches

log = logging.getLogger(__name__)

T = TypeVar("T")

KEPT_DEPTH = 64
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([\]}])')


class Header(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Stub(Struct):
    metadata: Header = msgspec.field(default_factory=Header)


class Page(Struct):
    metadata: Header
    items: list[Raw] | None


class Event(Struct):
    type: str
    object: Raw


def decode(data: bytes | Raw, type: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=type)
    except RecursionError:
        # The API server stores deeper nesting (in managedFields, say) than Python can skip.
        return msgspec.json.decode(pruned(bytes(data)), type=type)


def decode_or_skip(data: Raw, type: type[T], path: str) -> T | None:
    caches.weigh(len(data))
    try:
        return decode(data, type)
    except ValueError as error:
        about = header(data)
        log.warning("skipping %s/%s of %s: %s", about.namespace, about.name, path, error)
        return None


def identity(data: Raw, type: type[T]) -> T | None:
    """An object of which only the name is known: enough to delete it by."""
    try:
        return decode(msgspec.json.encode(Stub(header(data))), type)
    except ValueError:
        return None


def header(data: Raw) -> Header:
    try:
        return decode(data, Stub).metadata
    except ValueError:
        return Header()


def pruned(data: bytes) -> bytes:
    """The same JSON, with null for whatever is nested deeper than anything we read."""
    kept: list[bytes] = []
    depth = start = 0
    for token in _TOKEN.finditer(data):
        if token.lastindex == 1:
            depth += 1
            if depth == KEPT_DEPTH:
                kept += data[start : token.start()], b"null"
                start = len(data)
        elif token.lastindex == 2:
            if depth == KEPT_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])
