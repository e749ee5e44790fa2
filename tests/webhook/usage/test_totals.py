"""What the metrics say of pods that went through the real webhook and were then bound."""

import random
from collections import Counter

import pytest

from tests.webhook.policy import build, dra
from tests.webhook.policy.build import CONVERTED, GPU, box, fraction, gpus, memory, pod, running
from tests.webhook.policy.rig import Cluster
from webhook import metrics
from webhook.clock import Clock, timestamp
from webhook.usage import totals

T4, A100 = "Tesla-T4", "NVIDIA-A100-SXM4-40GB"


class SetClock(Clock):
    seconds = 0

    def monotonic(self):
        return self.seconds


class Replica(Cluster):
    clock_type = SetClock

    def __init__(self, node, *objects, **config):
        super().__init__(node, *objects, build.namespace("team"), **config)
        self.node, self.clock, self.ready = node["metadata"]["name"], self.store.clock, True
        self.registry = metrics.registry(self.state, self.clock, self._status)
        self.scrape("asked_gpus")

    def _status(self):
        return metrics.Replica(self.ready, False, True, None, [], Counter(), Counter())

    def scrape(self, name, by="type"):
        found = Counter()
        for family in self.registry.collect():
            for sample in family.samples:
                if sample.name == f"gpugate_{name}":
                    found[sample.labels.get(by)] += sample.value
        return dict(found)

    def bind(self, body, name="a", **meta):
        bound = running(body, self.node, name=name, uid=name, **meta)
        self.put(bound)
        return bound


WHOLE, SLICED = build.whole("a100"), build.sliced("t4", 2, 4)
MIG = build.mig_mixed("a100", {"2g.10gb": 3})
TWO_CONTAINERS = pod({GPU: "0.1"}, more=[box("other", {GPU: "0.2"})])
# The node, the pod and the mode; then the type, and the GPUs asked and charged.
HOLDINGS = {
    "whole GPUs": (WHOLE, gpus(2), "DevicePlugin", A100, 2, 2),
    "a fraction, rounded up": (WHOLE, fraction("0.3"), "DevicePlugin", A100, 0.3, 1),
    "memory, rounded up": (WHOLE, memory(10240), "DevicePlugin", A100, 0.25, 1),
    "a fraction of each of two": (
        WHOLE,
        fraction("0.5", {"gpu-fraction-num-devices": 2}),
        "DevicePlugin",
        A100,
        1,
        2,
    ),
    "a share beside a whole GPU": (
        WHOLE,
        pod({GPU: "0.5"}, more=[box("other", {GPU: 1})]),
        "DevicePlugin",
        A100,
        1.5,
        2,
    ),
    "two shares": (SLICED, TWO_CONTAINERS, "DevicePlugin", T4, 0.3, 0.5),
    "a partition": (MIG, memory(8192), "DevicePlugin", f"{A100}/2g.10gb", 0.2, 2 / 7),
    "KAI's share": (WHOLE, fraction("0.3"), "NonMemoryEnforced", A100, 0.3, 0.3),
    "HAMi's share, with more cores than memory": (
        WHOLE,
        pod({GPU: 1, build.GPUMEM: 4096, build.CORES: 50}),
        "Hami",
        A100,
        0.1,
        0.5,
    ),
}


@pytest.mark.parametrize(
    ("node", "body", "mode", "gpu_type", "asked", "charged"), HOLDINGS.values(), ids=HOLDINGS
)
def test_what_a_pod_asked_for_and_is_charged(node, body, mode, gpu_type, asked, charged):
    replica = Replica(node, mode=mode)
    answer = replica.create(body)
    assert answer.outcome == "admit", answer.message
    assert replica.scrape("charged_gpus") == {}
    replica.bind(answer.pod)
    assert replica.scrape("asked_gpus") == {gpu_type: pytest.approx(asked)}
    assert replica.scrape("charged_gpus") == {gpu_type: pytest.approx(charged)}


def test_a_claim_that_two_pods_use_counts_once_by_what_it_got():
    claim = dra.claim("c", dra.ask(of=dra.MIG_CLASS, count=2))
    partitions = "gpu-0-mig-1g5gb-0", "gpu-1-mig-3g20gb-0"
    allocated = dra.allocated(claim, "a100", *partitions, to=["a", "b"])
    replica = Replica(*dra.node("a100"), *dra.CLASSES, allocated)
    for name in "a", "b":
        replica.bind(dra.with_claim("c"), name)
    want = {f"{A100}/1g.5gb": pytest.approx(1 / 7), f"{A100}/3g.20gb": 0.5}
    assert replica.scrape("charged_gpus") == replica.scrape("asked_gpus") == want


def test_a_share_that_became_a_claim():
    replica = Replica(*dra.node("t4"), *dra.CLASSES, mode="DRA")
    converted = replica.create(memory(1536), dryRun=True).pod
    replica.put(dra.allocated(dra.claim("c", dra.ask()), "t4", "gpu-0", to=["a"]))
    bound = running(converted, "t4", name="a", uid="a")
    (entry,) = converted["spec"]["resourceClaims"]
    bound["status"]["resourceClaimStatuses"] = [{"name": entry["name"], "resourceClaimName": "c"}]
    replica.put(bound)
    assert (replica.scrape("asked_gpus"), replica.scrape("charged_gpus")) == ({T4: 0.1}, {T4: 1})


STORED = {
    "as the first release wrote it": ('{"v":1,"asked":"20Gi of one GPU, type nvidia_gpu/x"}', 0.5),
    "no annotation": (None, 1),
    "no JSON": ("{", 1),
    "more than it got": ('{"v":1,"asked":"0.5 of each of 99 GPUs"}', 1),
    "less than nothing": ('{"v":1,"asked":"-3 of one GPU"}', 1),
    "no number": ('{"v":1,"asked":"1e999 of one GPU"}', 1),
    "a huge count": (f'{{"v":1,"asked":"0.5 of each of {"9" * 9000} GPUs"}}', 1),
}


@pytest.mark.parametrize(("annotation", "asked"), STORED.values(), ids=STORED)
def test_an_annotation_that_was_stored_or_edited(annotation, asked):
    replica = Replica(WHOLE)
    replica.bind(gpus(1, notes={CONVERTED: annotation}))
    assert replica.scrape("asked_gpus") == {A100: asked}


def test_gpu_seconds_equal_a_recount_of_the_time_when_it_was_ready():
    replica, dice = Replica(WHOLE), random.Random(1)
    held, recount, counted = {}, Counter(), 0
    for step in range(300):
        seconds = dice.randrange(100)
        replica.clock.seconds += seconds
        counted += seconds * replica.ready
        for body, count in held.values():
            recount[body["metadata"]["namespace"]] += count * seconds * replica.ready
        if dice.random() < 0.1:
            replica.ready = not replica.ready
            replica.scrape("charged_gpus")
        elif held and dice.random() < 0.5:
            replica.delete(held.pop(dice.choice(sorted(held)))[0])
        else:
            count = dice.randint(1, 4)
            held[step] = replica.bind(gpus(count, ns=dice.choice("abc")), f"p{step}"), count
    assert replica.scrape("charged_gpu_seconds_total", "pod_namespace") == recount
    assert replica.scrape("counted_seconds_total") == {None: counted}


def test_a_wait_counts_once_and_only_if_the_pod_was_seen_to_wait():
    replica = Replica(WHOLE)
    body = gpus(1, meta={"creationTimestamp": timestamp(1000)})
    replica.put(running(body, name="waits", uid="waits"))
    for name in "waits", "waits", "listed":
        bound = running(body, replica.node, name=name, uid=name)
        bound["status"]["startTime"] = timestamp(1060)
        replica.put(bound)
    assert replica.scrape("wait_seconds_sum") == {A100: 60}
    buckets = replica.scrape("wait_seconds_bucket", "le")
    assert (buckets["10.0"], buckets["60.0"], buckets["+Inf"]) == (0, 1, 1)


def test_series_without_pods_are_dropped(monkeypatch):
    monkeypatch.setattr(totals, "MAX_UNUSED", 2)
    replica = Replica(WHOLE)
    replica.bind(gpus(1, ns="stays"))
    for name in "stays", "a", "b", "c":
        replica.delete(replica.bind(gpus(1, ns=name), "brief"))
    assert replica.scrape("charged_gpus", "pod_namespace") == {"stays": 1, "b": 0, "c": 0}
    replica.clock.seconds += totals.UNUSED_SECONDS + 1
    assert replica.scrape("charged_gpus", "pod_namespace") == {"stays": 1}
