"""`nvidia.com/gpu: 0.5`. The API server refuses it unless it is converted first."""

from webhook.policy.model import keys, quantity
from webhook.policy.model.requests import Box, Invalid, Share
from webhook.policy.model.value import quote
from webhook.policy.request.resources import milli

STYLE = "decimal"


def read(box: Box) -> Share | None:
    text = dict(box.gpu).get(keys.GPU)
    if text is None or (thousandths := milli(keys.GPU, text)) % 1000 == 0:
        return None
    if thousandths > 1000:
        raise Invalid(
            f"container {quote(box.name)} asks for {quantity.show_resource(keys.GPU, thousandths)} "
            f"of {keys.GPU}. Write a fraction below 1, or {-(-thousandths // 1000)} whole GPUs."
        )
    return Share(box, STYLE, quantity.ratio(thousandths, 1000), rounded=True)
