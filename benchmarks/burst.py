"""A burst of capped pods, from the first create to the last binding, with and without gpugate."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import hardware, machine, pods
from benchmarks.hardware import H100, ZONES, Node
from benchmarks.options import Options
from benchmarks.pods import Ask
from benchmarks.results import Figure, Invalid, Outcome
from gpugate.demo.api import Object, Watch
from gpugate.demo.cluster import WEBHOOK_CONFIGURATIONS, Cluster
from gpugate.demo.controlplane import ControlPlane
from gpugate.demo.processes import Process

ROUNDS = 2
CLIENTS = 16
WARM_UP = 20
# kube-scheduler as it is shipped, at 50 requests a second. The local one has that limit lifted.
_DEFAULT_RATE: Object = {"clientConnection": {}}
_QUEUE = "burst"
_ASK = Ask(4000, 16384, units=1)
_OWNER_UID = "7d9f3c1e-52b4-4a86-9c0d-3e8f1a6b2c54"
_GATE_POLICY = (
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/gpugate-gates"
)

# The seconds of a burst under "wall", and each process's CPU in it.
Spent = dict[str, float]


def _create_and_bind(plane: ControlPlane, prefix: str, count: int, spec: Object) -> float:
    made = [
        pods.full(_ASK, _QUEUE, f"{prefix}-{i:05}", owner=prefix, owner_uid=_OWNER_UID)
        for i in range(count)
    ]
    for pod in made:
        del pod["metadata"]["managedFields"]
        pod["spec"] |= spec
    bound_at: dict[str, float] = {}

    def notice(event: str, pod: Object) -> None:
        if event == "ADDED" and pod["metadata"]["name"].startswith(prefix):
            bound_at.setdefault(pod["metadata"]["name"], time.perf_counter())

    path = f"/api/v1/namespaces/{_QUEUE}/pods"
    with (
        Watch(plane.api, path, notice, fieldSelector="spec.nodeName!="),
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        began = time.perf_counter()
        list(pool.map(plane.api.create, made))
        plane.apiserver.wait_until(lambda: len(bound_at) == count, 600)
    return max(bound_at.values()) - began


def _run(
    plane: ControlPlane, count: int, scheduler: Object, spec: Object, **more: Process
) -> Spent:
    processes = {"API server": plane.apiserver, "etcd": plane.etcd, **more}
    processes["scheduler"] = plane.start_scheduler(scheduler)
    room = count + WARM_UP
    plane.create_namespace(_QUEUE, annotations={"gpugate.io/max-gpus": str(room)})
    for i in range(room // H100.cards + 1):
        node = Node(f"node-{i:05}", H100, ZONES[i % len(ZONES)], H100.gib * 2**20)
        plane.api.create(hardware.manifest(node))
    _create_and_bind(plane, "warm", WARM_UP, spec)
    before = {name: machine.cpu_seconds(each.pid) for name, each in processes.items()}
    wall = _create_and_bind(plane, "burst", count, spec)
    spent = {name: machine.cpu_seconds(each.pid) - before[name] for name, each in processes.items()}
    return spent | {"wall": wall}


def _without(count: int, scheduler: Object) -> Spent:
    with ControlPlane() as plane:
        return _run(plane, count, scheduler, {})


def _with(count: int, scheduler: Object, *, admission: bool = True) -> Spent:
    """Without admission, the pods bring the gate themselves and the replica only lifts it."""
    with Cluster(controllers=False, scheduler=False) as cluster:
        # Neither the simulated kubelet nor the balancer runs in the other cluster.
        cluster.kubelet.close()
        replica = cluster.replicas[0]
        cluster.route(replica.port)
        replica.process.wait_until(lambda: '"releasing"' in replica.process.log())
        spec: Object = {}
        if not admission:
            spec = pods.GATED
            for path in *WEBHOOK_CONFIGURATIONS, _GATE_POLICY:
                cluster.api.delete(path)
        spent = _run(cluster, count, scheduler, spec, webhook=replica.process)
        if (replica.metric("gpugate_lifts_total") or 0) < count:
            raise Invalid("the pods of the burst did not all pass the gate")
        return spent


def _mean(runs: tuple[Spent, ...]) -> Spent:
    return {name: statistics.mean(run[name] for run in runs) for name in runs[0]}


def unlimited(count: int, rounds: int) -> list[Spent]:
    """With no rate limit on the scheduler: without gpugate, with it, and with its gate alone."""
    runs = [
        (_without(count, {}), _with(count, {}), _with(count, {}, admission=False))
        for _ in range(rounds)
    ]
    return [_mean(each) for each in zip(*runs, strict=True)]


def measure(options: Options) -> Outcome:
    count = options.burst
    bare, whole, gate = unlimited(count, ROUNDS)
    limited, limited_bare = _with(count, _DEFAULT_RATE), _without(count, _DEFAULT_RATE)

    def figure(what: str, key: str, ours: Spent, base: Spent, goal: float | None = None) -> Figure:
        return Figure(what, ours[key], "s", "without gpugate", base.get(key), goal)

    return Outcome(
        f"A burst of {count:,} capped pods, created to bound",
        [
            figure("The scheduler as it is shipped", "wall", limited, limited_bare, 1.5),
            figure("Its rate limit lifted", "wall", whole, bare, 1.5),
            *(figure(f"- CPU: {key}", key, whole, bare) for key in whole if key != "wall"),
            figure("The same, but the gate alone", "wall", gate, bare),
            figure("- CPU: API server", "API server", gate, bare),
        ],
    )
