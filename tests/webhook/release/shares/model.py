"""Queues with shares and pods that can be evicted, and the arithmetic of docs/shares.md.

Nothing here, in `apiserver`, `evictions` or `rest` imports the product: they are what judges it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import inf

from tests.webhook.release import model
from tests.webhook.release.loop import Timeline
from tests.webhook.release.model import PARENT, Node

FAIR, STRICT, GREEDY = "fair_share", "strict_fifo", "greedy_capacity"
GUARDED = "guarded"
# Ends the name under which a parent's own pods count as its child.
OWN = "/own"


@dataclass(frozen=True)
class Queue(model.Queue):
    parent: str = PARENT
    order: str = ""
    deserved: int = 0
    guaranteed: int = 0
    weight: int = 1
    evicts: bool = False
    min_runtime: int = 0
    # `max-gpus: all`, in place of `gpus`.
    all_gpus: bool = False

    @property
    def annotations(self) -> dict[str, str]:
        return {
            "parent": "" if self.name == PARENT else self.parent,
            "scheduling": self.order,
            "deserved": f"gpus={self.deserved}" if self.deserved else "",
            "guaranteed": f"gpus={self.guaranteed}" if self.guaranteed else "",
            "weight": str(self.weight),
            "reclaim": "evict" if self.evicts else "",
            "min-runtime": f"{self.min_runtime}s",
        } | ({"max-gpus": "all"} if self.all_gpus else {})


def timestamp(seconds: float) -> str:
    return f"{datetime(2030, 1, 1) + timedelta(seconds=int(seconds)):%Y-%m-%dT%H:%M:%SZ}"


@dataclass(frozen=True)
class Pod(model.Pod):
    # The number of its workload. A bare pod has none.
    job: int | None = None
    # A StatefulSet's replacement has the name of the pod with this number.
    named_after: int | None = None
    # The annotation, if it has one.
    marked: bool | None = None
    priority: int = 0
    # The terms that it was created with, before any steering.
    asked: model.Terms = ()
    # Its namespace's PodDisruptionBudget selects it.
    guarded: bool = False
    grace: float = 0
    started: float = 0
    victims: tuple[int, ...] | None = None

    @property
    def name(self) -> int:
        return self.number if self.named_after is None else self.named_after

    @property
    def preemptible(self) -> bool:
        return self.job is not None if self.marked is None else self.marked

    def amend(self, manifest: dict) -> dict:
        metadata = manifest["metadata"]
        metadata |= {"name": f"pod-{self.name:04}", "creationTimestamp": timestamp(self.number)}
        if self.job is not None:
            owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "controller": True}
            metadata["ownerReferences"] = [owner | dict.fromkeys(("name", "uid"), f"s{self.job}")]
        if self.marked is not None:
            metadata["annotations"]["gpugate.io/preemptible"] = str(self.marked).lower()
        if self.victims is not None:
            metadata["annotations"]["gpugate.io/victims"] = " ".join(map(str, self.victims))
        if self.guarded:
            metadata["labels"][GUARDED] = "yes"
        manifest["spec"]["priority"] = self.priority
        return manifest | ({"status": {"startTime": timestamp(self.started)}} if self.node else {})


def gpus(pods: Iterable[Pod]) -> int:
    return sum(pod.gpus for pod in pods)


def units(pods: Iterable[Pod]) -> list[list[Pod]]:
    """Each single pod, and each gang's members, oldest first."""
    found = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: pod.number):
        found[pod.gang or pod.number].append(pod)
    return list(found.values())


def have_nodes(unit: Sequence[Pod], free: dict[Node, int]) -> bool:
    if not unit:
        return True
    pod = unit[0]
    fitting = (node for node, left in free.items() if left >= pod.gpus and pod.accepts(node))
    return any(have_nodes(unit[1:], free | {node: free[node] - pod.gpus}) for node in fitting)


class Tree:
    """One version of the queues and nodes. Each question names the pods that count as running."""

    def __init__(self, queues: dict[str, Queue], nodes: Iterable[Node]) -> None:
        self.queues, self.nodes = dict(queues), list(nodes)
        self.children: dict[str, list[str]] = {name: [] for name in queues}
        for queue in queues.values():
            if queue.name != PARENT:
                self.children[queue.parent].append(queue.name)
        self._lines = {name: self._down_to(name) for name in queues}

    def _down_to(self, name: str) -> list[str]:
        return [name] if name == PARENT else [*self._down_to(self.queues[name].parent), name]

    def line(self, pod: Pod) -> list[str]:
        """From the top down to its queue."""
        return self._lines[pod.team] + [pod.team + OWN] * bool(self.children[pod.team])

    def use(self, name: str, running: Iterable[Pod]) -> int:
        return gpus(pod for pod in running if name in self.line(pod))

    def limit(self, name: str) -> float:
        if (queue := self.queues.get(name)) is None:
            return inf
        return sum(node.gpus for node in self.nodes) if queue.all_gpus else queue.gpus

    def free(self, running: Sequence[Pod]) -> dict[Node, int]:
        return {n: n.gpus - gpus(pod for pod in running if pod.node == n) for n in self.nodes}

    def deserved(self, name: str) -> int:
        queue = self.queues.get(name)
        return max(queue.deserved, queue.guaranteed) if queue else 0

    def spoken_for(self, name: str, running: Sequence[Pod]) -> int:
        """What a queue uses, plus the guarantees in it that lie idle."""
        own = gpus(pod for pod in running if pod.team == name)
        below = sum(self.spoken_for(child, running) for child in self.children[name])
        return max(own + below, 0 if name == PARENT else self.queues[name].guaranteed)

    def over_cap(self, unit: Sequence[Pod], running: Sequence[Pod]) -> list[str]:
        line = self.line(unit[0])
        return [name for name in line if self.use(name, running) + gpus(unit) > self.limit(name)]

    def over_guarantees(self, unit: Sequence[Pod], running: Sequence[Pod]) -> list[str]:
        """The caps in which it would take room that is guaranteed to others."""
        return [
            name
            for name in self._lines[unit[0].team]
            if self.spoken_for(name, [*running, *unit])
            > max(self.limit(name), self.spoken_for(name, running))
        ]

    def over_own_share(self, unit: Sequence[Pod], running: Sequence[Pod]) -> list[str]:
        """Where pods that cannot be evicted would borrow, at or below a parent that evicts."""
        if unit[0].preemptible:
            return []
        fixed, line = [pod for pod in (*running, *unit) if not pod.preemptible], self.line(unit[0])
        return [
            name
            for level, name in enumerate(line[1:], 1)
            if any(self.queues[above].evicts for above in line[:level])
            and any(map(self.deserved, self.children[line[level - 1]]))
            and self.use(name, fixed) > self.deserved(name)
        ]

    def full(self, unit: Sequence[Pod], running: Sequence[Pod]) -> set[str]:
        """The queues whose caps have no room for it."""
        return {*self.over_cap(unit, running), *self.over_guarantees(unit, running)}

    def fits(self, unit: Sequence[Pod], running: Sequence[Pod]) -> bool:
        held = self.full(unit, running) or self.over_own_share(unit, running)
        return not held and have_nodes(unit, self.free(running))

    def parting(self, claimant: Pod, victim: Pod) -> tuple[str, str, list[str]]:
        """Their lowest common parent, the claimant's child of it, and the victim's line below."""
        mine, theirs = self.line(claimant), self.line(victim)
        level = next(n for n, name in enumerate(mine) if name != theirs[n])
        return mine[level - 1], mine[level], theirs[level:]

    def may_take(self, unit: Sequence[Pod], victim: Pod, running: Sequence[Pod]) -> bool:
        """Whether their parent evicts, and the claimant stays within what it deserves of that."""
        if unit[0].team == victim.team:
            return False
        parent, mine, _ = self.parting(unit[0], victim)
        within = self.use(mine, running) + gpus(unit) <= self.deserved(mine)
        return self.queues[parent].evicts and within


def tree_of(objects: model.Objects) -> Tree:
    return Tree(objects.queues, objects.nodes.values())


class Cluster(model.Cluster):
    def __init__(self, timeline: Timeline) -> None:
        super().__init__()
        self._timeline = timeline
        # When each claimant's record first named each victim.
        self.recorded: dict[tuple[int, int], float] = {}
        self.released_at: dict[int, float] = {}
        # For each team with a PodDisruptionBudget, its `minAvailable`.
        self.budgets: dict[str, int] = {}
        # Each version of the queues, and the revision at which it began.
        self._versions: list[tuple[int, dict[str, Queue]]] = []

    def write(self, kind: str, key, obj) -> None:
        super().write(kind, key, obj)
        if kind == "namespaces":
            self._versions.append((self.revision, dict(self.queues)))

    @property
    def running(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if not pod.gated]

    def disruptions_allowed(self, team: str) -> float:
        if team not in self.budgets:
            return inf
        guarded = (pod for pod in self.pods.values() if pod.team == team and pod.guarded)
        return max(0, sum(bool(p.node) and not p.deleting for p in guarded) - self.budgets[team])

    def lift(self, pod: Pod, terms: model.Terms, judged_from: int) -> None:
        self.released_at[pod.number] = self._timeline.now
        super().lift(pod, terms, judged_from)

    def bind(self, pod: Pod, node: Node) -> None:
        self.update(pod, node=node, started=self._timeline.now)

    def record(self, claimant: Pod, victims: tuple[int, ...]) -> None:
        self.update(claimant, victims=victims)
        for victim in victims:
            self.recorded.setdefault((claimant.number, victim), self._timeline.now)

    def _check(self, pod: Pod, grown: list[model.Cap]) -> None:
        """Settings bind once they are seen, so some version since then must allow the pod."""
        start = self.released[pod.number]
        first = max(n for n, (revision, _) in enumerate(self._versions) if revision <= start)
        nodes = {change.object for change in self.logs["nodes"]}
        trees = [Tree(queues, nodes) for _, queues in self._versions[first:]]
        others = [each for each in self.running if each.number != pod.number]
        for complaint, over in (
            ("cap exceeded", Tree.over_cap),
            ("a guarantee was lent", Tree.over_guarantees),
            ("it borrows, and cannot be evicted", Tree.over_own_share),
        ):
            found = [over(tree, [pod], others) for tree in trees]
            assert not all(found), f"{complaint}: in {found[-1]} by {pod}"
