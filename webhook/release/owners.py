"""The top owner of a pod: the object that a user applied, and looks at with `kubectl describe`."""

import re

import msgspec

from webhook.cache.sources import Bare
from webhook.kube.api import Api, ApiError
from webhook.policy.model.objects import Owner
from webhook.policy.request import podfacts

# The kinds that other workloads make. A LeaderWorkerSet's leader pod owns its workers' StatefulSet.
_OWNED = {
    ("v1", "Pod"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "Job"),
    ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    ("ray.io/v1", "RayCluster"),
}
# Owner references can form a ring.
MAX_DEPTH = 6
# Anyone can write any text into a reference, and it becomes part of a path.
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")


async def top_owner(api: Api, namespace: str, owner: Owner) -> Owner:
    """As far up as we can read."""
    for _ in range(MAX_DEPTH):
        if (owner.api_version, owner.kind) not in _OWNED or not _NAME.fullmatch(owner.name):
            break
        root = "/api" if owner.api_version == "v1" else "/apis"
        plural = f"{owner.kind.lower()}s"
        path = f"{root}/{owner.api_version}/namespaces/{namespace}/{plural}/{owner.name}"
        try:
            found = msgspec.json.decode(await api.request("GET", path), type=Bare).metadata
        except (ApiError, ValueError):
            break
        if found.uid != owner.uid or (above := podfacts.owner(found)) is None:
            break
        owner = above
    return owner
