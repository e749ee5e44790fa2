"""The writes to ResourceClaims and their templates.

A claim's spec cannot be changed, but a tenant can delete a claim and make another of that name.
So a claim has our finalizer from just before its pod's lift until that pod is bound. From then on
the scheduler's own finalizer keeps it.
"""

import secrets
from collections.abc import AsyncIterator

from webhook.cache import sources
from webhook.kube.api import Api, tolerating
from webhook.kube.listing import list_objects
from webhook.policy.dra import own
from webhook.policy.dra.objects import ClaimMetadata, ResourceClaim
from webhook.policy.dra.own import OwnTemplate
from webhook.policy.model import keys
from webhook.release.lifts import STRATEGIC


def _path(source: sources.Source, namespace: str | None, name: str = "") -> str:
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/apis/{source.api_version}{scope}/{source.plural}/{name}".removesuffix("/")


async def guard(api: Api, namespace: str, name: str, uid: str) -> None:
    """Add the finalizer. It fails if the claim has been replaced, or is being deleted.

    The annotation gives the claim a new version even if it has the finalizer already. That voids
    any `unguard` that was planned before.
    """
    stamp = {keys.TERM: secrets.token_hex(8)}
    body = {"metadata": {"uid": uid, "finalizers": [keys.CHARGED], "annotations": stamp}}
    path = _path(sources.CLAIMS, namespace, name)
    await api.request("PATCH", path, body=body, content_type=STRATEGIC)


async def stamp(api: Api, namespace: str, name: str, term: str) -> bool:
    """Write a term on a claim. False if the claim is gone."""
    body = {"metadata": {"annotations": {keys.TERM: term}}}
    path = _path(sources.CLAIMS, namespace, name)
    with tolerating(404):
        await api.request("PATCH", path, body=body, content_type=STRATEGIC)
        return True
    return False


async def unguard(api: Api, namespace: str, name: str, version: str | None) -> None:
    """Remove the finalizer. Like a lift, it applies only to that version."""
    metadata = {
        "$deleteFromPrimitiveList/finalizers": [keys.CHARGED],
        "annotations": {keys.TERM: None},
        **({"resourceVersion": version} if version else {}),
    }
    path = _path(sources.CLAIMS, namespace, name)
    with tolerating(404):
        await api.request("PATCH", path, body={"metadata": metadata}, content_type=STRATEGIC)


async def guarded(api: Api, namespace: str | None) -> AsyncIterator[ClaimMetadata]:
    """From the API server itself. There are none if it has no DRA."""
    with tolerating(404):
        async for claim in list_objects(api, _path(sources.CLAIMS, namespace), ResourceClaim):
            if keys.CHARGED in claim.metadata.finalizers:
                yield claim.metadata


async def create_template(api: Api, namespace: str, template: OwnTemplate) -> None:
    body = {
        "metadata": {"name": template.name, "labels": own.LABELS},
        "spec": {"spec": template.spec()},
    }
    with tolerating(409):
        await api.request("POST", _path(sources.CLAIM_TEMPLATES, namespace), body=body)


async def delete_template(api: Api, namespace: str, name: str, version: str) -> None:
    body = {"preconditions": {"resourceVersion": version}}
    with tolerating(404):
        await api.request("DELETE", _path(sources.CLAIM_TEMPLATES, namespace, name), body=body)
