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
from tests.e2e.prometheus import FOR_HISTORY, Prometheus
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
# In seconds. As in real use, a step holds many scrapes, so that one late scrape does not matter.
SCRAPE, STEP = 1, 10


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
    job = {"job_name": "any", "scrape_interval": f"{SCRAPE}s", "static_configs": [static]}
    return {"scrape_configs": [job]}


def add_an_earlier_replica(prometheus):
    """`usage` reads an hour of data in steps of 10 s. This replica saw no pods."""
    start = time.time() - 3600
    samples = [(start + second, second) for second in range(0, 180, SCRAPE)]
    prometheus.write("gpugate_counted_seconds_total", {"instance": "earlier"}, samples)


def wait_for_next_step():
    """The first that starts after what has happened so far has been scraped."""
    time.sleep(1.5 * SCRAPE)
    time.sleep(-time.time() % STEP)


def test_two_replicas_and_a_change_of_leader_are_within_2_percent(make_cluster):
    cluster = make_cluster(replicas=2, webhook_flags=["--lease-seconds=4"])
    api, recount = cluster.api, Recount()
    prometheus = Prometheus(cluster.processes, scrape_config(cluster.replicas), *FOR_HISTORY)
    for kind in "h100", "t4-sliced", "a100-mig":
        api.create(build.node(kind, kind))
    for name, (_, _, _, _, charged) in PODS.items():
        settings = {"gpugate.io/max-gpus": f"{2.1 * charged:.2f}", "gpugate.io/when-full": "wait"}
        cluster.create_namespace(name, annotations=settings)
    prometheus.wait_ready()
    add_an_earlier_replica(prometheus)
    eventually(lambda: len(prometheus.values("gpugate_counted_seconds_total > 0")) == 2)
    # A step is approximate if a replica starts or stops within it, so each phase has its own.
    wait_for_next_step()

    def wait_for_bound(in_each):
        eventually(lambda: len(recount.bound) == in_each * len(PODS))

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
        wait_for_next_step()
        first = eventually(cluster.leader)
        first.kill()
        eventually(cluster.leader)
        end_the_bound()
        wait_for_bound(6)
        wait_for_next_step()
        first.restart()
        eventually(lambda: first.metric("gpugate_counted_seconds_total") > 0)
        wait_for_next_step()
        end_the_bound()
        eventually(lambda: len(recount.ended) == len(recount.bound))
    assert cluster.leader() not in (first, None)
    wait_for_next_step()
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
