"""DRA on a real control plane: nodes with the driver's slices, and a recount from claims."""

from fractions import Fraction

from gpugate.demo import dra as driver
from gpugate.demo.api import Api, Object, collection_path
from gpugate.demo.cluster import Cluster
from tests.e2e import build
from tests.e2e.direct import gates
from tests.e2e.wait import eventually
from tests.webhook.policy import dra

FINALIZER = "gpugate.io/charged"
CLAIMS = f"/apis/{dra.VERSION}/resourceclaims"
# What each device costs, by its name, and the bytes of the one that can be shared.
_PARTS = {"mig-1g5gb": Fraction(1, 7), "mig-3g20gb": Fraction(1, 2)}
_L4_BYTES = 23034 * 2**20


def add_node(api: Api, kind: str, name: str, **labels: str) -> None:
    machine = dra.MACHINES[kind]
    api.create(driver.resource_slice(name, machine, shareable=kind == "l4"))
    product = {"nvidia.com/gpu.product": machine.cards[0].name.replace(" ", "-")}
    api.create(build.node(name, labels=product | labels))


def add_queue(cluster: Cluster, name: str, **annotations: str) -> None:
    """It must have a cap on GPUs. Returns once every replica gates a pod with a claim there."""
    cluster.create_namespace(name, annotations=annotations)
    probe = build.pod(name, "probe", resourceClaims=dra.naming("probe"))
    eventually(lambda: all(gates(each, probe) for each in cluster.replicas))


def items(api: Api, namespace: str, plural: str = "resourceclaims") -> list[Object]:
    return api.items(f"/apis/{dra.VERSION}/namespaces/{namespace}/{plural}")


def guarded(api: Api, namespace: str) -> list[Object]:
    return [c for c in items(api, namespace) if FINALIZER in c["metadata"].get("finalizers", [])]


def results(claim: Object) -> list[Object]:
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def cost(result: Object) -> Fraction:
    if memory := result.get("consumedCapacity", {}).get("memory"):
        units = {"Mi": 2**20, "Gi": 2**30}
        return Fraction(int(memory[:-2]) * units[memory[-2:]], _L4_BYTES)
    return next((part for name, part in _PARTS.items() if name in result["device"]), Fraction(1))


def tenant(cluster: Cluster, namespace: str) -> Api:
    """A user with `edit` there."""
    cluster.api.create(build.role_binding(namespace, f"{namespace}-user", "edit"))
    api = cluster.user(f"{namespace}-user").api
    probe = dra.claim("probe", dra.ask(), ns=namespace)
    eventually(lambda: api.request("POST", collection_path(probe), probe, dryRun="All")[0] == 201)
    return api
