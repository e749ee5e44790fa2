"""A node's use follows the ledger, and counts a pod once between its scoring and its binding."""

import pytest

from tests.e2e.build import node
from tests.webhook.extender.placement.worlds import GPU, cluster, pod, put, typed
from webhook.extender.placement import facts
from webhook.extender.placement.occupancy import ASSUMED_SECONDS, UNMEASURED_SECONDS, Occupancy


def idle(occupancy):
    return [usage.idle(GPU) // 1000 for usage in occupancy.nodes("ab").values()]


def two_nodes():
    store = cluster({}, node("a", "h100"), node("b", "h100"), pod(gpus=1))
    return store, Occupancy(store.state)


def test_counts_follow_pods_and_nodes():
    store, occupancy = two_nodes()
    assert idle(occupancy) == [8, 8]
    put(store, pod(gpus=1, on="a"), pod("other", gpus=2, on="a"))
    assert idle(occupancy) == [5, 8]
    store.state.forget("other")
    sick = node("b", "h100")
    sick["status"]["allocatable"][GPU] = "6"
    put(store, sick)
    assert idle(occupancy) == [7, 6]


def bind(name):
    return lambda store: put(store, pod(gpus=1, on=name))


# What happens, the time and the pod of the next call; idle GPUs, and where the pod is estimated.
CASES = {
    "not bound yet": (None, 1, "", [7, 8], ["a"]),
    "bound there": (bind("a"), 1, "", [7, 8], ["a"]),
    "bound elsewhere": (bind("b"), 1, "", [8, 7], ["b"]),
    "bound long ago": (bind("b"), UNMEASURED_SECONDS, "", [8, 7], []),
    "deleted": (lambda store: store.state.forget("new"), 1, "", [8, 8], []),
    "never bound": (None, ASSUMED_SECONDS, "", [8, 8], []),
    "tried again": (None, 1, "new", [8, 8], []),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_an_assumed_pod(case):
    event, now, retried, want, estimated = case
    store, occupancy = two_nodes()
    occupancy.assume(facts.incoming(store.state, typed(pod(gpus=1))), "a", 0)
    if event:
        event(store)
    occupancy.settle(now, retried)
    assert (idle(occupancy), list(occupancy.unmeasured())) == (want, estimated)
