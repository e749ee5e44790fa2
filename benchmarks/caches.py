"""What each cache saves: the same work in this process, with the cache and without it."""

import gc
import importlib
import inspect
import itertools
import multiprocessing
import pkgutil
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

import msgspec

import webhook
from benchmarks import clusters, dra, hardware, placement, reviews
from benchmarks.options import SMALLEST, Options
from benchmarks.results import Figure, Invalid, Outcome
from benchmarks.reviews import Sample
from gpugate.demo import machines
from webhook.admission import review
from webhook.policy.model.cache import caches
from webhook.policy.model.objects import Node

ROUNDS = 15
# As in the soak: a node is replaced for every so many reviews, at 200 reviews a second.
BATCH = 200


def _cached_functions() -> dict[str, Callable[..., object]]:
    found = {}
    for info in pkgutil.walk_packages(webhook.__path__, "webhook."):
        for name, value in vars(importlib.import_module(info.name)).items():
            plain = getattr(value, "__wrapped__", None)
            # A context manager wraps a function too, which is a generator.
            if plain and value.__module__ == info.name and not inspect.isgeneratorfunction(plain):
                found[f"{info.name.rpartition('.')[2]}.{name}"] = value
    return found


@contextmanager
def _replaced(cached: Callable[..., object], by: Callable[..., object]) -> Iterator[None]:
    """Put another function in the place of the cached one, in each module that names it."""
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            for key, value in vars(module).items() if name.startswith("webhook.") else ():
                if value is cached:
                    stack.enter_context(mock.patch.object(module, key, by))
        yield


class _Reviews:
    """Varied pods through both routes, in a cluster whose nodes come and go."""

    def __init__(self, size: int, samples: list[Sample]) -> None:
        cluster = clusters.generate(size)
        self._state, self._now = cluster.store().state, 0.0
        self._samples = itertools.cycle(samples)
        self._nodes = itertools.cycle(cluster.nodes)

    def cost(self) -> float:
        """Microseconds of CPU for a review, in one batch."""
        node = msgspec.convert(hardware.manifest(next(self._nodes)), Node)
        self._state.cluster.nodes.remove(node.metadata.name)
        self._state.cluster.nodes.put(node)
        began = time.thread_time()
        for sample in itertools.islice(self._samples, BATCH // 2):
            self._now += 2 / BATCH
            for decide, body in (
                (review.on_mutate, sample.mutate),
                (review.on_validate, sample.validate),
            ):
                request = review.read(body)
                review.respond(request, decide(self._state, request, self._now))
        return 1e6 * (time.thread_time() - began) / BATCH


class _ClaimReviews:
    """In mode DRA: pods with claims, and pods whose GPUs become claims."""

    def __init__(self, objects: list[tuple[str, bytes]], *, with_claim: bool) -> None:
        self._state = clusters.store_of(objects, mode="DRA").state
        self._bodies = dra.bodies(BATCH, with_claim=with_claim)
        # A pod that is not converted yet would never reach /validate.
        self._routes = [review.on_mutate, review.on_validate] if with_claim else [review.on_mutate]

    def cost(self) -> float:
        """Microseconds of CPU for a review, from empty caches, as after a new kind of node."""
        caches.clear()
        began = time.thread_time()
        for body, decide in itertools.product(self._bodies, self._routes):
            request = review.read(body)
            review.respond(request, decide(self._state, request, 0.0))
        return 1e6 * (time.thread_time() - began) / (BATCH * len(self._routes))


def _dra_cluster(size: int) -> list[tuple[str, bytes]]:
    capped = {"name": dra.QUEUE, "annotations": {"gpugate.io/max-gpus": "1000"}}
    mixed = machines.H100, machines.A100_MIG, machines.L4
    names = [f"node-{number:05}" for number in range(size)]
    objects = [{"kind": "Namespace", "metadata": capped}, *dra.objects(names, mixed)]
    return [(each["kind"], msgspec.json.encode(each)) for each in objects]


class _Start:
    """Reading a whole cluster into an empty state, as a replica does when it starts."""

    def __init__(self, objects: list[tuple[str, bytes]]) -> None:
        self._objects = objects

    def cost(self) -> float:
        """Milliseconds of CPU."""
        caches.clear()
        began = time.thread_time()
        clusters.store_of(self._objects)
        return 1000 * (time.thread_time() - began)

    def mebibytes(self) -> float:
        caches.clear()
        tracemalloc.start()
        store = clusters.store_of(self._objects)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        del store
        return held / 2**20


def _calls(cost: Callable[[], float], cached: Callable[..., object]) -> bool:
    """Work that never calls the function could show only noise."""
    caches.clear()
    with _replaced(cached, spy := mock.Mock(wraps=cached)):
        cost()
    return spy.called


def _compare(cost: Callable[[], float], cached: Callable[..., object], rounds: int) -> list[float]:
    """The median cost without the cache, and with it. They take turns, after one to warm up."""
    pairs = []
    for _ in range(1 + rounds):
        with _replaced(cached, cached.__wrapped__):
            without = cost()
        pairs.append((without, cost()))
    return [statistics.median(each) for each in zip(*pairs[1:], strict=True)]


def _samples(size: int, count: int) -> list[Sample]:
    return reviews.take(clusters.generate(size), "varied", count)


def measure(options: Options) -> Outcome:
    # In another process, because making reviews would warm the caches that are measured.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        samples = pool.submit(_samples, options.nodes, 4 * options.reviews).result()
    small = max(SMALLEST, options.nodes // 20)
    decisions, start = _Reviews(options.nodes, samples), _Start(clusters.generate(small).encoded())
    with_dra = _dra_cluster(small)
    gc.freeze()
    tests = [
        ("CPU for a decision", decisions.cost, "µs", ROUNDS),
        (f"CPU to read {small:,} nodes", start.cost, "ms", ROUNDS // 2),
        ("CPU for the extender's first pod", lambda: placement.call_costs(small, 1)[0], "ms", 5),
        (f"the state of {small:,} nodes", start.mebibytes, "MiB", 3),
        ("CPU to check a claim", _ClaimReviews(with_dra, with_claim=True).cost, "µs", 5),
        ("CPU to write a claim", _ClaimReviews(with_dra, with_claim=False).cost, "µs", 5),
        (f"CPU to read {small:,} DRA nodes", _Start(with_dra).cost, "ms", 5),
    ]
    figures = []
    for name, cached in _cached_functions().items():
        found = []
        for what, cost, unit, rounds in tests:
            if _calls(cost, cached):
                without, base = _compare(cost, cached, rounds)
                found.append(Figure(f"`{name}`: {what}", without, unit, "with it", base))
        if not found:
            raise Invalid(f"no work here calls {name}")
        figures.append(max(found, key=lambda figure: figure.value / figure.base))
    gc.unfreeze()
    return Outcome("Without a cache, where that costs most", figures)
