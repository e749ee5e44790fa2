"""Every pod that the state knows, by uid, and the subsets that must be found without a search."""

from collections.abc import Iterator, Sequence

from webhook.policy.cluster import ClusterState
from webhook.policy.quota.podinfo import QUEUED, PodInfo, QueueAccount

_WorkloadKey = tuple[ClusterState, str, str, str]


class PodIndex:
    def __init__(self) -> None:
        self.by_uid: dict[str, PodInfo] = {}
        self.unbound: dict[str, PodInfo] = {}
        # Bound pods that are being deleted.
        self.terminating: dict[str, PodInfo] = {}
        # Pods that the watch has shown at our gate, and that are ours to release.
        self.queued: dict[str, PodInfo] = {}
        # Unbound pods that the scheduler has called unschedulable, and not for long yet.
        self.unschedulable: dict[str, PodInfo] = {}
        self._of_workload: dict[_WorkloadKey, dict[str, None]] = {}
        self._on_node: dict[tuple[ClusterState, str], list[PodInfo]] = {}

    def on_node(self, cluster: ClusterState, node: str) -> Sequence[PodInfo]:
        return self._on_node.get((cluster, node), ())

    def of_account(self, account: QueueAccount) -> list[PodInfo]:
        return [self.by_uid[uid] for uid in account.uids]

    def of_cluster(self, cluster: ClusterState) -> list[PodInfo]:
        """Those that its watch has shown."""
        return [p for p in self.by_uid.values() if p.account.cluster is cluster and not p.reserved]

    def of_workload(
        self, cluster: ClusterState, kind: str, namespace: str, name: str
    ) -> Iterator[PodInfo]:
        """Those that are members of a gang."""
        uids = self._of_workload.get((cluster, kind, namespace, name), ())
        return (self.by_uid[uid] for uid in uids)

    def update(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if old:
            del old.account.uids[old.uid]
            for pods in (
                self.by_uid,
                self.unbound,
                self.terminating,
                self.queued,
                self.unschedulable,
            ):
                pods.pop(old.uid, None)
            if node := old.node or old.assumed_node:
                self._on_node[place := (old.account.cluster, node)].remove(old)
                if not self._on_node[place]:
                    del self._on_node[place]
            if key := _workload_key(old):
                del self._of_workload[key][old.uid]
                if not self._of_workload[key]:
                    del self._of_workload[key]
        if new:
            self.by_uid[new.uid] = new
            new.account.uids[new.uid] = None
            if node := new.node or new.assumed_node:
                self._on_node.setdefault((new.account.cluster, node), []).append(new)
            if not new.node:
                self.unbound[new.uid] = new
                if new.scheduled_at and not new.stalled:
                    self.unschedulable[new.uid] = new
            elif new.deleted:
                self.terminating[new.uid] = new
            if new.phase in QUEUED and not new.reserved:
                self.queued[new.uid] = new
            if key := _workload_key(new):
                self._of_workload.setdefault(key, {})[new.uid] = None


def _workload_key(pod: PodInfo) -> _WorkloadKey | None:
    if pod.member is None or not (workload := pod.member.workload).kind:
        return None
    return pod.account.cluster, workload.kind, pod.namespace, workload.name
