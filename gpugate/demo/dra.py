"""The DeviceClasses and ResourceSlices that NVIDIA's DRA driver would publish for a machine."""

import uuid

from gpugate.demo.api import Object
from gpugate.demo.machines import Card, Machine

VERSION, DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"


def device_class(name: str, device_type: str) -> Object:
    selector = (
        f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{device_type}'"
    )
    spec = {"selectors": [{"cel": {"expression": selector}}]}
    return {"apiVersion": VERSION, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def classes() -> list[Object]:
    return [device_class(DRIVER, "gpu"), device_class("mig.nvidia.com", "mig")]


def resource_slice(node: str, machine: Machine, *, shareable: bool = False) -> Object:
    """`shareable` is the driver's `--consumable-shares=memory`."""
    devices = []
    for index, card in enumerate(machine.cards):
        name = f"gpu-{index}"
        if not card.mig:
            devices.append(_device(node, name, machine, card, card.memory_mib, type="gpu"))
        for place, part in enumerate(card.slices):
            own = {"type": "mig", "profile": part.name, "parentUUID": _uuid(node, name)}
            partition = f"{name}-mig-{part.name.replace('.', '')}-{place}"
            devices.append(_device(node, partition, machine, card, part.memory_mib, **own))
    for device in devices if shareable else ():
        memory = device["capacity"]["memory"]
        valid = {"min": "1Mi", "max": memory["value"], "step": "1Mi"}
        memory["requestPolicy"] = {"default": memory["value"], "validRange": valid}
        device["allowMultipleAllocations"] = True
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return {
        "apiVersion": VERSION,
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node}-{DRIVER}"},
        "spec": {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices},
    }


def _device(
    node: str, name: str, machine: Machine, card: Card, mib: int | None, **own: str
) -> Object:
    strings = {"productName": card.name, "brand": "Nvidia", "uuid": _uuid(node, name), **own}
    versions = {
        "cudaComputeCapability": "{}.{}.0".format(*card.capability),
        "cudaDriverVersion": f"{machine.cuda // 1000}.{machine.cuda % 1000 // 10}.0",
        "driverVersion": ".".join(str(int(each)) for each in machine.driver.split(".")),
    }
    attributes = {key: {"string": value} for key, value in strings.items()}
    attributes |= {key: {"version": value} for key, value in versions.items()}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": f"{mib}Mi"}}}


def _uuid(node: str, device: str) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'{node}/{device}')}"
