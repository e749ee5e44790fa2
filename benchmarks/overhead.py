"""What a cluster pays for having gpugate, on a real control plane beside one that does not."""

import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import burst, hardware, machine, pods
from benchmarks.hardware import H100, ZONES, Node
from benchmarks.options import Options
from benchmarks.pods import Ask
from benchmarks.results import Figure, Invalid, Outcome
from gpugate.demo.api import Object, Watch, collection_path, path_of
from gpugate.demo.cluster import Cluster
from gpugate.demo.controlplane import ControlPlane

ROUNDS = 50
BURST_ROUNDS = 5
RELEASES = 40
MANY_ANNOTATIONS = 10_000
WITHOUT = "without gpugate"
_WEB, _LINE = "web", "line"
_OWNER_UID = "2b8e6f40-91c3-4d57-a0e2-6c1f7d3b9a85"
_serial = itertools.count()


def _pod(namespace: str, gpus: int = 0) -> Object:
    name = f"pod-{next(_serial):07}"
    pod = pods.full(Ask(500, 512, units=gpus), namespace, name, owner="web", owner_uid=_OWNER_UID)
    del pod["metadata"]["managedFields"]
    return pod


def _api_server_ms(plane: ControlPlane, work: Callable[[Object], object], each: list) -> float:
    before = machine.cpu_seconds(plane.apiserver.pid)
    for pod in each:
        work(pod)
    return 1000 * (machine.cpu_seconds(plane.apiserver.pid) - before) / len(each)


def _create_and_report(plane: ControlPlane, count: int) -> tuple[float, float]:
    """The API server's milliseconds for a pod's creation, and for its kubelet's report."""
    made, status = [_pod(_WEB) for _ in range(count)], {"status": pods.running()}

    def report(pod: Object) -> None:
        strategic = "application/strategic-merge-patch+json"
        plane.api.request("PATCH", f"{path_of(pod)}/status", status, strategic).checked()

    return _api_server_ms(plane, plane.api.create, made), _api_server_ms(plane, report, made)


def _pods_without_gpus(bare: ControlPlane, cluster: Cluster, count: int) -> Iterator[Figure]:
    """The planes take turns, and the first round only warms them up."""
    (replica,), reviews = cluster.replicas, "gpugate_review_duration_seconds_count"
    before = replica.metric(reviews)
    # This one shows how much of the cost is sending each change to a replica's watch, as JSON.
    with ControlPlane() as watched, Watch(watched.api, "/api/v1/pods", lambda *_: None):
        watched.create_namespace(_WEB)
        spent = {bare: [], watched: [], cluster: []}
        for _, plane in itertools.product(range(ROUNDS + 1), spent):
            spent[plane].append(_create_and_report(plane, count))
    base, watching, ours = (
        [statistics.mean(column) for column in zip(*rounds[1:], strict=True)]
        for rounds in spent.values()
    )
    rows = ("API server CPU to create a pod with no GPU", 1.4), ("For its status update", 1.1)
    for i, (what, goal) in enumerate(rows):
        yield Figure(what, ours[i], "ms", WITHOUT, base[i], goal)
        yield Figure(what, ours[i], "ms", "with a watch alone", watching[i])
    calls = replica.metric(reviews) - before
    yield Figure("Calls to gpugate for those pods", calls, "calls", goal=0)


def _many_annotations(bare: ControlPlane, cluster: Cluster) -> Figure:
    pod, spent = _pod(_WEB), {cluster: [], bare: []}
    pod["metadata"]["annotations"] = {f"note-{i}": "x" for i in range(MANY_ANNOTATIONS)}
    for _, plane in itertools.product(range(ROUNDS), spent):
        spent[plane].append(_api_server_ms(plane, partial(plane.api.create, dryRun="All"), [pod]))
    ours, base = map(statistics.mean, spent.values())
    return Figure(f"To create one with {MANY_ANNOTATIONS:,} annotations", ours, "ms", WITHOUT, base)


def _until_released(plane: ControlPlane, line: list[Object], *, by_hand: bool) -> float:
    """Median milliseconds from a pod's deletion until a watch shows the next without its gate."""
    released = {pod["metadata"]["name"]: threading.Event() for pod in line}

    def notice(event: str, pod: Object) -> None:
        if event in ("ADDED", "MODIFIED") and not pod["spec"].get("schedulingGates"):
            released[pod["metadata"]["name"]].set()

    times = []
    with Watch(plane.api, collection_path(line[0]), notice):
        for pod in line:
            plane.api.create(pod | {"spec": pod["spec"] | pods.GATED})
        for ending, waiting in itertools.pairwise(line):
            time.sleep(0.1)
            began = time.perf_counter()
            plane.api.delete(ending, gracePeriodSeconds=0)
            if by_hand:
                plane.api.patch(waiting, {"spec": {"schedulingGates": None}})
            if not released[waiting["metadata"]["name"]].wait(30):
                raise Invalid("a pod was not released when the one before it had ended")
            times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def _release(bare: ControlPlane, cluster: Cluster) -> Figure:
    line = [_pod(_LINE, gpus=1) for _ in range(RELEASES + 1)]
    ours = _until_released(cluster, line, by_hand=False)
    base = _until_released(bare, line, by_hand=True)
    return Figure("One pod ends until the next is released", ours, "ms", "lifted by hand", base)


def _burst(count: int) -> Iterator[Figure]:
    bare, whole, gate = burst.unlimited(count, BURST_ROUNDS)
    what = f"{count} capped pods, created to bound"
    yield Figure(what, whole["wall"], "s", WITHOUT, bare["wall"], 2)
    yield Figure("The same, but the gate alone", gate["wall"], "s", WITHOUT, bare["wall"])


def _prepare(bare: ControlPlane, cluster: Cluster) -> None:
    (replica,) = cluster.replicas
    cluster.kubelet.close()
    cluster.route(replica.port)
    for plane in bare, cluster:
        plane.api.create(hardware.manifest(Node("node-00000", H100, ZONES[0], H100.gib * 2**20)))
        plane.create_namespace(_WEB)
        caps = {"gpugate.io/max-gpus": "1", "gpugate.io/when-full": "wait"}
        plane.create_namespace(_LINE, annotations=caps)
    web = f"/api/v1/namespaces/{_WEB}"
    replica.process.wait_until(lambda: "skip-cpu-pods" in str(cluster.api.get(web)))
    replica.process.wait_until(cluster.is_admitting)


def measure(options: Options) -> Outcome:
    with ControlPlane() as bare, Cluster(controllers=False, scheduler=False) as cluster:
        _prepare(bare, cluster)
        figures = [*_pods_without_gpus(bare, cluster, max(1, options.burst // ROUNDS))]
        figures += _many_annotations(bare, cluster), _release(bare, cluster)
    return Outcome("What a cluster pays", [*figures, *_burst(max(1, options.burst // 4))])
