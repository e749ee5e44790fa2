"""Decodes what kube-scheduler and Volcano send. As in Go, the case of a key is ignored."""

from typing import Annotated, Any, NamedTuple, TypeVar

from msgspec import Meta, Raw, Struct

from webhook.extender.placement.facts import Amounts
from webhook.kube.wire import decode
from webhook.policy.model import keys
from webhook.policy.model.cache import caches
from webhook.policy.model.objects import (
    ApiObject,
    Container,
    Metadata,
    Node,
    Pod,
    PodSpec,
    Resources,
)

T = TypeVar("T")
_Amount = Annotated[float, Meta(ge=-1e30, le=1e30)]


class Malformed(Exception):
    """The body is not what the verb takes; the message says how."""


def _decode(data: bytes | Raw, wanted: Any, what: str) -> Any:
    try:
        return decode(data, wanted)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"{what}: {error}") from None


class Fields:
    """One JSON object, whose members are decoded only when they are asked for."""

    def __init__(self, data: bytes | Raw, what: str = "the body") -> None:
        self._what = what
        self._raw = {key.lower(): raw for key, raw in _decode(data, dict[str, Raw], what).items()}

    def get(self, key: str, wanted: type[T]) -> T | None:
        raw = self._raw.get(key.lower())
        if raw is None or (len(raw) == 4 and bytes(raw) == b"null"):
            return None
        if wanted in (Pod, _GroupSpec, _Resource):
            caches.weigh(len(raw))
        found: T = _decode(raw, wanted, key)
        return found

    def need(self, key: str, wanted: type[T]) -> T:
        if (found := self.get(key, wanted)) is None:
            raise Malformed(f"{self._what} has no {key}")
        return found

    def inner(self, key: str) -> "Fields":
        return Fields(self.need(key, Raw), key)


class _NodeList(Struct):
    items: list[Raw] | None = None


class ExtenderArgs(NamedTuple):
    """kube-scheduler's call. `objects` is None if it sent names alone (`nodeCacheCapable`)."""

    pod: Pod
    names: list[str]
    objects: dict[str, tuple[Node, Raw]] | None


def extender_args(body: Fields) -> ExtenderArgs:
    pod, names = body.need("Pod", Pod), body.get("NodeNames", list[str])
    if names is not None:
        return ExtenderArgs(pod, names, None)
    nodes = body.get("Nodes", _NodeList)
    if nodes is None:
        raise Malformed("the body has neither Nodes nor NodeNames")
    pairs = ((_decode(raw, Node, "Nodes"), raw) for raw in nodes.items or ())
    objects = {node.metadata.name: (node, raw) for node, raw in pairs}
    return ExtenderArgs(pod, list(objects), objects)


class _Resource(Struct):
    MilliCPU: _Amount = 0
    Memory: _Amount = 0
    ScalarResources: dict[str, _Amount] | None = None

    def amounts(self) -> Amounts:
        scalars = self.ScalarResources or {}
        every = {"cpu": self.MilliCPU, "memory": self.Memory * 1000, **scalars}
        return {name: round(n) for name, n in every.items() if n > 0 and name != "pods"}


class VolcanoNode(NamedTuple):
    """Volcano's view of a node, which counts what it has placed in this cycle."""

    name: str
    node: Node | None
    allocatable: Amounts
    used: Amounts


def node_info(fields: Fields) -> VolcanoNode:
    node = fields.get("Node", Node)
    name = fields.get("Name", str) or (node.metadata.name if node else "")
    if not name:
        raise Malformed("a node has no Name")
    has, used = (fields.get(key, _Resource) or _Resource() for key in ("Allocatable", "Used"))
    return VolcanoNode(name, node, has.amounts(), used.amounts())


def task_pod(task: Fields) -> Pod:
    if pod := task.get("Pod", Pod):
        return pod
    asked = task.get("Resreq", _Resource)
    if asked is None:
        raise Malformed("task has no Pod")
    written = {name: f"{amount}m" for name, amount in asked.amounts().items()}
    return Pod(_identity(task), _spec_requesting(written))


class _GroupSpec(ApiObject, frozen=True):
    queue: str = ""
    min_resources: dict[str, str | int] | None = None


class Job(NamedTuple):
    metadata: Metadata
    queue: str
    minimum: PodSpec


def job(fields: Fields) -> Job:
    raw = fields.get("PodGroup", Raw)
    spec = (Fields(raw, "PodGroup").get("spec", _GroupSpec) if raw else None) or _GroupSpec()
    # Volcano adds ResourceQuota's spellings of each request, and counts of objects.
    minimum = {
        name: str(amount)
        for name, amount in (spec.min_resources or {}).items()
        if name != "pods" and not name.startswith(("requests.", "limits.", "count/"))
    }
    # Summed over a job, a share's memory and cores no longer say how many cards it takes.
    if any(name.startswith("nvidia.com/") and not keys.vendor_of(name) for name in minimum):
        minimum = {name: n for name, n in minimum.items() if not name.startswith("nvidia.com/")}
    minimum = {name: n for name, n in minimum.items() if not name.startswith("volcano.sh/vgpu-")}
    return Job(_identity(fields), fields.get("Queue", str) or spec.queue, _spec_requesting(minimum))


def _identity(fields: Fields) -> Metadata:
    name, namespace, uid = (fields.get(key, str) or "" for key in ("Name", "Namespace", "UID"))
    return Metadata(name, namespace=namespace, uid=uid)


def _spec_requesting(written: dict[str, str]) -> PodSpec:
    container = Container("main", Resources(written))
    return PodSpec((container,), scheduler_name=keys.VOLCANO_SCHEDULER)
