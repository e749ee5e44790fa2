"""Each safeguard of the policy is broken in turn, and some seed must notice."""

import pytest

from tests.webhook.release import invariants, recount
from tests.webhook.release.simulation import SEEDS, Simulation
from webhook.policy.cluster import ClusterState
from webhook.policy.cycle.waitlist import Waitlist
from webhook.policy.gangs import caps
from webhook.policy.gangs.gang import Gang
from webhook.policy.model.refusals import GangIncomplete
from webhook.policy.pending import EquivalenceClass
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.policy.quota.tree import QueuePath, Queues
from webhook.policy.state import State


def cap_check_off_by_one(patch):
    patch.setattr(Snapshot, "available", lambda self, cap: cap.limit + 1 - self.used(cap))


def lifts_in_flight_are_forgotten(patch):
    observe = State.observe

    def forgetful(self, *args):
        for pod in list(self.pods.by_uid.values()):
            if pod.phase is Phase.LIFTING:
                self.cancel_lift(pod)
        observe(self, *args)

    patch.setattr(State, "observe", forgetful)
    # The order and the recount would object first. Let it come to the harm.
    patch.setattr(invariants, "check_lifts", lambda *_: None)
    patch.setattr(recount, "check_totals", lambda *_: None)


def no_steering(patch):
    """The pod is charged as steered, and the affinity is left out of its lift."""
    patch.setattr(PodInfo, "steering", ())


def nobody_blocks(patch):
    patch.setattr(Waitlist, "blocker", lambda *_: None)


def gang_members_go_singly(patch):
    patch.setattr(EquivalenceClass, "batch_size", lambda *_: 1)


def caps_fill_early(patch):
    patch.setattr(Snapshot, "available", lambda self, cap: cap.limit - 2 * self.used(cap))


def nodes_never_reprice(patch):
    patch.setattr(State, "recharge", lambda *_: None)


def a_freed_cap_wakes_nobody(patch):
    patch.setattr(Waitlist, "_on_ledger", lambda *_: None)
    patch.setattr(recount, "unrest", lambda *_: None)  # The model must see it with no such help.


def a_woken_pod_wakes_nobody_behind_it(patch):
    patch.setattr(Waitlist, "_pass_on", lambda *_: None)


def a_deleted_queue_holds_nobody(patch):
    patch.setattr(QueuePath, "cut_off", None)


def a_deleted_queue_is_forgotten_at_once(patch):
    """Its running pods are then no longer charged to its parent."""
    put = Queues.put
    patch.setattr(
        Queues,
        "put",
        lambda self, queue: self.remove(queue.id) if queue.deleted else put(self, queue),
    )
    patch.setattr(invariants, "check_lifts", lambda *_: None)


def nodes_that_are_gone_count_as_there(patch):
    patch.setattr(ClusterState, "can_grow", lambda *_: True)


def a_gang_over_its_cap_stays_in_line(patch):
    patch.setattr(caps, "exceeded", lambda *_: None)


def members_that_another_gate_holds_complete_a_gang(patch):
    obstacle = Gang.obstacle

    def lenient(self):
        found = obstacle(self)
        return None if isinstance(found, GangIncomplete) and self.members >= self.size else found

    patch.setattr(Gang, "obstacle", lenient)


BROKEN = {
    cap_check_off_by_one: "cap exceeded",
    lifts_in_flight_are_forgotten: "cap exceeded",
    no_steering: "cap exceeded",
    nobody_blocks: "out of order",
    gang_members_go_singly: "a gang was split",
    caps_fill_early: "stays gated",
    nodes_never_reprice: "have drifted",
    a_freed_cap_wakes_nobody: "stays gated",
    a_woken_pod_wakes_nobody_behind_it: "stays gated",
    a_deleted_queue_holds_nobody: "released while its queue is gone",
    a_deleted_queue_is_forgotten_at_once: "cap exceeded",
    nodes_that_are_gone_count_as_there: "released towards no node",
    a_gang_over_its_cap_stays_in_line: "a queue is full though it has room",
    members_that_another_gate_holds_complete_a_gang: "a queue is full though it has room",
}


def complaint(seed: int) -> str:
    try:
        Simulation(seed).run()
    except AssertionError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(("breaks", "noticed"), BROKEN.items(), ids=[f.__name__ for f in BROKEN])
def test_a_broken_safeguard_is_noticed(monkeypatch, breaks, noticed):
    breaks(monkeypatch)
    assert any(noticed in complaint(seed) for seed in range(SEEDS))
