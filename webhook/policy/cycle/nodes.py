"""The step of a cycle that follows the caps: whether the nodes have room for a batch."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from webhook.policy.cycle.caps import guaranteed_at, lifted_like
from webhook.policy.cycle.holds import ForRoom, Hold
from webhook.policy.cycle.turns import Turn
from webhook.policy.cycle.waitlist import Waitlist
from webhook.policy.gangs.gang import Gang
from webhook.policy.gangs.nodes import all_known, too_large
from webhook.policy.model.caps import Cap
from webhook.policy.model.config import Config
from webhook.policy.model.objects import Requirement, Term
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import (
    GangExceedsNodes,
    NodesFull,
    Refusal,
    RoomSpokenFor,
    VictimsLeaving,
)
from webhook.policy.nodes import shapes
from webhook.policy.nodes.matching import select
from webhook.policy.nodes.requirements import none_of, one_of
from webhook.policy.quota.ledger import Snapshot, add
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import NAME_FIELD, PodRequest
from webhook.policy.room import placement
from webhook.policy.room.free import Room
from webhook.policy.room.placement import Placement, Wanted
from webhook.policy.room.unbound import Unbound
from webhook.policy.state import State

# How long the scheduler gets to bind a long unschedulable pod for which there is room at last.
RETRY_SECONDS = 5.0


class NodeCheck:
    def __init__(self, state: State, waitlist: Waitlist) -> None:
        self._state, self._waitlist = state, waitlist
        # Each cluster's unbound pods, with those that this cycle has chosen.
        self._unbound: dict[Room, Unbound] = {}
        # The topology values that this cycle has chosen, for the members that go after the batch.
        self._domains: dict[Gang, str] = {}
        # When we first saw room for the long unschedulable pods of each request.
        self._fitting_since: dict[Room, dict[PodRequest, float]] = {}

    def begin_cycle(self) -> None:
        self._unbound.clear()
        self._domains.clear()

    def count(self, pod: PodInfo, sign: int) -> None:
        """Count a pod that this cycle has chosen, or take out a kept place that it has filled."""
        self._unbound_in(self._state.room(pod.account.cluster)).count(pod, sign)

    def _unbound_in(self, room: Room) -> Unbound:
        if room not in self._unbound:
            self._unbound[room] = room.unbound.copy()
        return self._unbound[room]

    def check(
        self,
        turn: Turn,
        batch: list[PodInfo],
        kept: Sequence[PodInfo],
        usage: Snapshot,
        now: float | None,
    ) -> list[PodInfo] | Hold:
        """The batch, steered to the room that it has; or else what holds it."""
        head, gang = turn.head, turn.waiting.gang
        if not head.request.default_scheduler:
            return batch
        if not kept and (behind := self._behind_a_gang(turn, batch, usage)):
            return behind
        room = self._state.room(head.account.cluster)
        unbound = self._unbound_in(room).copy() if kept else self._unbound_in(room)
        for place in kept:
            unbound.count(place, -1)
        topology = member.topology if gang and (member := head.gang) else ""
        if gang and len(batch) > 1:
            requests = Counter(pod.as_scheduled for pod in batch)
            wanted = Wanted(gang.name, requests, topology, gang.domain)
            found = self._place(turn, batch, wanted, unbound, now)
            return found if isinstance(found, Hold) else self._steered(turn, batch, topology, found)
        if leaving := self._behind_its_victims(turn, batch[0]):
            return leaving
        if (ahead := placement.gang_in_the_way(room, batch[0].as_scheduled, unbound)) is not None:
            return _hold_single(turn, batch[0], RoomSpokenFor(ahead), room)
        if gang and topology and (domain := self._domains.get(gang) or gang.domain):
            return self._steered(turn, batch, topology, Placement(domain))
        return batch

    def _place(
        self, turn: Turn, batch: list[PodInfo], wanted: Wanted, unbound: Unbound, now: float | None
    ) -> Placement | Hold:
        cluster, config = turn.head.account.cluster, self._state.config
        room = self._state.room(cluster)
        # An autoscaler does not see gated pods, so members that it can add nodes for need no room.
        fixed = {r: n for r, n in wanted.members.items() if not cluster.can_add_nodes(r, config)}
        if not (fixed or wanted.topology):
            return Placement()
        if others := wanted.members.keys() - fixed.keys():
            if isinstance(found := placement.place(room, wanted, unbound), Placement):
                return found
            if wanted.topology:
                return Placement(wanted.domain or placement.roomiest_domain(room, wanted))
            # The scheduler tries the nodes that exist first, so the others must be kept off ours.
            wanted = wanted._replace(pinned=placement.any_in_the_way(room, fixed, others))
        wanted, until = wanted._replace(members=fixed), None
        found = placement.place(room, wanted, unbound)
        if isinstance(found, Placement) and now is not None and unbound.stalled:
            unbound, until = self._with_retries(room, unbound, now)
            found = placement.place(room, wanted, unbound) if until else found
        if isinstance(found, Placement):
            return found
        members = {pod.as_scheduled: pod for pod in batch if pod.as_scheduled in fixed}
        return dataclasses.replace(_hold(turn, room, wanted, members), reason=found, until=until)

    def _with_retries(
        self, room: Room, unbound: Unbound, now: float
    ) -> tuple[Unbound, float | None]:
        """With the long unschedulable pods that have just got room, and when they cease to count.

        The pod whose end lets a gang go also makes the scheduler try those again, at once.
        """
        before, since = self._fitting_since.get(room, {}), {}
        for request in unbound.stalled:
            demand, usable = shapes.shape_now(room.nodes, request)
            if room.free.holding(demand, usable):
                since[request] = before.get(request, now)
        self._fitting_since[room] = since
        recent = {request: at for request, at in since.items() if now < at + RETRY_SECONDS}
        unbound = unbound.copy()
        for request in recent:
            add(unbound.released, request, unbound.stalled[request])
        return unbound, min(recent.values()) + RETRY_SECONDS if recent else None

    def _behind_a_gang(self, turn: Turn, batch: list[PodInfo], usage: Snapshot) -> Hold | None:
        """Under a strict cap, no pod takes the nodes that an earlier gang waits for."""
        room = self._state.room(turn.head.account.cluster)
        for request, pod in {pod.as_scheduled: pod for pod in batch}.items():
            caps = _caps_of([pod])
            exempt = guaranteed_at(self._waitlist, turn, caps, pod.charge.most, usage)
            for cap in (each for each in caps if each not in exempt):
                for ahead in self._waitlist.claims(cap, usage, turn):
                    gang = ahead.turn.waiting.gang
                    if gang and ahead.turn.blocks(cap) and _competes(room, request, ahead):
                        return Hold(turn, RoomSpokenFor(gang.name, cap), behind=ahead)
        return None

    def _behind_its_victims(self, turn: Turn, pod: PodInfo) -> Hold | None:
        """A claimant's caps may have room before its node has."""
        if not (turn.has_claim and pod.victims):
            return None
        leaving = self._state.pods.terminating.keys() & set(pod.victims)
        room = self._state.room(pod.account.cluster)
        if not leaving or placement.has_places(room, pod.as_scheduled, 1):
            return None
        return _hold_single(turn, pod, VictimsLeaving(len(leaving)), room)

    def _steered(
        self, turn: Turn, batch: list[PodInfo], topology: str, found: Placement
    ) -> list[PodInfo] | Hold:
        """Add the topology's value, and a member's own node if it has one, to its affinity."""
        if not (topology or found.nodes):
            return batch
        names = {request: iter(nodes) for request, nodes in found.nodes.items()}
        done: dict[object, PodInfo] = {}
        gang, steered = turn.waiting.gang, []
        for pod in batch:
            request = pod.as_scheduled
            name = next(names[request]) if request in names else ""
            if (alike := done.get(key := (pod.account, request, name))) is None:
                narrowed = _narrowed(request, topology, found, name)
                alike = done[key] = self._state.lifted(_waiting(pod), narrowed)
                if _has_no_node(pod, alike, found.domain):
                    reason = NodesFull(gang.name if gang else "", len(batch), None, topology)
                    room = ForRoom(self._state.room(pod.account.cluster))
                    return Hold(turn, reason, _steering_caps([_waiting(pod)]), room=room)
            steered.append(lifted_like(_waiting(pod), alike))
        if gang:
            self._domains[gang] = found.domain
        return steered


def exceeds_nodes(batch: Sequence[PodInfo], config: Config) -> GangExceedsNodes | None:
    """Why no wait for pods to end could give a gang its nodes."""
    head, members = batch[0], Counter(pod.request for pod in batch)
    if (found := too_large(head, members, config)) or len(members) < 2:
        return found
    if (member := head.gang) and all(all_known(pod, config) for pod in batch):
        wanted = Wanted(member.gang, members, member.topology)
        if placement.never_packs(head.account.cluster.nodes, wanted):
            return GangExceedsNodes(member.gang, None, member.topology)
    return None


def _waiting(lifted: PodInfo) -> PodInfo:
    return lifted.lift.planned_for if lifted.lift else lifted


def _narrowed(request: PodRequest, topology: str, found: Placement, node: str) -> PodRequest:
    """A member without a node of its own is kept off those of the others."""
    shared = one_of(topology, [found.domain]) if found.domain else Requirement(topology, "Exists")
    taken = [] if node else sorted({name for names in found.nodes.values() for name in names})
    # A requirement on a node's name takes only one value.
    by_name = [one_of(NAME_FIELD, [node])] if node else [none_of(NAME_FIELD, [n]) for n in taken]
    return request.narrowed(Term((shared,) if topology else (), tuple(by_name)))


def _has_no_node(before: PodInfo, after: PodInfo, domain: str) -> bool:
    """Whether the gang's domain has none of the nodes that the pod's caps have left it."""
    nodes = after.account.cluster.nodes
    if domain and not select(nodes, after.as_scheduled.constraints).sure & ~nodes.remembered:
        return True
    # With no known node it is charged for any that may come, and its caps were not asked for that.
    return any(after.amount(cap) > before.amount(cap) for cap in after.account.path.holding)


def _caps_of(pods: Iterable[PodInfo]) -> list[Cap]:
    """The caps that hold these pods, and that they add to."""
    return list({c: None for pod in pods for c in pod.account.path.holding if pod.amount(c)})


def _steering_caps(waiting: Iterable[PodInfo]) -> dict[Cap, Number]:
    """When such a cap gets any room the pods are steered anew, perhaps to nodes that are free."""
    return {c: 0 for pod in waiting for c in pod.account.path.holding if pod.charge.varies(c)}


def _hold_single(turn: Turn, pod: PodInfo, reason: Refusal, room: Room) -> Hold:
    """While a claimant waits for its node, no later pod may take the room in its caps."""
    blocks = {cap: cap.limit + 1 for cap in _caps_of([pod])} if turn.has_claim else {}
    return Hold(turn, reason, blocks=blocks, room=ForRoom(room))


def _hold(turn: Turn, room: Room, wanted: Wanted, members: Mapping[PodRequest, PodInfo]) -> Hold:
    """`members` has one pod of each request."""
    waiting = [_waiting(pod) for pod in members.values()]
    most = max(wanted.members, key=lambda request: (bool(request.gpus), wanted.members[request]))
    least = _waiting(members[most]).request, wanted.members[most]
    needs = {
        cap: sum(
            pod.charge.least[cap.resource] * wanted.members[request]
            for request, pod in zip(members, waiting, strict=True)
            if pod.amount(cap)
        )
        for cap in _caps_of(members.values())
    }
    # A gang that waits in vain, as for cordoned nodes, must not stop its whole queue.
    strict = any(map(turn.blocks, needs))
    claims = needs if strict and placement.fits_when_idle(room, wanted) else {}
    for_room = ForRoom(room, least, claims, tuple(members)[: shapes.MAX_SHAPES])
    return Hold(turn, waits_for=_steering_caps(waiting), room=for_room)


def _competes(room: Room, request: PodRequest, ahead: Hold) -> bool:
    if ahead.room is None or ahead.room.room is not room:
        return False
    shape = shapes.shape_now(room.nodes, request)
    return any(shape.competes_with(shapes.shape_now(room.nodes, r)) for r in ahead.room.members)
