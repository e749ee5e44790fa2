"""One seeded order of events around the real Ledger and Round.

The steps follow the releaser: a new leader fences every gated pod, lists afresh, then plans rounds.
A lift is a message that can arrive at any later time, twice, or after its sender is gone.
"""

import itertools
from dataclasses import dataclass, replace
from math import inf
from random import Random

from tests.webhook.release import model
from tests.webhook.release.model import A10G, GROUP, L4, PARENT, PRODUCT, T4, TEAMS, Pod, caps
from tests.webhook.release.replica import Replica, steering
from webhook.policy.cycle.cycle import Cycle
from webhook.policy.quota.podinfo import Phase

STEPS = 70
NODES = [model.Node(f"{p}-{g}".lower(), p, g) for p in (T4, L4, A10G) for g in ("g1", "g2")]
TERMS: list[model.Terms] = [
    *[()] * 5,
    (((PRODUCT, "In", (L4,)),),),
    (((PRODUCT, "In", (L4, T4)),),),
    (((GROUP, "In", ("g1", "g2")),),),
    (((GROUP, "In", ("g1",)),), ((PRODUCT, "NotIn", (A10G,)),)),
]


@dataclass(frozen=True)
class Lift:
    number: int
    version: int
    terms: model.Terms
    judged_from: int


class Simulation:
    def __init__(self, seed: int) -> None:
        self.random = random = Random(seed)
        self.server = server = model.Server()
        self.now, self.lifted = 0.0, 0
        self.numbers = itertools.count()
        self.strict = random.random() < 0.6
        self.by_kind = random.random() < 0.7
        for name in PARENT, *TEAMS:
            self.set_queue(name)
        for node in random.sample(NODES, random.randint(1, 4)):
            server.write("nodes", node.name, node)
        self.replicas = [Replica(server).start(self.now)]
        self.leader = self.replicas[0]
        # The pods that the leader has yet to fence. None once it has listed afresh.
        self.unfenced: list[int] | None = None
        # An earlier leader that was frozen just after it last looked at its Lease.
        self.frozen: Replica | None = None
        self.in_flight: list[Lift] = []

    def run(self) -> None:
        steps = {
            self.create: 9,
            self.plan: 16,
            self.deliver: 14,
            self.watch: 12,
            self.bind: 8,
            self.end: 4,
            self.touch: 3,
            self.refuse: 1,
            self.wait: 3,
            self.change_queue: 1,
            self.change_node: 2,
            self.elect: 1.5,
            self.wake: 1.5,
            self.relist: 0.5,
        }
        chosen = self.random.choices(list(steps), list(steps.values()), k=STEPS)
        chosen.insert(self.random.randrange(STEPS // 2, STEPS), self.recount)
        for step in [self.create] * 3 + chosen:
            step()
        self.settle()
        self.nothing_that_fits_waits()

    # What users, the scheduler and administrators do.

    def create(self) -> None:
        random, first = self.random, next(self.numbers)
        size = random.choice((1, 1, 1, 1, 2, 3))
        pod = Pod(first, random.choice(TEAMS), random.choice((1, 1, 1, 2, 3)), random.choice(TERMS))
        pods = [replace(pod, other_gate=random.random() < 0.1)]
        if size > 1:
            # Members come in batches, so gangs can be short, interleaved or have more than enough.
            member = replace(pod, gpus=1, gang=(f"gang-{size}", size))
            pods = [member, replace(member, number=next(self.numbers))]
        for each in pods:
            if random.random() < 0.3:
                random.choice(self.replicas).admit(each, self.now)
            if random.random() < 0.95:  # Otherwise a later webhook refused it.
                self.server.update(each)

    def bind(self) -> None:
        if pod := self.some(lambda p: not p.gated and not p.node):
            nodes = [node for node in self.server.nodes.values() if pod.accepts(node)]
            # The scheduler favours what is capped.
            nodes.sort(key=lambda node: self.random.random() - len(caps(pod, node)))
            if nodes:
                self.server.bind(pod, nodes[0])

    def end(self) -> None:
        if pod := self.some(lambda p: not p.gated or self.random.random() < 0.2):
            if self.random.random() < 0.2:
                self.server.update(pod, deleting=True)
            else:
                self.server.write("pods", pod.number, None)

    def touch(self) -> None:
        """Any write to a gated pod makes a lift in flight a conflict."""
        if pod := self.some(lambda p: p.gated):
            self.server.update(pod, other_gate=False)

    def set_queue(self, name: str) -> None:
        pick = self.random.choice
        queue = model.Queue(name, pick((2, 3, 4, 6, 8, inf)), strict=self.strict)
        queue = replace(queue, priority=pick(("min", "medium", "medium", "max")))
        if self.by_kind:
            queue = replace(queue, l4=pick((0, 1, 2, 3, inf)))
            queue = replace(queue, g1=inf if name == PARENT else pick((1, 2, inf)))
        self.server.write("queues", name, queue)

    def change_queue(self) -> None:
        self.set_queue(self.random.choice((PARENT, *TEAMS)))

    def change_node(self) -> None:
        node, nodes = self.random.choice(NODES), self.server.nodes
        if node.name not in nodes:
            self.server.write("nodes", node.name, node)
        elif len(nodes) > 1:
            self.server.write("nodes", node.name, None)

    def some(self, test) -> Pod | None:
        return self.random.choice([p for p in self.server.pods.values() if test(p)] or [None])

    # What replicas and the network do.

    def wait(self) -> None:
        self.now += self.random.choice((0.5, 2, 6))
        for replica in self.replicas:
            replica.ledger.expire(self.now)

    def watch(self) -> None:
        for replica in self.replicas:
            kind = self.random.choice(("pods", "pods", "pods", "nodes", "queues"))
            replica.read(kind, self.now, self.random.choice((1, 3, 100)))

    def relist(self) -> None:
        self.random.choice(self.replicas).relist(self.now)

    def elect(self) -> None:
        """The Lease goes to a new process, to one that has followed, or to the leader again."""
        old = self.leader
        if self.random.random() < 0.4:
            self.replicas = [*self.replicas[-1:], Replica(self.server).start(self.now)]
        self.leader = self.random.choice(self.replicas)
        if old is not self.leader and old in self.replicas and self.unfenced is None:
            self.replicas.remove(old)
            self.frozen = old
        self.unfenced = [pod.number for pod in self.server.pods.values() if pod.gated]

    def wake(self) -> None:
        if frozen := self.frozen:
            self.round(frozen)
            self.replicas.append(frozen)
            self.frozen = None

    def plan(self) -> None:
        if self.unfenced:
            for number in self.unfenced[:6]:
                if pod := self.server.pods.get(number):
                    self.server.update(pod)
            del self.unfenced[:6]
        elif self.unfenced is not None:
            self.leader.relist(self.now)
            self.unfenced = None
        else:
            self.check_order(self.round(self.leader))

    def round(self, replica: Replica) -> list[Pod]:
        replica.ledger.refresh(replica.cluster)
        lifts = Cycle(replica.ledger, self.now).run(self.random.choice((None, None, 2))).lifts
        late = min(each.at["queues"] for each in (*self.replicas, self.frozen or replica, replica))
        self.in_flight += [Lift(int(e.uid), int(e.version), steering(e), late) for e in lifts]
        self.lifted += len(lifts)
        return [replica.seen["pods"][int(entry.uid)] for entry in lifts]

    def deliver(self) -> None:
        if self.in_flight:
            lift = self.random.choice(self.in_flight)
            if self.random.random() < 0.8:  # Otherwise the answer is lost, and it is sent again.
                self.in_flight.remove(lift)
            self.server.lift(lift.number, lift.version, lift.terms, lift.judged_from)

    def refuse(self) -> None:
        """A policy refuses the leader's lift, so it is known not to have happened."""
        for lift in self.in_flight:
            entry = self.leader.ledger.entries.get(str(lift.number))
            pod = self.server.pods.get(lift.number)
            ours = entry and entry.state is Phase.LIFTING and self.unfenced is None
            if ours and pod and pod.version == lift.version == int(entry.version):
                self.in_flight.remove(lift)
                self.leader.ledger.cancel_lift(entry)
                return

    def settle(self) -> None:
        """Every node is back, every message arrives and every released pod binds."""
        for node in NODES:
            if node.name not in self.server.nodes:
                self.server.write("nodes", node.name, node)
        while self.unfenced is not None:
            self.plan()
        quiet = 0
        while quiet < 2:
            while self.in_flight:
                self.deliver()
            while self.some(lambda p: not p.gated and not p.node):
                self.bind()
            self.now += 10
            self.leader.ledger.expire(self.now)
            for kind in self.server.logs:
                self.leader.read(kind, self.now)
            self.plan()
            quiet = 0 if self.in_flight else quiet + 1

    # The invariants, beside the caps that the model itself checks at each lift and each binding.

    def recount(self) -> None:
        replica = self.random.choice(self.replicas)
        self.now += 2
        replica.ledger.expire(self.now)
        assert replica.totals() == replica.recounted(self.now).totals(), "the totals have drifted"

    def check_order(self, lifted: list[Pod]) -> None:
        leader = self.leader
        pods, queues, entries = leader.seen["pods"], leader.seen["queues"], leader.ledger.entries
        left = [p for p in pods.values() if entries[str(p.number)].state is Phase.WAITING]
        for pod in lifted:
            limits = [getattr(queues[name], field) for name, field in caps(pod, None)]
            if min(limits) == inf:
                continue
            if pod.gang:
                out = [p for p in _gang(pods, pod) if p not in left and not p.other_gate]
                assert len(out) >= pod.gang[1], f"a gang was split: {pod}"
            elif self.strict:
                for older in left:
                    if older.number < pod.number and older.team == pod.team and not older.gang:
                        assert not self._short_of_gpus(older), f"out of order: {pod} passed {older}"

    def _short_of_gpus(self, pod: Pod) -> bool:
        """Whether it could fit its caps, as the leader knows them, but max-gpus has no room."""
        seen = self.leader.seen

        def limit(cap: tuple[str, str]) -> float:
            return getattr(seen["queues"][cap[0]], cap[1])

        nodes = filter(pod.accepts, seen["nodes"].values())
        possible = any(all(pod.gpus <= limit(cap) for cap in caps(pod, node)) for node in nodes)
        return possible and any(self.server.used(c) + pod.gpus > limit(c) for c in caps(pod, None))

    def nothing_that_fits_waits(self) -> None:
        server = self.server
        waiting = [pod for pod in server.pods.values() if pod.in_line]

        def rank(pod: Pod) -> tuple[int, int]:
            return ("max", "medium", "min").index(server.queues[pod.team].priority), pod.number

        def fits(pod: Pod, used) -> bool:
            return any(
                all(used(cap) + pod.gpus <= server.limit(cap) for cap in caps(pod, node))
                for node in filter(pod.accepts, NODES)
            )

        in_line = []
        for pod in sorted(waiting, key=rank):
            members = [p for p in _gang(server.pods, pod) if not p.other_gate] if pod.gang else []
            if fits(pod, lambda _: 0) and len(members) >= (pod.gang[1] if pod.gang else 0):
                in_line.append(pod)
        if self.strict:  # A partly released gang goes before everyone.
            in_line = [] if any(pod.gang for pod in in_line) else in_line[:1]
        for pod in in_line:
            assert pod.gang or not fits(pod, server.used), f"it fits, and stays gated: {pod}"

        for book in self.leader.ledger.accounts.values():
            for cap, tally in zip(book.path.caps, book.tallies, strict=True):
                field = {"max-gpus": "gpus", "max-accelerators": "l4"}.get(cap.source, "g1")
                assert cap.natural(tally.charged) == server.used((cap.queue.name, field))


def _gang(pods: dict[int, Pod], member: Pod) -> list[Pod]:
    return [
        p
        for p in pods.values()
        if (p.team, p.gang) == (member.team, member.gang) and not p.deleting
    ]
