"""What many large and different pods leave behind in the caches, counted in allocated blocks."""

import gc
import json
import sys

import msgspec
import pytest

from tests.e2e import build
from tests.e2e.build import GPU
from tests.e2e.nonsense import review as review_of
from webhook.admission import review
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.kube import wire
from webhook.policy.model.cache import caches
from webhook.policy.model.config import Config
from webhook.policy.state import State

# Left alone, each case below would keep far more.
MOST_BLOCKS = 550_000


def containers(n):
    boxes = [build.container(f"c{n}-{i}", {"cpu": f"{n + i}m"}) for i in range(4000)]
    return build.pod("team", containers=boxes)


def shares(n):
    limits = ({GPU: 1, "nvidia.com/gpumem": 1 + n + i} for i in range(120))
    return build.pod(
        "team", initContainers=[build.container(f"c{i}", each) for i, each in enumerate(limits)]
    )


def selector(n):
    return build.pod("team", gpus=1, nodeSelector={f"k{n}-{i}": "v" for i in range(10_000)})


def reviewed(store, pod):
    request = review.read(json.dumps(review_of(pod, dry_run=True)).encode())
    review.on_mutate(store.state, request, 0)
    review.on_validate(store.state, request, 0)


def watched(store, pod):
    seen = wire.decode_or_skip(msgspec.Raw(json.dumps(pod)), sources.PODS.type, "pods")
    store.put(sources.PODS, seen)
    store.delete(sources.PODS, seen.metadata)


CASES = {
    "thousands of containers": (reviewed, containers, 20),
    "a share for each of many containers": (reviewed, shares, 30),
    "a long selector, from the watch": (watched, selector, 30),
}


def blocks():
    gc.collect()
    return sys.getallocatedblocks()


@pytest.mark.parametrize(("feed", "make", "count"), CASES.values(), ids=CASES)
def test_large_pods_do_not_pile_up(feed, make, count):
    store = Store(State(Config(), "gpugate-system"), Clock())
    for kind in build.KINDS:
        store.put(sources.NODES, msgspec.convert(build.node(kind, kind), sources.NODES.type))
    caches.clear()
    before = blocks()
    store.tick()
    for n in range(count):
        feed(store, make(n))
        store.tick()
    assert blocks() - before < MOST_BLOCKS
