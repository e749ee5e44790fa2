"""Each safeguard of shares and reclaim is broken in turn, and some seed must notice."""

from functools import cache

import pytest

from tests.webhook.release.shares.evictions import Evictions
from tests.webhook.release.shares.simulation import SharesSimulation
from tests.webhook.release.shares.steady import SteadyDemand
from webhook.policy.cycle import order
from webhook.policy.cycle.waitlist import Waitlist
from webhook.policy.quota import shares
from webhook.policy.quota.ledger import NEVER_SERVED, Ledger, Snapshot
from webhook.policy.reclaim import claims, victims
from webhook.policy.reclaim.search import Search
from webhook.policy.reclaim.trial import Trial
from webhook.policy.state import State

# How many seeds are tried before a safeguard counts as unwatched.
TRIES = 150


def a_queue_at_its_share_counts_as_a_borrower(patch):
    patch.setattr(victims, "borrows", lambda _, share, use, **__: use.unused(share.measure) <= 0)


def borrowers_claim_too(patch):
    patch.setattr(Snapshot, "is_deserved", lambda *_: True)
    patch.setattr(claims, "_may_claim", lambda *_: True)
    patch.setattr(Evictions, "_judge", lambda *_: None)  # It would object first. Let the harm come.


def only_one_victim_is_ever_taken(patch):
    among = Search.among

    def one_or_none(self, candidates):
        found = among(self, candidates)
        return found if found and len(found) == 1 else None

    patch.setattr(Search, "among", one_or_none)


def age_breaks_ties_between_queues(patch):
    patch.setattr(Snapshot, "last_served", lambda *_: NEVER_SERVED)


def weights_are_ignored(patch):
    patch.setattr(order, "ratio", lambda borrowed, _: borrowed)


def victims_are_not_charged_while_they_leave(patch):
    observe = State.observe

    def hasty(self, cluster, pod, now):
        if pod.metadata.deletion_timestamp:
            self.forget(pod.metadata.uid)
        else:
            observe(self, cluster, pod, now)

    patch.setattr(State, "observe", hasty)


def idle_guarantees_are_lent(patch):
    patch.setattr(Snapshot, "idle_guarantees", lambda *_: 0)


def pods_that_cannot_be_evicted_borrow(patch):
    patch.setattr(shares, "caps_if_not_preemptible", lambda _: ())


def any_pod_is_evicted(patch):
    patch.setattr(victims, "can_be_evicted", lambda account: account.path.evicts)


def min_runtime_is_ignored(patch):
    old_enough = victims._old_enough
    patch.setattr(
        victims,
        "_old_enough",
        lambda state, of, known: old_enough(state, of, known._replace(ago=lambda _: "9999")),
    )


def victims_that_are_leaving_count_as_staying(patch):
    start = Trial.__init__
    patch.setattr(Trial, "__init__", lambda self, state, known, _: start(self, state, known, ()))


def too_few_victims_are_evicted_anyway(patch):
    needed = Trial.needed
    patch.setattr(Trial, "needed", lambda self, taken, done: needed(self, taken, done) or taken)


def the_nodes_are_not_asked(patch):
    patch.setattr(Search, "nodes_have_room", True)


def members_of_a_gang_are_evicted_singly(patch):
    find = victims.find

    def singly(*args):
        pods = [pod for victim in find(*args) for pod in victim.pods]
        return [victims.Victim([pod], pod.uid, None, n) for n, pod in enumerate(pods)]

    patch.setattr(victims, "find", singly)


def new_guarantees_are_not_recounted(patch):
    resolve_again = State.resolve_again

    def without_cover(self, accounts):
        self.ledger.cover = lambda _: None
        resolve_again(self, accounts)
        del self.ledger.cover

    patch.setattr(State, "resolve_again", without_cover)


def the_line_is_not_reordered(patch):
    patch.setattr(order.Order, "use_changed", lambda *_: None)


def freed_nodes_wake_nobody_under_all(patch):
    patch.setattr(Waitlist, "_offer_nodes", lambda *_, **__: None)


def waiting_pods_block_a_guarantee(patch):
    patch.setattr(Snapshot, "guaranteed", lambda *_: {})


def pods_that_end_give_all_no_room(patch):
    patch.setattr(Ledger, "left_on_nodes", cache(Ledger.left_on_nodes))


# What each is noticed as, by which simulation, and a seed that is quick to notice it.
BROKEN = {
    a_queue_at_its_share_counts_as_a_borrower: ("evicted within what", SharesSimulation, 21),
    borrowers_claim_too: ("evict each other in turn", SharesSimulation, 5),
    only_one_victim_is_ever_taken: ("it starves", SharesSimulation, 15),
    age_breaks_ties_between_queues: ("starves behind", SteadyDemand, 1),
    weights_are_ignored: ("far from its share", SteadyDemand, 10),
    victims_are_not_charged_while_they_leave: ("cap exceeded", SharesSimulation, 2),
    idle_guarantees_are_lent: ("a guarantee was lent", SharesSimulation, 0),
    waiting_pods_block_a_guarantee: ("within its guarantee", SharesSimulation, 62),
    pods_that_end_give_all_no_room: ("have drifted", SharesSimulation, 27),
    pods_that_cannot_be_evicted_borrow: ("it borrows", SharesSimulation, 1),
    any_pod_is_evicted: ("not preemptible", SharesSimulation, 12),
    min_runtime_is_ignored: ("before its min-runtime", SharesSimulation, 2),
    victims_that_are_leaving_count_as_staying: ("evicted twice", SharesSimulation, 15),
    too_few_victims_are_evicted_anyway: ("it is not enough", SharesSimulation, 4),
    the_nodes_are_not_asked: ("it is not enough", SharesSimulation, 14),
    members_of_a_gang_are_evicted_singly: ("evicted in part", SharesSimulation, 7),
    new_guarantees_are_not_recounted: ("have drifted", SharesSimulation, 5),
    the_line_is_not_reordered: ("a full cycle would release it", SteadyDemand, 5),
    freed_nodes_wake_nobody_under_all: ("a full cycle would release it", SharesSimulation, 14),
}


def complaint(kind, seed: int) -> str:
    try:
        kind(seed).run()
    except AssertionError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("breaks", BROKEN)
def test_a_broken_safeguard_is_noticed(monkeypatch, breaks):
    noticed, kind, first = BROKEN[breaks]
    breaks(monkeypatch)
    assert any(noticed in complaint(kind, seed) for seed in range(first, first + TRIES))
