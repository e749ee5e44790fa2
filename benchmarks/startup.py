"""From start to ready, against downloading the same lists; and the memory held once synced."""

import re
import ssl
import statistics
import time
from contextlib import closing
from http.client import HTTPSConnection
from urllib.parse import urlencode

from benchmarks import machine
from benchmarks.filled import Filled
from benchmarks.options import Options
from benchmarks.results import Figure, Invalid, Outcome
from webhook.cache import sources
from webhook.kube import listing

ROUNDS = 2
_NEXT_PAGE = re.compile(rb'"continue":"([^"]+)"')


def download(cluster: Filled) -> tuple[float, int]:
    """Seconds and bytes. Only the head of each page is looked at, for the next one's token."""
    context = ssl.create_default_context(cafile=cluster.authority.file)
    headers = {"Authorization": f"Bearer {cluster.webhook_account.token}"}
    size, began = 0, time.perf_counter()
    with closing(HTTPSConnection("127.0.0.1", cluster.port, context=context)) as connection:
        for source in sources.NAMESPACES, sources.NODES, sources.PODS:
            query = {"limit": listing.PAGE_SIZE, **source.params}
            while True:
                connection.request("GET", f"{source.path}?{urlencode(query)}", headers=headers)
                response = connection.getresponse()
                page = response.read()
                if response.status != 200:
                    raise Invalid(f"cannot list {source.plural}: {page[:300]!r}")
                size += len(page)
                if not (token := _NEXT_PAGE.search(page, 0, 2000)):
                    break
                query["continue"] = token[1]
    return time.perf_counter() - began, size


def measure(cluster: Filled, options: Options) -> Outcome:
    downloads, starts = [], []
    for _ in range(ROUNDS):
        cluster.stop_replicas()
        seconds, size = download(cluster)
        downloads.append(seconds)
        replica, seconds = cluster.timed_start()
        starts.append(seconds)
        spent = machine.cpu_seconds(replica.process.pid)
    pid = cluster.leading().process.pid
    held, peak = machine.mebibytes(pid), machine.mebibytes(pid, "VmHWM")
    lists = f"downloading {size / 2**20:.0f} MiB of lists"
    ready, floor = statistics.mean(starts), statistics.mean(downloads)
    return Outcome(
        f"Start and memory at {options.nodes:,} nodes",
        [
            Figure("Resident memory, synced and leading", held, "MiB", goal=150),
            Figure("Its peak", peak, "MiB"),
            Figure("Start to ready", ready, "s", lists, floor, 1.5),
            Figure("CPU until ready", spent, "s"),
        ],
    )
