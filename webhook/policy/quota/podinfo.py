"""The ledger's records: a running total for each cap, a book for each route, an entry a pod."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from webhook.policy.cluster import ClusterState
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import Requests
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.quota.charge import Charge, price, tariff
from webhook.policy.quota.tree import QueuePath, QueueRef
from webhook.policy.request.scheduling import PodRequest


class Phase(Enum):
    # Admitted by this process; the watch has not shown it yet.
    RESERVED = "reserved"
    # Has our gate, and is out of the line: another gate holds it, or it is being deleted.
    HELD = "held"
    WAITING = "waiting"
    # We have asked for its gate to be lifted, and not seen the outcome.
    LIFTING = "lifting"
    RELEASED = "released"
    # Past its deletion time, on a node that is not ready.
    LOST = "lost"

    __hash__ = object.__hash__


@dataclass(eq=False, slots=True, weakref_slot=True)
class CapUsage:
    """The use of one cap. For a queue's depth, `charged` counts pods."""

    charged: Number = 0
    waiting: Number = 0
    # The part of `charged` that goes if unbound pods land elsewhere, and when it last grew.
    uncertain: Number = 0
    uncertain_at: float = float("-inf")


class QueueAccount:
    """The pods that share an address, and the totals that they add to."""

    __slots__ = (
        "_limits",
        "_tariff",
        "cluster",
        "depths",
        "enforced",
        "entries",
        "path",
        "queue_name",
        "ref",
        "tallies",
    )

    def __init__(self, cluster: ClusterState, ref: QueueRef) -> None:
        self.cluster = cluster
        self.ref = ref
        # A set would grow to twice the size as pods come and go.
        self.entries: dict[PodInfo, None] = {}

    def follow(
        self,
        path: QueuePath,
        tallies: tuple[CapUsage, ...],
        depths: tuple[CapUsage, ...],
        enforced: bool,
    ) -> None:
        self.path = path
        self.tallies = tallies
        self.depths = depths
        self.enforced = enforced
        self.queue_name = str(path.queue.id)
        self._tariff = tariff(tuple(cap.resource for cap in path.caps), path.holding)
        self._limits = tuple(cap.limit for cap in path.caps)

    def price(self, requests: Requests, reach: Feasible) -> Charge:
        return price(self._tariff, self._limits, requests, reach)


@dataclass(eq=False, slots=True)
class PodInfo:
    uid: str
    name: str
    account: QueueAccount
    request: PodRequest
    state: Phase
    node: str = ""
    created: str = ""
    # Kept only while it has our gate.
    version: str = ""
    deleted: str | None = None
    gang_name: str | None = None
    gang_size: int = 0
    # A DaemonSet's pod without a GPU: charged, but never held.
    free: bool = False
    seen_at: float = 0.0
    # The number of the last list that showed it.
    epoch: int = 0
    # What it will ask once the lift in flight has steered it.
    steered: PodRequest | None = None
    hesitant_at: float | None = None
    # Set by the ledger: its price, the column that this was added to, and the gang that it is in.
    price: Charge = field(init=False)
    column: str | None = None
    gang: "Gang | None" = None

    @property
    def namespace(self) -> str:
        return self.account.ref.namespace

    @property
    def order(self) -> tuple[str, str, str]:
        return self.created, self.name, self.uid

    @property
    def membership(self) -> tuple[str | None, int]:
        """Its gang's name and size: by our label, or else by its PodGroup."""
        if self.gang_name is None and self.account.path.min_member > 1:
            return self.account.ref.pod_group, self.account.path.min_member
        return self.gang_name, self.gang_size

    @property
    def identity(self) -> tuple[object, ...]:
        """All that the totals depend on, for a pod without our gate."""
        gang = self.gang_name, self.gang_size
        return self.account, self.request, self.state, self.node, self.deleted, self.free, gang

    @property
    def keeps_gate(self) -> bool:
        """It has our gate, and is not about to lose it."""
        return bool(self.version) and self.state is not Phase.LIFTING

    @property
    def capped(self) -> bool:
        return self.price.capped and not self.free and self.account.enforced

    @property
    def stuck(self) -> bool:
        """It can never be released as things stand, so it keeps no place in the line."""
        account = self.account
        if not account.enforced or self.free or (self.price.possible and not account.path.faults):
            return False
        if account.path.fault(accelerators=bool(self.request.gpus), capped=self.price.capped):
            return True
        return not self.price.possible and (self.price.capped or not self.price.rows)

    def count(self, apply: Callable[[Any, Any], Any]) -> None:
        """Add it to its column of the totals, or subtract it. Only the ledger calls this."""
        price, account = self.price, self.account
        if price.capped and not self.free:
            for depth in account.depths:
                depth.charged = apply(depth.charged, 1)
        most = price.most
        if self.column == "waiting":
            for i, tally in enumerate(account.tallies):
                tally.waiting = apply(tally.waiting, most[i])
        elif self.column == "charged":
            for i, tally in enumerate(account.tallies):
                tally.charged = apply(tally.charged, most[i])
                if len(price.rows) > 1:
                    tally.uncertain = apply(tally.uncertain, most[i] - price.least[i])

    def __str__(self) -> str:
        cluster = self.account.cluster.name
        return f"{self.namespace}/{self.name}" + (f" in cluster {cluster}" if cluster else "")


@dataclass(eq=False, slots=True)
class Gang:
    key: tuple[str, str, str]
    # Its live members, and the size that each of them declares.
    members: dict[PodInfo, int] = field(default_factory=dict)
    size: int = 0
    complete: bool = False

    @property
    def name(self) -> str:
        return self.key[2]
