"""Finds a GPU request anywhere in an object whose layout we do not know."""

from webhook.files import scalars
from webhook.policy.model import keys
from webhook.policy.request.styles import hami, kai, nvfractions, volcano

_KEYS = frozenset({kai.FRACTION, kai.MEMORY, *hami.NAMES, *volcano.NAMES})
# Here a resource's name is a label's key, or tells of what has happened.
_NO_REQUESTS = frozenset({"labels", "nodeSelector", "matchLabels", "status"})


def holds_one(value: object, holder: str = "") -> bool:
    """`holder` is the key under which the value was found."""
    if isinstance(value, list):
        return any(holds_one(item, holder) for item in value)
    if not isinstance(value, dict):
        return _asks(holder) and value is not None and scalars.written(value) != "0"
    # Some operators have a field of their own: `limits: {gpu: 1}`, or `gpu: {quantity: 1}`.
    own = {"limits": "gpu", "requests": "gpu", "gpu": "quantity"}.get(holder)
    if own and holds_one(value.get(own), keys.GPU):
        return True
    return any(holds_one(item, key) for key, item in value.items() if key not in _NO_REQUESTS)


def _asks(key: str) -> bool:
    return key in _KEYS or bool(keys.vendor_of(key) or nvfractions.KEY.fullmatch(key))
