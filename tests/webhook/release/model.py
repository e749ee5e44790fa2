"""The cluster as it truly is, with a check of the caps at each lift and each binding.

Nothing here, in `invariants` or in `apiserver` imports the product: they are what judges it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf

PRODUCT, GROUP = "nvidia.com/gpu.product", "volcano.sh/nodegroup-name"
T4, L4, A10G = "Tesla-T4", "NVIDIA-L4", "NVIDIA-A10G"
PARENT = "org"
TEAMS = ("red", "blue", "green")

# (key, operator, values); a term is a tuple of them, and a pod needs one of its terms to hold.
Requirement = tuple[str, str, tuple[str, ...]]
Terms = tuple[tuple[Requirement, ...], ...]
# The name of a queue, and the field of it that holds the limit.
Cap = tuple[str, str]


@dataclass(frozen=True)
class Node:
    name: str
    product: str
    group: str
    # By default so many that only the caps matter.
    gpus: int = 256

    @property
    def labels(self) -> dict[str, str]:
        return {PRODUCT: self.product, GROUP: self.group, "kubernetes.io/hostname": self.name}


NODES = [Node(f"{p}-{g}".lower(), p, g) for p in (T4, L4, A10G) for g in ("g1", "g2")]


@dataclass(frozen=True)
class Queue:
    name: str
    gpus: float = inf
    l4: float = inf
    g1: float = inf
    strict: bool = True
    priority: str = "medium"

    @property
    def annotations(self) -> dict[str, str]:
        """Those that a subclass adds or overrides, without `gpugate.io/`."""
        return {}


@dataclass(frozen=True)
class Pod:
    number: int
    team: str
    gpus: int
    terms: Terms = ()
    gang: tuple[str, int] | None = None
    gated: bool = True
    topology: str = ""
    other_gate: bool = False
    deleting: bool = False
    # It has failed, and so leaves the watch without having been deleted.
    failed: bool = False
    node: Node | None = None
    version: int = 0
    # What the last fence wrote on it.
    term: str = field(default="", compare=False)

    def amend(self, manifest: dict) -> dict:
        """A subclass adds its fields."""
        return manifest

    def accepts(self, node: Node) -> bool:
        labels = node.labels | {"metadata.name": node.name}
        return not self.terms or any(
            all((labels.get(key) in values) == (operator == "In") for key, operator, values in term)
            for term in self.terms
        )

    @property
    def in_line(self) -> bool:
        return self.gated and not self.other_gate and not self.deleting


def caps(pod: Pod, node: Node | None) -> list[Cap]:
    """The caps that a released pod adds to, on this node or on none yet."""
    found = [(pod.team, "gpus"), (PARENT, "gpus")]
    if node and node.product == L4:
        found += [(pod.team, "l4"), (PARENT, "l4")]
    if node and node.group == "g1":
        found += [(pod.team, "g1")]
    return found


@dataclass(frozen=True)
class Change:
    revision: int
    key: object
    object: object
    deleted: bool = False


class Objects:
    """What the cluster holds, or what one replica has been told of it."""

    def __init__(self, pools: tuple[Node, ...] = ()) -> None:
        # The nodes that `nodePools` lists. One of them is added when a pod needs it.
        self.pools = pools
        self.pods: dict[int, Pod] = {}
        self.nodes: dict[str, Node] = {}
        self.queues: dict[str, Queue] = {}
        self.config_maps: dict[str, dict] = {}
        self.kinds: dict[str, dict] = {
            "pods": self.pods,
            "nodes": self.nodes,
            "namespaces": self.queues,
            "configmaps": self.config_maps,
        }

    def apply(self, kind: str, change: Change) -> None:
        if change.deleted:
            del self.kinds[kind][change.key]
        else:
            self.kinds[kind][change.key] = change.object

    def used(self, cap: Cap) -> int:
        return sum(p.gpus for p in self.pods.values() if not p.gated and cap in caps(p, p.node))

    def free(self, node: Node) -> int:
        return node.gpus - sum(pod.gpus for pod in self.pods.values() if pod.node == node)

    def limit(self, cap: Cap) -> float:
        return getattr(self.queues.get(cap[0]), cap[1], inf)

    def has_queues(self, pod: Pod) -> bool:
        return pod.team in self.queues and PARENT in self.queues

    def nodes_for(self, pod: Pod) -> list[Node]:
        """The nodes that it accepts, and that exist or can appear."""
        return [node for node in (*self.nodes.values(), *self.pools) if pod.accepts(node)]


class Cluster(Objects):
    """Each kind has its own log, as it has its own watch: a reader can be late on any of them."""

    def __init__(self, pools: tuple[Node, ...] = ()) -> None:
        super().__init__(pools)
        self.revision = 0
        self.logs: dict[str, list[Change]] = {kind: [] for kind in self.kinds}
        self.watchers: dict[str, list[Callable[[], None]]] = {kind: [] for kind in self.kinds}
        # For each released pod, the oldest revision of the queues that a replica then had.
        self.released: dict[int, int] = {}

    def write(self, kind: str, key, obj) -> None:
        """None deletes."""
        self.revision += 1
        change = Change(self.revision, key, obj or self.kinds[kind][key], deleted=obj is None)
        self.apply(kind, change)
        self.logs[kind].append(change)
        for notify in self.watchers[kind]:
            notify()

    def update(self, pod: Pod, **changes) -> None:
        self.write("pods", pod.number, replace(pod, version=self.revision + 1, **changes))

    def lift(self, pod: Pod, terms: Terms, judged_from: int) -> None:
        assert pod.in_line, f"lifted out of turn: {pod}"
        if terms and pod.terms:
            kept = [new[: len(old)] for old, new in zip(pod.terms, terms, strict=True)]
            assert tuple(kept) == pod.terms, "Kubernetes allows only appending to a term"
        self.released[pod.number] = judged_from
        self.update(pod, gated=False, terms=terms or pod.terms)
        self._check(pod, caps(pod, None))

    def bind(self, pod: Pod, node: Node) -> None:
        self.update(pod, node=node)
        self._check(pod, caps(pod, node)[2:])

    def _check(self, pod: Pod, grown: list[Cap]) -> None:
        """A cap binds once it is seen, so the most lenient limit since then is the one to keep.

        A queue that is deleted keeps its last limit.
        """
        start = self.released[pod.number]
        for cap in grown:
            log = [change for change in self.logs["namespaces"] if change.key == cap[0]]
            first = max(i for i, change in enumerate(log) if change.revision <= start)
            limit = max(getattr(change.object, cap[1]) for change in log[first:])
            assert self.used(cap) <= limit, f"cap exceeded: {cap} is {self.used(cap)} of {limit}"
