"""One gang: how many members it has, how many it lacks, and whether those can go."""

from dataclasses import dataclass, field

from webhook.policy.gangs import caps
from webhook.policy.model.caps import CapKey, QueueId
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import ExceedsCap, GangIncomplete, QueueDepth, Refusal
from webhook.policy.model.requests import Requests
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import CHARGED, QUEUED, Phase, PodInfo, QueueAccount
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.workloads.members import Member, WorkloadRef

_PHASES = {
    GangIncomplete: Phase.GANG_INCOMPLETE,
    ExceedsCap: Phase.GANG_TOO_LARGE,
    type(None): Phase.WAITING,
}


@dataclass(eq=False, slots=True, weakref_slot=True)
class Gang:
    name: str
    key: tuple[object, ...]
    # The workloads whose pods are its members.
    owners: set[WorkloadRef] = field(default_factory=set)
    # Its live members, how many of them declare each size, and how many have asked for a gang.
    members: int = 0
    sizes: dict[int, int] = field(default_factory=dict)
    asked_for: int = 0
    # Its members that lead, and how many it must have. An elastic job's workers can come first.
    leading: int = 0
    leaders: int = 0
    # Members that need no release, because they have had one or nothing holds them.
    out: int = 0
    released: int = 0
    bound: int = 0
    # The uids of the members that wait, and of the places that are kept for replacements.
    queued: dict[str, None] = field(default_factory=dict)
    kept: dict[str, None] = field(default_factory=dict)
    # For each workload: its pods that exist as Succeeded, and those that it says have finished.
    succeeded: dict[WorkloadRef, int] = field(default_factory=dict)
    finished: dict[WorkloadRef, int] = field(default_factory=dict)
    # By role, the pods without our label that have ended and have not been replaced. No watch
    # shows whether those have Succeeded.
    ended: dict[str, int] = field(default_factory=dict)
    # What all members add to each cap, wherever they land; and the requests of the unbound ones.
    least: dict[CapKey, Number] = field(default_factory=dict)
    requests: dict[PodRequest, int] = field(default_factory=dict)
    # The queued members, by all that their charge depends on. Most gangs have one or two kinds.
    kinds: dict[tuple[QueueAccount, Requests, Feasible], int] = field(default_factory=dict)
    # The phase that the queued members are all in.
    phase: Phase = Phase.GANG_INCOMPLETE
    # It has been out once. From then on it takes in no other workload.
    started: bool = False
    # Why a gang that nobody asked for has given way. Its members go singly from then on.
    gave_way: Refusal | None = None
    # The queues whose depth counts it, and the members to come that it has places there for.
    queues: tuple[QueueId, ...] = ()
    promised: int = 0
    # Its value of the topology label, as its last released member had it.
    last_domain: str = ""
    # When a member was last bound, as a timestamp; and last came, by the monotonic clock.
    last_bound: str = ""
    last_seen: float = 0.0

    @property
    def size(self) -> int:
        return max(self.sizes, default=0)

    @property
    def done(self) -> int:
        """Members that have Succeeded. A Job's own count outlasts the deletion of its pods."""
        if not (self.succeeded or self.finished or self.ended):
            return 0
        counts = (max(self.succeeded.get(o, 0), self.finished.get(o, 0)) for o in self.owners)
        return sum(self.ended.values()) + sum(counts)

    @property
    def needed(self) -> int:
        """How many more members must go together. Further ones go singly."""
        return 0 if self.gave_way else max(0, self.size - self.out - self.done)

    @property
    def begun(self) -> bool:
        """Whether it holds room while it lacks a member."""
        return bool(self.kept or (self.released and self.needed))

    @property
    def domain(self) -> str:
        return self.last_domain if self.released or self.kept else ""

    def incomplete(self, in_line: int) -> GangIncomplete:
        held = self.members - self.out - len(self.queued)
        present = min(self.out + self.done + in_line, self.size - 1)
        return GangIncomplete(self.name, present, self.size, held)

    def obstacle(self) -> GangIncomplete | ExceedsCap | None:
        """Why the queued members could not go even if their caps were empty."""
        needed = self.needed
        leaderless = needed and not self.started and self.leading + self.done < self.leaders
        if len(self.queued) < needed or leaderless:
            return self.incomplete(len(self.queued))
        if needed < 2:
            return None  # They go singly, and each fits alone.
        alike = [
            caps.Alike(account.path.caps, account.charge(requests, feasible), count)
            for (account, requests, feasible), count in self.kinds.items()
        ]
        found = caps.exceeded(alike, needed)
        return ExceedsCap(*found, gang=self.name) if found else None

    def settle(self) -> None:
        """Call this after its counts have changed."""
        obstacle = self.obstacle()
        if isinstance(obstacle, ExceedsCap) and not self.asked_for:
            self.gave_way, obstacle = obstacle, None
        self.phase = _PHASES[type(obstacle)]
        self.started |= bool(self.succeeded or self.kept or 0 < self.size <= self.out)

    def count(self, pod: PodInfo, member: Member, sign: int) -> None:
        """Add a member to the counts, or with a negative sign take it out."""
        if pod.phase is Phase.KEPT:
            _toggle(self.kept, pod.uid, sign)
            return
        self.members += sign
        self.asked_for += sign * (not member.by_default)
        add(self.sizes, member.size, sign)
        self.leading += sign * member.leads
        self.leaders = member.leaders if sign > 0 else self.leaders
        if not member.joins:
            self.out += sign
            return
        if sign > 0:
            self._note(pod, member)
        self.bound += sign * bool(pod.node)
        add(self.requests, pod.request, sign * (not pod.node))
        for key, amount in caps.least_of([pod]).items():
            add(self.least, key, sign * amount)
        released = pod.phase in CHARGED and not pod.reserved
        # A pod that has no node or no queue adds to no cap, yet it will not go by itself.
        stuck = pod.phase is Phase.INADMISSIBLE or (pod.phase is Phase.HELD and not pod.charge.on)
        if released or not (pod.held or stuck):
            self.out += sign
            self.released += sign * pod.held
        elif pod.phase in QUEUED and pod.phase is not Phase.INADMISSIBLE:
            add(self.kinds, (pod.account, pod.request.requests, pod.feasible), sign)
            _toggle(self.queued, pod.uid, sign)

    def _note(self, pod: PodInfo, member: Member) -> None:
        """What a member tells about the whole gang."""
        cluster, path = pod.account.cluster, pod.account.path
        self.last_seen = max(self.last_seen, pod.seen_at)
        if pod.node:
            self.last_bound = max(self.last_bound, pod.scheduled_at)
        if (workload := cluster.workload(pod.namespace, member.workload)) and workload.finished:
            self.finished[member.workload] = workload.finished
        if member.topology and pod.phase in CHARGED:
            node = cluster.nodes.by_name.get(pod.node)
            value = node and node.labels.get(member.topology)
            self.last_domain = value or pod.as_scheduled.constraints.only(member.topology)
        if pod.under_cap:
            self.queues = self.queues or tuple(queue.id for queue in path.queues if queue.depth)
            for queue in path.queues if member.by_default else ():
                if 0 < queue.depth < member.size:
                    self.gave_way = QueueDepth(queue.id, queue.depth, member.size)


def _toggle(uids: dict[str, None], uid: str, sign: int) -> None:
    if sign > 0:
        uids[uid] = None
    else:
        del uids[uid]
