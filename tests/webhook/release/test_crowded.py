"""On nodes that fill up, caps stay exact, gangs start whole, and all that fits runs in the end."""

import pytest

from tests.webhook.release.crowded import SEEDS, CrowdedSimulation
from tests.webhook.release.simulation import run
from webhook.policy.cycle.waitlist import Waitlist
from webhook.policy.room import certainty, placement


def test_the_invariants_hold_in_every_order():
    assert sum(run(CrowdedSimulation, seed).started_whole for seed in range(SEEDS)) > SEEDS


def free_places_are_taken_to_be_enough(patch):
    patch.setattr(certainty, "is_sure", lambda *_: True)


def later_pods_take_the_room_of_a_released_gang(patch):
    patch.setattr(placement, "gang_in_the_way", lambda *_: None)


def freed_nodes_wake_nobody(patch):
    patch.setattr(Waitlist, "wake_for_room", lambda *_: None)


BROKEN = {
    free_places_are_taken_to_be_enough: "partly bound",
    later_pods_take_the_room_of_a_released_gang: "partly bound",
    freed_nodes_wake_nobody: "stays gated",
}


@pytest.mark.parametrize(("breaks", "noticed"), BROKEN.items(), ids=[f.__name__ for f in BROKEN])
def test_a_broken_safeguard_is_noticed(monkeypatch, breaks, noticed):
    breaks(monkeypatch)
    with pytest.raises(AssertionError, match=noticed):
        [run(CrowdedSimulation, seed) for seed in range(SEEDS)]
