"""The ledger's snapshots and events, and the phases that a pod goes through."""

import copy

from tests.webhook.policy import build as b
from tests.webhook.policy.rig import Cluster
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.quota.ledger import Charged, Ended
from webhook.policy.quota.podinfo import Phase

GATES = [{"name": b.GATE}]


def named(name, count=1, on=None, phase="Running", **spec):
    return b.running(b.gpus(count, **spec), on, phase, name=name, uid=name)


def team(*pods):
    cluster = Cluster(b.whole("t4", 8), b.namespace(max_gpus=4, when_full="wait"), *pods)
    [cap] = cluster.state.queues.namespace("team").caps
    return cluster, cap


def test_what_is_charged_to_a_snapshot_goes_with_it():
    cluster, cap = team(named("a", on="t4"), named("b", 2, schedulingGates=GATES))
    ledger, waiting = cluster.state.ledger, cluster.state.pods.by_uid["b"]
    trial = ledger.snapshot()
    trial.charge(waiting)
    deeper = trial.snapshot()
    deeper.charge(waiting)
    assert [each.available(cap) for each in (ledger, trial, deeper)] == [3, 1, -1]
    assert ledger.snapshot().available(cap) == 3


def test_a_cycle_charges_nothing_until_its_lift_is_started():
    cluster, cap = team(named("a", 3, schedulingGates=GATES))
    state = cluster.state
    [lifted] = Cycles(state).run().lifts
    assert (state.pods.by_uid["a"].phase, state.ledger.used(cap)) == (Phase.WAITING, 0)
    state.start_lift(lifted)
    assert (state.pods.by_uid["a"].phase, state.ledger.used(cap)) == (Phase.LIFTING, 3)
    state.cancel_lift(lifted)
    assert (state.pods.by_uid["a"].phase, state.ledger.used(cap)) == (Phase.WAITING, 0)


def test_a_copy_of_the_state_has_its_own_totals():
    cluster, cap = team(named("a", 3, on="t4"))
    other = copy.deepcopy(cluster.state)
    other.forget("a")
    assert (cluster.state.ledger.used(cap), other.ledger.used(cap)) == (3, 0)


def test_the_ledger_tells_when_a_pod_is_charged_and_when_it_ends():
    cluster, _ = team()
    state, events = cluster.state, []
    state.ledger.listeners.append(lambda event: events.append((type(event), event.pod.uid)))
    cluster.put(named("a", schedulingGates=GATES))
    assert events == []
    state.start_lift(Cycles(state).run().lifts[0])
    assert events == [(Charged, "a")]
    for change in named("a"), named("a", on="t4"), named("a", on="t4", phase="Succeeded"):
        cluster.put(change)
    assert [event for event in events if event[0] is Ended] == [(Ended, "a")] == events[-1:]


def test_a_gated_pod_is_in_one_phase():
    member = {"labels": {"gpugate.io/gang": "g"}, "notes": {"gpugate.io/gang-size": 2}}
    cluster, cap = team(
        named("waits", schedulingGates=GATES),
        named("held", schedulingGates=[*GATES, {"name": "example.com/other"}]),
        named("too-large", 5, schedulingGates=GATES),
        named("alone", schedulingGates=GATES, **member),
    )
    assert {uid: pod.phase for uid, pod in cluster.state.pods.by_uid.items()} == {
        "waits": Phase.WAITING,
        "held": Phase.HELD,
        "too-large": Phase.INADMISSIBLE,
        "alone": Phase.GANG_INCOMPLETE,
    }
    assert cluster.state.ledger.waiting(cap) == 1
