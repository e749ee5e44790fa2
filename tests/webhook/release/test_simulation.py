"""Seeded orders of events keep the invariants, and stop doing so when a safeguard is broken."""

import pytest

from tests.webhook.release.simulation import Simulation
from webhook.policy.cycle import cycle
from webhook.policy.cycle.cycle import Cycle
from webhook.policy.quota import ledger
from webhook.policy.quota.podinfo import Phase

SEEDS = 2000
BATCH = 500


def run(seeds: range) -> int:
    lifted = 0
    for seed in seeds:
        simulation = Simulation(seed)
        try:
            simulation.run()
        except AssertionError as error:
            error.add_note(f"Replay it with Simulation({seed}).run()")
            raise
        lifted += simulation.lifted
    return lifted


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_the_invariants_hold_in_every_order(first):
    assert run(range(first, first + BATCH)) > 3 * BATCH


def cap_check_off_by_one(patch):
    full = Cycle._full
    patch.setattr(Cycle, "_full", lambda self, e, row: full(self, e, [max(0, n - 1) for n in row]))
    patch.setattr(Cycle, "_over", lambda self, entry: [])


def lifts_in_flight_are_forgotten(patch):
    observe = ledger.Ledger.observe

    def forgetful(self, site, pod, now, epoch=0):
        for entry in list(self.entries.values()):
            if entry.state is Phase.LIFTING:
                self.cancel_lift(entry)
        return observe(self, site, pod, now, epoch)

    patch.setattr(ledger.Ledger, "observe", forgetful)


def no_fence(patch):
    elect = Simulation.elect

    def unfenced(self):
        elect(self)
        self.unfenced = []

    patch.setattr(Simulation, "elect", unfenced)
    patch.setattr(Simulation, "wait", lambda self: self.elect())  # With more leaders it shows soon.


def no_steering(patch):
    patch.setattr(cycle, "steer", lambda book, ask, *_: ask)
    patch.setattr(Cycle, "_over", lambda self, entry: [])


def nobody_blocks(patch):
    patch.setattr(Cycle, "_block", lambda *_, **__: None)


def caps_fill_early(patch):
    full = Cycle._full
    patch.setattr(Cycle, "_full", lambda self, e, row: full(self, e, [2 * n for n in row]))


def nodes_never_reprice(patch):
    patch.setattr(ledger.Ledger, "reprice", lambda self, entries: None)
    patch.setattr(Simulation, "nothing_that_fits_waits", lambda self: None)
    patch.setattr(Simulation, "settle", lambda self: None)


BROKEN = {
    cap_check_off_by_one: "cap exceeded",
    lifts_in_flight_are_forgotten: "cap exceeded",
    no_fence: "cap exceeded",
    no_steering: "cap exceeded",
    nobody_blocks: "out of order",
    caps_fill_early: "stays gated",
    nodes_never_reprice: "have drifted",
}


@pytest.mark.parametrize(("breaks", "noticed"), BROKEN.items(), ids=[f.__name__ for f in BROKEN])
def test_a_broken_safeguard_is_noticed(monkeypatch, breaks, noticed):
    def complaint(seed: int) -> str:
        try:
            Simulation(seed).run()
        except AssertionError as error:
            return str(error)
        return ""

    breaks(monkeypatch)
    assert any(noticed in complaint(seed) for seed in range(SEEDS))
