"""Every pod that the state knows, by uid, and the subsets that must be found without a search."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from webhook.policy.cluster import ClusterState
from webhook.policy.quota.podinfo import QUEUED, PodInfo, QueueAccount

K = TypeVar("K")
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
        # Pods whose claims have yet to be made from their templates.
        self.without_claims: dict[str, PodInfo] = {}
        # By cluster, namespace and name, of a claim or of a template.
        self._naming: dict[tuple[ClusterState, str, str], dict[str, None]] = {}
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

    def naming(self, cluster: ClusterState, namespace: str, name: str) -> list[PodInfo]:
        """Those that use a claim or a template of this name."""
        return [self.by_uid[uid] for uid in self._naming.get((cluster, namespace, name), ())]

    def is_named(self, cluster: ClusterState, namespace: str, name: str) -> bool:
        return (cluster, namespace, name) in self._naming

    def sharing_claims_with(self, pod: PodInfo) -> list[PodInfo]:
        names = [name for name, _ in pod.claims.existing] if pod.claims else []
        return [p for name in names for p in self.naming(pod.account.cluster, pod.namespace, name)]

    def update(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if old:
            del old.account.uids[old.uid]
            for pods in (
                self.by_uid,
                self.unbound,
                self.terminating,
                self.queued,
                self.unschedulable,
                self.without_claims,
            ):
                pods.pop(old.uid, None)
            if node := old.node or old.assumed_node:
                self._on_node[place := (old.account.cluster, node)].remove(old)
                if not self._on_node[place]:
                    del self._on_node[place]
            if key := _workload_key(old):
                _remove(self._of_workload, key, old.uid)
            for name in set(old.claims.names) if old.claims else ():
                _remove(self._naming, (old.account.cluster, old.namespace, name), old.uid)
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
            for name in new.claims.names if new.claims else ():
                self._naming.setdefault((new.account.cluster, new.namespace, name), {})[new.uid] = (
                    None
                )
            if new.claims and new.claims.pending and not (new.reserved or new.deleted):
                self.without_claims[new.uid] = new


def _remove(index: dict[K, dict[str, None]], key: K, uid: str) -> None:
    del index[key][uid]
    if not index[key]:
        del index[key]


def _workload_key(pod: PodInfo) -> _WorkloadKey | None:
    if pod.member is None or not (workload := pod.member.workload).kind:
        return None
    return pod.account.cluster, workload.kind, pod.namespace, workload.name
