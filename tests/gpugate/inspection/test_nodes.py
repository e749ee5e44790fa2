"""`gpugate nodes`, on snapshots."""

import json
import time

import pytest

from tests.e2e import build
from tests.gpugate.inspection.snapshots import ask, files, gated, pod, remembered, run, running


def stamped(name, seconds_ago):
    stamp = str(int(time.time()) - seconds_ago)
    return build.node(name, "t4-sliced", labels={"nvidia.com/gfd.timestamp": stamp})


def test_alike_nodes_are_one_kind_and_only_bound_pods_use_them(tmp_path):
    objects = [stamped("t1", 7200), stamped("t2", 60), build.node("cpu")]
    objects += [running("r", 3, "t1"), running("s", 1, "t2"), pod("unbound"), gated("waiting")]
    found = ask("nodes", *files(tmp_path, objects))
    assert 7200 <= found["kinds"][0].pop("labelAgeSeconds") < 7500
    device = {"product": "Tesla-T4", "type": "nvidia_gpu/nvidia-t4", "memoryMib": 15360}
    offer = {
        "resource": "nvidia.com/gpu",
        "devices": [device],
        "partition": None,
        "sharing": "time-slicing",
        "replicas": 4,
        "perNode": 16,
        "used": 4,
        "total": 32,
        "free": 28,
        "unavailable": 0,
        "dra": False,
        "claimOnly": False,
    }
    kind = {
        "source": "nodes",
        "pool": None,
        "nodes": ["t1", "t2"],
        "ready": 2,
        "cordoned": 0,
        "lostGpus": 0,
        "mode": "compute",
        "cuda": "12.8",
        "group": None,
        "taints": [],
        "stale": False,
        "offers": [offer],
    }
    assert found == {"kinds": [kind], "nodesWithoutGpus": 1, "notes": []}


CARDS = [
    {"uuid": "1", "product": "Tesla-T4", "memory": 15360, "mig": False},
    {"uuid": "2", "product": "NVIDIA-L4", "memory": 23034, "mig": False},
]
HAMI = {"hami.io/node-nvidia-register": '[{"type": "NVIDIA A10", "devmem": 24576, "count": 10}]'}
POOL = {"name": "spare", "labels": build.KINDS["l4"][0], "capacity": {build.GPU: "4"}}
ROWS = {
    "whole cards": (
        [build.node("n", "h100"), running("r", 2, "n")],
        {},
        "HBM3 nvidia_gpu/nvidia-h100-80gb-hbm3 79.6Gi compute none 12.8 gpu 2/8 - n",
    ),
    "partitions": (
        [
            build.node("n", "a100-mig"),
            running("r", None, "n", limits={"nvidia.com/mig-3g.20gb": 1}),
        ],
        {},
        "nvidia_gpu/nvidia-a100-sxm4-40gb/3g.20gb 19.6Gi compute mig 12.8 mig-3g.20gb 1/2",
    ),
    "different cards": (
        [build.node("n", "t4", annotations={"gpugate.io/cards": json.dumps(CARDS)})],
        {},
        "nvidia_gpu/nvidia-l4 22.5Gi",
    ),
    "slots are not cards": (
        [build.node("n", annotations=HAMI, capacity={build.GPU: 10})],
        {},
        "24Gi - slots - gpu 0/1",
    ),
    "no labels": ([build.node("n", capacity={build.GPU: 2})], {}, "unknown - - - none - gpu 0/2"),
    "another vendor": ([build.node("n", capacity={"amd.com/gpu": 8})], {}, "amd.com/gpu 0/8"),
    "stale labels": ([stamped("n", 7300)], {"maxLabelAge": "10m"}, "2h stale n"),
    "a pool at zero": ([build.node("n")], {"nodePools": [POOL]}, "gpu -/4 - pool spare"),
    "a remembered kind": ([remembered(build.node("n", "l4"))], {}, "gpu -/4 - gone, remembered"),
    "no GPU at all": ([build.node("n")], {}, "No node has a GPU"),
}


@pytest.mark.parametrize(("objects", "config", "want"), ROWS.values(), ids=ROWS.keys())
def test_a_row(tmp_path, objects, config, want):
    assert want in " ".join(run("nodes", *files(tmp_path, objects, config)).split())


def t4(kind="t4", *, spec=None, status=None, **fields):
    node = build.node("n", kind, **fields)
    return node | {"spec": spec or {}, "status": node["status"] | (status or {})}


LOST = {"gpugate.io/gpu.lost": "1", "gpugate.io/gpu.total": "4", "nvidia.com/gpu.count": "3"}
UNAVAILABLE = {
    "cordoned": (t4(spec={"unschedulable": True}), 0, 3, "1/4, 0 free - n, 1 cordoned"),
    "not ready": (t4(status={"conditions": []}), 0, 3, "1/4, 0 free - n, 1 not ready"),
    "unhealthy to the plugin": (t4(status={"allocatable": {build.GPU: "2"}}), 1, 2, "1/4, 1 free"),
    "its driver restarts": (t4(capacity={build.GPU: 0}), 0, 3, "1/4, 0 free"),
    "lost to the labeler": (t4(labels=LOST), 2, 1, "1/4, 2 free - n, 1 GPU lost"),
    "lost to both": (t4(labels=LOST, status={"allocatable": {build.GPU: "3"}}), 2, 1, "2 free"),
    "lost, and out of capacity": (t4(labels=LOST, capacity={build.GPU: 3}), 2, 0, "1/3 - n, 1 GPU"),
    "a lost card takes its replicas": (t4("t4-sliced", labels=LOST), 11, 4, "1/16, 11 free"),
    "a snapshot without allocatable": (t4(status={"allocatable": {}}), 3, 0, "1/4 - n"),
}


@pytest.mark.parametrize(
    ("node", "free", "unavailable", "words"), UNAVAILABLE.values(), ids=UNAVAILABLE
)
def test_what_no_new_pod_can_get_is_not_free(tmp_path, node, free, unavailable, words):
    flags = files(tmp_path, [node, running("r", 1, "n")])
    (offer,) = ask("nodes", *flags)["kinds"][0]["offers"]
    assert (offer["used"], offer["free"], offer["unavailable"]) == (1, free, unavailable)
    assert words in " ".join(run("nodes", *flags).split())
