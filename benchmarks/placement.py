"""One seeded mix of pods on 50 nodes, placed by the real kube-scheduler with and without us."""

import base64
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from random import Random

import msgspec
import yaml

from gpugate.demo import kubelet, shipped
from gpugate.demo.api import Object
from gpugate.demo.cluster import NAMESPACE, Cluster
from webhook.clock import Clock
from webhook.extender.placement import settings
from webhook.extender.placement.occupancy import Occupancy
from webhook.extender.verbs import Call
from webhook.extender.wire import Fields
from webhook.policy.model.config import Config
from webhook.policy.model.objects import Node, Pod
from webhook.policy.state import State

SEED = 1
ROUNDS = 3
GPU = "nvidia.com/gpu"
FOLDER = shipped.MANIFESTS / "scheduler"
PLACEMENT = yaml.safe_load((FOLDER / "placement.yaml").read_text())
PODS = "/api/v1/namespaces/default/pods"
CORES, WHOLE_NODE_CORES = 64, 48

# Kind -> nodes, product, MiB of a card, cards, replicas of a card.
NODES = {
    "h100": (24, "NVIDIA-H100-80GB-HBM3", 81559, 8, 1),
    "t4": (16, "Tesla-T4-SHARED", 15360, 4, 4),
    "cpu": (10, "", 0, 0, 1),
}
# Kind -> pods, annotations, GPUs, cores. No replica holds a half, so it takes a whole H100.
MIX = {
    "quarter": (120, {"gpu-fraction": "0.25"}, 0, 2),
    "half": (48, {"gpu-fraction": "0.5"}, 0, 4),
    "whole-node": (18, {"gpugate.io/gpu-type": "H100"}, 8, WHOLE_NODE_CORES),
    "cpu": (70, {}, 0, 8),
}


def node(name: str, kind: str) -> Object:
    _, product, memory, cards, replicas = NODES[kind]
    facts = {"product": product, "memory": memory, "count": cards, "replicas": replicas}
    labels = {f"{GPU}.{key}": str(value) for key, value in facts.items() if cards}
    return kubelet.node(name, {GPU: str(cards * replicas)} if cards else {}, labels)


def pod(name: str, kind: str, **spec: object) -> Object:
    _, annotations, gpus, cores = MIX[kind]
    limits = {"cpu": str(cores), "memory": f"{4 * cores}Gi"} | ({GPU: str(gpus)} if gpus else {})
    container = {"name": "main", "image": "none", "resources": {"limits": limits}}
    labels = {"kind": kind, kubelet.HANDS_OFF: ""}
    metadata = {"name": name, "namespace": "default", "annotations": annotations, "labels": labels}
    spec = {"containers": [container], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def shipped_scheduler(cluster: Cluster, port: int) -> Object:
    """The shipped configuration, with the extender on a local port and its CA from the Secret."""
    config: Object = yaml.safe_load((FOLDER / "scheduler.yaml").read_text())
    secret = cluster.api.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/gpugate-webhook-tls")
    ca = cluster.folder / "extender-ca.crt"
    ca.write_bytes(base64.b64decode(secret["data"]["ca.crt"]))
    extender = config["extenders"][0]
    _, _, service, path = extender["urlPrefix"].split("/")
    extender["urlPrefix"] = f"https://127.0.0.1:{port}/{path}"
    extender["tlsConfig"] = {"caFile": str(ca), "serverName": service}
    return config


def schedulers(cluster: Cluster) -> Iterator[tuple[str, Object]]:
    ours = shipped_scheduler(cluster, cluster.replicas[0].port)
    stock = {"profiles": [{"schedulerName": "gpugate-scheduler"}]}
    for_all_pods = ours["extenders"][0] | {"managedResources": []}
    yield "stock", stock
    yield "stock and the extender", stock | {"extenders": [for_all_pods]}
    yield "our profile alone", ours | {"extenders": []}
    yield "our profile and the extender", ours


def place(cluster: Cluster) -> list[Object]:
    """Create the mix as fast as one client can, and wait for a verdict on every pod."""
    kinds = [kind for kind, (count, *_) in MIX.items() for _ in range(count)]
    Random(SEED).shuffle(kinds)
    for index, kind in enumerate(kinds):
        cluster.api.create(pod(f"pod-{index:03}", kind, schedulerName="gpugate-scheduler"))

    def judged() -> bool:
        unbound = cluster.api.items(PODS, fieldSelector="spec.nodeName=")
        return all(each["status"].get("conditions") for each in unbound)

    cluster.apiserver.wait_until(judged)
    pods = cluster.api.items(PODS)
    # The unbound go first, or the scheduler would place them in the room that the others leave.
    for selector in "spec.nodeName=", "spec.nodeName!=":
        cluster.api.delete(PODS, gracePeriodSeconds=0, fieldSelector=selector)
    return pods


def outcome(pods: list[Object]) -> tuple[float, int, int, int]:
    """Stranded GPUs; 8-GPU pods placed; CPU pods on GPU nodes; other pods left pending.

    An idle GPU is stranded if its node could no longer take a pod that wants all of its GPUs.
    """
    units: Counter[str] = Counter()
    cores: Counter[str] = Counter()
    whole = crowding = pending = 0
    for each in pods:
        kind, name = each["metadata"]["labels"]["kind"], each["spec"].get("nodeName")
        if not name:
            pending += kind != "whole-node"
            continue
        requests = each["spec"]["containers"][0]["resources"]["requests"]
        units[name] += int(requests.get(GPU, 0))
        cores[name] += int(requests["cpu"])
        whole += kind == "whole-node"
        crowding += kind == "cpu" and not name.startswith("cpu")
    stranded = 0.0
    for name in cores:
        *_, cards, replicas = NODES[name.partition("-")[0]]
        if units[name] or cores[name] > CORES - WHOLE_NODE_CORES:
            stranded += cards - units[name] / replicas
    return stranded, whole, crowding, pending


def call_costs(count: int, pods: int) -> list[float]:
    """Milliseconds of CPU for each pod's filter and prioritize, with ten pods on each node."""
    state, names = State(Config()), [f"t4-{index}" for index in range(count)]
    for name in names:
        state.cluster.nodes.put(msgspec.convert(node(name, "t4"), Node))
        for index in range(10):
            bound = pod("bound", "quarter", nodeName=name)
            bound["metadata"]["uid"] = f"{name}/{index}"
            bound["spec"]["containers"][0]["resources"]["limits"][GPU] = "1"
            state.observe(state.cluster, msgspec.convert(bound, Pod), 0)
    del bound["spec"]["nodeName"]
    body = msgspec.json.encode({"Pod": bound, "NodeNames": names})
    call = Call(
        state, Clock(), settings.read(PLACEMENT["placement"]), Occupancy(state), {}, assuming=True
    )
    costs = []
    for _ in range(pods):
        started = time.process_time()
        for verb in call.filter, call.prioritize:
            msgspec.json.encode(verb(Fields(body)))
        costs.append(1000 * (time.process_time() - started))
    return costs


def main() -> None:
    heads = "stranded GPUs", "8-GPU pods placed", "CPU pods on GPU nodes", "others pending"
    print(f"Placement: median (least to most) of {ROUNDS} rounds\n{'':30}", *heads, sep="  ")
    stranded = []
    with Cluster(config=PLACEMENT, scheduler=False, controllers=False) as cluster:
        for kind, (count, *_) in NODES.items():
            for index in range(count):
                cluster.api.create(node(f"{kind}-{index:02}", kind))
        for name, config in schedulers(cluster):
            scheduler = cluster.start_scheduler(config)
            columns = list(zip(*(outcome(place(cluster)) for _ in range(ROUNDS)), strict=True))
            scheduler.kill()
            stranded.append(statistics.median(columns[0]))
            cells = (f"{statistics.median(c):g} ({min(c):g} to {max(c):g})" for c in columns)
            print(f"{name:30}", *map(str.rjust, cells, map(len, heads)), sep="  ", flush=True)
    print(f"Stranded with the extender alone: {stranded[1] / stranded[0]:.2f} of stock (aim: 0.5)")
    for count in 50, 500, 5000:
        cost = statistics.median(call_costs(count, 15))
        print(f"CPU for one pod's two calls, {count} nodes offered: {cost:.2f} ms")


if __name__ == "__main__":
    main()
