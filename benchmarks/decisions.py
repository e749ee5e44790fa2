"""The decision path alone, in this process: where the time of a review goes."""

import cProfile
import gc
import multiprocessing
import pstats
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks import clusters, reviews
from benchmarks.options import Options
from benchmarks.reviews import Sample
from webhook.admission import review
from webhook.policy.state import State

# The pace of the clock that expires reservations.
REVIEWS_PER_SECOND = 5000
_DECIDE = {"mutate": review.on_mutate, "validate": review.on_validate}


def _run(state: State, route: str, samples: list[Sample], now: float) -> Counter[str]:
    """Nanoseconds of CPU by kind of pod."""
    decide, spent, clock = _DECIDE[route], Counter(), time.thread_time_ns
    for i, sample in enumerate(samples):
        body = getattr(sample, route)
        started = clock()
        request = review.read(body)
        review.respond(request, decide(state, request, now + i / REVIEWS_PER_SECOND))
        spent[sample.template.kind] += clock() - started
    return spent


def _samples(size: int, mix: str, count: int) -> list[Sample]:
    return reviews.take(clusters.generate(size), mix, count)


def main(options: Options) -> None:
    count = options.reviews
    total = 2 * count * len(options.routes)
    # In another process, because making reviews would warm the caches that are measured.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        made = {mix: pool.submit(_samples, options.nodes, mix, total) for mix in options.mixes}
        state = clusters.generate(options.nodes).store().state
        streams = {mix: future.result() for mix, future in made.items()}
    gc.freeze()
    print(f"Microseconds of CPU to read, decide and answer a review, at {options.nodes} nodes")
    print(f"{'':20}" + "".join(f"{name:>12}" for name in ("all", *reviews.SHARES)))
    now = time.monotonic()
    for mix, samples in streams.items():
        for route in options.routes:
            warm, timed = samples[:count], samples[count : 2 * count]
            del samples[: 2 * count]
            kinds = Counter(sample.template.kind for sample in timed)
            _run(state, route, warm, now)
            now += count / REVIEWS_PER_SECOND
            profiler = cProfile.Profile()
            if options.listing:
                profiler.enable()
            spent = _run(state, route, timed, now)
            profiler.disable()
            now += count / REVIEWS_PER_SECOND
            means = [spent.total() / count, *(spent[k] / (kinds[k] or 1) for k in reviews.SHARES)]
            print(f"{f'/{route}, {mix}':20}" + "".join(f"{ns / 1000:12.1f}" for ns in means))
            if options.listing:
                pstats.Stats(profiler).strip_dirs().sort_stats(options.listing).print_stats(40)
