"""Simulated GPU machines: what the real labeler needs in order to see one, with no GPU."""

import json
import os
import shutil
import subprocess
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from webhook.errors import InputError

HANG = -1
"""As a fault: the call never returns. Any other fault is an NVML error code."""

_PCI_CLASSES = {"compute": "0x030200", "graphics": "0x030000", "other": "0x038000"}


@dataclass(frozen=True)
class Slice:
    """A MIG partition. `name` is what the device plugin calls it; the labeler derives its own."""

    name: str
    profile_index: int
    memory_mib: int
    multiprocessors: int
    gi: int
    ci: int
    engines: tuple[int, int, int, int, int] = (1, 0, 0, 0, 0)  # copy, decoder, encoder, jpeg, ofa


@dataclass(frozen=True)
class Card:
    name: str
    memory_mib: int | None  # None is unified memory
    capability: tuple[int, int]
    mode: Literal["compute", "graphics", "other"] = "compute"
    mig: bool | None = None  # whether MIG is on; None if the card has no MIG
    slices: tuple[Slice, ...] = ()
    uuid: str | None = None  # None: made up from the machine's folder and the card's place
    vgpu: bool = False
    pci_config: bytes = bytes(256)
    fabric: tuple[str, int] | None = None  # cluster UUID and clique
    fabric_state: int = 3
    fault: int = 0
    mig_fault: int = 0


@dataclass(frozen=True)
class Machine:
    cards: tuple[Card, ...]
    model: str = "Simulated Machine"
    driver: str = "570.133.20"
    cuda: int = 12080
    mig_strategy: Literal["none", "single", "mixed"] = "none"
    replicas: int = 1  # of each nvidia.com/gpu
    sharing: Literal["timeSlicing", "mps"] = "timeSlicing"
    renamed: bool = False
    fault: int = 0
    shutdown_fault: int = 0


_1G_5GB = Slice("1g.5gb", 0, 4864, 14, 1, 1)
_3G_20GB = Slice("3g.20gb", 2, 19968, 42, 3, 3, (3, 2, 0, 0, 0))

H100 = Machine((Card("NVIDIA H100 80GB HBM3", 81559, (9, 0), mig=False),) * 8)
T4_SLICED = Machine(
    (Card("Tesla T4", 15360, (7, 5)),) * 4, driver="550.144.03", cuda=12040, replicas=4
)
RTX3090_SLICED = Machine(
    (Card("NVIDIA GeForce RTX 3090", 24576, (8, 6), mode="graphics"),), replicas=5
)
L4 = Machine((Card("NVIDIA L4", 23034, (8, 9)),))
A100_MIG = Machine(
    (
        Card("NVIDIA A100-SXM4-40GB", 40960, (8, 0), mig=True, slices=(_1G_5GB,) * 7),
        Card("NVIDIA A100-SXM4-40GB", 40960, (8, 0), mig=True, slices=(_3G_20GB,) * 2),
    ),
    mig_strategy="mixed",
)


def build_library(folder: Path) -> Path:
    """Compile the fake libnvidia-ml.so.1 into `folder`, unless it is there already."""
    source = Path(__file__).with_name("fake_nvml.c")
    library = folder.resolve() / "libnvidia-ml.so.1"
    if library.exists() and library.stat().st_mtime >= source.stat().st_mtime:
        return library
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        raise InputError("simulating GPUs needs a C compiler, and no cc, gcc or clang is on PATH")
    folder.mkdir(parents=True, exist_ok=True)
    command = [compiler, "-shared", "-fPIC", "-o", str(library), str(source)]
    built = subprocess.run(command, capture_output=True, text=True, check=False)
    if built.returncode:
        raise InputError(f"{compiler} could not build {source.name}:\n{built.stderr}")
    return library


def prepare(machine: Machine, folder: Path, library: Path) -> tuple[list[str], dict[str, str]]:
    """Write the machine into `folder`; return the labeler's extra arguments and environment.

    Preparing the same folder again changes the machine under a labeler that is running.
    """
    folder = folder.resolve()
    _write(folder / "sys/class/dmi/id/product_name", f"{machine.model}\n".encode())
    (folder / "sys/bus/pci/devices").mkdir(parents=True, exist_ok=True)
    lines = [f"driver {machine.fault} {machine.shutdown_fault} {machine.cuda} {machine.driver}"]
    for index, card in enumerate(machine.cards):
        bus = f"{0x1A + index:02X}:00.0"
        device = folder / "sys/bus/pci/devices" / f"0000:{bus.lower()}"
        _write(device / "vendor", b"0x10de\n")
        _write(device / "class", f"{_PCI_CLASSES[card.mode]}\n".encode())
        _write(device / "config", card.pci_config)
        made_up = f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'{folder.name}/{index}')}"
        lines += _describe(card, f"00000000:{bus}", card.uuid or made_up)
    _write(folder / "nvml.txt", "".join(f"{line}\n" for line in lines).encode())
    _write(folder / "device-plugin.json", json.dumps(plugin_config(machine)).encode())

    search = filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")])
    return (
        ["--sysfs-root", str(folder / "sys"), "--config-file", str(folder / "device-plugin.json")],
        {"LD_LIBRARY_PATH": os.pathsep.join(search), "FAKE_NVML_MACHINE": str(folder / "nvml.txt")},
    )


def plugin_config(machine: Machine) -> dict[str, object]:
    """The config file of the machine's device plugin."""
    config: dict[str, object] = {"version": "v1", "flags": {"migStrategy": machine.mig_strategy}}
    if machine.replicas > 1:
        shared = [{"name": "nvidia.com/gpu", "replicas": machine.replicas}]
        config["sharing"] = {
            machine.sharing: {"renameByDefault": machine.renamed, "resources": shared}
        }
    return config


def capacity(machine: Machine) -> dict[str, str]:
    """What the device plugin would advertise in the Node's status."""
    gpu = "nvidia.com/gpu.shared" if machine.renamed and machine.replicas > 1 else "nvidia.com/gpu"
    units: Counter[str] = Counter()
    for card in machine.cards:
        if not card.mig or machine.mig_strategy == "none":
            units[gpu] += machine.replicas
        elif machine.mig_strategy == "single":
            units[gpu] += machine.replicas * len(card.slices)
        else:
            units.update(f"nvidia.com/mig-{part.name.replace('+', '.')}" for part in card.slices)
    return {resource: str(count) for resource, count in units.items()}


def _describe(card: Card, bus: str, card_uuid: str) -> list[str]:
    cluster, clique = card.fabric or (str(uuid.UUID(int=0)), 0)
    rows: list[tuple[object, ...]] = [
        (
            *("card", card.fault, (card.memory_mib or 0) << 20, *card.capability),
            *(-1 if card.mig is None else int(card.mig), card.mig_fault, 2 if card.vgpu else 0),
            *(card.fabric_state if card.fabric else 0, clique, uuid.UUID(cluster).hex),
            *(bus, card_uuid, card.name),
        )
    ]
    rows += [
        ("slice", s.profile_index, s.memory_mib, s.multiprocessors, *s.engines, s.gi, s.ci)
        for s in card.slices
    ]
    return [" ".join(map(str, row)) for row in rows]


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    draft.replace(path)
