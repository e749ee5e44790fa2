"""Every gang, and which of those that share a name a pod belongs to."""

from collections import Counter
from collections.abc import Iterator, Mapping

from webhook.policy.cluster import ClusterState
from webhook.policy.gangs.gang import Gang
from webhook.policy.model.caps import QueueId
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import CHARGED, Phase, PodInfo
from webhook.policy.workloads.members import Member, WorkloadRef


class Gangs:
    """A gang lasts while it has a member, live or Succeeded. A pod being deleted is no member."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[object, ...], list[Gang]] = {}
        self._by_uid: dict[str, Gang] = {}
        self._promised: dict[QueueId, int] = {}

    def __iter__(self) -> Iterator[Gang]:
        return (gang for gangs in self._by_key.values() for gang in gangs)

    def counting(self, uid: str) -> Gang | None:
        """The gang that counts a pod of the state."""
        return self._by_uid.get(uid)

    def of(self, pod: PodInfo | None) -> Gang | None:
        """The gang that a pod is in, or would join. None also if it would start one."""
        if pod is None or pod.deleted or (member := pod.gang) is None:
            return None
        is_out = pod.phase in CHARGED and not pod.reserved
        return self.find(pod.account.cluster, pod.namespace, member, is_out=is_out)

    def find(
        self, cluster: ClusterState, namespace: str, member: Member, *, is_out: bool
    ) -> Gang | None:
        gangs = self._by_key.get(_key(cluster, namespace, member), ())
        for gang in gangs:
            if member.workload in gang.owners:
                return gang
        # A list of pods shows the members of a gang that is out in any order.
        if is_out:
            return next((g for g in gangs if g.members + g.done < member.size), None)
        return next((gang for gang in gangs if not gang.started), None)

    def join(self, cluster: ClusterState, namespace: str, member: Member, *, is_out: bool) -> Gang:
        """Find the gang, or start it. `settle` must follow."""
        if (gang := self.find(cluster, namespace, member, is_out=is_out)) is None:
            gang = Gang(member.gang, _key(cluster, namespace, member))
            self._by_key.setdefault(gang.key, []).append(gang)
        gang.owners.add(member.workload)
        return gang

    def present(self, pod: PodInfo) -> int:
        """The members that a new pod's gang has, live or Succeeded."""
        if gang := self.of(pod):
            return gang.members + gang.done
        member, cluster = pod.gang, pod.account.cluster
        workload = cluster.workload(pod.namespace, member.workload) if member else None
        return workload.finished if workload else 0

    def promised(self, queue: QueueId) -> int:
        """The places in a queue's depth that incomplete gangs hold for their other members."""
        return self._promised.get(queue, 0)

    def update(self, old: PodInfo | None, new: PodInfo | None) -> None:
        left = joined = None
        if old and (left := self._by_uid.pop(old.uid, None)) and (member := old.gang):
            self._promise(left, 0)
            left.count(old, member, -1)
        if new and not new.deleted and (member := new.gang):
            is_out = new.phase in CHARGED and not new.reserved
            joined = self.join(new.account.cluster, new.namespace, member, is_out=is_out)
            self._by_uid[new.uid] = joined
            self._promise(joined, 0)
            if old is None and not member.joins and member.role in joined.ended:
                add(joined.ended, member.role, -1)
            joined.count(new, member, 1)
            self.settle(joined)
        if left and left is not joined:
            self.settle(left)

    def settle(self, gang: Gang) -> None:
        """Call this after a gang's counts have changed."""
        gang.settle()
        to_come = gang.size - gang.members - gang.done
        is_filling = (gang.queued or not gang.started) and not gang.gave_way
        self._promise(gang, max(0, to_come - len(gang.kept)) if is_filling else 0)
        if not (gang.members or gang.kept or gang.succeeded):
            self._by_key[gang.key].remove(gang)
            if not self._by_key[gang.key]:
                del self._by_key[gang.key]

    def _promise(self, gang: Gang, places: int) -> None:
        for queue in gang.queues:
            add(self._promised, queue, places - gang.promised)
        gang.promised = places

    def split(self, gang: Gang, pods: Mapping[str, PodInfo]) -> list[PodInfo]:
        """As a gang goes out, dismiss each workload whose waiting pods are a whole gang themselves.

        If a list of pods shows that it was out already, all that only wait came too late for it.
        The caller must put the pods that are returned into the state again.
        """
        counted = [pods[uid] for uid, each in self._by_uid.items() if each is gang]
        enough = gang.size if any(pod.phase is Phase.LIFTING for pod in counted) else 1
        waiting = Counter(_owner(pods[uid]) for uid in gang.queued)
        dismissed = {owner for owner, count in waiting.items() if count >= enough}
        dismissed -= {*gang.succeeded, *(_owner(pod) for pod in counted if pod.phase in CHARGED)}
        gang.owners -= dismissed
        return [pod for pod in counted if _owner(pod) in dismissed]


def _owner(pod: PodInfo) -> WorkloadRef:
    return member.workload if (member := pod.gang) else WorkloadRef()


def _key(cluster: ClusterState, namespace: str, member: Member) -> tuple[object, ...]:
    """A gang whose size is its workload's is that workload's alone."""
    if member.source == "workload":
        return cluster, namespace, member.workload, member.instance, member.stage
    return cluster, namespace, member.gang
