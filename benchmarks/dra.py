"""What DRA costs a replica: the memory of nodes and claims, and the CPU of a review."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from random import Random

from benchmarks import clusters, hardware, machine, pods, reviews
from benchmarks.load import Client
from benchmarks.options import Options
from benchmarks.pods import Ask
from benchmarks.results import Figure, Invalid, Outcome
from gpugate.demo import dra, kubelet, machines
from gpugate.demo.api import Api, Object, path_of
from gpugate.demo.cluster import Cluster
from gpugate.demo.machines import Machine
from gpugate.demo.replica import Replica

QUEUE, TEMPLATES, ROUNDS = "team", 40, 10
# Each node runs this many pods, whose claims hold all of its 8 devices.
PODS_PER_NODE = 2
_SELECTORS = (
    "device.attributes['gpu.nvidia.com'].productName.contains('H100')",
    "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('{}Gi')) >= 0",
)


def _claim_spec(count: int, *selectors: str) -> Object:
    request = {"deviceClassName": dra.DRIVER, "count": count}
    request["selectors"] = [{"cel": {"expression": each}} for each in selectors]
    return {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}


def _namespaced(kind: str, name: str, spec: Object) -> Object:
    metadata = {"name": name, "namespace": QUEUE}
    return {"apiVersion": dra.VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def objects(names: list[str], kinds: tuple[Machine, ...] = (machines.H100,)) -> Iterator[Object]:
    yield from dra.classes()
    for number in range(TEMPLATES):
        spec = _claim_spec(2 ** (number % 4), *(each.format(number + 1) for each in _SELECTORS))
        yield _namespaced("ResourceClaimTemplate", f"t{number}", {"spec": spec})
    for name, machine_kind in zip(names, cycle(kinds)):
        node = hardware.manifest(hardware.Node(name, hardware.H100, hardware.ZONES[0], 2**31))
        yield kubelet.node(name, {}, node["metadata"]["labels"])
        yield dra.resource_slice(name, machine_kind)


def _run_pod(api: Api, node: str, number: int) -> None:
    name, size = f"{node}-{number}", 8 // PODS_PER_NODE
    claim = api.create(_namespaced("ResourceClaim", name, _claim_spec(size)))
    pod = pods.bare(Ask(1000, 1024, node=node), QUEUE, name)
    pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
    user = {"resource": "pods", "name": name, "uid": api.create(pod)["metadata"]["uid"]}
    results = [
        {"request": "gpu", "driver": dra.DRIVER, "pool": node, "device": f"gpu-{device}"}
        for device in range(number * size, (number + 1) * size)
    ]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": [user]}
    api.patch(f"{path_of(claim)}/status", {"status": status})


def bodies(count: int, *, with_claim: bool) -> list[bytes]:
    """Pods of many sizes, each for 1 to 8 GPUs. They have the gate, as /mutate leaves them."""
    random, made = Random(0), []
    for number in range(count):
        template = random.randrange(TEMPLATES)
        units = 0 if with_claim else 2 ** (template % 4)
        ask = Ask(250 * random.randint(1, 64), 512 * random.randint(1, 64), units=units)
        pod = pods.full(ask, QUEUE, f"p{number}", owner="job", owner_uid=clusters.uid(random))
        pod["spec"] |= pods.GATED
        if with_claim:
            entry = {"name": "gpu", "resourceClaimTemplateName": f"t{template}"}
            pod["spec"]["resourceClaims"] = [entry]
            pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]
        made.append(reviews.body(pod, random))
    return made


async def _cpu(replica: Replica, route: str, count: int) -> dict[bool, float]:
    """Microseconds a review, with a claim and without. They take turns, after one to warm up."""
    made = {each: bodies(count, with_claim=each) for each in (False, True)}
    spent, pid = dict.fromkeys(made, 0.0), replica.process.pid
    async with Client(replica.port) as client:
        for turn in range(ROUNDS + 1):
            for with_claim, every in made.items():
                batch, before = every[turn :: ROUNDS + 1], machine.cpu_seconds(pid)
                answers = await client.rush(f"/{route}", batch)
                spent[with_claim] += (machine.cpu_seconds(pid) - before) * bool(turn)
                if wrong := [a for a in answers if b'"allowed":true' not in a or b"warn" in a]:
                    raise Invalid(f"a pod should be admitted: {wrong[0][:400]!r}")
    return {
        each: 1e6 * seconds / (count * ROUNDS / (ROUNDS + 1)) for each, seconds in spent.items()
    }


def _leader(cluster: Cluster) -> tuple[Replica, float]:
    """A new replica in place of the last, and its memory once it has evaluated every selector."""
    while cluster.replicas:
        cluster.replicas.pop().stop()
    (replica,) = cluster.start_replicas(1, "--drain-seconds=0")
    replica.process.wait_until(lambda: '"releasing"' in replica.process.log(), 600)
    machine.pin(replica.process.pid, machine.SERVER_CORE)

    async def review() -> None:
        async with Client(replica.port) as client:
            await client.rush("/mutate", bodies(10 * TEMPLATES, with_claim=True))

    asyncio.run(review())
    return replica, machine.mebibytes(replica.process.pid)


def measure(options: Options) -> Outcome:
    names = [f"node-{number + 1:05}" for number in range(max(10, options.nodes // 5))]
    with Cluster(replicas=0, scheduler=False, controllers=False) as cluster:
        api = cluster.api
        cluster.kubelet.close()
        # It has no cap yet, so that pods can name their nodes.
        cluster.create_namespace(QUEUE)
        plugin = hardware.Node("node-00000", hardware.H100, hardware.ZONES[0], 2**31)
        api.create(hardware.manifest(plugin))
        _, empty = _leader(cluster)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(api.create, objects(names)))
            _, idle = _leader(cluster)
            places = [(name, number) for name in names for number in range(PODS_PER_NODE)]
            list(pool.map(lambda place: _run_pod(api, *place), places))
        caps = {"max-gpus": "1000000", "depth": "0"}
        notes = {f"gpugate.io/{key}": value for key, value in caps.items()}
        api.patch(f"/api/v1/namespaces/{QUEUE}", {"metadata": {"annotations": notes}})
        replica, busy = _leader(cluster)
        if replica.metric("gpugate_cap_used") != 8 * len(names):
            raise Invalid("gpugate's usage differs from a recount of the claims")
        figures = [
            Figure("Memory that they add", idle - empty, "MiB", goal=50),
            Figure(f"- with {len(places):,} pods, whose claims hold all", busy - empty, "MiB"),
        ]
        for route in options.routes:
            cpu = asyncio.run(_cpu(replica, route, options.reviews))
            what = f"CPU of /{route}, a pod with a claim"
            figures.append(Figure(what, cpu[True], "µs", "`nvidia.com/gpu`", cpu[False], 1.5))
    return Outcome(f"{len(names):,} DRA nodes with 8 devices each", figures)
