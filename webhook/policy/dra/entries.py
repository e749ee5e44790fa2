"""The claims that a pod names, before they are looked up."""

from webhook.policy.dra import own
from webhook.policy.dra.classes import DeviceClasses
from webhook.policy.dra.own import OwnTemplate
from webhook.policy.model import keys
from webhook.policy.model.claims import DeviceAsk
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import Requests
from webhook.policy.model.value import Value
from webhook.policy.request import resources


class Entry(Value, frozen=True):
    """An entry of `spec.resourceClaims`, or an extended resource that a DeviceClass serves."""

    # The claim's name. It is empty until Kubernetes has made one from the template or resource.
    claim: str = ""
    template: str = ""
    # What the template is to hold, if it is one of ours.
    own: OwnTemplate | None = None
    # For a resource: its name, what it asks, and its requests in the scheduler's one claim.
    resource: str = ""
    ask: DeviceAsk | None = None
    requests: tuple[str, ...] = ()


def of_pod(pod: Pod, requests: Requests, classes: DeviceClasses) -> tuple[Entry, ...]:
    """NVIDIA's own resources are none of these: a node offers them as if a plugin did."""
    entries = of_claims(pod) if pod.spec.resource_claims else []
    if classes.selectors:
        for name, _ in requests.amounts:
            if device_class := classes.of_resource(name):
                entries.append(_resource(pod, name, device_class))
    return tuple(entries)


def generated(pod: Pod) -> dict[str, str]:
    """The claim that has been made for each entry with a template."""
    return {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}


def of_claims(pod: Pod) -> list[Entry]:
    made, ours = generated(pod), own.read(pod.metadata.annotations.get(keys.CLAIM_TEMPLATES, ""))
    return [
        Entry(made.get(each.name, ""), template, ours.get(template))
        if (template := each.resource_claim_template_name)
        else Entry(each.resource_claim_name)
        for each in pod.spec.resource_claims
    ]


def _resource(pod: Pod, name: str, device_class: str) -> Entry:
    """Init containers add to the others: Kubernetes 1.34 does not reuse their devices."""
    written = (c.resources for c in pod.spec.init_containers + pod.spec.containers if c.resources)
    amounts = ((each.limits | each.requests).get(name, "0") for each in written)
    count = -(-sum(resources.milli(name, text) for text in amounts) // 1000)
    status = pod.status.extended_resource_claim_status
    mapped = tuple(m.request_name for m in status.request_mappings if m.resource_name == name)
    claim = status.resource_claim_name if mapped else ""
    return Entry(claim, resource=name, ask=DeviceAsk(device_class, count), requests=mapped)
