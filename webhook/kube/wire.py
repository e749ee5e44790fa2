"""The API server's JSON, decoded so that one odd object cannot spoil the others."""

import logging
import re
from typing import Generic, TypeVar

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


class Decoder(Generic[T]):
    def __init__(self, type: type[T]) -> None:
        self._decode = msgspec.json.Decoder(type).decode

    def decode(self, data: bytes | Raw) -> T:
        try:
            return self._decode(data)
        except RecursionError:
            # The API server stores deeper nesting (in managedFields, say) than Python can skip.
            return self._decode(pruned(bytes(data)))

    def or_skip(self, data: Raw, path: str) -> T | None:
        caches.weigh(len(data))
        try:
            return self.decode(data)
        except ValueError as error:
            about = header(data)
            log.warning("skipping %s/%s of %s: %s", about.namespace, about.name, path, error)
            return None

    def identity(self, data: Raw) -> T | None:
        """An object of which only the name is known: enough to delete it by."""
        try:
            return self.decode(msgspec.json.encode(Stub(header(data))))
        except ValueError:
            return None


_stubs = Decoder(Stub)


def header(data: Raw) -> Header:
    try:
        return _stubs.decode(data).metadata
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
