"""CPU for one review over TLS: gpugate beside the floor and OPA, at three sizes of cluster."""

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import AsyncExitStack

import uvloop

from benchmarks import clusters, machine, recount, reviews
from benchmarks.load import Client
from benchmarks.options import Options
from benchmarks.results import Figure, Invalid, Outcome
from benchmarks.reviews import Sample
from benchmarks.servers import FLOOR, GATE, RAW, TOTALS, Server, Servers
from gpugate.demo.processes import Processes

ROUNDS = 10
# OPA over raw objects is so slow that it gets only every so many reviews.
RAW_STRIDE = 20
# Reservations expire, and logs are written, after the answer. That work is counted too.
SETTLE_SECONDS = 3.2

Clients = list[tuple[Server, Client]]
# By server and number of nodes.
Costs = dict[tuple[str, int], float]


async def verify(server: Server, client: Client, samples: list[Sample], right: list[str]) -> None:
    answers = await client.rush(server.path("validate"), [each.validate for each in samples])
    for sample, answer, expected in zip(samples, answers, right, strict=True):
        if (found := recount.answered(answer)) != expected:
            raise Invalid(f"{server.name} says {found}, a recount {expected}: {sample.template}")


async def _batch(server: Server, client: Client, route: str, samples: list[Sample]) -> int:
    samples = samples[:: RAW_STRIDE if server.name == RAW else 1]
    route = "validate" if server.is_opa else route  # It converts nothing, so it always checks.
    answers = await client.rush(server.path(route), [getattr(each, route) for each in samples])
    judging = route == "validate" and server.name != FLOOR
    for sample, answer in zip(samples, answers, strict=True):
        refused = judging and sample.template.kind == "refused"
        if (b'"allowed":false' in answer) != refused:
            raise Invalid(f"{server.name} changed its verdict under load: {answer[:300]!r}")
    return len(samples)


async def _phase(clients: Clients, route: str, samples: dict[int, list[Sample]]) -> Costs:
    """Microseconds a review. Servers take turns, and the first round only warms them up."""
    sent, before = [0] * len(clients), []
    for turn in range(ROUNDS + 1):
        for i, (server, client) in enumerate(clients):
            batch = samples[len(server.cluster.nodes)][turn :: ROUNDS + 1]
            sent[i] += await _batch(server, client, route, batch) * bool(turn)
        if turn in (0, ROUNDS):
            await asyncio.sleep(SETTLE_SECONDS if route == "validate" else 0.3)
            after = [machine.cpu_seconds(server.process.pid) for server, _ in clients]
            before = before or after
    return {
        (server.name, len(server.cluster.nodes)): 1e6 * (after[i] - before[i]) / sent[i]
        for i, (server, _) in enumerate(clients)
    }


async def _measure(servers: list[Server], options: Options) -> dict[tuple[str, str], Costs]:
    costs = {}
    async with AsyncExitStack() as stack:
        clients = [(each, await stack.enter_async_context(Client(each.port))) for each in servers]
        for mix, size in itertools.product(options.mixes, options.sizes):
            cluster = clusters.generate(size)
            samples = reviews.take(cluster, mix, max(50, options.reviews // 20), seed=1)
            right = [recount.verdict(cluster, s.template.queue, s.template.ask) for s in samples]
            for server, client in clients:
                if server.cluster is cluster and server.name != FLOOR:
                    await verify(server, client, samples, right)
        await asyncio.sleep(SETTLE_SECONDS)
        count = options.reviews + options.reviews // ROUNDS
        for mix in options.mixes:
            streams = {size: reviews.stream(clusters.generate(size), mix) for size in options.sizes}
            for route in options.routes:
                samples = {n: list(itertools.islice(each, count)) for n, each in streams.items()}
                able = [each for each in clients if route == "validate" or each[0].name != RAW]
                costs[mix, route] = await _phase(able, route, samples)
    return costs


def _figures(costs: dict[tuple[str, str], Costs], sizes: tuple[int, ...]) -> Iterator[Figure]:
    small, large = sizes[0], sizes[-1]
    for (mix, route), cost in costs.items():
        what, ours = f"CPU for a `/{route}`, {mix}", cost[GATE, large]
        yield Figure(what, ours, "µs", "the floor", cost[FLOOR, large])
        yield Figure(what, ours, "µs", TOTALS, cost[TOTALS, large], 0.5)
        yield Figure(what, ours, "µs", f"{small} nodes", cost[GATE, small], 1.2)
        if route == "validate":
            yield Figure(what, ours, "µs", RAW, cost[RAW, large])


def _curves(costs: dict[tuple[str, str], Costs], mix: str) -> dict[str, dict[int, float]]:
    curves: dict[str, dict[int, float]] = {}
    for (each, route), cost in costs.items():
        for (name, size), value in cost.items():
            if each == mix:
                label = f"{name} /{route}" if name == GATE else name
                curves.setdefault(label, {})[size] = value
    return curves


def measure(options: Options) -> Outcome:
    with Processes() as processes:
        start, largest = Servers(processes), clusters.generate(options.nodes)
        servers = [start.floor(largest)]
        for cluster in map(clusters.generate, options.sizes):
            servers += [start.gpugate(cluster), start.opa(TOTALS, cluster), start.opa(RAW, cluster)]
        for server in servers:
            server.wait_ready()
        with machine.on_core(machine.CLIENT_CORE):
            costs = uvloop.run(_measure(servers, options))
        held = machine.mebibytes(servers[-1].process.pid)
    mix = options.mixes[-1]
    return Outcome(
        f"Reviews at {options.nodes:,} nodes",
        [*_figures(costs, options.sizes), Figure(f"Resident memory of {RAW}", held, "MiB")],
        curves=_curves(costs, mix),
        curves_title=f"CPU for one review, in µs ({mix} pods)",
    )
