"""Whether memory stays flat while reviews, pods, releases and nodes come and go."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import uvloop

from benchmarks import hardware, latency, machine, release, reviews
from benchmarks.filled import WAITING_ASKS, Filled
from benchmarks.load import Client
from benchmarks.options import Options
from benchmarks.results import Figure, Outcome
from gpugate.demo.replica import Replica

SCRAPE_SECONDS = 15


def _replace_nodes(cluster: Filled, done: Callable[[], bool]) -> None:
    """As an autoscaler does: each node has a name never seen before."""
    nodes = cluster.content.nodes
    for number, like in enumerate(itertools.cycle(nodes), len(nodes)):
        node = cluster.api.create(hardware.manifest(like._replace(name=f"node-{number:05}")))
        time.sleep(1)
        cluster.api.delete(node)
        if done():
            return


def _release(line: release.Line, done: Callable[[], bool]) -> None:
    while not done():
        line.release(1)


class Held(NamedTuple):
    resident: float
    # Less the pages of files, which the kernel may drop at any time, and so hide growth.
    anonymous: float


def _sample(replica: Replica, done: Callable[[], bool]) -> list[Held]:
    held: list[Held] = []
    pid = replica.process.pid
    while not done():
        if len(held) % SCRAPE_SECONDS == 0:
            replica.get("/metrics")
        held.append(Held(machine.mebibytes(pid), machine.mebibytes(pid, "RssAnon")))
        time.sleep(1)
    return held


async def _soak(
    cluster: Filled, replica: Replica, line: release.Line, seconds: float
) -> tuple[list[Held], int, float]:
    work = latency.requests(reviews.stream(cluster.content, "varied"))
    with latency.churning(cluster, seconds) as rate:
        async with Client(replica.port) as client:
            held, timings, *_ = await asyncio.gather(
                asyncio.to_thread(_sample, replica, rate.done),
                client.pace(work, latency.REVIEWS_PER_SECOND, rate.done),
                asyncio.to_thread(_release, line, rate.done),
                asyncio.to_thread(_replace_nodes, cluster, rate.done),
            )
    return held, len(timings), rate.result()


def measure(cluster: Filled, options: Options) -> Outcome:
    seconds = options.soak_seconds
    replica = cluster.leading()
    with closing(release.Line(cluster, replica, 10, WAITING_ASKS)) as line:
        line.grow(release.SHORT)
        held, sent, rate = uvloop.run(_soak(cluster, replica, line, seconds))
    replica.process.wait_until(lambda: cluster.counted_by(replica))
    fifth = max(1, len(held) // 5)
    early, late = (
        statistics.median(each.anonymous for each in part)
        for part in (held[fifth : 2 * fifth], held[-fifth:])
    )
    return Outcome(
        f"A soak of {seconds:g} s at {options.nodes:,} nodes",
        [
            Figure("Anonymous memory in the last fifth", late, "MiB", "the second", early, 1.05),
            Figure("Resident memory at the start", held[0].resident, "MiB"),
            Figure("At its peak", max(each.resident for each in held), "MiB", goal=150),
            Figure("Reviews", sent / seconds, "a second"),
            Figure("Pod events, releases apart", rate, "a second"),
        ],
    )
