"""Keeps a cluster's ResourceClaims and templates, and charges the pods that use them anew."""

from msgspec.structs import replace

from webhook.cache.queue_cache import set_or_remove
from webhook.policy.cluster import ClusterState
from webhook.policy.dra import own, specs
from webhook.policy.dra.objects import ResourceClaim, ResourceClaimTemplate
from webhook.policy.model import keys
from webhook.policy.model.objects import Metadata
from webhook.policy.model.requests import GpuRequest, Requests
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.state import State

# Ends the uid under which the claims of a pod that has ended are charged.
_ENDED = "/claims"


class ClaimCache:
    def __init__(self, state: State, cluster: ClusterState) -> None:
        self._state, self._cluster, self._index = state, cluster, cluster.claims

    def claim(self, meta: Metadata, obj: ResourceClaim | None) -> None:
        """`obj` is None if it is gone. Raises BadValue."""
        key, stored = (meta.namespace, meta.name), specs.read_claim(obj) if obj else None
        guarded = obj and keys.CHARGED in obj.metadata.finalizers
        set_or_remove(self._index.guarded, key, meta.resource_version if guarded else None)
        if stored != self._index.claims.get(key):
            set_or_remove(self._index.claims, key, stored)
            for pod in self._state.pods.naming(self._cluster, *key):
                if pod.uid.endswith(_ENDED) and not self._holds_devices(pod):
                    self._state.forget(pod.uid)
            self._state.recharge(self._state.pods.naming(self._cluster, *key))

    def pod_ended(self, pod: PodInfo | None) -> None:
        """Go on charging its claims until Kubernetes has freed them, which takes a moment."""
        if (
            pod
            and pod.claims
            and pod.uid not in self._state.pods.by_uid
            and self._holds_devices(pod)
        ):
            request = PodRequest(
                GpuRequest(claims=pod.claims.gpus), Requests(), pod.request.constraints
            )
            rest = replace(pod, uid=pod.uid + _ENDED, request=request, member=None, reserved=True)
            # Like a pod that is being deleted, it is about to free its room.
            self._state.put(
                self._state.recharged(replace(rest, deleted=pod.deleted or pod.created))
            )

    def _holds_devices(self, pod: PodInfo) -> bool:
        names = pod.claims.names if pod.claims and pod.claims.gpus else ()
        claims = filter(None, (self._index.claims.get((pod.namespace, name)) for name in names))
        uid = pod.uid.removesuffix(_ENDED)
        return any(user.uid == uid for claim in claims for user in claim.reserved_for)

    def template(self, meta: Metadata, obj: ResourceClaimTemplate | None) -> None:
        key, spec = (meta.namespace, meta.name), specs.read_spec(obj.spec.spec) if obj else None
        ours = (
            obj and meta.name.startswith(own.PREFIX) and own.LABELS.items() <= meta.labels.items()
        )
        set_or_remove(self._index.own_templates, key, meta.resource_version if ours else None)
        if spec != self._index.templates.get(key):
            set_or_remove(self._index.templates, key, spec)
            users = self._state.pods.naming(self._cluster, *key)
            self._state.recharge(pod for pod in users if not pod.node)

    def set_served(self, served: bool) -> None:
        if served != self._index.served:
            self._index.served = served
            pods = self._state.pods.of_cluster(self._cluster)
            self._state.recharge(pod for pod in pods if pod.claims)
