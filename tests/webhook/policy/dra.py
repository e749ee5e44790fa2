"""Nodes with NVIDIA's DRA driver, and claims for their devices."""

from gpugate.demo import dra, machines
from gpugate.demo.machines import Card, Machine
from tests.webhook.policy import build as b
from tests.webhook.policy.build import Json
from webhook.policy.dra.own import OwnTemplate

A, C = "device.attributes['gpu.nvidia.com']", "device.capacity['gpu.nvidia.com']"
GPU_CLASS, MIG_CLASS = "gpu.nvidia.com", "mig.nvidia.com"
VERSION, CLASSES = dra.VERSION, dra.classes()
CHANNEL_CLASS = b.thing(
    dra.VERSION,
    "DeviceClass",
    "channel",
    spec={"selectors": [{"cel": {"expression": "device.driver == 'compute-domain.nvidia.com'"}}]},
)
MACHINES = {
    "h100": Machine(machines.H100.cards[:4]),
    "t4": Machine((Card("Tesla T4", 15360, (7, 5)),) * 2, driver="550.144.03", cuda=12040),
    "a100": machines.A100_MIG,
    "l4": machines.L4,
}
H100, T4 = f"{A}.productName.contains('H100')", f"{A}.productName == 'Tesla T4'"
SHAREABLE = "device.allowMultipleAllocations"


def node(kind: str, name: str = "", *, labelled: bool = True, **more) -> list[Json]:
    """A Node with no GPU in its status, and its slice. The L4 is shared by memory."""
    machine, name = MACHINES[kind], name or kind
    labels = {"nvidia.com/gpu.product": machine.cards[0].name.replace(" ", "-")} if labelled else {}
    return [b.node(name, labels, **more), dra.resource_slice(name, machine, shareable=kind == "l4")]


def two_pools(on: str, kind: str) -> Json:
    """A second slice for a node, with devices of another kind."""
    made = node(kind, f"{on}-second")[1]
    for device in made["spec"]["devices"]:
        device["name"] += "-second"
    return made | {"spec": made["spec"] | {"nodeName": on}}


def cluster(*kinds: str) -> list[Json]:
    return [*CLASSES, *(obj for kind in kinds for obj in node(kind))]


def serving(resource: str, device_class: Json = CLASSES[0]) -> Json:
    return device_class | {"spec": device_class["spec"] | {"extendedResourceName": resource}}


def ask(*selectors: str, count=1, of=GPU_CLASS, memory=None, **more) -> Json:
    """`count` may be "All"."""
    made = {"deviceClassName": of, "selectors": [{"cel": {"expression": s}} for s in selectors]}
    made |= {"allocationMode": count} if count == "All" else {"count": count}
    return made | ({"capacity": {"requests": {"memory": memory}}} if memory else {}) | more


def profile(name: str, count=1) -> Json:
    return ask(f"{A}.profile == '{name}'", count=count, of=MIG_CLASS)


THIRD = ask(SHAREABLE, memory="7678Mi")


def spec(*asks, **more) -> Json:
    """A list stands for `firstAvailable`."""
    requests = [
        {"name": f"r{n}", "firstAvailable": [{"name": f"a{i}"} | a for i, a in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{n}", "exactly": each}
        for n, each in enumerate(asks)
    ]
    return {"devices": {"requests": requests, **more}}


def template(name: str, *asks, ns="team", **more) -> Json:
    made = {"spec": spec(*asks, **more)}
    return b.thing(dra.VERSION, "ResourceClaimTemplate", name, {"namespace": ns}, spec=made)


def claim(name: str, *asks, ns="team", **more) -> Json:
    return b.thing(dra.VERSION, "ResourceClaim", name, {"namespace": ns}, spec=spec(*asks, **more))


def allocated(made: Json, on: str, *devices: str, to=(), **result) -> Json:
    results = [
        {"request": "r0", "driver": dra.DRIVER, "pool": on, "device": each, **result}
        for each in devices
    ]
    users = [{"resource": "pods", "name": name, "uid": name} for name in to]
    return made | {
        "status": {"allocation": {"devices": {"results": results}}, "reservedFor": users}
    }


def using(*templates: str) -> list[Json]:
    return [{"name": f"gpu{n}", "resourceClaimTemplateName": t} for n, t in enumerate(templates)]


def naming(*claims: str) -> list[Json]:
    return [{"name": f"named{n}", "resourceClaimName": name} for n, name in enumerate(claims)]


def from_template(*names: str, **fields) -> Json:
    return b.pod(resourceClaims=using(*names), **fields)


def with_claim(*names: str, **fields) -> Json:
    return b.pod(resourceClaims=naming(*names), **fields)


def own_name(**fields) -> str:
    """The name of a template that mode DRA makes."""
    return OwnTemplate(**fields).name
