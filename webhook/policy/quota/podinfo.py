"""A pod as the state keeps it: its queues, its charge, and its phase."""

from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import Struct

from webhook.policy.claims import PodClaims
from webhook.policy.cluster import ClusterState
from webhook.policy.model.caps import Cap
from webhook.policy.model.objects import Owner, Term
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import ClaimMissing, Refusal
from webhook.policy.model.requests import Requests
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.quota.charge import Charge, charge_for
from webhook.policy.quota.naming import QueueRef
from webhook.policy.quota.path import QueuePath
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.workloads.members import OPTED_OUT, Member


class Phase(Enum):
    """How far a pod has come. That alone says which of the ledger's totals it adds to."""

    # It has our gate, but is not our turn: another gate holds it, it is being deleted, or the API
    # server has just refused to lift our gate.
    HELD = auto()
    # It could not go even if its caps were empty, so it keeps no place in the line.
    INADMISSIBLE = auto()
    # Too few pods of its gang are ready to go.
    GANG_INCOMPLETE = auto()
    # Its gang could not go even if its caps and the nodes were empty.
    GANG_TOO_LARGE = auto()
    # It is in the line.
    WAITING = auto()
    # We have decided to lift its gate, and have not seen the outcome. It is charged.
    LIFTING = auto()
    # It does not have our gate. It is charged.
    RELEASED = auto()
    # It was a gang's member and has failed. It stays charged for a while, for its replacement.
    KEPT = auto()
    # It is past its deletion time on a node that is not ready, and no longer charged.
    LOST = auto()


QUEUED = (Phase.INADMISSIBLE, Phase.GANG_INCOMPLETE, Phase.GANG_TOO_LARGE, Phase.WAITING)
CHARGED = (Phase.LIFTING, Phase.RELEASED, Phase.KEPT)


@dataclass(eq=False, slots=True)
class QueueAccount:
    """The pods of one cluster that name their queue in the same way, and so share their caps."""

    cluster: ClusterState
    ref: QueueRef
    path: QueuePath
    # False in warn mode, and in an exempt namespace.
    enforced: bool
    # The keys are the pods' uids. A set would grow to twice the size as pods come and go.
    uids: dict[str, None] = field(default_factory=dict)

    def charge(self, requests: Requests, feasible: Feasible) -> Charge:
        return charge_for(self.path.resources, requests, feasible)

    def guards(self, claims: PodClaims | None) -> bool:
        return claims is not None and self.path.limits_gpus and claims.replaceable


@dataclass(eq=False, frozen=True, slots=True)
class Lift:
    """One decision to lift a gate. It is compared by identity, to tell it from a later one."""

    # The pod's request, with the node affinity that steers it away from full caps.
    steered: PodRequest
    # The record that it was decided on. Any change to the pod since then calls it off.
    planned_for: "PodInfo"
    # The uid of the kept place that the pod takes over.
    replaces: str = ""
    # Why the pod's gang, which nobody asked for, gives way with this lift.
    gives_way: Refusal | None = None


class PodInfo(Struct, frozen=True, eq=False, gc=False):
    """It is never changed: the state swaps it for a new one."""

    uid: str
    name: str
    account: QueueAccount
    request: PodRequest
    feasible: Feasible
    charge: Charge
    phase: Phase
    node: str = ""
    created: str = ""
    deleted: str | None = None
    # Its resourceVersion, which a lift must name. Kept only while it has our gate.
    version: str = ""
    # The gang that its labels or its workload put it in. `gang` adds PodGroups.
    member: Member | None = None
    # A DaemonSet's pod without a GPU is charged, but no cap holds it.
    never_held: bool = False
    # The watch does not show it: this process has just admitted it, or keeps its place.
    reserved: bool = False
    # When we first saw it, by the monotonic clock.
    seen_at: float = 0.0
    lift: Lift | None = None
    # What made it, for Events. Kept only while it has no node, or may be evicted.
    owner: Owner | None = None
    # When the scheduler first called it unschedulable; or for a gang's member, when it was bound.
    scheduled_at: str = ""
    # The scheduler has long called it unschedulable, so it no longer counts against room.
    stalled: bool = False
    # Another gate than ours keeps it from the scheduler.
    other_gates: bool = False
    # Where no scheduler runs, as in `check`: the node on which it is taken to use room.
    assumed_node: str = ""
    # For `min-runtime`: when it began to run; or until it does, when it was bound or released.
    started: str = ""
    # The uids of the pods that are evicted for it, once the releaser has recorded its claim.
    victims: tuple[str, ...] | None = None
    # What it asked for before it was converted, in the annotation's words. Only once it is bound.
    asked: str = ""
    # Its resource claims. Those that get GPUs are in its request too.
    claims: PodClaims | None = None
    # Its updates concern us, but it lacks our label, as the pods of release 0.1 do.
    unlabelled: bool = False

    @property
    def namespace(self) -> str:
        return self.account.ref.namespace

    @property
    def age(self) -> tuple[str, str, str]:
        """Sorts the oldest first."""
        return self.created, self.name, self.uid

    @property
    def gang(self) -> Member | None:
        """The gang that was asked for, or else its PodGroup, or else its workload's by default."""
        member, ref, size = self.member, self.account.ref, self.account.path.gang_size
        by_default = ref.system == "KAI"
        if member is None and not size:
            return None
        if member == OPTED_OUT:
            member, size = None, 0 if by_default else size
        if size > 1 and ref.pod_group and (member is None or member.by_default):
            return Member(ref.pod_group, size, "group", by_default=by_default)
        return member

    @property
    def needs_nodes(self) -> bool:
        """Whether it is in a gang that goes only when the nodes have room for all members."""
        member = self.gang
        ours = self.request.default_scheduler and not self.never_held
        return bool(member and member.is_ganged and ours)

    @property
    def held(self) -> bool:
        """Whether a cap or its gang decides when its gate is lifted."""
        return self.account.enforced and (self.under_cap or self.needs_nodes)

    @property
    def as_scheduled(self) -> PodRequest:
        """Its request, with the affinity of a lift in flight."""
        return self.lift.steered if self.lift and self.phase is Phase.LIFTING else self.request

    @property
    def under_cap(self) -> bool:
        """Whether it adds, or could come to add, to a cap that would hold it if enforced."""
        adds = not self.never_held and bool(self.charge.uses & self.account.path.held)
        return adds or self.guards_claims

    @property
    def guards_claims(self) -> bool:
        """Under a cap on GPUs, any claim could be swapped for one that takes more of them."""
        return self.account.guards(self.claims)

    @property
    def awaited_claim(self) -> ClaimMissing | None:
        """What must exist before its gate can be lifted."""
        if self.claims and self.account.enforced and self.guards_claims:
            return self.claims.missing or self.claims.pending
        return None

    @property
    def capped(self) -> bool:
        return self.account.enforced and self.under_cap

    @property
    def steering(self) -> tuple[Term, ...]:
        """The required terms to write as its gate is lifted. Empty if they stay as they are."""
        terms = self.lift.steered.constraints.terms if self.lift else ()
        return () if terms == self.request.constraints.terms else terms

    def amount(self, cap: Cap) -> Number:
        """What it adds to a cap, which need not be one of its own."""
        return self.charge.most[cap.resource] if self.account.path.meets(cap) else 0

    def __str__(self) -> str:
        cluster = self.account.cluster.name
        return f"{self.namespace}/{self.name}" + (f" in cluster {cluster}" if cluster else "")
