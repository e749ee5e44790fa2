"""What the tenant's view costs a leader, while many namespaces wait under one cap and ask."""

import asyncio
import itertools
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from random import Random

from benchmarks import clusters, latency, machine, pods, reviews
from benchmarks.filled import WAITING_ASKS, Filled
from benchmarks.options import Options
from benchmarks.results import Figure, Invalid, Outcome
from benchmarks.storage import Etcd, Stored
from gpugate.demo.replica import Replica
from gpugate.inspection.asking import Asker, NoView
from webhook.cache import sources
from webhook.files.documents import Document
from webhook.kube.api import Api

PARENT = "all-tenants"
_PARENT_CAPS = {
    "gpugate.io/max-gpus": "1",
    "gpugate.io/when-full": "wait",
    "gpugate.io/namespaces": "*",
    "gpugate.io/depth": "0",
}
_CHILD_CAPS = {"gpugate.io/parent": PARENT, "gpugate.io/max-gpus": "8"}
# For each topic: how many ask at once, each again as soon as it has an answer.
ASKERS = {"nodes": 20, "queues": 20, "why": 2, "check": 2}


def _add_line(cluster: Filled, namespaces: list[str]) -> list[Stored]:
    """Put the namespaces under one cap of one GPU, with a pod of each waiting for it."""
    cluster.create_namespace(PARENT, annotations=_PARENT_CAPS)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(cluster.create_namespace, annotations=_CHILD_CAPS), namespaces))
    mould, random = cluster.moulds[WAITING_ASKS[0]], Random(PARENT)
    line = [
        mould.cast(name, f"waiter-{number:07}", clusters.uid(random))
        for number, name in enumerate(namespaces)
    ]
    with closing(Etcd(cluster.etcd_url)) as etcd:
        etcd.put_all(line)
    return line


def _turn_over(etcd_url: str, line: list[Stored]) -> None:
    """Each second the pod that holds the cap ends, and the next takes it."""
    with closing(Etcd(etcd_url)) as etcd:
        for pod in line:
            time.sleep(1)
            etcd.delete(pod)


def _keep_asking(kubeconfig: str, namespaces: list[str], topic: str, seconds: float) -> list[float]:
    """The seconds that each answer took. The last in line ask, for whom `why` has most to do."""
    turns, done, took = itertools.cycle(reversed(namespaces)), latency.after(seconds), []

    async def ask(api: Api) -> None:
        while not done():
            asker = Asker(api, next(turns))
            uids = [pod.metadata.uid async for page in asker.pods(sources.Bare) for pod in page]
            pod = Document(pods.bare(WAITING_ASKS[0], asker.namespace, "new"), "new.yaml", 1)
            told = await asker.ask(topic, object, uids=uids, documents=[pod] * (topic == "check"))
            took.append(told.seconds)

    async def run() -> None:
        async with await Api.connect(kubeconfig, None) as api:
            await asyncio.gather(*(ask(api) for _ in range(ASKERS[topic])))

    try:
        asyncio.run(run())
    except NoView as error:
        raise Invalid(f"{topic} got no answer: {error.cause}") from None
    return took


def _mebibytes(replica: Replica) -> float:
    """Of the webhook and its child, with each page that they share counted once."""
    pid, total = replica.process.pid, 0
    for each in pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with suppress(OSError):
            lines = Path(f"/proc/{each}/smaps_rollup").read_text().splitlines()
            total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total / 1024


def measure(options: Options) -> Outcome:
    """On a cluster of its own, since its thousands of queues would weigh on other parts."""
    with Filled(options.nodes) as cluster:
        namespaces = [f"q-{number:06}" for number in range(options.waiting_queues)]
        # Before a replica runs: it would judge each new namespace against all its siblings.
        line = _add_line(cluster, namespaces)
        replica = cluster.leading()
        spawn = multiprocessing.get_context("spawn")
        churn = spawn.Process(target=_turn_over, args=(cluster.etcd_url, line))
        churn.start()
        try:
            figures = _figures(cluster, replica, namespaces, options.seconds)
        finally:
            churn.kill()
    return Outcome(
        f"The tenant's view, {options.waiting_queues:,} namespaces at {options.nodes:,} nodes",
        figures,
    )


def _figures(
    cluster: Filled, replica: Replica, namespaces: list[str], seconds: float
) -> list[Figure]:
    work = latency.requests(itertools.cycle(reviews.take(cluster.content, "varied", 4000)))
    for process in cluster.apiserver, cluster.etcd:
        machine.pin(process.pid, machine.CLIENT_CORE)
    stored, idle, answers, timings, peak = _stored(cluster), _mebibytes(replica), {}, [], 0.0
    with (
        machine.on_core(machine.CLIENT_CORE),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        with machine.real_time():
            latency.paced(replica, work, latency.after(5))  # The leader's first cycle is long.
            quiet = latency.paced(replica, work, latency.after(seconds))
        for topic in ASKERS:
            asking = pool.submit(_keep_asking, str(cluster.kubeconfig), namespaces, topic, seconds)
            with machine.real_time():
                timings += latency.paced(replica, work, asking.done)
            answers[topic] = asking.result()
        # Apart from the timings, because reading a process's memory map stalls it.
        for topic in ASKERS:
            asking = pool.submit(_keep_asking, str(cluster.kubeconfig), namespaces, topic, 1)
            while not asking.done():
                peak = max(peak, _mebibytes(replica))
                time.sleep(0.05)
    figures = [
        Figure(f"Slowest `{topic}`, {ASKERS[topic]} asking without pause", max(took), "s", goal=10)
        for topic, took in answers.items()
    ]
    asked, alone = ([1000 * each.seconds for each in phase] for phase in (timings, quiet))
    p99, base = (statistics.quantiles(each, n=100)[-1] for each in (asked, alone))
    return [
        *figures,
        Figure("Reviews meanwhile, p99", p99, "ms", "none asking", base, 3),
        Figure("Slowest review meanwhile", max(asked), "ms", goal=50),
        Figure("Slowest review with none asking", max(alone), "ms"),
        Figure("Memory at its peak, with the child", peak, "MiB", "none asking", idle),
        Figure("ConfigMaps written meanwhile", len(_stored(cluster) - stored), "objects"),
    ]


def _stored(cluster: Filled) -> set[str]:
    return {each["metadata"]["resourceVersion"] for each in cluster.api.items("/api/v1/configmaps")}
