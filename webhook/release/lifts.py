"""The writes that release pods: the lift of a gate, a stamp that voids one, and an eviction."""

from typing import Any

from webhook.cache import sources
from webhook.kube.api import Api, ApiError
from webhook.kube.listing import list_objects
from webhook.policy.model import keys
from webhook.policy.model.objects import Affinity, NodeAffinity, NodeSelector, Pod, Term
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request import podfacts

PARALLEL = 16
STRATEGIC = "application/strategic-merge-patch+json"


async def _patch(api: Api, namespace: str, name: str, body: dict[str, Any]) -> None:
    path = f"/api/v1/namespaces/{namespace}/pods/{name}"
    await api.request("PATCH", path, body=body, content_type=STRATEGIC)


async def lift(
    api: Api, namespace: str, name: str, version: str | None, terms: tuple[Term, ...] = ()
) -> None:
    """Remove our gate, and set the required terms if given. It applies only to that version."""
    spec: dict[str, Any] = {"schedulingGates": [{"name": keys.GATE, "$patch": "delete"}]}
    if terms:
        spec["affinity"] = Affinity(NodeAffinity(NodeSelector(terms)))
    metadata = {"metadata": {"resourceVersion": version}} if version else {}
    await _patch(api, namespace, name, {**metadata, "spec": spec})


async def record_victims(api: Api, claimant: PodInfo, uids: list[str]) -> None:
    """Like a lift, it applies only to the version that it was planned for."""
    metadata = {"resourceVersion": claimant.version, "annotations": {keys.VICTIMS: " ".join(uids)}}
    await _patch(api, claimant.namespace, claimant.name, {"metadata": metadata})


async def evict(api: Api, pod: PodInfo, *, dry_run: bool) -> None:
    """The uid keeps it from a later pod of the same name, such as a StatefulSet's."""
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] * dry_run},
    }
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction"
    await api.request("POST", path, body=body)


async def gated_pods(api: Api, namespace: str | None = None) -> list[Pod]:
    """From the API server itself, never from a cache."""
    path = f"/api/v1/namespaces/{namespace}/pods" if namespace else sources.PODS.path
    unbound = list_objects(api, path, Pod, {"fieldSelector": "spec.nodeName="})
    return [pod async for pod in unbound if podfacts.gated(pod)]


async def stamp(api: Api, namespace: str, name: str, term: str) -> bool:
    """Write a term on a pod, which voids any lift in flight. False if it is gone or refuses."""
    try:
        await _patch(api, namespace, name, {"metadata": {"annotations": {keys.TERM: term}}})
    except ApiError as error:
        # A pod that is gone, or whose updates a policy refuses, cannot be lifted either.
        refused = error.status in (400, 422) or (error.status == 403 and "denied" in str(error))
        if error.status != 404 and not refused:
            raise
        return False
    return True
