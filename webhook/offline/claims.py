"""The claims and templates of a checked file, and the claim controller's part."""

from typing import Any, cast

from msgspec.structs import replace

from webhook.cache import sources
from webhook.cache.store import Store
from webhook.files import spelling
from webhook.files.documents import Document, decode
from webhook.policy.dra import entries, own
from webhook.policy.dra.objects import ResourceClaim, ResourceClaimTemplate
from webhook.policy.dra.specs import StoredClaim
from webhook.policy.model.objects import Pod, PodClaim
from webhook.policy.model.quantity import BadValue
from webhook.policy.state import State

_SOURCES = {each.kind: each for each in (sources.CLAIMS, sources.CLAIM_TEMPLATES)}


def is_claim(document: Document) -> bool:
    """Whether it is a ResourceClaim or a ResourceClaimTemplate."""
    return document.body["kind"] in _SOURCES and spelling.group(document) in (
        None,
        sources.CLAIMS.group,
    )


def store(into: Store, document: Document, namespace: str) -> ResourceClaim | ResourceClaimTemplate:
    """Add it to the cluster, for the pods of the file. `namespace` is for one that names none."""
    source = _SOURCES[document.body["kind"]]
    obj: Any = decode(document, source.type)
    if not obj.metadata.name:
        raise document.error(f"the {source.kind} has no metadata.name")
    key = obj.metadata.namespace or namespace, obj.metadata.name
    # Applying a claim that exists leaves it as it is, with its pods and its devices.
    if source is not sources.CLAIMS or key not in into.cluster.claims.claims:
        meta = replace(obj.metadata, namespace=key[0], uid="/".join(key))
        try:
            into.put(source, replace(obj, metadata=meta))
        except BadValue as error:
            raise document.error(f"a quantity {error}") from None
    return cast("ResourceClaim | ResourceClaimTemplate", obj)


def with_generated(state: State, pod: Pod) -> Pod:
    """Add the claims to the state, and name them in the pod's status. Our own templates exist."""
    index, namespace, statuses = state.cluster.claims, pod.metadata.namespace, []
    for written, entry in zip(pod.spec.resource_claims, entries.of_claims(pod), strict=True):
        spec = index.templates.get((namespace, entry.template))
        if spec is None and entry.own:
            spec = own.spec_of(entry.own)
        if spec is not None and not entry.claim:
            name = f"{pod.metadata.uid}-{written.name}"
            index.claims[namespace, name] = StoredClaim(name, spec)
            statuses.append(PodClaim(written.name, name))
    statuses += pod.status.resource_claim_statuses
    return replace(pod, status=replace(pod.status, resource_claim_statuses=tuple(statuses)))
