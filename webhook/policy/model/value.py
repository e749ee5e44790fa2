"""The base of policy's frozen values, and the quoting of users' text."""

import json

from msgspec import Struct


class Value(Struct, frozen=True, cache_hash=True, gc=False):
    """It holds only other values, so it is in no cycle, and the garbage collector can skip it."""


def quote(text: str) -> str:
    """A user's text for a message: short, on one line, and free of control characters."""
    return json.dumps(text if len(text) <= 80 else text[:77] + "...")
