"""`nvidia.com/gpu: 0.5`. The API server refuses it unless it is converted first."""

from webhook.policy.model import keys, quantity
from webhook.policy.model.requests import ContainerRequest, Invalid, Share
from webhook.policy.model.value import quote
from webhook.policy.request.resources import milli

STYLE = "decimal"


def read(container: ContainerRequest) -> Share | None:
    text = dict(container.gpu).get(keys.GPU)
    if text is None or (thousandths := milli(keys.GPU, text)) % 1000 == 0:
        return None
    if thousandths > 1000:
        asked = quantity.show_resource(keys.GPU, thousandths)
        raise Invalid(
            f"container {quote(container.name)} asks for {asked} of {keys.GPU}. "
            f"Write a fraction below 1, or {-(-thousandths // 1000)} whole GPUs."
        )
    return Share(container, STYLE, quantity.ratio(thousandths, 1000), rounded=True)
