"""The API server's part in a replay: it calls the webhooks, keeps pods, and shows each change."""

from itertools import count

import msgspec
from msgspec.structs import replace

from webhook.cache import sources
from webhook.offline import apiserver, claims
from webhook.policy.admit.mutate import mutate
from webhook.policy.admit.validate import validate
from webhook.policy.admit.verdict import Reject, Verdict
from webhook.policy.model import keys
from webhook.policy.model.objects import (
    Affinity,
    Condition,
    Metadata,
    NodeAffinity,
    NodeSelector,
    Pod,
    Preference,
)
from webhook.policy.model.refusals import InvalidRequest
from webhook.policy.model.requests import Invalid
from webhook.policy.quota.podinfo import PodInfo
from webhook.simulation.cluster import Cluster
from webhook.simulation.scheduler import Binding


class ApiServer:
    def __init__(self, cluster: Cluster) -> None:
        self._store, self._state, self._clock = cluster.store, cluster.state, cluster.clock
        self._pods: dict[str, Pod] = {}
        self._versions = count(1)
        # The members that have Succeeded, by namespace and gang.
        self._succeeded: dict[tuple[str, str], list[Metadata]] = {}

    def create(self, submitted: Pod) -> tuple[Verdict, str | None]:
        """The webhooks' verdict, and the pod's uid if it is created."""
        try:
            verdict, pod = self._mutate(submitted)
            if not isinstance(verdict, Reject):
                verdict = validate(self._state, pod, self._clock.monotonic(), reserve=False)
            if isinstance(verdict, Reject):
                return verdict, None
            self._put(claims.with_generated(self._state, pod))
        except Invalid as error:  # The API server's own refusal.
            return Reject(InvalidRequest(str(error))), None
        return verdict, pod.metadata.uid

    def _mutate(self, submitted: Pod) -> tuple[Verdict, Pod]:
        body = msgspec.json.decode(msgspec.json.encode(submitted))
        body["metadata"]["uid"] = f"pod-{next(self._versions):012}"
        body["metadata"]["creationTimestamp"] = self._clock.timestamp()
        apiserver.default(body)
        body["spec"]["preemptionPolicy"] = "Never"  # So that no gang counts on preemption.
        # It is created before the next pod is reviewed, so it needs no room to be kept for it.
        verdict = mutate(self._state, msgspec.convert(body, Pod))
        apiserver.apply(body, verdict.patch)
        if found := self._state.cluster.runtime_classes.get(body["spec"].get("runtimeClassName")):
            apiserver.merge_runtime_class(body, found)
        return verdict, msgspec.convert(body, Pod)

    def preferences(self, uid: str) -> tuple[Preference, ...]:
        return _node_affinity(self._pods[uid]).preferred_during_scheduling_ignored_during_execution

    def lift(self, lifted: PodInfo) -> None:
        """The watch shows this together with the scheduler's answer, which comes at once."""
        pod = self._pods[lifted.uid]
        spec = replace(pod.spec, scheduling_gates=())
        if terms := lifted.steering:
            steered = NodeAffinity(NodeSelector(terms), self.preferences(lifted.uid))
            spec = replace(spec, affinity=Affinity(steered))
        self._pods[lifted.uid] = replace(pod, spec=spec)

    def bind(self, binding: Binding) -> None:
        pod, stored = self._pods[binding.uid], self._state.cluster.claims.claims
        allocated = tuple(("gpu", device) for device in binding.allocated)
        for key in _claims_of(pod):
            stored[key] = replace(stored[key], allocated=allocated, node=binding.node)
        self._put_scheduled(replace(pod, spec=replace(pod.spec, node_name=binding.node)), "True")

    def mark_unschedulable(self, uid: str) -> None:
        self._put_scheduled(self._pods[uid], "False", "Unschedulable")

    def _put_scheduled(self, pod: Pod, status: str, reason: str = "") -> None:
        condition = Condition("PodScheduled", status, reason, self._clock.timestamp())
        self._put(replace(pod, status=replace(pod.status, conditions=(condition,))))

    def record_victims(self, claimant: PodInfo, victims: list[PodInfo]) -> None:
        pod = self._pods[claimant.uid]
        written = {keys.VICTIMS: " ".join(sorted(each.uid for each in victims))}
        meta = replace(pod.metadata, annotations=pod.metadata.annotations | written)
        self._put(replace(pod, metadata=meta))

    def remove(self, uid: str, *, succeeded: bool) -> None:
        """A member that has Succeeded counts for its gang, so it stays until the last has ended."""
        pod = self._pods.pop(uid)
        meta, gang = pod.metadata, self._state.gangs.counting(uid)
        for key in _claims_of(pod):
            del self._state.cluster.claims.claims[key]
        if gang and succeeded:
            self._succeeded.setdefault((meta.namespace, gang.name), []).append(meta)
            self._store.put(sources.SUCCEEDED, sources.Bare(meta))
        self._store.delete(sources.PODS, meta)
        if gang and succeeded and not gang.members:
            for each in self._succeeded.pop((meta.namespace, gang.name)):
                self._store.delete(sources.SUCCEEDED, each)

    def _put(self, pod: Pod) -> None:
        meta = replace(pod.metadata, resource_version=str(next(self._versions)))
        self._pods[meta.uid] = pod = replace(pod, metadata=meta)
        self._store.put(sources.PODS, pod)


def _claims_of(pod: Pod) -> list[tuple[str, str]]:
    made = pod.status.resource_claim_statuses
    return [(pod.metadata.namespace, each.resource_claim_name) for each in made]


def _node_affinity(pod: Pod) -> NodeAffinity:
    return (pod.spec.affinity and pod.spec.affinity.node_affinity) or NodeAffinity()
