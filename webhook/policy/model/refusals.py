"""Why a pod is refused or waits, as facts. `messages` turns them into words."""

from typing import ClassVar, Literal

from webhook.policy.model.caps import Cap, Fault, QueueId
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Taint
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import Amounts, GpuRequest
from webhook.policy.model.value import Value


class Refusal(Value, frozen=True):
    code: ClassVar[str]
    infeasible: ClassVar[bool] = False


class InvalidRequest(Refusal, frozen=True):
    code = "invalid_request"
    problem: str


class SharingDisabled(Refusal, frozen=True):
    code = "sharing_disabled"
    gpus: GpuRequest


class QueueNotFound(Refusal, frozen=True):
    code = "queue_not_found"
    name: str
    # The label or annotation that names it, and the only kind of queue that it can name.
    key: str
    system: str | None


class QueueDeleted(Refusal, frozen=True):
    code = "queue_not_found"
    queue: QueueId


class QueueClosed(Refusal, frozen=True):
    code = "queue_closed"
    queue: QueueId
    state: str


class QueueForbidden(Refusal, frozen=True):
    code = "queue_forbidden"
    queue: QueueId
    namespace: str


class QueueMisconfigured(Refusal, frozen=True):
    code = "queue_misconfigured"
    fault: Fault


class GpuTypeUnspecified(Refusal, frozen=True):
    code = "gpu_type_unspecified"
    infeasible = True
    resource: str
    queue: QueueId


Cause = Literal[
    "claim",
    "resource",
    "type",
    "mode",
    "cuda",
    "share",
    "count",
    "groups",
    "selector",
    "taint",
    "size",
]


class NoNodeFits(Refusal, frozen=True):
    """`cause` is the first condition that no node meets along with those before it."""

    code = "no_node_fits"
    infeasible = True
    cause: Cause
    gpus: GpuRequest
    # The flavors that met the conditions before it, with their numbers of nodes.
    flavors: tuple[tuple[Flavor, int], ...]
    taint: Taint | None = None
    # For `size`: the resource, and the thousandths asked and the most on offer.
    shortfall: tuple[str, int, int] | None = None
    # For `groups`, those allowed (None: only nodes without one). For `selector`, what it lists.
    names: tuple[str, ...] | None = None
    multi_replica: str = "single-gpu-nodes"
    default_type: bool = False


class Shortfall(Value, frozen=True):
    """The nodes have fewer places for pods of this size than a gang needs."""

    demand: Amounts
    needed: int
    places: int


class GangExceedsNodes(Refusal, frozen=True):
    """All nodes together, or all with any one value of `topology`, could never hold the gang."""

    code = "no_node_fits"
    infeasible = True
    gang: str
    # None if there are places for each size of member, but not for all of them together.
    shortfall: Shortfall | None
    topology: str = ""


class ExceedsCap(Refusal, frozen=True):
    code = "exceeds_cap"
    infeasible = True
    cap: Cap
    needed: Number
    gang: str | None = None
    # The pod asked for a share, and can get only a whole GPU.
    rounded_up: bool = False


class Bypass(Refusal, frozen=True):
    code = "bypass"
    how: Literal[
        "node_name",
        "no_gate",
        "not_mutated",
        "label",
        "daemon",
        "groups",
        "record",
        "demand",
        "queue",
        "resize",
        "devices",
        "preemptible",
        "claim",
    ]
    detail: str = ""
    cap: Cap | None = None
    used: Number = 0
    needed: Number = 0


class QueueDepth(Refusal, frozen=True):
    code = "queue_depth"
    queue: QueueId
    depth: int
    # The size of the gang whose first member this is. The rest need a place too.
    gang_size: int = 0


# What puts one pod ahead of another in a line.
Rule = Literal["begun", "deserved", "priority", "borrowed", "served", "pod_priority", "age"]


class QueueFull(Refusal, frozen=True):
    code = "queue_full"
    cap: Cap
    used: Number
    waiting: Number
    needed: Number
    waits: bool = False
    # A controller made the pod, and will try again ever more slowly.
    controlled: bool = False
    # The pod at the head of the line, where this one would fit but may not pass it.
    behind: str | None = None
    gang: str | None = None
    # The nodes do not say their type yet, so the pod might add to this type's cap.
    untyped: bool = False
    # The rule by which `behind` is ahead.
    rule: Rule = "age"
    # For a cap of `all`, its limit now.
    limit: Number | None = None
    # The room in the cap that only the guarantees of other queues keep from the pod.
    guaranteed: Number = 0
    # Its queue may take the room back from borrowers; and how many are being evicted for it.
    reclaims: bool = False
    victims: int = 0


class GangIncomplete(Refusal, frozen=True):
    code = "gang_incomplete"
    gang: str
    present: int
    size: int
    # Further members that exist but cannot go yet, such as those that another gate holds.
    held: int = 0


class PodGroupMissing(Refusal, frozen=True):
    code = "gang_incomplete"
    # None if KAI has yet to make one for the pod.
    name: str | None


class ClaimMissing(Refusal, frozen=True):
    """A pod cannot be charged until its claims exist, and their classes."""

    code = "claim_missing"
    kind: Literal["ResourceClaim", "ResourceClaimTemplate", "DeviceClass", "ResourceSlice"]
    name: str = ""
    deleted: bool = False
    # For a claim that has no name yet: the template that it is to be made from.
    template: str = ""


class NodesAbsent(Refusal, frozen=True):
    """The pod fits only nodes that do not exist, and that nothing is known to add."""

    code = "nodes_full"
    gpus: GpuRequest


class NodesFull(Refusal, frozen=True):
    """The nodes have no room for all of a gang's members now."""

    code = "nodes_full"
    gang: str
    pods: int
    # None if there are places enough, but the members are not sure to get them.
    shortfall: Shortfall | None
    topology: str = ""
    # Pods that have been released, and have no node yet, may take the places.
    contested: bool = False


class VictimsLeaving(Refusal, frozen=True):
    """The pods that were evicted for this one are still on the node that it needs."""

    code = "nodes_full"
    victims: int


class RoomSpokenFor(Refusal, frozen=True):
    """The pod could take room on the nodes that a gang needs."""

    code = "nodes_full"
    # Empty for a single pod that others were evicted for.
    gang: str
    # The strict cap under which that gang is ahead in the line. None if it has been released.
    cap: Cap | None = None
