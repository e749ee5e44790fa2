"""What gangs need beyond their live pods: their workloads, and the members that have ended."""

from typing import NamedTuple

from msgspec.structs import replace

from webhook.policy.cluster import ClusterState
from webhook.policy.gangs.gang import Gang
from webhook.policy.model.objects import Metadata
from webhook.policy.model.requests import Invalid
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.policy.state import State
from webhook.policy.workloads import members, sizes
from webhook.policy.workloads.members import WorkloadRef
from webhook.policy.workloads.sizes import WorkloadObject

# How long the place of a member that has failed is kept for its replacement.
KEEP_SECONDS = 60.0
# How long a gang that nobody asked for may lack members, before its size is taken to be wrong.
PATIENCE_SECONDS = 300.0


class _Succeeded(NamedTuple):
    uid: str
    gang: Gang
    workload: WorkloadRef


class GangCache:
    def __init__(self, state: State, cluster: ClusterState) -> None:
        self._state, self._cluster = state, cluster
        # By namespace and name.
        self._succeeded: dict[tuple[str, str], _Succeeded] = {}
        # The uid of each kept place, oldest first, and when it ends.
        self._kept: dict[str, float] = {}

    def workload(self, kind: str, meta: Metadata, obj: WorkloadObject | None) -> None:
        """`obj` is None if it is gone. Its pods then keep the size that they have."""
        state, cluster, key = self._state, self._cluster, (kind, meta.namespace, meta.name)
        old, new = cluster.workloads.pop(key, None), sizes.read(kind, obj) if obj else None
        if new:
            cluster.workloads[key] = new
        if new == old:
            return
        pods = list(state.pods.of_workload(cluster, *key))
        if new is None or new.ended:
            for pod in pods:
                if pod.phase is Phase.KEPT:
                    state.forget(pod.uid)
            return
        if old and (old.uid, old.roles) == (new.uid, new.roles):
            # Only its count of finished pods is new, and one member can tell the gang that.
            pods = [pod for pod in pods if not (pod.deleted or pod.phase is Phase.KEPT)][:1]
        for uid in [pod.uid for pod in pods]:
            pod = state.pods.by_uid[uid]
            state.put(replace(pod, member=cluster.sized(pod.namespace, pod.member)))

    def finished(self, uid: str, now: float) -> None:
        """A pod has ended by itself. A member is taken to have failed until we hear otherwise."""
        state = self._state
        pod, gang = state.pods.by_uid.get(uid), state.gangs.counting(uid)
        if pod and gang and not gang.gave_way and self._will_be_replaced(pod):
            state.put(replace(pod, phase=Phase.KEPT, reserved=True, node="", scheduled_at=""))
            self._kept[uid] = now + KEEP_SECONDS
        elif pod and gang and pod.member and not pod.member.joins:
            with state.changing(gang):
                add(gang.ended, pod.member.role, 1)
                state.forget(uid)
        elif pod and pod.phase is not Phase.KEPT:
            state.forget(uid)

    def _will_be_replaced(self, pod: PodInfo) -> bool:
        member = pod.member
        if not (member and member.is_ganged and pod.node and pod.held):
            return False
        succeeded = self._succeeded.get((pod.namespace, pod.name))
        workload = self._cluster.workload(pod.namespace, member.workload)
        return not (succeeded and succeeded.uid == pod.uid) and not (workload and workload.ended)

    def succeeded(self, meta: Metadata, *, exists: bool) -> None:
        """A member that has Succeeded counts towards its gang's size for as long as it exists."""
        state, key = self._state, (meta.namespace, meta.name)
        old = self._succeeded.get(key)
        exists = exists and not meta.deletion_timestamp
        if old and exists and old.uid == meta.uid:
            return
        if old:
            self._uncount(self._succeeded.pop(key))
        try:
            member = self._cluster.sized(meta.namespace, members.of(meta)) if exists else None
        except Invalid:
            return
        if member and member.joins:
            gang = state.gangs.join(self._cluster, meta.namespace, member, is_out=True)
            self._succeeded[key] = _Succeeded(meta.uid, gang, member.workload)
            with state.changing(gang):
                add(gang.succeeded, member.workload, 1)
                state.forget(meta.uid)
                state.gangs.settle(gang)

    def _uncount(self, succeeded: _Succeeded) -> None:
        with self._state.changing(succeeded.gang):
            add(succeeded.gang.succeeded, succeeded.workload, -1)
            self._state.gangs.settle(succeeded.gang)

    def tick(self, now: float) -> None:
        """End the kept places whose time is up, and let gangs go singly that never filled."""
        state = self._state
        for uid in [uid for uid, until in self._kept.items() if until <= now]:
            del self._kept[uid]
            if (pod := state.pods.by_uid.get(uid)) and pod.phase is Phase.KEPT:
                state.forget(uid)
        for gang in [each for each in state.gangs if _has_waited_in_vain(each, now)]:
            with state.changing(gang):
                gang.gave_way = gang.obstacle()
                state.gangs.settle(gang)

    def drop(self) -> None:
        while self._succeeded:
            self._uncount(self._succeeded.popitem()[1])


def _has_waited_in_vain(gang: Gang, now: float) -> bool:
    """Members that another gate holds will come, so the size is right if there are any."""
    if gang.asked_for or not gang.queued or gang.phase is not Phase.GANG_INCOMPLETE:
        return False
    return gang.members == gang.out + len(gang.queued) and gang.last_seen + PATIENCE_SECONDS < now
