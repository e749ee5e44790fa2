"""Real replicas against the model's cluster, in simulated time, in an order that a seed decides.

A run has two parts. In the storm, users, administrators and failures act at random, and each lift
and binding is judged. In the calm, one thing changes at a time, and all that then fits must go.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from random import Random

from tests.webhook.release import invariants, model, recount
from tests.webhook.release.invariants import PRIORITIES
from tests.webhook.release.loop import Timeline
from tests.webhook.release.model import (
    A10G,
    GROUP,
    L4,
    NODES,
    PARENT,
    PRODUCT,
    T4,
    TEAMS,
    Pod,
    caps,
)
from tests.webhook.release.network import Network
from tests.webhook.release.replica import LEASE_SECONDS, Replica, repeatable
from webhook.kube.api import ApiError

# How many the tests run. `Simulation(seed).run()` takes any.
SEEDS = 60
STORM_STEPS = 90
CALM_STEPS = 25
# Longer than a lost patch takes to time out and to be sent again, or a refused one to be retried.
PATIENCE_SECONDS = 20
TERMS: list[model.Terms] = [
    *[()] * 5,
    (((PRODUCT, "In", (L4,)),),),
    (((PRODUCT, "In", (L4, T4)),),),
    (((GROUP, "In", ("g1", "g2")),),),
    (((GROUP, "In", ("g1",)),), ((PRODUCT, "NotIn", (A10G,)),)),
]


class World:
    """A cluster, its replicas and the network between them. Nothing happens unless it is told."""

    def __init__(self, seed: int) -> None:
        self.seed, self.random = seed, Random(seed)
        self.timeline, self.cluster = Timeline(), model.Cluster()
        self.network = Network(self.cluster, self.timeline, self.random)
        self.replicas: list[Replica] = []
        self._started: list[Replica] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        with repeatable(self.seed):
            try:
                yield
            finally:
                self._shut_down()
        for replica in self._started:
            replica.check_ended_well()

    def _shut_down(self) -> None:
        for replica in self._started:
            replica.stop()
            replica.loop.wake()
        self.network.closed = True
        self.timeline.run(LEASE_SECONDS)

    @property
    def leader(self) -> Replica | None:
        holder = self.network.server.lease_holder
        return next((each for each in self.replicas if each.api.identity == holder), None)

    def start_replica(self) -> Replica:
        replica = Replica(self.network, f"replica-{len(self._started)}")
        self._started.append(replica)
        self.replicas.append(replica)
        return replica

    def remove_replica(self, replica: Replica, *, kill: bool) -> None:
        self.replicas.remove(replica)
        self.network.connections.remove(replica.api)
        if kill:
            replica.loop.frozen = True
        else:
            replica.stop()

    def stall(self, replica: Replica, kind: str, seconds: float) -> None:
        replica.api.stalled_until[kind] = self.timeline.now + seconds

    def storm_then_calm(self) -> None:
        with self.running():
            self.start_replica()
            self.start_replica()
            self.storm()
            self.calm()


def run(kind, seed: int):
    try:
        return kind(seed).run()
    except AssertionError as error:
        error.add_note(f"Replay it with {kind.__name__}({seed}).run()")
        raise


class Simulation(World):
    nodes = tuple(NODES)

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.numbers = itertools.count()
        self.share_strict = self.random.choice((0, 0.5, 1, 1))
        self.by_kind = self.random.random() < 0.7
        self.cluster.pools = tuple(self.random.sample(NODES, self.random.choice((0, 0, 0, 1, 2))))

    def run(self) -> "Simulation":
        for name in PARENT, *TEAMS:
            self.set_queue(name)
        for node in self.random.sample(self.nodes, self.random.randint(1, 4)):
            self.cluster.write("nodes", node.name, node)
        self.storm_then_calm()
        return self

    def storm(self) -> None:
        self.network.calm = False
        steps = {
            self.create: 11,
            self.deliver: 5,
            self.bind: 10,
            self.end: 8,
            self.touch: 3,
            self.change_queue: 1,
            self.delete_queue: 0.4,
            self.replace_queue: 0.8,
            self.change_node: 2,
            self.remove_type: 0.5,
            self.lag: 5,
            self.break_watch: 1,
            self.replace_leader: 0.7,
            self.replace_leader_mid_lift: 1.2,
            self.reorder_mid_lift: 1,
            self.freeze: 0.7,
            self.cut_off_lease: 0.4,
            self.check_totals: 1.5,
        }
        for step in [self.create] * 3 + self.choose(steps, STORM_STEPS):
            step()
            self.timeline.run(self.random.choice((0.01, 0.03, 0.1, 0.6)) * self.random.random())

    def calm(self) -> None:
        """Every message arrives. Then nothing else hides a missed change."""
        self.network.calm = True
        for name in PARENT, *TEAMS:
            if name not in self.cluster.queues:
                self.set_queue(name)
        while self.network.held:
            self.deliver()
        for replica in self.replicas:
            replica.api.stalled_until = dict.fromkeys(replica.api.stalled_until, 0.0)
            replica.loop.wake()
        self.settle()
        steps = {
            self.end: 8,
            self.withdraw: 3,
            self.create: 5,
            self.remove_other_gate: 1,
            self.change_queue: 3,
            self.delete_queue: 0.3,
            self.replace_queue: 0.7,
            self.add_node: 1.5,
            self.remove_type: 0.7,
        }
        for step in self.choose(steps, CALM_STEPS):
            step()
            self.settle()
        self.check_totals()

    def settle(self) -> None:
        """Bind the pods as they are released, until none that fits is left gated."""
        deadline = self.timeline.now + PATIENCE_SECONDS
        self.timeline.run(pause := 0.04)
        while True:
            while self.bind() or self.clear_stranded():
                deadline = self.timeline.now + PATIENCE_SECONDS
            if not (complaint := self.unrest()):
                return
            assert self.timeline.now < deadline, complaint
            self.timeline.run(pause := min(2 * pause, 1))

    def unrest(self) -> str | None:
        if fitting := invariants.first_that_fits(self.cluster):
            return f"it fits, and stays gated: {fitting}"
        return recount.unrest(self.leader, self.cluster) if self.leader else "nobody leads"

    def check_totals(self) -> None:
        if (replica := self.random.choice(self.replicas)).serving:
            recount.check_totals(replica)

    def choose(self, weights: dict[Callable, float], count: int) -> list[Callable]:
        return self.random.choices(list(weights), list(weights.values()), k=count)

    def some(self, test: Callable[[Pod], bool]) -> Pod | None:
        return self.random.choice([p for p in self.cluster.pods.values() if test(p)] or [None])

    # What users, the scheduler and administrators do.

    def create(self) -> None:
        random, first = self.random, next(self.numbers)
        size = random.choice((1, 1, 1, 1, 2, 3))
        pod = Pod(first, random.choice(TEAMS), random.choice((1, 1, 1, 2, 3)), random.choice(TERMS))
        pods = [pod]
        if size > 1:
            # Members come in batches, so gangs can be short, interleaved or have more than enough.
            gpus = random.choice((1, 1, 2))
            member = replace(pod, gpus=gpus, gang=(f"gang-{size}x{gpus}", size))
            pods = [member, replace(member, number=next(self.numbers))]
        pods = [replace(each, other_gate=random.random() < 0.1) for each in pods]
        for each in pods:
            replica = random.choice(self.replicas)
            if random.random() < 0.3 and replica.serving:
                replica.validate(each)
            if random.random() < 0.95:  # Otherwise a later webhook refused it.
                self.cluster.update(each)

    def bind(self) -> bool:
        cluster = self.cluster
        pod = self.some(lambda p: not p.gated and not p.node and cluster.nodes_for(p))
        if pod:
            # The scheduler favours what is capped.
            node = min(
                cluster.nodes_for(pod), key=lambda n: self.random.random() - len(caps(pod, n))
            )
            if node.name not in cluster.nodes:
                cluster.write("nodes", node.name, node)
            cluster.bind(pod, node)
        return pod is not None

    def clear_stranded(self) -> bool:
        """Delete a pod whose node, or all of whose nodes, went after it was released."""
        cluster = self.cluster
        pod = self.some(lambda p: not p.gated and p.node not in cluster.nodes.values())
        if pod:
            cluster.write("pods", pod.number, None)
        return pod is not None

    def end(self) -> None:
        self.delete(self.some(lambda p: not p.gated or self.random.random() < 0.1))

    def withdraw(self) -> None:
        self.delete(self.some(lambda p: p.gated))

    def delete(self, pod: Pod | None) -> None:
        if pod and self.random.random() < 0.2:
            self.cluster.update(pod, deleting=True)
        elif pod:
            self.cluster.write("pods", pod.number, None)

    def touch(self) -> None:
        """Any write to a gated pod makes a lift in flight a conflict."""
        if pod := self.some(lambda p: p.gated):
            self.cluster.update(pod, other_gate=False)

    def remove_other_gate(self) -> None:
        if pod := self.some(lambda p: p.other_gate):
            self.cluster.update(pod, other_gate=False)

    def set_queue(self, name: str) -> None:
        pick, strict = self.random.choice, self.random.random() < self.share_strict
        queue = model.Queue(name, pick((2, 3, 4, 6, 8, inf)), strict=strict)
        queue = replace(queue, priority=pick(("min", "medium", "medium", "max")))
        if self.by_kind:
            queue = replace(queue, l4=pick((0, 1, 2, 3, inf)))
            queue = replace(queue, g1=inf if name == PARENT else pick((1, 2, inf)))
        if old := self.cluster.queues.get(name):  # One setting alone, so that each must be noticed.
            setting = pick(("gpus", "gpus", "l4", "g1", "strict", "priority", None))
            queue = replace(old, **{setting: getattr(queue, setting)}) if setting else queue
        self.cluster.write("namespaces", name, queue)

    def change_queue(self) -> None:
        self.set_queue(self.random.choice((PARENT, *TEAMS)))

    def delete_queue(self) -> model.Queue | None:
        """It stays away until `change_queue` picks it."""
        queue = self.cluster.queues.get(self.random.choice((PARENT, *TEAMS)))
        # A replica that starts later learns of a deleted queue from what a leader has stored.
        if queue and "gpugate-queues" in self.cluster.config_maps:
            self.cluster.write("namespaces", queue.name, None)
            return queue
        return None

    def replace_queue(self) -> None:
        """As `kubectl replace --force` does, while a pod ends."""
        if queue := self.delete_queue():
            self.end()
            self.timeline.run(self.random.choice((0.05, 0.4, 2.5)))
            self.cluster.write("namespaces", queue.name, queue)

    def change_node(self) -> None:
        node, nodes = self.random.choice(self.nodes), self.cluster.nodes
        if node.name not in nodes:
            self.cluster.write("nodes", node.name, node)
        elif len(nodes) > 1:
            self.cluster.write("nodes", node.name, None)

    def remove_type(self) -> None:
        """All nodes of one type go, unless no other would be left."""
        nodes, product = self.cluster.nodes, self.random.choice((T4, L4, A10G))
        going = [node for node in nodes.values() if node.product == product]
        for node in going if len(going) < len(nodes) else ():
            self.cluster.write("nodes", node.name, None)

    def add_node(self) -> None:
        if absent := [node for node in self.nodes if node.name not in self.cluster.nodes]:
            node = self.random.choice(absent)
            self.cluster.write("nodes", node.name, node)

    # What goes wrong with the network and the replicas.

    def deliver(self) -> None:
        if self.network.held:
            self.network.deliver(self.random.choice(self.network.held))

    def lag(self) -> None:
        kind = self.random.choice(("pods", "pods", "pods", "nodes", "namespaces"))
        self.stall(self.random.choice(self.replicas), kind, self.random.choice((0.3, 1, 4)))

    def break_watch(self) -> None:
        """After 410 Gone the replica lists again. After a reset it resumes."""
        replica = self.random.choice(self.replicas)
        kind = self.random.choice(("pods", "pods", "nodes", "namespaces"))
        if stream := replica.api.watches.get(kind):
            error = ApiError(self.random.choice((410, 410, 0)), "the watch broke")
            replica.loop.call_soon(stream.receive, error)

    def replace_leader(self) -> None:
        """The Lease goes to a new process, or to one that has followed."""
        if (leader := self.leader) and not leader.loop.frozen:
            self.remove_replica(leader, kill=self.random.random() < 0.3)
            self.start_replica()

    def replace_leader_mid_lift(self) -> None:
        """The next leader finds the line in another order, and the last one's lifts in flight."""
        if (leader := self.leader) and not leader.loop.frozen:
            self.hang_lifts()
            self.remove_replica(leader, kill=False)
            self.start_replica()
            self.reorder()

    def reorder_mid_lift(self) -> None:
        self.hang_lifts()
        self.reorder()
        self.create()

    def hang_lifts(self) -> None:
        """Room is freed, and the lifts that follow do not arrive yet."""
        self.network.holding = True
        for _ in range(3):
            self.end()
        self.timeline.run(0.15)
        self.network.holding = False

    def reorder(self) -> None:
        for team, priority in zip(self.random.sample(TEAMS, 3), PRIORITIES, strict=True):
            if queue := self.cluster.queues.get(team):
                self.cluster.write("namespaces", team, replace(queue, priority=priority))
        self.timeline.run(0.6)

    def freeze(self) -> None:
        """For less than its Lease lasts, or for long enough that another has begun to lift."""
        if (leader := self.leader) and not leader.loop.frozen:
            leader.loop.frozen = True
            seconds = self.random.choice((0.3, 0.8, 1.5, 2)) * LEASE_SECONDS
            self.timeline.after(seconds, lambda: leader in self.replicas and leader.loop.wake())

    def cut_off_lease(self) -> None:
        """Nobody reaches the Lease for a while, so the leader may be elected a second time."""
        seconds = self.random.uniform(0.7, 1) * LEASE_SECONDS
        for replica in self.replicas:
            self.stall(replica, "leases", seconds + (replica is not self.leader))
