"""What the metrics of usage cost a replica: to keep their totals, and to be scraped."""

import asyncio
import statistics
import time
from collections import Counter
from collections.abc import Callable

from benchmarks import clusters
from benchmarks.options import SMALLEST, Options
from benchmarks.results import Figure, Outcome
from webhook import metrics
from webhook.cache.store import Store
from webhook.usage.totals import Usage

ROUNDS = 3
STATUS = metrics.Replica(True, False, True, None, [], Counter(), Counter())


def _milliseconds(work: Callable[[], object]) -> float:
    began = time.thread_time()
    work()
    return 1000 * (time.thread_time() - began)


def _scrape(store: Store) -> float:
    """The milliseconds of CPU for each thousand series."""
    registry = metrics.registry(store.state, store.clock, lambda: STATUS)

    def scrape() -> bytes:
        return asyncio.run(metrics.scrape(registry))

    series = sum(not line.startswith(b"#") for line in scrape().splitlines())
    return statistics.median(_milliseconds(scrape) for _ in range(ROUNDS)) * 1000 / series


def measure(options: Options) -> Outcome:
    small = max(SMALLEST, options.nodes // 10)
    objects, stores = clusters.generate(options.nodes).encoded(), []
    reading = _milliseconds(lambda: stores.append(clusters.store_of(objects)))
    (store,) = stores
    counting = _milliseconds(lambda: Usage(store.state, store.clock))
    scrapes = _scrape(store), _scrape(clusters.generate(small).store())
    figures = [
        Figure(
            "CPU to add every pod to the totals", counting, "ms", "reading the cluster", reading
        ),
        Figure("CPU to scrape 1,000 series", scrapes[0], "ms", f"{small:,} nodes", scrapes[1]),
    ]
    return Outcome(f"Metrics of usage at {options.nodes:,} nodes", figures)
