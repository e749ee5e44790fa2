"""The time to answer a review: when quiet, under pod events, in a relist, and while many wait."""

import asyncio
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing, contextmanager

import uvloop
from msgspec.structs import replace

from benchmarks import clusters, machine, reviews, storage
from benchmarks.filled import WAITING_ASKS, Filled, Read
from benchmarks.load import Client, Timing
from benchmarks.options import Options
from benchmarks.release import Line
from benchmarks.results import Figure, Invalid, Outcome
from benchmarks.reviews import Sample
from gpugate.demo.replica import Replica

REVIEWS_PER_SECOND = 200
EVENTS_PER_SECOND = 500
CHURNED_PODS = 5000
RELIST_SECONDS = 300

Requests = Iterator[tuple[str, bytes]]


def requests(samples: Iterable[Sample]) -> Requests:
    for sample in samples:
        yield "/mutate", sample.mutate
        yield "/validate", sample.validate


@contextmanager
def churning(cluster: Filled, seconds: float) -> Iterator[Future[float]]:
    """Pod events from another process. Its result is the rate that it reached."""
    stored = list(map(cluster.stored, cluster.content.residents[:CHURNED_PODS]))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(storage.churn, cluster.etcd_url, stored, EVENTS_PER_SECOND, 0.1).result()
        yield pool.submit(storage.churn, cluster.etcd_url, stored, EVENTS_PER_SECOND, seconds)


def paced(replica: Replica, work: Requests, done: Callable[[], bool]) -> list[Timing]:
    """With one scrape of the metrics, as that too runs on the event loop."""

    async def run() -> list[Timing]:
        async with Client(replica.port) as client:
            pacing = asyncio.create_task(client.pace(work, REVIEWS_PER_SECOND, done))
            await asyncio.sleep(0.5)
            await asyncio.to_thread(replica.get, "/metrics")
            return await pacing

    return uvloop.run(run())


def after(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def _relist(cluster: Filled, mode: str) -> Callable[[], list[Read]]:
    """Force one. The function returned gives its first and last request, once it is over."""
    since, late = time.time(), after(RELIST_SECONDS)
    cluster.set_config(clusters.CONFIG | {"mode": mode})

    def span() -> list[Read]:
        if late():
            raise Invalid(f"a change of mode brought no relist within {RELIST_SECONDS} s")
        reads = list(itertools.dropwhile(lambda read: read.verb != "list", cluster.reads(since)))
        return [reads[0], reads[-1]] if reads and reads[-1].verb == "watch" else []

    return span


def _seldom(check: Callable[[], object]) -> Callable[[], bool]:
    calls = itertools.count(1)
    return lambda: next(calls) % REVIEWS_PER_SECOND == 0 and bool(check())


def _p99(timings: list[Timing]) -> float:
    if len(timings) < 2:
        raise Invalid("too few reviews for a percentile: use more nodes or seconds")
    seconds = [timing.seconds for timing in timings]
    return 1000 * statistics.quantiles(seconds, n=100, method="inclusive")[-1]


def measure(cluster: Filled, options: Options) -> Outcome:
    count = int(2 * options.seconds * REVIEWS_PER_SECOND)
    work = requests(itertools.cycle(reviews.take(cluster.content, "varied", count)))
    replica = cluster.leading()
    with machine.on_core(machine.CLIENT_CORE), machine.real_time() as prompt:
        # Mode DevicePlugin comes back with the second relist, which is the one that is timed.
        replica.process.wait_until(_relist(cluster, "Disabled"), RELIST_SECONDS)
        for process in cluster.apiserver, cluster.etcd:
            machine.pin(process.pid, machine.CLIENT_CORE, yielding=True)
        paced(replica, work, after(1))
        span = _relist(cluster, "DevicePlugin")
        around = paced(replica, work, _seldom(span))
        first, last = span()
        quiet = paced(replica, work, after(options.seconds))
        with churning(cluster, options.seconds) as rate:
            busy = paced(replica, work, rate.done)
        with closing(Line(cluster, replica, options.waiting_queues, WAITING_ASKS[:1])) as line:
            line.grow(options.waiting_queues)
            with churning(cluster, options.seconds) as crowded_rate:
                crowded = paced(replica, work, crowded_rate.done)
        replica.process.wait_until(lambda: cluster.counted_by(replica))
    relisting = [timing for timing in around if first.at <= timing.sent_at <= last.at]
    events = f"at {rate.result():.0f} pod events a second"
    # A machine that cannot write the events fast enough cannot say whether the goal is met.
    untested = events if rate.result() < 0.95 * EVENTS_PER_SECOND else None
    phases = {
        "when quiet": quiet,
        events: busy,
        f"at {crowded_rate.result():.0f}, with {options.waiting_queues:,} queues waiting": crowded,
        "during a relist": relisting,
    }
    figures = [
        Figure(f"p99 {name}", _p99(timings), "ms", "quiet", _p99(quiet), 3)
        for name, timings in phases.items()
        if timings is not quiet
    ]
    figures += [
        Figure(f"Slowest answer {name}", 1000 * max(t.seconds for t in timings), "ms", goal=50)
        for name, timings in (phases | {"during a relist": around}).items()
    ]
    figures = [replace(f, goal=None) if untested and untested in f.what else f for f in figures]
    # Without real-time priority, the client's own waits for its core make up most of the tail.
    caveat = "" if prompt else ", the client's waits included"
    return Outcome(f"Latency at {options.nodes:,} nodes{caveat}", figures)
