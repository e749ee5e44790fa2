"""Random events in a small cluster. Running totals must equal a recount, and no wake-up is lost."""

from collections import Counter
from random import Random

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy import rules
from tests.webhook.policy.build import GPU
from tests.webhook.policy.live import OTHER_GATE, Live, capped, member, owned
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.model.caps import QueueId
from webhook.policy.quota.podinfo import CHARGED, Phase

NODES = {"n0": "h100", "n1": "h100", "n2": "h100", "n3": "l4"}
TEAMS = {"strict": "strict_fifo", "greedy": "greedy_capacity"}


def node(name, **more):
    labels = {"rack": "a" if name < "n2" else "b"}
    return b.whole(NODES[name], 4, name, labels=labels, capacity={"cpu": 16}, **more)


def queue(name, gpus):
    return capped(gpus, name, scheduling=TEAMS[name], depth=30)


class Events:
    def __init__(self, seed):
        self.random, self.gangs = Random(seed), []
        self.live = Live(*map(node, NODES), *(queue(name, 10) for name in TEAMS))

    def step(self):
        weights = {
            self.gang: 4,
            self.single: 4,
            self.replacement: 3,
            self.end: 9,
            self.node: 2,
            self.daemon: 1,
            self.cap: 1,
            self.time: 2,
            self.scheduler: 2,
            self.gate: 1,
        }
        self.random.choices([*weights], [*weights.values()])[0]()
        self.live.pass_time(0)

    def body(self, ns, priority=0):
        pick = self.random.choice
        more = {"schedulingGates": OTHER_GATE} if self.random.random() < 0.05 else {}
        more |= {"ns": ns, "priority": priority, "requests": {"cpu": pick((1, 1, 6, 14))}}
        return b.gpus(pick((1, 1, 2, 4)), pick((None, None, "H100")), **more)

    def single(self):
        self.live.submit("s", self.body(self.random.choice([*TEAMS, "free"])))

    def gang(self):
        pick, job = self.random.choice, f"j{len(self.gangs)}"
        ns, size, priority = pick([*TEAMS, "free"]), pick((2, 2, 3)), pick((0, 0, 0, 5))
        name, topology = pick((job, job, "again")), pick((None, None, "rack"))
        kinds = [self.body(ns, priority) for _ in range(pick((1, 1, 2)))]
        for _ in range(size + pick((-1, 0, 0, 0, 1))):
            body = member(name, size, pick(kinds), job=job, topology=topology)
            self.live.submit(job, body)
        self.gangs.append((job, body))

    def replacement(self):
        if self.gangs:
            self.live.submit(*self.random.choice(self.gangs[-4:]))

    def end(self):
        live = self.live
        if live.pods:
            name = self.random.choice([*live.pods])
            runs = live.status(name) == "runs"
            self.random.choice([live.succeed, live.fail, live.remove] if runs else [live.remove])(
                name
            )

    def node(self):
        name = self.random.choice([*NODES])
        faults = {"unschedulable": True}, {"ready": "False"}, {"allocatable": {GPU: 3}}
        if name in self.live.nodes and self.random.random() < 0.15:
            self.live.delete(node(name))
        else:
            self.live.put(node(name, **self.random.choice([*faults, {}, {}, {}, {}])))

    def daemon(self):
        daemon = owned(b.pod({"cpu": 3}, ns="system"), "DaemonSet")
        self.live.occupy("d", daemon, self.random.choice([*NODES]))

    def cap(self):
        self.live.put(queue(self.random.choice([*TEAMS]), self.random.choice((4, 10, 16))))

    def time(self):
        self.live.pass_time(self.random.choice((3, 61)))

    def scheduler(self):
        self.live.scheduling = self.random.random() < 0.6

    def gate(self):
        for name, pod in [*self.live.pods.items()]:
            if OTHER_GATE[0] in pod["spec"].get("schedulingGates", ()):
                self.live.lift_other_gates(name)


def check_nodes(live):
    """What is free, what would be on idle nodes, and what would be after preemption."""
    room = live.state.room(live.state.cluster)
    running = [pod for name, pod in live.pods.items() if live.status(name) == "runs"]
    daemons = [pod for pod in running if pod["metadata"]["name"].startswith("d-")]
    urgent = [pod for pod in running if pod["spec"].get("priority")]
    tables = [(room.free, running), (room.idle, daemons)]
    if found := next((p for p in live.state.pods.by_uid.values() if p.request.priority), None):
        tables.append((room.after_preemption(found.request), daemons + urgent))
    for name, body in live.nodes.items():
        bit = 1 << room.nodes.by_name[name].slot
        for resource in GPU, "cpu":
            for amounts, pods in tables:
                here = (pod for pod in pods if pod["spec"]["nodeName"] == name)
                used = sum(rules.effective(pod, resource) for pod in here)
                left = int(body["status"]["allocatable"][resource]) - used
                assert amounts.total(resource, bit) == 1000 * max(0, left), (name, resource)


def check_unbound(live):
    room, pods = live.state.room(live.state.cluster), live.state.pods.by_uid.values()
    kept = [pod for pod in pods if pod.phase is Phase.KEPT]
    pending = [pod for pod in pods if pod not in kept and live.status(pod.name) == "pending"]
    counted = [pod for pod in pending + kept if not pod.stalled]
    assert room.unbound.released == Counter(pod.request for pod in counted)
    assert room.unbound.stalled == Counter(pod.request for pod in pending if pod.stalled)
    members = Counter((pod.request, pod.gang.gang) for pod in counted if pod.gang)
    assert room.unbound.spoken_for == members
    waiting = (Phase.WAITING, Phase.GANG_INCOMPLETE)
    coming = counted + [pod for pod in pods if pod.phase in waiting]
    asked = sum(dict(pod.request.gpus.units())[GPU] for pod in coming)
    assert sum(room.expected._asked.get(GPU, {}).values()) == 1000 * asked


def check_gangs(live):
    state, promised = live.state, Counter()
    for gang in state.gangs:
        own = [pod for pod in state.pods.by_uid.values() if state.gangs.counting(pod.uid) is gang]
        members = [pod for pod in own if pod.phase is not Phase.KEPT]
        assert own or gang.succeeded
        assert gang.kept.keys() == {pod.uid for pod in own if pod not in members}
        assert gang.members == len(members)
        assert gang.bound == sum(bool(pod.node) for pod in members)
        assert gang.out == gang.released == sum(pod.phase in CHARGED for pod in members)
        assert gang.requests == Counter(pod.request for pod in members if not pod.node)
        assert sum(gang.kinds.values()) == len(gang.queued)
        assert {state.pods.by_uid[uid].phase for uid in gang.queued} <= {gang.phase}
        promised.update(dict.fromkeys(gang.queues, gang.promised))
    succeeded = sum(count for gang in state.gangs for count in gang.succeeded.values())
    assert succeeded == sum(name[0] == "j" and live.status(name) == "done" for name in live.pods)
    for queue_id in (QueueId("Namespace", name) for name in TEAMS):
        assert state.gangs.promised(queue_id) == promised[queue_id]


def names(cycles):
    """Without a time, a cycle grants no delays."""
    return [pod.name for pod in cycles.run().lifts]


def play(seed, steps, check):
    events = Events(seed)
    for _ in range(steps):
        events.step()
        check(events.live)
    return events.live


def end_everything(live):
    live.scheduling = False
    if live.pods:
        live.remove(*live.pods)
    live.pass_time(61)


def check_totals(live):
    live.pass_time(2)  # What the webhooks have just admitted counts this long.
    check_nodes(live)
    check_unbound(live)
    check_gangs(live)


@pytest.mark.parametrize("seed", range(3))
def test_the_totals_equal_a_recount_and_end_empty(seed):
    live = play(seed, 80, check_totals)
    end_everything(live)
    check_totals(live)
    room, state = live.state.room(live.state.cluster), live.state
    assert not any((state.pods.by_uid, [*state.gangs], state.pending.classes, room.expected._asked))


def drain(live):
    """With all nodes healthy, let each running pod succeed until none is left."""
    live.scheduling = True
    live.change(*map(node, NODES), *(queue(name, 16) for name in TEAMS))
    for _ in range(len(live.pods)):
        live.pass_time(61)
        live.pass_time(5)
        if not (running := [name for name in live.pods if live.status(name) == "runs"]):
            break
        live.succeed(*running)


def check_nobody_is_forgotten(live):
    while live.cycles.waitlist.next_delay_ends is not None:
        live.pass_time(5)
    assert names(Cycles(live.state)) == []


@pytest.mark.parametrize("seed", range(5))
def test_cycles_that_follow_the_state_leave_nothing_for_a_fresh_one(seed):
    live = play(seed, 80, check_nobody_is_forgotten)
    drain(live)
    left = {name: live.status(name) for name in live.pods}
    assert set(left.values()) <= {"done", "gang_incomplete", "no_node_fits", "gated"}, left
