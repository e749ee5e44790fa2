"""Who holds how much of each cap, as running totals. One event loop owns it."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import add, sub
from weakref import WeakValueDictionary

from msgspec.structs import replace

from webhook.policy.cluster import ClusterState
from webhook.policy.model.caps import Cap
from webhook.policy.model.config import Config
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import GpuRequest, Invalid
from webhook.policy.model.value import cached
from webhook.policy.nodes import feasibility
from webhook.policy.nodes.assignments import assign
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.pending import Line
from webhook.policy.quota import tree
from webhook.policy.quota.charge import Charge
from webhook.policy.quota.podinfo import CapUsage, Gang, Phase, PodInfo, QueueAccount
from webhook.policy.quota.tree import QueueRef, Queues
from webhook.policy.request import podfacts
from webhook.policy.request.scheduling import PodRequest

# Nothing tells a webhook that a create failed, so what it admitted counts only this long.
RESERVATION_SECONDS = 2.0
# Ends the uid under which the growth of a resized pod is reserved.
RESIZE = "/resize"


class Ledger:
    def __init__(self, queues: Queues, config: Config, own_namespace: str) -> None:
        self.queues = queues
        self.config = config
        self.own_namespace = own_namespace
        self.entries: dict[str, PodInfo] = {}
        self.accounts: dict[tuple[ClusterState, QueueRef], QueueAccount] = {}
        self.gangs: dict[tuple[str, str, str], Gang] = {}
        self.line = Line()
        self._tallies: WeakValueDictionary[object, CapUsage] = WeakValueDictionary()
        self._reservations: deque[PodInfo] = deque()
        self._on_node: dict[tuple[ClusterState, str], list[PodInfo]] = {}
        # Each unbound pod, and the reach that its price is known to be right for.
        self._unbound: dict[PodInfo, Feasible | None] = {}
        self._terminating: set[PodInfo] = set()
        self._revisions: dict[ClusterState, tuple[int, bool]] = {}

    # Books and totals.

    def exempt(self, namespace: str) -> bool:
        return namespace == self.own_namespace or namespace in self.config.exempt_namespaces

    def account(self, cluster: ClusterState, ref: QueueRef) -> QueueAccount:
        account = self.accounts.get((cluster, ref))
        if account is None:
            account = self.accounts[cluster, ref] = QueueAccount(cluster, ref)
            self._follow(account)
        return account

    def tally(self, cap: Cap) -> CapUsage:
        return self._tallies.setdefault(cap.key, CapUsage())

    def _follow(self, account: QueueAccount) -> None:
        """Resolve a book's route, and post its pods again if that changed."""
        ref = account.ref
        group = account.cluster.pod_groups.get((ref.namespace, ref.pod_group or ""))
        path = self.queues.path(ref, group)
        enforcement = self.queues.namespace(ref.namespace).enforcement or self.config.enforcement
        enforced = enforcement == "enforce" and not self.exempt(ref.namespace)
        tallies = tuple(map(self.tally, path.caps))
        depths = tuple(self._tallies.setdefault(each.id, CapUsage()) for each in path.accounts)
        moved = list(account.entries)
        if moved:
            if (path, enforced) == (account.path, account.enforced):
                return
            was = account.tallies, account.depths, account.path.holding, account.path.min_member
            if (tallies, depths, path.holding, path.min_member) == was:
                moved = [entry for entry in moved if not entry.node]
        for entry in moved:
            self._leave(entry)
        account.follow(path, tallies, depths, enforced)
        for entry in moved:
            self._enter(entry)

    def reroute(self, accounts: Iterable[QueueAccount] | None = None) -> None:
        """Call this when a queue, a PodGroup or the configuration has changed."""
        for account in list(self.accounts.values() if accounts is None else accounts):
            self._follow(account)

    # Pods.

    def observe(
        self, cluster: ClusterState, pod: Pod, now: float, epoch: int = 0
    ) -> PodInfo | None:
        """Take a pod as the API server has it."""
        uid = pod.metadata.uid
        if podfacts.finished(pod):
            self.forget(uid)
            return None
        old = self.entries.get(uid)
        # A lift names the version that it applies to. Any other version tells its outcome.
        if old and old.state is Phase.LIFTING and old.version == pod.metadata.resource_version:
            old.epoch = epoch
            return old
        entry = self.draft(cluster, pod, now)
        entry.epoch = epoch
        if old and old.state is not Phase.RESERVED:
            if old.state is Phase.LOST and entry.deleted:
                entry.state = Phase.LOST
            if not entry.version and old.identity == entry.identity:
                old.epoch = epoch
                return old
            entry.seen_at = old.seen_at
            if entry.request.requests != old.request.requests:
                self.forget(uid + RESIZE)
        self._replace(entry)
        return entry

    def draft(self, cluster: ClusterState, pod: Pod, now: float) -> PodInfo:
        """A pod's entry, not yet in the ledger. Raises Invalid for what no API server stores."""
        meta, spec = pod.metadata, pod.spec
        request = podfacts.request(pod, self.config.mode)
        ref = tree.ref(meta, spec.scheduler_name, recorded=True, vouched=bool(request.gpus))
        entry = PodInfo(meta.uid, meta.name, self.account(cluster, ref), request, Phase.RELEASED)
        entry.node = sys.intern(spec.node_name)
        entry.created = sys.intern(meta.creation_timestamp or "")
        entry.deleted = meta.deletion_timestamp
        entry.seen_at = now
        entry.free = not request.gpus and podfacts.controller(meta) == "DaemonSet"
        with suppress(Invalid):
            entry.gang_name, entry.gang_size = podfacts.gang(meta)
        if spec.scheduling_gates and podfacts.gated(pod):
            entry.version = meta.resource_version or "0"
            aside = entry.deleted or podfacts.held_by_others(pod)
            entry.state = Phase.HELD if aside else Phase.WAITING
        return entry

    def reserve(self, entry: PodInfo, price: Charge | None = None) -> None:
        """Count a pod that we have just admitted, until the watch shows it or it lapses."""
        known = self.entries.get(entry.uid)
        if known is None or known.state is Phase.RESERVED:
            entry.state = Phase.RESERVED
            self._replace(entry, price)
            self._reservations.append(entry)

    def expire(self, now: float) -> bool:
        """Drop the reservations that have lapsed, and say whether there were any."""
        pending, lapsed = self._reservations, False
        while pending and pending[0].seen_at <= now - RESERVATION_SECONDS:
            entry = pending.popleft()
            if self.entries.get(entry.uid) is entry:
                self.forget(entry.uid)
                lapsed = True
        return lapsed

    def forget(self, uid: str) -> None:
        if entry := self.entries.pop(uid, None):
            self._leave(entry)

    def _replace(self, entry: PodInfo, price: Charge | None = None) -> None:
        old = self.entries.get(entry.uid)
        self.entries[entry.uid] = entry
        # In this order, so that a gang does not fall apart in between.
        self._enter(entry, price)
        if old:
            self._leave(old)

    @contextmanager
    def changing(self, entry: PodInfo) -> Iterator[None]:
        """Change an entry within this block, and the totals follow."""
        self._unpost(entry)
        yield
        self._post(entry)

    def start_lift(self, entry: PodInfo, steered: PodRequest) -> None:
        with self.changing(entry):
            entry.state, entry.steered = Phase.LIFTING, steered

    def cancel_lift(self, entry: PodInfo, state: Phase = Phase.WAITING) -> None:
        if self.entries.get(entry.uid) is entry:
            with self.changing(entry):
                entry.state, entry.steered = state, None

    # Changes around the pods.

    def on_node(self, cluster: ClusterState, node: str) -> Iterable[PodInfo]:
        return self._on_node.get((cluster, node), ())

    def reprice(self, entries: Iterable[PodInfo]) -> None:
        for entry in list(entries):
            if entry.account.price(entry.request.requests, self.reach(entry)) != entry.price:
                with self.changing(entry):
                    pass

    def refresh(self, cluster: ClusterState) -> None:
        """Price the unbound pods again if the nodes that they could land on have changed."""
        revision = cluster.nodes.revision, cluster.tolerates_unfit(self.config)
        if self._revisions.get(cluster) == revision:
            return
        self._revisions[cluster] = revision
        reaches: dict[tuple[PodRequest, bool], Feasible] = {}
        moved = []
        for entry, was in self._unbound.items():
            if entry.account.cluster is cluster:
                key = entry.steered or entry.request, entry.keeps_gate
                if (found := reaches.get(key)) is None:
                    found = reaches[key] = self.reach(entry)
                if found is not was:
                    self._unbound[entry] = found
                    moved.append(entry)
        self.reprice(moved)

    def sweep(self, timestamp: str) -> bool:
        """Stop or resume charging pods that are past their deletion time; drop empty books."""
        changed = False
        for entry in list(self._terminating):
            node = entry.account.cluster.nodes.by_name.get(entry.node)
            lost = (entry.deleted or "") < timestamp and not (node and node.ready)
            if lost != (entry.state is Phase.LOST):
                changed = True
                with self.changing(entry):
                    entry.state = Phase.LOST if lost else Phase.RELEASED
        if len(self.accounts) > 1024:
            self.accounts = {
                key: account for key, account in self.accounts.items() if account.entries
            }
        return changed

    def reach(self, entry: PodInfo) -> Feasible:
        cluster, request = entry.account.cluster, entry.steered or entry.request
        if entry.node:
            return _bound(cluster.charged_as.get(entry.node), request.gpus)
        found = cluster.reach(request, self.config)
        # A pod without our gate, or about to lose it, is charged even where we see no node for it.
        return found if found.assignments or entry.keeps_gate else feasibility.unforeseen(request)

    # Paired changes to the indexes and the totals.

    def _enter(self, entry: PodInfo, price: Charge | None = None) -> None:
        account = entry.account
        account.entries[entry] = None
        if entry.node:
            self._on_node.setdefault((account.cluster, entry.node), []).append(entry)
            if entry.deleted:
                self._terminating.add(entry)
        name, size = entry.membership
        if name and not entry.deleted:
            key = account.cluster.name, account.ref.namespace, name
            gang = entry.gang = self.gangs.setdefault(key, Gang(key))
            gang.members[entry] = size
            gang.size = max(gang.size, size)
        self._post(entry, price)
        if entry.gang:
            self._settle(entry.gang)

    def _leave(self, entry: PodInfo) -> None:
        self._unpost(entry)
        del entry.account.entries[entry]
        self._unbound.pop(entry, None)
        self._terminating.discard(entry)
        if entry.node:
            neighbours = self._on_node[entry.account.cluster, entry.node]
            neighbours.remove(entry)
            if not neighbours:
                del self._on_node[entry.account.cluster, entry.node]
        if gang := entry.gang:
            entry.gang = None
            del gang.members[entry]
            gang.size = max(gang.members.values(), default=0)
            self._settle(gang)

    def _settle(self, gang: Gang) -> None:
        """A gang's members count as waiting only once enough of them exist."""
        if not gang.members:
            del self.gangs[gang.key]
        elif gang.complete != (len(gang.members) >= gang.size):
            gang.complete = not gang.complete
            for member in gang.members:
                with self.changing(member):
                    pass

    def _post(self, entry: PodInfo, price: Charge | None = None) -> None:
        found = None
        if price is None:
            found = self.reach(entry)
            price = entry.account.price(entry.request.requests, found)
        entry.price = price
        if not entry.node:
            self._unbound[entry] = found
        state = entry.state
        if state in (Phase.HELD, Phase.LOST):
            return
        if state is Phase.LIFTING or not entry.version:
            entry.column = "charged"
        elif entry.stuck or (entry.gang and not entry.gang.complete):
            entry.column = "aside"
        else:
            entry.column = "waiting"
        entry.count(add)
        if state is Phase.WAITING:
            self.line.add(entry)

    def _unpost(self, entry: PodInfo) -> None:
        if entry.state is Phase.WAITING:
            self.line.discard(entry)
        if entry.column:
            entry.count(sub)
            entry.column = None


@cached(2048)
def _bound(flavor: Flavor | None, gpus: GpuRequest) -> Feasible:
    assignment = assign(flavor, gpus)
    # The watch of pods can be ahead of that of nodes.
    return Feasible((assignment if flavor else replace(assignment, group=feasibility.ANY_GROUP),))
