"""`gpugate usage` on a real cluster and Prometheus, against a recount from the API server."""

import json
import subprocess
import time
from collections import Counter
from datetime import datetime

import pytest

from gpugate.demo import kubelet
from gpugate.demo.api import Watch
from gpugate.demo.cluster import GPUGATE
from tests.e2e import build
from tests.e2e.prometheus import Prometheus
from tests.e2e.wait import eventually

# Each namespace's pods: what they ask for, their type, and the GPUs asked and charged.
PODS = {
    "train": ({"gpus": 2}, "H100", "NVIDIA-H100-80GB-HBM3", 2, 2),
    "notebooks": ({"gpus": "0.1"}, "T4", "Tesla-T4", 0.1, 0.25),
    "serving": (
        {"limits": {"nvidia.com/gpumem": 4096}},
        "A100",
        "NVIDIA-A100-SXM4-40GB/1g.5gb",
        0.1,
        1 / 7,
    ),
}
# A namespace's cap lets two of its pods run at once.
PODS_IN_EACH = 6


class Recount:
    """When the watch showed each pod bound, and when ended. It uses nothing of webhook/."""

    def __init__(self):
        self.bound, self.ended = {}, {}

    def see(self, event, pod):
        if event != "LISTED" and pod["metadata"]["namespace"] in PODS:
            uid = pod["metadata"]["uid"]
            if pod["spec"].get("nodeName"):
                self.bound.setdefault(uid, (time.time(), pod))
            if event == "DELETED" or pod["status"]["phase"] == "Succeeded":
                self.ended.setdefault(uid, time.time())

    def hours_and_waits(self):
        hours, waits = Counter(), Counter()
        for uid, (since, pod) in self.bound.items():
            meta, conditions = pod["metadata"], pod["status"]["conditions"]
            (bound,) = (c["lastTransitionTime"] for c in conditions if c["type"] == "PodScheduled")
            wait = datetime.fromisoformat(bound) - datetime.fromisoformat(meta["creationTimestamp"])
            hours[meta["namespace"]] += (self.ended[uid] - since) / 3600
            waits[meta["namespace"]] += wait.total_seconds()
        return hours, waits


def scrape_config(replicas):
    """As under the Prometheus Operator, each target has a `namespace` of its own."""
    targets = [f"127.0.0.1:{replica.metrics_port}" for replica in replicas]
    static = {"targets": targets, "labels": {"namespace": "gpugate-system"}}
    job = {"job_name": "any", "scrape_interval": "250ms", "static_configs": [static]}
    return {"scrape_configs": [job]}


def test_two_replicas_and_a_change_of_leader_are_within_2_percent(make_cluster):
    cluster = make_cluster(replicas=2, webhook_flags=["--lease-seconds=2"])
    api, recount = cluster.api, Recount()
    prometheus = Prometheus(cluster.processes, scrape_config(cluster.replicas))
    for kind in "h100", "t4-sliced", "a100-mig":
        api.create(build.node(kind, kind))
    for name, (_, _, _, _, charged) in PODS.items():
        settings = {"gpugate.io/max-gpus": f"{2.1 * charged:.2f}", "gpugate.io/when-full": "wait"}
        cluster.create_namespace(name, annotations=settings)
    prometheus.wait_ready()
    eventually(lambda: len(prometheus.values("gpugate_counted_seconds_total > 2")) == 2)
    first = eventually(cluster.leader)

    def wait_for_bound(in_each):
        """And let a step pass: waits are only approximate in one that loses a replica."""
        eventually(lambda: len(recount.bound) == in_each * len(PODS))
        time.sleep(1.5)

    def end_the_bound():
        for uid, (_, pod) in list(recount.bound.items()):
            if uid not in recount.ended:
                kubelet.finish(api, pod)

    with Watch(api, "/api/v1/pods", recount.see):
        for name, (asks, of_type, *_) in PODS.items():
            pod = build.pod(name, annotations={"gpugate.io/gpu-type": of_type}, **asks)
            for _ in range(PODS_IN_EACH):
                eventually(lambda pod=pod: api.create(pod))
        wait_for_bound(2)
        end_the_bound()
        wait_for_bound(4)
        first.kill()
        eventually(cluster.leader)
        end_the_bound()
        wait_for_bound(6)
        first.restart()
        eventually(lambda: first.metric("gpugate_counted_seconds_total") > 1)
        end_the_bound()
        eventually(lambda: len(recount.ended) == len(recount.bound))
    assert cluster.leader() not in (first, None)
    eventually(lambda: prometheus.values("max(max_over_time(gpugate_charged_gpus[2s]))") == [0])

    argv = [*GPUGATE, "usage", f"--prometheus={prometheus.url}", "--by=namespace,type", "-ojson"]
    report = json.loads(subprocess.check_output(argv))
    rows, (hours, waits) = {r["namespace"]: r for r in report["rows"]}, recount.hours_and_waits()
    assert rows.keys() == PODS.keys()
    for name, (_, _, gpu_type, asked, charged) in PODS.items():
        row = rows[name]
        assert row["type"] == gpu_type
        assert row["askedGpuHours"] == pytest.approx(asked * hours[name], rel=0.02)
        assert row["chargedGpuHours"] == pytest.approx(charged * hours[name], rel=0.02)
        assert row["podsStarted"] == PODS_IN_EACH
        assert row["waitMeanSeconds"] == pytest.approx(waits[name] / PODS_IN_EACH, abs=0.2)
