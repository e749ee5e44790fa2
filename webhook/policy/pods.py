"""Every pod that the state knows, by uid, and the subsets that must be found without a search."""

from collections.abc import Sequence

from webhook.policy.cluster import ClusterState
from webhook.policy.quota.podinfo import QUEUED, PodInfo, QueueAccount


class PodIndex:
    def __init__(self) -> None:
        self.by_uid: dict[str, PodInfo] = {}
        self.unbound: dict[str, PodInfo] = {}
        # Bound pods that are being deleted.
        self.terminating: dict[str, PodInfo] = {}
        # Pods that the watch has shown at our gate, and that are ours to release.
        self.queued: dict[str, PodInfo] = {}
        self._on_node: dict[tuple[ClusterState, str], list[PodInfo]] = {}

    def on_node(self, cluster: ClusterState, node: str) -> Sequence[PodInfo]:
        return self._on_node.get((cluster, node), ())

    def of_account(self, account: QueueAccount) -> list[PodInfo]:
        return [self.by_uid[uid] for uid in account.uids]

    def of_cluster(self, cluster: ClusterState) -> list[PodInfo]:
        """Those that its watch has shown."""
        return [p for p in self.by_uid.values() if p.account.cluster is cluster and not p.reserved]

    def update(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if old:
            del old.account.uids[old.uid]
            for pods in self.by_uid, self.unbound, self.terminating, self.queued:
                pods.pop(old.uid, None)
            if old.node:
                self._on_node[place := (old.account.cluster, old.node)].remove(old)
                if not self._on_node[place]:
                    del self._on_node[place]
        if new:
            self.by_uid[new.uid] = new
            new.account.uids[new.uid] = None
            if not new.node:
                self.unbound[new.uid] = new
            else:
                self._on_node.setdefault((new.account.cluster, new.node), []).append(new)
                if new.deleted:
                    self.terminating[new.uid] = new
            if new.phase in QUEUED and not new.reserved:
                self.queued[new.uid] = new
