"""What one namespace may know: its own pods and queues, and only the totals of the others."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from webhook.policy.messages import private
from webhook.policy.model.caps import QueueId
from webhook.policy.model.refusals import Refusal
from webhook.policy.query import CapUse, Explained, HeldCap, PodName, QueueUse, Reason
from webhook.policy.query.pods import Holder
from webhook.policy.quota.naming import QueueRef
from webhook.policy.quota.podinfo import PodInfo, QueueAccount
from webhook.policy.state import State
from webhook.tenants.protocol import OTHERS

_EVICTED = "It is evicted for a pod of another queue, which takes back what this one had borrowed."


@dataclass(frozen=True)
class Tenant:
    """A namespace of this cluster. One of the same name in a member cluster is another's."""

    state: State
    namespace: str

    def pod(self, uid: str) -> PodInfo | None:
        """One of its own, once the watch has shown it."""
        pod = self.state.pods.by_uid.get(uid)
        return pod if pod and not pod.reserved and self.owns(PodName.of(pod)) else None

    def owns(self, pod: PodName) -> bool:
        return pod.namespace == self.namespace and pod.cluster is None

    def is_proved_by(self, proof: Iterable[tuple[str, str]]) -> bool:
        """Whether the asker has read a pod of the namespace, or it has none to give away.

        Any pod can reach our port, pose as the API server, and name a namespace that is not its
        own. It cannot guess a pod's name and uid.
        """
        if any((pod := self.pod(uid)) and pod.name == name for name, uid in proof):
            return True
        return not any(self.pod(uid) for account in self._accounts() for uid in account.uids)

    def _accounts(self) -> list[QueueAccount]:
        return [
            each
            for each in self.state.accounts.values()
            if each.ref.namespace == self.namespace and each.cluster is self.state.cluster
        ]

    def queues(self, name: str | None) -> set[str]:
        """The ids of its queues and their ancestors; or of those above and below one of a name.

        That one may also be a queue that it does not use yet, and may.
        """
        tree = self.state.queues
        paths = [tree.path(QueueRef(self.namespace), None)]
        paths += [account.path for account in self._accounts() if account.uids]
        own = {queue.id: queue for path in paths for queue in path.queues}
        if name is None:
            return set(map(str, own))
        known = own | {each: q for each, q in tree.by_id.items() if q.admits(self.namespace)}
        named = {each for each in known if name in (each.name, str(each))}

        def lineage(queue: QueueId) -> set[QueueId]:
            return {each.id for each in tree.lineage(known[queue])[0]}

        above = {ancestor for each in named for ancestor in lineage(each)}
        return set(map(str, above | {each for each in own if lineage(each) & named}))

    # Each of these gives a report as the tenant may see it.

    def words(self, text: str, refusal: Refusal | None) -> str:
        return private.without_others(text, refusal, self.state, self.state.cluster, self.namespace)

    def queue_use(self, use: QueueUse) -> QueueUse:
        return replace(use, caps=list(map(self._cap_use, use.caps)))

    def _cap_use(self, cap: CapUse) -> CapUse:
        if (head := cap.head_of_line) and not self.owns(head.pod):
            return replace(cap, head_of_line=replace(head, pod=OTHERS, gang=None))
        return cap

    def explained(self, found: Explained) -> Explained:
        place, eviction = found.place, found.eviction
        if place and place.behind and not self.owns(place.behind):
            place = replace(place, behind=OTHERS)
        if eviction and eviction.code == "evicted":
            eviction = Reason(eviction.code, _EVICTED)
        cap = self._held(found.cap) if found.cap else None
        return replace(found, place=place, eviction=eviction, cap=cap)

    def _held(self, cap: HeldCap) -> HeldCap:
        holders = [each for each in cap.holders if self.owns(each.pod)]
        if others := [each.amount for each in cap.holders if not self.owns(each.pod)]:
            holders.append(Holder(OTHERS, round(sum(others), 9), None))
        return replace(cap, holders=sorted(holders, key=lambda each: -each.amount))
