"""How much of each cap is in use, as running totals. One event loop owns the ledger."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from webhook.policy.model.caps import Cap, CapKey, QueueId, QueueShare, QuotaResource
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import UNLIMITED
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.quota.charge import Charge, Usage, most_of
from webhook.policy.quota.podinfo import CHARGED, Phase, PodInfo
from webhook.policy.quota.shared_claims import SharedClaims

K = TypeVar("K", bound=Hashable)
N = TypeVar("N", int, Number)
# When a queue last had a pod released: a timestamp, and a count for releases within one second.
Served = tuple[str, int]
NEVER_SERVED: Served = "", 0


class Charged(NamedTuple):
    """A pod is now charged. `before` is the same pod if it was charged already, for another sum."""

    pod: PodInfo
    before: PodInfo | None


class Ended(NamedTuple):
    """A pod is no longer charged: it has finished or is gone, or its lift was called off."""

    pod: PodInfo


class Snapshot:
    """The use of every cap, with further pods charged on trial. Dropping it undoes them.

    It is a layer over the totals that it was taken from, so it costs nothing to take, and is good
    until those change.
    """

    def __init__(self, base: "Snapshot | None" = None) -> None:
        self._base = base
        self._charged: dict[CapKey, Number] = {}
        self._uncertain: dict[CapKey, Number] = {}
        # The use that falls within a guarantee; and for a cap or guarantee, within those below it.
        self._covered: dict[CapKey, Number] = {}
        self._covered_below: dict[CapKey, Number] = {}
        self._served: dict[tuple[QueueId, bool], Served] = {}
        self._on_trial: dict[Feasible, int] = {}
        self._claims: SharedClaims = SharedClaims(base._claims if base else None)

    def snapshot(self) -> "Snapshot":
        return Snapshot(self)

    def used(self, cap: Cap) -> Number:
        return self._charged.get(cap.key, 0) + (self._base.used(cap) if self._base else 0)

    def uncertain(self, cap: Cap) -> Number:
        """The part of `used` that is freed if unbound pods land on their cheapest assignment."""
        return self._uncertain.get(cap.key, 0) + (self._base.uncertain(cap) if self._base else 0)

    def limit(self, cap: Cap) -> Number:
        """For `all`: what the queue holds, plus the room that is left."""
        return self.used(cap) + max(0, self.unused(cap)) if cap.follows_nodes else cap.limit

    def unused(self, cap: Cap) -> Number:
        return self.left_on_nodes(cap.resource) if cap.follows_nodes else cap.limit - self.used(cap)

    def left_on_nodes(self, resource: QuotaResource) -> Number:
        if self._base is None:
            return UNLIMITED
        taken = sum(most_of(resource, where) * pods for where, pods in self._on_trial.items())
        return self._base.left_on_nodes(resource) - taken

    def idle_guarantees(self, cap: Cap) -> Number:
        """What is guaranteed of it to the queues below, and they do not use."""
        return cap.reserved - self._below(cap) if cap.reserved else 0

    def unreserved(self, cap: Cap) -> Number:
        """The room in a cap, or in a guarantee, that any queue below it may have."""
        return self.unused(cap) - self.idle_guarantees(cap)

    def available(self, cap: Cap) -> Number:
        """What may still be charged to a cap. Every question of room comes here."""
        if not cap.reserved:
            return self.unused(cap)
        return min(self.unused(cap), max(0, self.unreserved(cap)) + self.own_guarantees(cap))

    def own_guarantees(self, cap: Cap) -> Number:
        """The room in the guarantees that the pod may use."""
        return sum(max(0, self.unreserved(each)) for each in cap.guarantees)

    def short_of(self, caps: Iterable[Cap], usage: Usage) -> list[Cap]:
        """The caps that this usage adds to, and that have no room for it."""
        return [cap for cap in caps if (need := usage[cap.resource]) and need > self.available(cap)]

    def paid(self, charge: Charge, cap: Cap) -> Number:
        """The part of a pod's charge that is for claims which the cap counts already."""
        return self._claims.paid(charge, cap) if charge.shared else 0

    def short_for(self, charge: Charge, caps: Iterable[Cap], usage: Usage) -> list[Cap]:
        """Like `short_of`, for one of the usages in this charge, and less what is paid of it."""
        needs = ((cap, usage[cap.resource] - self.paid(charge, cap)) for cap in caps)
        return [cap for cap, need in needs if need > 0 and need > self.available(cap)]

    def is_deserved(self, share: QueueShare, usage: Usage) -> bool:
        """Whether a queue with this further usage is within every amount that it deserves."""
        amounts = share.deserved
        return bool(amounts) and all(usage.get(c.resource, 0) <= self.unused(c) for c in amounts)

    def may_reclaim(self, share: QueueShare, usage: Usage) -> bool:
        """Whether pods with this usage may take room back from the queue's siblings."""
        asks = share.evicts and any(usage.get(each.resource) for each in share.deserved)
        return asks and self.is_deserved(share, usage)

    def may_reclaim_any(self, shares: Iterable[QueueShare], usage: Usage) -> bool:
        return any(self.may_reclaim(share, usage) for share in shares)

    def guaranteed(self, caps: Sequence[Cap], usage: Usage) -> dict[Cap, Cap]:
        """The caps at which no waiting pod counts against this usage, each with the guarantee why.

        Those are all caps above a queue whose guarantees hold the usage, and a leaf queue's own.
        """
        found: dict[QueueId, Cap] = {}
        beyond = set()
        for cap in caps:
            if not (cap.reserved and (need := usage[cap.resource])):
                continue
            if (covering := self._covering(cap, need)) is None:
                beyond.add(cap.queue)
                continue
            above = cap.guarantees[: cap.guarantees.index(covering) + (not covering.strict)]
            found |= {each.queue: covering for each in (cap, *above)}
        return {c: found[c.queue] for c in caps if c.queue in found and c.queue not in beyond}

    def _covering(self, cap: Cap, need: Number) -> Cap | None:
        """The lowest of a pod's guarantees that, with those below it, has room for its need."""
        for guarantee in reversed(cap.guarantees):
            if (need := need - max(0, self.unreserved(guarantee))) <= 0:
                return guarantee
        return None

    def last_served(self, share: QueueShare) -> Served:
        found = self._served.get(share.key)
        return found or (self._base.last_served(share) if self._base else NEVER_SERVED)

    def charge(self, pod: PodInfo, times: int = 1) -> None:
        """A negative number of times takes the charge back."""
        charge, most, least, path = pod.charge, pod.charge.most, pod.charge.least, pod.account.path
        for cap in path.caps:
            add(self._charged, cap.key, self._claims.count(charge, cap, times))
            add(self._uncertain, cap.key, times * (most[cap.resource] - least[cap.resource]))
        if self._base and _takes_room(pod):
            add(self._on_trial, pod.feasible, times)
        if path.share_totals:
            for total in path.share_totals:
                add(self._charged, total.key, self._claims.count(charge, total, times))
            self.cover(path.caps)

    def serve(self, pod: PodInfo, served: Served) -> None:
        for share in pod.account.path.shares:
            self._served[share.key] = max(served, self.last_served(share))

    def cover(self, caps: Iterable[Cap]) -> None:
        """Work out anew how much use falls within their guarantees, from the lowest one up."""
        for cap in caps:
            for above, each in reversed(list(pairwise((cap, *cap.guarantees)))):
                covered = min(self.used(each), each.limit - each.reserved + self._below(each))
                change = covered - self._within(each)
                add(self._covered, each.key, change)
                add(self._covered_below, above.key, change)

    def _within(self, cap: Cap) -> Number:
        return self._covered.get(cap.key, 0) + (self._base._within(cap) if self._base else 0)

    def _below(self, cap: Cap) -> Number:
        return self._covered_below.get(cap.key, 0) + (self._base._below(cap) if self._base else 0)


class Ledger(Snapshot):
    """The real totals, and what waits for each cap. Only the state changes them, by `update`."""

    def __init__(self, left_on_nodes: Callable[[QuotaResource], Number]) -> None:
        super().__init__()
        self.listeners: list[Callable[[Charged | Ended], None]] = []
        self._left_on_nodes = left_on_nodes
        self._waiting: dict[CapKey, Number] = {}
        self._waiting_aside: dict[CapKey, Number] = {}
        self._waiting_claims, self._aside_claims = SharedClaims(), SharedClaims()
        self._depths: dict[QueueId, Number] = {}
        self._latest = NEVER_SERVED

    def left_on_nodes(self, resource: QuotaResource) -> Number:
        return self._left_on_nodes(resource)

    def waiting(self, cap: Cap) -> Number:
        """What the pods in the line would add to a cap."""
        return self._waiting.get(cap.key, 0)

    def spoken_for(self, charge: Charge, cap: Cap) -> Number:
        """Like `paid`, with the claims of the pods in the line."""
        return max(self.paid(charge, cap), self._waiting_claims.paid(charge, cap))

    def waiting_ahead(self, cap: Cap) -> Number:
        """Less the pods that cannot be evicted: those may be waiting for their own share alone."""
        return self._waiting.get(cap.key, 0) - self._waiting_aside.get(cap.key, 0)

    def next_served(self) -> Served:
        """Later than every pod so far."""
        self._latest = self._latest[0], self._latest[1] + 1
        return self._latest

    def forget_queue(self, queue: QueueId) -> None:
        for own_pods in False, True:
            self._served.pop((queue, own_pods), None)

    def depth(self, queue: QueueId) -> Number:
        """How many pods under a cap the queue holds, running or waiting."""
        return self._depths.get(queue, 0)

    def update(self, old: PodInfo | None, new: PodInfo | None) -> None:
        """Take a pod's old record out of the totals, put its new one in, and tell the listeners."""
        if old:
            self._post(old, -1)
        if new:
            self._post(new, 1)
        before = old if old and old.phase in CHARGED else None
        if new and new.phase in CHARGED:
            if not before and new.account.path.shares:
                self._note_served(new)
            if not before or (before.account, before.charge) != (new.account, new.charge):
                self._tell(Charged(new, before))
        elif before:
            self._tell(Ended(before))

    def _note_served(self, pod: PodInfo) -> None:
        """Of a release that this process did not make, only the pod's timestamps tell."""
        served = self.next_served() if pod.lift else (pod.started or pod.created, 0)
        self._latest = max(self._latest, served)
        self.serve(pod, served)

    def _post(self, pod: PodInfo, sign: int) -> None:
        path = pod.account.path
        if pod.phase in CHARGED:
            self.charge(pod, sign)
        elif pod.phase is Phase.WAITING:
            aside = path.evicts and not pod.account.ref.preemptible
            for cap in path.caps:
                add(self._waiting, cap.key, self._waiting_claims.count(pod.charge, cap, sign))
                if aside and not cap.not_preemptible:
                    add(
                        self._waiting_aside,
                        cap.key,
                        self._aside_claims.count(pod.charge, cap, sign),
                    )
        if pod.phase not in (Phase.HELD, Phase.LOST) and pod.under_cap:
            for queue in path.queues:
                add(self._depths, queue.id, sign)

    def _tell(self, event: Charged | Ended) -> None:
        for listener in self.listeners:
            listener(event)


def _takes_room(pod: PodInfo) -> bool:
    """Whether it counts against the room on the nodes that take pods."""
    if not pod.node:
        return not pod.stalled
    node = pod.account.cluster.nodes.by_name.get(pod.node)
    return bool(node and node.schedulable)


def add(totals: dict[K, N], key: K, amount: N) -> None:
    """Add to a running total. One that comes to 0 is dropped, so deleted queues leave nothing."""
    if amount:
        if total := totals.get(key, 0) + amount:
            totals[key] = total
        else:
            del totals[key]
