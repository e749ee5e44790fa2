"""Each safeguard of the policy is broken in turn, and some seed must notice."""

import pytest

from tests.webhook.release import invariants, recount
from tests.webhook.release.simulation import SEEDS, Simulation
from webhook.policy.cycle.waitlist import Waitlist
from webhook.policy.pending import EquivalenceClass
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.podinfo import Phase, PodInfo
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
