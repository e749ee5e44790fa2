"""Everything that a decision reads, and the only code that changes what pods are charged.

Work is done here, when the cluster changes, so that a review finds its answers ready. Each change
to a pod ends in `_swap`, which keeps the ledger, the room, the gangs and the line in step.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from webhook.policy.cluster import ClusterState
from webhook.policy.convert import annotation
from webhook.policy.gangs.gang import Gang
from webhook.policy.gangs.index import Gangs
from webhook.policy.model import keys
from webhook.policy.model.cache import shared
from webhook.policy.model.caps import Cap, QuotaResource
from webhook.policy.model.config import Config
from webhook.policy.model.objects import Pod
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import Invalid
from webhook.policy.nodes import feasibility
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.pending import PendingQueue
from webhook.policy.pods import PodIndex
from webhook.policy.quota import naming
from webhook.policy.quota.ledger import Ledger
from webhook.policy.quota.naming import QueueRef
from webhook.policy.quota.podinfo import QUEUED, Lift, Phase, PodInfo, QueueAccount
from webhook.policy.quota.tree import Queues
from webhook.policy.request import podfacts
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.room.free import Revisions, Room
from webhook.policy.workloads import members

OWN_NAMESPACE = "gpugate-system"
# Nothing tells a webhook that a create failed, so what it admitted counts only this long.
RESERVATION_SECONDS = 2.0
# Ends the uid under which the growth of a resized pod is reserved.
RESIZE = "/resize"
# Accounts without pods are kept for the next review, unless there are more than this in all.
MAX_ACCOUNTS = 1024


class State:
    def __init__(self, config: Config, namespace: str = OWN_NAMESPACE) -> None:
        self.config = config
        self.own_namespace = namespace
        # The cluster that we run in. A member cluster is reached through its pods' accounts.
        self.cluster = ClusterState()
        self.queues = Queues()
        self.accounts: dict[tuple[ClusterState, QueueRef], QueueAccount] = {}
        self.pods = PodIndex()
        self.ledger = Ledger(self._left_on_nodes)
        self.gangs = Gangs()
        self.pending = PendingQueue(self.gangs)
        # Called with the old and the new record at each change to a pod.
        self.listeners: list[Callable[[PodInfo | None, PodInfo | None], None]] = []
        self._rooms: dict[ClusterState, Room] = {}
        # The time of the last sweep.
        self._timestamp = ""
        self._reservations: deque[PodInfo] = deque()
        self._refreshed: dict[ClusterState, tuple[int, bool, bool]] = {}

    def room(self, cluster: ClusterState) -> Room:
        if (room := self._rooms.get(cluster)) is None:
            room = self._rooms[cluster] = Room(cluster, self.pods)
        return room

    def revisions(self) -> dict[Room, Revisions]:
        return {room: room.revisions for room in self._rooms.values()}

    def _left_on_nodes(self, resource: QuotaResource) -> Number:
        return sum(room.gpus.left(resource) for room in self._rooms.values())

    def holding(self, pod: PodInfo) -> tuple[Cap, ...]:
        """The caps that it may have to wait for. `all` holds none that nodes can be added for."""
        caps, cluster = pod.account.path.holding, pod.account.cluster
        if pod.account.path.follows_nodes and cluster.can_add_nodes(pod.request, self.config):
            return tuple(cap for cap in caps if not cap.follows_nodes)
        return caps

    # Namespaces and queues.

    def exempt(self, namespace: str) -> bool:
        return namespace == self.own_namespace or namespace in self.config.exempt_namespaces

    def enforced(self, namespace: str) -> bool:
        """False if the namespace's pods are only warned of, or are exempt."""
        setting = self.queues.namespace(namespace).enforcement or self.config.enforcement
        return setting == "enforce" and not self.exempt(namespace)

    def account(self, cluster: ClusterState, ref: QueueRef) -> QueueAccount:
        if (account := self.accounts.get((cluster, ref))) is None:
            account = self.accounts[cluster, ref] = self._resolve(cluster, ref)
        return account

    def _resolve(self, cluster: ClusterState, ref: QueueRef) -> QueueAccount:
        pod_group = cluster.pod_groups.get(ref.pod_group_key)
        path = self.queues.path(ref, pod_group, served=ref.system in cluster.pod_groups_served)
        return QueueAccount(cluster, ref, path, self.enforced(ref.namespace))

    def resolve_again(self, accounts: Iterable[QueueAccount]) -> None:
        """Call this when a queue, a PodGroup or the configuration that they go by has changed."""
        changed: list[Cap] = []
        for old in list(accounts):
            new = self._resolve(old.cluster, old.ref)
            if (new.path, new.enforced) == (old.path, old.enforced):
                continue
            pods = self.pods.of_account(old)
            if new.enforced == old.enforced and new.path.counts_like(old.path):
                # A new limit changes nothing for bound pods, of which there may be thousands.
                old.path, new = new.path, old
                pods = [pod for pod in pods if not pod.node]
            self.accounts[new.cluster, new.ref] = new
            for pod in pods:
                self._swap(pod.uid, self.recharged(replace(pod, account=new)))
            changed += new.path.caps
        # Only now do all accounts agree on the guarantees again.
        self.ledger.cover(changed)

    # What the watch of pods shows.

    def read(self, cluster: ClusterState, pod: Pod, now: float = 0) -> PodInfo:
        """A pod's record, not yet in the state. Raises Invalid for what no API server stores."""
        meta, spec = pod.metadata, pod.spec
        request = podfacts.request(pod, self.config)
        node = sys.intern(spec.node_name)
        if claims := cluster.claims.of_pod(pod, request.requests, node):
            known = self.pods.by_uid.get(meta.uid)
            claims = claims.following(known.claims if known else None)
            request = claims.added_to(request)
        vouched = bool(request.gpus or claims)
        ref = naming.queue_ref(meta, spec.scheduler_name, recorded=True, vouched=vouched)
        account = self.account(cluster, ref)
        phase, version, member = Phase.RELEASED, "", None
        if podfacts.gated(pod):
            held = meta.deletion_timestamp or podfacts.held_by_others(pod)
            phase, version = Phase.HELD if held else Phase.WAITING, meta.resource_version or "0"
        with suppress(Invalid):
            member = cluster.sized(meta.namespace, members.of(meta))
        feasible = self._feasible(cluster, request, node, keeps_gate=bool(version))
        return PodInfo(
            meta.uid,
            meta.name,
            account,
            request,
            feasible,
            account.charge(request.requests, feasible),
            phase,
            node=node,
            created=sys.intern(meta.creation_timestamp or ""),
            deleted=meta.deletion_timestamp,
            version=version,
            member=member,
            never_held=podfacts.never_held(meta, request.gpus) and not account.guards(claims),
            seen_at=now,
            owner=None if node and not account.path.evicts else shared(podfacts.owner(meta)),
            scheduled_at=podfacts.scheduled_at(pod) if member or not node else "",
            other_gates=bool(podfacts.held_by_others(pod)),
            started="" if version else sys.intern(podfacts.started(pod)),
            victims=podfacts.victims(meta) if not node else None,
            asked=annotation.asked(meta) if node else "",
            claims=claims,
            unlabelled=keys.ASKS_FOR not in meta.labels
            and bool(vouched or ref.named or ref.scheduler),
        )

    def observe(self, cluster: ClusterState, pod: Pod, now: float) -> None:
        """Take a pod as the API server has it."""
        uid = pod.metadata.uid
        if podfacts.finished(pod):
            self.forget(uid)
            return
        old = self.pods.by_uid.get(uid)
        # A lift names the version that it applies to, so only another version tells its outcome.
        if old and old.phase is Phase.LIFTING and old.version == pod.metadata.resource_version:
            return
        new = self.read(cluster, pod, now)
        if old and not old.reserved:
            lost = old.phase is Phase.LOST and new.deleted
            new = replace(new, seen_at=old.seen_at, phase=Phase.LOST if lost else new.phase)
            if new.scheduled_at and not new.node:
                # The condition of a pod that was gated has the time of its creation.
                since = old.scheduled_at or max(self._timestamp, new.scheduled_at)
                new = replace(new, scheduled_at=since, stalled=old.stalled)
            if not (new.version or new.node):
                # Nor does anything on the pod tell when its gate was lifted.
                new = replace(new, started=old.started or max(self._timestamp, new.started))
            if not new.version and _counted_by(old) == _counted_by(new):
                return
            if new.request.requests != old.request.requests:
                self.forget(uid + RESIZE)
        self._swap(uid, new)

    def forget(self, uid: str) -> None:
        self._swap(uid, None)

    def put(self, pod: PodInfo) -> None:
        """Store a changed record of a pod."""
        self._swap(pod.uid, pod)

    def forget_cluster(self, cluster: ClusterState) -> None:
        for pod in [each for each in self.pods.by_uid.values() if each.account.cluster is cluster]:
            self.forget(pod.uid)
        self._rooms.pop(cluster, None)
        self.accounts = {k: a for k, a in self.accounts.items() if a.cluster is not cluster}
        self._refreshed.pop(cluster, None)

    # What admission and the releaser have decided, and the watch has not shown yet.

    def reserve(self, pod: PodInfo) -> None:
        """Count a pod that we have just admitted, until the watch shows it or its time is up."""
        known = self.pods.by_uid.get(pod.uid)
        if known is None or known.reserved:
            self._swap(pod.uid, replace(pod, reserved=True))
            self._reservations.append(pod)

    def expire_reservations(self, now: float) -> None:
        self.room(self.cluster).expected.expire(now)
        while self._reservations and self._reservations[0].seen_at <= now - RESERVATION_SECONDS:
            reservation = self._reservations.popleft()
            pod = self.pods.by_uid.get(reservation.uid)
            is_reserved = pod and pod.reserved and pod.phase is not Phase.KEPT
            if pod and is_reserved and pod.seen_at == reservation.seen_at:
                self.forget(pod.uid)

    def lifted(self, pod: PodInfo, steered: PodRequest) -> PodInfo:
        """A waiting pod's record as it would be if its gate were lifted. Nothing is changed."""
        return self.recharged(replace(pod, phase=Phase.LIFTING, lift=Lift(steered, pod)))

    def start_lift(self, lifted: PodInfo) -> bool:
        """Charge a pod before its lift is sent, which makes caps exact. False if it has changed."""
        lift = lifted.lift
        if lift is None or self.pods.by_uid.get(lifted.uid) is not lift.planned_for:
            return False
        if lift.gives_way and (gang := self.gangs.counting(lifted.uid)):
            gang.gave_way = lift.gives_way
        if (place := self.pods.by_uid.get(lift.replaces)) and place.phase is Phase.KEPT:
            self.forget(place.uid)
        self._swap(lifted.uid, lifted)
        return True

    def is_lifting(self, lifted: PodInfo) -> bool:
        """Whether the watch has yet to show the outcome of this very lift."""
        pod = self.pods.by_uid.get(lifted.uid)
        return pod is not None and pod.lift is lifted.lift

    def cancel_lift(self, lifted: PodInfo, *, hold: bool = False) -> None:
        """Put a pod whose lift surely failed back in line, or `hold` it until the next call."""
        if self.is_lifting(lifted):
            phase, lift = (Phase.HELD, lifted.lift) if hold else (Phase.WAITING, None)
            pod = replace(self.pods.by_uid[lifted.uid], phase=phase, lift=lift)
            self._swap(pod.uid, self.recharged(pod))

    # What nodes and the passing of time change.

    def recharge(self, pods: Iterable[PodInfo]) -> None:
        """Charge these pods anew, after a change to their claims, or to their nodes."""
        for uid in [pod.uid for pod in pods]:
            pod = self.pods.by_uid[uid]
            if _differ(pod, new := self.recharged(pod)):
                self._swap(pod.uid, new)

    def refresh(self, cluster: ClusterState) -> None:
        """Charge a cluster's unbound pods anew if its nodes have changed since the last call."""
        config = self.config
        revision = cluster.nodes.revision, cluster.tolerates_unfit(config), cluster.can_grow(config)
        if self._refreshed.get(cluster) == revision:
            return
        self._refreshed[cluster] = revision
        self.room(cluster).nodes_changed()
        # Thousands of pods may wait with a few different requests, so one of each is tried first.
        alike: dict[object, list[PodInfo]] = {}
        for pod in self.pods.unbound.values():
            if pod.account.cluster is cluster:
                key = (
                    pod.request,
                    pod.feasible,
                    pod.phase,
                    pod.lift,
                    pod.claims and (pod.namespace, pod.claims.sources),
                )
                alike.setdefault(key, []).append(pod)
        for pods in alike.values():
            if _differ(pods[0], self.recharged(pods[0])):
                self.recharge(pods)

    def stall(self, before: str) -> None:
        """Pods that have been unschedulable since before this time no longer count against room."""
        for pod in [
            each for each in self.pods.unschedulable.values() if each.scheduled_at < before
        ]:
            self._swap(pod.uid, replace(pod, stalled=True))

    def sweep(self, timestamp: str) -> None:
        """Stop or resume charging pods that are past their deletion time; drop idle accounts."""
        self._timestamp = timestamp
        for pod in list(self.pods.terminating.values()):
            node = pod.account.cluster.nodes.by_name.get(pod.node)
            lost = (pod.deleted or "") < timestamp and not (node and node.ready)
            if lost != (pod.phase is Phase.LOST):
                self._swap(pod.uid, replace(pod, phase=Phase.LOST if lost else Phase.RELEASED))
        if len(self.accounts) > MAX_ACCOUNTS:
            self.accounts = {key: each for key, each in self.accounts.items() if each.uids}

    def _feasible(
        self, cluster: ClusterState, request: PodRequest, node: str, *, keeps_gate: bool
    ) -> Feasible:
        if node:
            return shared(feasibility.on_its_node(cluster.charged_as.get(node), request.gpus))
        found = cluster.feasible(request, self.config)
        if not keeps_gate:  # The scheduler can have it, so it is charged even if we see no node.
            return found if found.assignments else feasibility.on_future_nodes(request)
        return cluster.worth_releasing(found, self.config)

    def recharged(self, pod: PodInfo) -> PodInfo:
        """A pod's record with its assignments and charge computed anew. Nothing is changed."""
        # A lift applies to the claims that it was planned for, or else it fails.
        if pod.claims and pod.phase not in (Phase.LIFTING, Phase.KEPT):
            index, key = pod.account.cluster.claims, (pod.namespace, pod.name)
            claims = index.look_up(pod.claims.entries, key, pod.node).following(pod.claims)
            pod = replace(pod, claims=claims, request=claims.added_to(pod.request))
        request, feasible = pod.as_scheduled, pod.feasible
        if pod.phase is not Phase.KEPT:  # A kept place costs what its member did.
            keeps_gate = bool(pod.version) and pod.phase is not Phase.LIFTING
            feasible = self._feasible(pod.account.cluster, request, pod.node, keeps_gate=keeps_gate)
        charge = pod.account.charge(request.requests, feasible)
        return replace(pod, feasible=feasible, charge=charge)

    # The one way in which a pod's record changes.

    def _swap(self, uid: str, new: PodInfo | None) -> None:
        old = self.pods.by_uid.get(uid)
        if new and new.phase in QUEUED:
            new = replace(new, phase=Phase.INADMISSIBLE if _inadmissible(new) else Phase.WAITING)
        if (left := self.gangs.counting(uid)) is None and not (new and new.gang):
            self._store(old, new)
            return
        with self.changing(left, self.gangs.of(new)):
            self.gangs.update(old, new)
            if new and (gang := self.gangs.counting(uid)) and uid in gang.queued:
                new = replace(new, phase=gang.phase)
            self._store(old, new)

    @contextmanager
    def changing(self, *gangs: Gang | None) -> Iterator[None]:
        """Afterwards, bring the waiting members of these gangs into step with what was changed."""
        before = {g: (g.phase, g.started, (g.needed, g.begun)) for g in gangs if g}
        yield
        for gang, (phase, started, place) in before.items():
            if gang.phase is not phase:  # Its members join the line together, or leave it.
                for member in [self.pods.by_uid[each] for each in gang.queued]:
                    self._store(member, replace(member, phase=gang.phase))
            elif (gang.needed, gang.begun) != place:
                self.pending.gang_changed(gang)
            if gang.started and not started and len(gang.owners) > 1:
                for member in self.gangs.split(gang, self.pods.by_uid):
                    self._swap(member.uid, member)

    def _store(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if pod := new or old:
            self.pods.update(old, new)
            self.ledger.update(old, new)
            self.room(pod.account.cluster).update(old, new)
            self.pending.update(old, new)
            for listener in self.listeners:
                listener(old, new)


def _differ(old: PodInfo, new: PodInfo) -> bool:
    return (old.feasible, old.claims) != (new.feasible, new.claims)


def _counted_by(pod: PodInfo) -> tuple[object, ...]:
    """All that the totals depend on, for a pod without our gate. Most updates change none of it."""
    where = pod.account, pod.node, pod.assumed_node, pod.deleted, pod.scheduled_at, pod.other_gates
    started = pod.started if pod.account.path.evicts else ""
    what = pod.request, pod.member, pod.claims
    return *where, *what, started, pod.phase, pod.never_held, pod.unlabelled


def _inadmissible(pod: PodInfo) -> bool:
    """Whether a gated pod's queue is gone or wrong, or no node or no empty cap could take it."""
    path = pod.account.path
    if not pod.account.enforced or pod.never_held:
        return False
    if path.cut_off or path.awaits_pod_group:
        return True
    if pod.claims and pod.claims.missing and pod.guards_claims:
        return True
    if path.fault(accelerators=bool(pod.request.gpus), capped=pod.under_cap):
        return True
    if not pod.charge.on and not pod.feasible.latent:
        # With no node at all, its charge does not tell if a cap holds it.
        return bool(path.held) or pod.needs_nodes
    return pod.held and not pod.charge.fits_empty(path.caps)
