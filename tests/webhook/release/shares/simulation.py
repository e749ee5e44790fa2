"""The simulation with shares: a tree of queues, borrowers to evict, and leaders that fail."""

from dataclasses import replace
from math import inf

from tests.webhook.release import recount
from tests.webhook.release.model import NODES, PARENT
from tests.webhook.release.shares.model import FAIR, GREEDY, STRICT, Queue, tree_of
from tests.webhook.release.shares.world import World
from tests.webhook.release.simulation import TERMS

# How many the tests run. `SharesSimulation(seed).run()` takes any.
SEEDS = 16
STORM_STEPS = 120
CALM_STEPS = 12
MIN_RUNTIME = 3
# The pods of a workload, and the GPUs of each.
SHAPES = [*[(1, 1)] * 5, (1, 2), (1, 2), (1, 3), (2, 1), (2, 1), (3, 1), (2, 2)]
# Each queue's parent.
FLAT = dict.fromkeys(("red", "blue", "green"), PARENT)
DEEP = {"lab": PARENT, "red": "lab", "blue": "lab", "green": PARENT}
DEEPER = DEEP | {"shop": PARENT, "green": "shop", "gold": "shop"}


class SharesSimulation(World):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        pick = self.random.choice
        self.parents = pick((FLAT, FLAT, DEEP, DEEPER))
        self.teams = [name for name in self.parents if name not in self.parents.values()]
        self.order = (FAIR, STRICT, FAIR, GREEDY)[seed % 4]
        self.evicts = seed % 7 != 6
        self.crowded = self.random.random() < 0.5
        nodes = *NODES[:3], replace(NODES[0], name="spare")
        self.nodes = tuple(replace(node, gpus=4) if self.crowded else node for node in nodes)

    def run(self) -> "SharesSimulation":
        for node in self.nodes[:3]:
            self.cluster.write("nodes", node.name, node)
        for name in PARENT, *sorted(self.parents, key=lambda name: self.parents[name] != PARENT):
            self.put_queue(self.draw_queue(name))
        self.change_budget()
        self.storm_then_calm()
        return self

    def storm(self) -> None:
        self.timeline.run(0.5)
        steps = {
            self.create: 2,
            self.borrow_in_fair_weather: 2.5,
            self.claim: 6,
            self.deliver: 10,
            self.bind_all: 10,
            self.end: 2,
            self.withdraw: 1,
            self.touch: 1,
            self.forge: 0.5,
            self.change_queue: 0.5,
            self.change_budget: 0.2,
            self.change_node: 0.2,
            self.lag: 2,
            self.break_watch: 0.7,
            self.replace_leader: 0.5,
            self.replace_leader_mid_eviction: 1,
            self.freeze: 0.4,
            self.cut_off_lease: 0.2,
            self.check_totals: 1,
        }
        for step in [self.borrow_in_fair_weather, *self.choose(steps, STORM_STEPS)]:
            step()
            self.timeline.run(self.random.choice((0.03, 0.1, 0.6, 1.5)) * self.random.random())

    def calm(self) -> None:
        self.network.calm = True
        while self.network.held:
            self.deliver()
        for replica in self.replicas:
            replica.api.stalled_until = dict.fromkeys(replica.api.stalled_until, 0.0)
            replica.loop.wake()
        self.settle(quiet=12)  # Until no request is awaited, and no refusal remembered.
        steps = {
            self.end: 4,
            self.withdraw: 2,
            self.create: 2,
            self.borrow: 2,
            self.claim: 7,
            self.change_queue: 4,
            self.change_budget: 0.3,
            self.change_node: 2 if self.crowded else 0.3,
        }
        for step in self.choose(steps, CALM_STEPS):
            step()
            self.settle_steadily()
            if step == self.change_queue:
                recount.check_totals(self.leader)
        self.settle_steadily(quiet=MIN_RUNTIME + 2)
        self.check_totals()

    # What users, the scheduler and administrators do.

    def create(self, team: str = "", at_most: float = inf) -> int:
        """Gives the GPUs that it asks."""
        pick, chance = self.random.choice, self.random.random
        team = team or pick(self.teams if chance() < 0.8 else [*self.parents])
        size, gpus = pick([(size, gpus) for size, gpus in SHAPES if size * gpus <= max(at_most, 1)])
        terms = pick(TERMS[:7]) if self.crowded else ()
        kinds = [{"marked": False}] + [{"job": None}, {"job": None, "marked": True}] * (size == 1)
        self.submit(
            team,
            gpus,
            size,
            terms=terms,
            asked=terms,
            priority=pick((0, 0, 0, 5)),
            guarded=chance() < 0.3,
            grace=pick((0, 0.3, 1, 4)),
            **pick(kinds) if chance() < 0.15 else {},
        )
        return size * gpus

    def borrow(self) -> None:
        """Most other work ends, and one team takes what it can."""
        team, asked = self.random.choice(self.teams), 0
        for pod in list(self.cluster.pods.values()):
            if pod.gated or (pod.team != team and self.random.random() < 0.8):
                self.finish(pod)
        while asked < tree_of(self.cluster).limit(PARENT):
            asked += self.create(team)

    def borrow_in_fair_weather(self) -> None:
        """Or a storm would seldom see a full cap."""
        self.network.calm = True
        while self.network.held:
            self.deliver()
        self.borrow()
        self.timeline.run(0.3)
        self.bind_all()
        self.network.calm = False

    def claim(self) -> None:
        """The team that has asked for the least of what it deserves asks for more of that."""
        tree, pods = tree_of(self.cluster), self.cluster.pods.values()
        left = {team: tree.deserved(team) - tree.use(team, pods) for team in self.teams}
        team = max(self.random.sample(self.teams, len(self.teams)), key=left.get)
        self.create(team, left[team])

    def forge(self) -> None:
        """A tenant writes a record of victims on its own pod."""
        if pod := self.some(lambda p: p.gated and p.victims is None):
            running = [each.number for each in self.cluster.running if self.random.random() < 0.5]
            self.cluster.record(pod, tuple(running))

    def bind_all(self) -> None:
        while self.bind():
            pass

    def end(self) -> None:
        if pod := self.some(lambda p: not p.gated):
            self.finish(pod)

    def withdraw(self) -> None:
        if pod := self.some(lambda p: p.gated):
            self.finish(pod)

    def draw_queue(self, name: str) -> Queue:
        pick, chance = self.random.choice, self.random.random
        if name == PARENT:
            follows_nodes = self.crowded and chance() < 0.4
            queue = Queue(name, pick((6, 8, 8, 10)), order=self.order, all_gpus=follows_nodes)
            return replace(queue, evicts=self.evicts)
        is_team = name in self.teams
        return Queue(
            name,
            pick((*[inf] * 5, 6) if is_team else (inf, inf, 6)),
            priority=pick(("min", *["medium"] * 6, "max")),
            parent=self.parents[name],
            order=pick(("", "", "", "", FAIR, STRICT, GREEDY)),
            deserved=pick((0, 2, 3, 4, 4) if is_team else (0, 4, 4, 6)),
            guaranteed=pick((*[0] * 6, 1, 2)),
            weight=pick((1, 1, 2, 3)),
            evicts=self.evicts and not is_team and chance() < 0.7,
            min_runtime=pick((0, 0, 0, MIN_RUNTIME)),
        )

    def change_queue(self) -> None:
        """One setting alone, so that each must be noticed."""
        name = self.random.choice((PARENT, *self.parents))
        old, new = self.cluster.queues[name], self.draw_queue(name)
        if differing := [key for key, value in vars(new).items() if value != getattr(old, key)]:
            setting = self.random.choice(differing)
            self.put_queue(replace(old, **{setting: getattr(new, setting)}))

    def change_budget(self) -> None:
        self.cluster.budgets[self.random.choice(self.teams)] = self.random.choice((0, 1, 1, 2))
        self.evictions.changed_at = self.timeline.now

    def change_node(self) -> None:
        """The last node comes, or goes with its workloads."""
        node = self.nodes[-1]
        while pod := self.some(lambda p: p.node == node):
            self.finish(pod)
        self.cluster.write("nodes", node.name, None if node.name in self.cluster.nodes else node)
        self.evictions.changed_at = self.timeline.now

    # What goes wrong with the replicas.

    def replace_leader_mid_eviction(self) -> None:
        """Its evictions are in flight, and the next leader would prefer other victims."""
        self.network.holding_evictions, sent = True, len(self.evictions.log)
        self.claim()
        for _ in range(10):
            self.timeline.run(0.2)
            if len(self.evictions.log) > sent:
                self.replace_leader()
                break
        self.network.holding_evictions = False
