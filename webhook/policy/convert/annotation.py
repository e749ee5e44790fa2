"""The annotation `gpugate.io/converted`: what was asked and given. It never affects a charge."""

import msgspec

from webhook.policy.model import keys
from webhook.policy.model.objects import Metadata, Slim
from webhook.policy.model.value import cached


class Record(Slim, frozen=True):
    v: int
    asked: str = ""
    given: str = ""
    # The class that we injected.
    runtime_class: str | None = None
    # False if no known node fitted.
    fits: bool = True
    # A share was given a whole GPU.
    rounded_up: bool = False
    # The type is the queue's or the cluster's default.
    default_type: bool = False

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def read(meta: Metadata) -> Record | None:
    text = meta.annotations.get(keys.CONVERTED)
    return None if text is None else _decode(text)


@cached(2048)
def _decode(text: str) -> Record:
    try:
        return msgspec.json.decode(text, type=Record)
    except (ValueError, RecursionError):
        return Record(0)
