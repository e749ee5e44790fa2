"""The rarer machines, through the real pynvml and the fake library."""

import itertools
import json
import re
import shutil
from dataclasses import replace

import pytest

from gpugate.demo import machines
from gpugate.demo.machines import Card, Slice
from labeler import keys
from tests.labeler.rig import A100, GPU_IS_LOST, HALF, L4, NO_PERMISSION, SMALL, T4, machine, short
from tests.labeler.test_sysfs import pci_config

CLUSTER = "7b968a6d-c8aa-45e1-9e07-e1e51be99c31"
LEGAL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
MAX_Q = Card(
    "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition",
    97887,
    (12, 0),
    mig=True,
    slices=(Slice("1g.24gb", 0, 24192, 46, 1, 1),),
)
MEDIA = replace(SMALL, profile_index=7, engines=(1, 1, 0, 1, 1))
WHOLE = Slice("7g.40gb", 4, 40192, 98, 7, 7, (7, 5, 0, 1, 1))
GB10 = Card("NVIDIA GB10", None, (12, 1))
INVALID = {
    "gpu.product": "NVIDIA-A100-SXM4-40GB-MIG-INVALID",
    "gpu.count": "0",
    "gpu.replicas": "0",
    "gpu.memory": "0",
    "gpu.sharing-strategy": "",
    "gpu.slices.gi": None,
}


def split(*slices: Slice, **fields) -> Card:
    return replace(A100, mig=True, slices=slices, **fields)


# None stands for a label that is absent.
CASES = {
    "replicas are per GPU": (
        machines.T4_SLICED,
        {"gpu.count": "4", "gpu.replicas": "4", "gpu.memory": "15360"},
    ),
    "renamed time-slicing keeps the product": (
        machine(T4, replicas=2, renamed=True),
        {"gpu.product": "Tesla-T4", "gpu.replicas": "2", "gpu.sharing-strategy": "time-slicing"},
    ),
    "renamed MPS keeps the product": (
        machine(T4, replicas=2, renamed=True, sharing="mps"),
        {"gpu.product": "Tesla-T4", "gpu.sharing-strategy": "mps", "mps.capable": "true"},
    ),
    "strategy none lists no partitions": (
        machine(split(SMALL), replicas=2),
        {"gpu.product": "NVIDIA-A100-SXM4-40GB", "gpu.replicas": "0", "mig-1g.5gb.count": None},
    ),
    "single counts partitions over all cards, and shares them": (
        machine(split(HALF, HALF), split(HALF), mig_strategy="single", replicas=2),
        {
            "gpu.product": "NVIDIA-A100-SXM4-40GB-MIG-3g.20gb-SHARED",
            "gpu.count": "3",
            "gpu.replicas": "2",
            "gpu.family": "ampere",
        },
    ),
    "mixed counts whole and partitioned cards alike": (
        machine(split(SMALL), A100, split(), mig_strategy="mixed", replicas=2),
        {
            "gpu.product": "NVIDIA-A100-SXM4-40GB-SHARED",
            "gpu.count": "3",
            "mig-1g.5gb.count": "1",
            "mig-1g.5gb.replicas": "1",
        },
    ),
    "a profile's suffix comes from its index, not its id": (
        machine(split(SMALL, replace(SMALL, profile_index=7)), mig_strategy="mixed"),
        {
            "mig-1g.5gb.count": "1",
            "mig-1g.5gb.me.product": "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb.me",
        },
    ),
    "a profile on two models has the smaller size": (
        machine(
            split(replace(SMALL, profile_index=9, memory_mib=9856)),
            split(replace(SMALL, memory_mib=9728), name="NVIDIA A100-SXM4-80GB", memory_mib=81920),
            mig_strategy="mixed",
        ),
        {
            "mig-1g.10gb.count": "2",
            "mig-1g.10gb.memory": "9728",
            "mig-1g.10gb.product": "NVIDIA-A100-SXM4-80GB-MIG-1g.10gb",
        },
    ),
    "a whole card speaks for the node before a partitioned one": (
        machine(split(SMALL), Card("NVIDIA L40S", 46068, (8, 9)), mig_strategy="mixed"),
        {"gpu.product": "NVIDIA-L40S", "gpu.count": "1", "mig.capable": "true"},
    ),
    "a long name is cut and its suffixes are kept": (
        machine(MAX_Q, mig_strategy="single", replicas=2),
        {"gpu.product": "NVIDIA-RTX-PRO-6000-Blackwell-Max-Q-Workstat-MIG-1g.24gb-SHARED"},
    ),
    "a machine's name is sanitised": (
        machine(T4, model="Standard PC (Q35 + ICH9, 2009)"),
        {"gpu.machine": "Standard-PC-Q35-ICH9-2009"},
    ),
    "a value ends in a letter or digit": (
        machine(T4, model="To Be Filled By O.E.M."),
        {"gpu.machine": "To-Be-Filled-By-O.E.M"},
    ),
    "a machine without a name": (machine(T4, model=""), {"gpu.machine": "unknown"}),
    "a driver version in two parts, and a CUDA minor above 9": (
        machine(T4, driver="572.16", cuda=12100),
        {"cuda.driver.rev": "", "cuda.driver.minor": "16", "cuda.runtime-version.full": "12.10"},
    ),
    "no capability": (
        machine(replace(T4, capability=(0, 0))),
        {"gpu.family": None, "gpu.compute.major": None},
    ),
    "cards of both modes": (machine(T4, replace(T4, mode="graphics")), {"gpu.mode": "unknown"}),
    "another PCI class": (machine(replace(T4, mode="other")), {"gpu.mode": "unknown"}),
    "a DGX's display card is ignored": (
        machine(Card("NVIDIA DGX Display", 4096, (7, 5), mode="graphics"), A100),
        {"gpu.product": "NVIDIA-A100-SXM4-40GB", "gpu.mode": "compute"},
    ),
    "a clique": (
        machine(replace(A100, fabric=(CLUSTER, 32766)), A100),
        {"gpu.clique": f"{CLUSTER}.32766"},
    ),
    "cliques that disagree": (
        machine(replace(A100, fabric=(CLUSTER, 1)), replace(A100, fabric=(CLUSTER, 2))),
        {"gpu.clique": None},
    ),
    "a fabric that is still starting, and one without a cluster": (
        machine(
            replace(A100, fabric=(CLUSTER, 1), fabric_state=2), replace(A100, fabric=("0" * 32, 1))
        ),
        {"gpu.clique": None},
    ),
    "a vGPU": (
        machine(replace(T4, pci_config=pci_config())),
        {
            "vgpu.present": "true",
            "vgpu.host-driver-version": "460.16",
            "vgpu.host-driver-branch": "r460_00",
        },
    ),
    "a vGPU, seen without privilege": (
        machine(replace(T4, vgpu=True, pci_config=pci_config()[:64])),
        {"vgpu.present": "true", "vgpu.host-driver-version": None},
    ),
}

PROBLEMS = {
    "single with an empty card": (
        machine(split(SMALL), split(), mig_strategy="single"),
        INVALID,
        "no partitions",
    ),
    "single with a whole card": (
        machine(T4, split(SMALL), mig_strategy="single", replicas=2),
        INVALID,
        "not on others",
    ),
    "single with two profiles": (
        machine(split(SMALL, HALF), mig_strategy="single"),
        INVALID,
        "1g.5gb, 3g.20gb",
    ),
    "MPS with MIG": (
        machine(split(SMALL), mig_strategy="single", sharing="mps", replicas=2),
        {"mps.capable": "false", "gpu.replicas": "1"},
        "cannot be used with MIG",
    ),
    "MIG profiles without privilege": (
        machine(
            *(split(*each, mig_fault=NO_PERMISSION) for each in ([SMALL, MEDIA], [WHOLE])),
            mig_strategy="mixed",
        ),
        {"mig-1g.5gb.count": "1", "mig-1g.5gb.me.count": "1", "mig-7g.40gb.count": "1"},
        "SYS_ADMIN",
    ),
    "the same, on a card whose +gfx looks like the plain profile": (
        machine(T4, replace(MAX_Q, mig_fault=NO_PERMISSION), mig_strategy="mixed"),
        {"mig-1g.24gb.count": None},
        "GPU 1 is left out: Insufficient Permissions (to read MIG partitions, grant SYS_ADMIN",
    ),
    "a card without permission": (
        machine(T4, replace(T4, fault=NO_PERMISSION)),
        {"gpu.count": "1"},
        "SYS_ADMIN",
    ),
    "a lost GPU hides no other": (
        machine(replace(T4, fault=GPU_IS_LOST), T4, T4),
        {"gpu.count": "2", "gpu.product": "Tesla-T4", "gpu.mode": "compute"},
        "GPU 0 is left out: GPU is lost",
    ),
}


def check(report, want):
    labels = short(report.labels)
    assert {key: labels.get(key) for key in want} == want
    assert all(map(keys.is_gfd_key, report.labels))
    assert all(map(LEGAL_VALUE.fullmatch, [*labels.values(), *report.own_labels.values()]))


@pytest.mark.parametrize(("simulated", "want"), CASES.values(), ids=CASES)
def test_labels(rig, simulated, want):
    report = rig.report(simulated)
    check(report, want)
    assert report.problems == ()


@pytest.mark.parametrize(("simulated", "want", "reason"), PROBLEMS.values(), ids=PROBLEMS)
def test_a_problem_is_published_with_its_reason(rig, simulated, want, reason):
    report = rig.report(simulated)
    check(report, want)
    (problem,) = report.problems
    assert reason in problem


def test_partitions_are_shared_under_their_own_resource(rig):
    shared = {"resources": [{"name": "mig-1g.5gb", "replicas": 3}]}
    plugin = {"flags": {"migStrategy": "mixed"}, "sharing": {"timeSlicing": shared}}
    want = {
        "mig-1g.5gb.product": "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED",
        "mig-1g.5gb.replicas": "3",
        "mig-3g.20gb.replicas": "1",
        "gpu.sharing-strategy": "none",
    }
    check(rig.report(machines.A100_MIG, plugin), want)


def test_different_cards_give_the_same_report_in_any_order(rig):
    cards = [replace(L4, uuid="GPU-a"), replace(T4, uuid="GPU-b"), split(SMALL, uuid="GPU-c")]
    first, *others = (
        rig.report(machine(*order, mig_strategy="mixed")) for order in itertools.permutations(cards)
    )
    assert others == [first] * 5
    check(first, {"gpu.product": "Tesla-T4", "gpu.count": "1", "gpu.memory": "15360"})
    assert first.own_labels == {keys.TOTAL: "3"}
    assert json.loads(first.annotations[keys.CARDS]) == [
        {"uuid": "GPU-a", "product": "NVIDIA-L4", "memory": 23034, "mig": False},
        {"uuid": "GPU-b", "product": "Tesla-T4", "memory": 15360, "mig": False},
        {"uuid": "GPU-c", "product": "NVIDIA-A100-SXM4-40GB", "memory": 40960, "mig": True},
    ]


def test_unified_memory_loses_only_the_memory_label(rig):
    want = dict(rig.report(machine(replace(GB10, memory_mib=1))).labels)
    del want["nvidia.com/gpu.memory"]
    report = rig.report(machine(GB10))
    assert report.labels == want
    assert report.own_labels[keys.UNIFIED_MEMORY] == "true"
    assert json.loads(report.annotations[keys.CARDS])[0]["memory"] is None


def test_our_own_labels_ignore_sharing_and_count_lost_cards(rig):
    report = rig.report(machine(T4, replace(T4, fault=GPU_IS_LOST), replicas=4))
    assert report.own_labels == {keys.MODEL: "Tesla-T4", keys.TOTAL: "2", keys.LOST: "1"}


def test_no_gpus(rig):
    assert short(rig.report(machine()).labels) == {"vgpu.present": "false"}


def test_no_sysfs(rig):
    shutil.rmtree(rig.folder / "sys")
    check(rig.report(), {"gpu.mode": "unknown", "gpu.machine": "unknown", "gpu.count": "1"})
