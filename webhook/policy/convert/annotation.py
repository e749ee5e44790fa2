"""The annotation `gpugate.io/converted`: what was asked and given. It never affects a charge."""

import msgspec

from webhook.policy.model import keys
from webhook.policy.model.cache import shared
from webhook.policy.model.objects import ApiObject, Metadata

# Users can edit the annotation, so the state keeps no more of it than this.
MAX_ASKED_LENGTH = 512


class ConvertedAnnotation(ApiObject, frozen=True):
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


def read(meta: Metadata) -> ConvertedAnnotation | None:
    text = meta.annotations.get(keys.CONVERTED)
    try:
        return None if text is None else msgspec.json.decode(text, type=ConvertedAnnotation)
    except (ValueError, RecursionError):
        return ConvertedAnnotation(0)


def asked(meta: Metadata) -> str:
    record = read(meta)
    return shared(record.asked[:MAX_ASKED_LENGTH]) if record else ""
