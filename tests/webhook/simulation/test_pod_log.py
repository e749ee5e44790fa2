"""The leader's line for each GPU pod that ends, and its way back into a replay."""

import json

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy.build import fraction, gpus, namespace, sliced, whole
from tests.webhook.simulation.replica import NOON, Replica
from webhook.cache import sources

T4, H100 = sliced("t4", 1, 4, "t4"), whole("h100", 8)


def test_the_line_has_what_was_asked_and_no_secret():
    replica = Replica(T4)
    body = fraction("0.2", {"note": "secret"}, requests={"cpu": "1500m"}, env=[{"value": "secret"}])
    replica.end(replica.start(body, "t4", created=0, bound=40))
    assert json.loads(replica.text) == {
        "time": "2026-03-02T12:01:40Z",
        "level": "info",
        "message": "pod ended",
        "v": 1,
        "namespace": "team",
        "name": "p0",
        "uid": "p0",
        "queue": "Namespace/team",
        "submit": "2026-03-02T12:00:00Z",
        "duration": 60,
        "node": "t4",
        "charged": 0.25,
        "pod": {
            "metadata": {"annotations": {"gpugate.io/preemptible": "false", "gpu-fraction": "0.2"}},
            "spec": {
                "containers": [{"name": "main", "resources": {"requests": {"cpu": "1.5"}}}],
                "tolerations": [{"key": b.GPU, "operator": "Exists", "effect": "NoSchedule"}],
            },
        },
    }


STYLES = {
    "a fraction": (fraction("0.25"), 0.25),
    "a decimal": (gpus("0.5"), 0.5),
    "memory": (b.memory("5Gi"), 0.25),
    "HAMi's memory": (b.pod({b.GPU: 1, b.GPUMEM: 30000}), 0.5),
    "a whole GPU as a fraction": (fraction("1"), 1),
    "a share of each of two": (fraction("0.25", {"gpu-fraction-num-devices": 2}), 2),
    "plain, with a type": (gpus(2, of="H100"), 2),
}


@pytest.mark.parametrize("mode", ["DevicePlugin", "NonMemoryEnforced"])
@pytest.mark.parametrize(("body", "charged"), STYLES.values(), ids=STYLES.keys())
def test_a_converted_pod_is_decided_anew_on_other_nodes(simulator, mode, body, charged):
    replica = Replica(H100, mode=mode)
    replica.end(replica.start(body, "h100"))
    nodes = [sliced("h100", 1, 4, "sliced", renamed=True), whole("h100", 2, "whole")]
    (pod,) = simulator.report(replica.text, nodes)["pods"]
    assert (pod["start"], pod["end"], pod["charged"]) == (0, 100, charged)


def test_a_pod_keeps_its_queue_selector_and_tolerations(simulator):
    special = whole("t4", 1, "special", labels={"pool": "x"}, taints=[b.taint("own")])
    objects = [special, whole("t4", 1), namespace("shared", namespaces="*"), namespace()]
    replica = Replica(*objects)
    spec = {"nodeSelector": {"pool": "x"}, "tolerations": [{"key": "own", "operator": "Exists"}]}
    replica.end(replica.start(gpus(labels={b.GATE: "shared"}, **spec), "special"))
    (pod,) = simulator.report(replica.text, objects)["pods"]
    assert (pod["queue"], pod["node"]) == ("shared", "special")


def test_a_pod_that_never_ran_is_deleted_at_the_same_time_in_a_replay(simulator):
    tight = [H100, namespace(max_gpus=1, when_full="wait")]
    replica = Replica(*tight)
    first, second = replica.start(gpus(), "h100"), replica.start(gpus(), None, created=10)
    replica.end(second, at=50)
    replica.end(first)
    assert [json.loads(line)["duration"] for line in replica.lines] == [None, 100]
    report = simulator.report(replica.text, tight, vs=[namespace(max_gpus=2)])
    as_it_was, with_room = report["pods"][1], report["vs"]["pods"][1]
    assert (as_it_was["start"], as_it_was["reason"]) == (None, "queue_full")
    assert (with_room["start"], with_room["end"], with_room["reason"]) == (10, 50, None)


def test_a_gang_is_replayed_with_the_members_that_have_gpus(simulator):
    replica = Replica(H100)
    member = {"labels": {"gpugate.io/gang": "g"}, "notes": {"gpugate.io/gang-size": 3}}
    bodies = gpus(**member), gpus(**member), b.pod(**member)
    pods = [replica.start(body, "h100", created=20 * i) for i, body in enumerate(bodies)]
    replica.cluster.store.put(sources.SUCCEEDED, pods[0])  # This watch is the quicker one.
    for pod in pods:
        replica.end(pod)
    assert simulator.starts(replica.text, [H100]) == {"p0": 20, "p1": 20}


def test_a_pod_that_ends_between_two_watches_is_logged(simulator):
    replica = Replica(H100)
    replica.start(gpus(2), "h100", bound=10)
    replica.clock.seconds = NOON + 100
    replica.sink.begin()
    replica.sink.end()
    (pod,) = simulator.report(replica.text, [H100])["pods"]
    assert (pod["end"], pod["charged"]) == (90, 2)


def test_a_new_leader_logs_the_pods_that_have_just_ended():
    replica = Replica(H100)
    replica.leads = False
    for at in 10, 90:
        replica.end(replica.start(gpus(), "h100"), at)
    assert not replica.lines
    replica.clock.seconds, replica.leads = NOON + 105, True
    replica.log.flush()
    assert [json.loads(line)["name"] for line in replica.lines] == ["p1"]


@pytest.fixture
def log():
    replica = Replica(H100)
    for created in 0, 30:
        replica.end(replica.start(gpus(8), "h100", created))
    return replica.text


def test_other_lines_prefixes_and_repeats_change_nothing(simulator, log):
    decision = json.dumps({"message": "decision", "name": '"message":"pod ended"'})
    prefix = "[pod/gpugate-webhook-7d9/webhook] 2026-03-02T12:01:40.123456789Z "
    lines = [decision, "Traceback {", *log.splitlines()[::-1], "", *log.splitlines()]
    mixed = "".join(f"{prefix}{line}\r\n" for line in lines)
    assert simulator.report(mixed, [H100]) == simulator.report(log, [H100])
    assert simulator.starts(mixed, [H100]) == {"p0": 0, "p1": 100}


def test_a_log_that_cannot_be_read_names_the_cause(simulator, log):
    def error(text):
        return simulator.error(text, [H100], name="log.jsonl")

    assert error(log[:-20]).startswith("log.jsonl:2: the line is cut off or changed")
    assert error(log.replace('"v":1', '"v":2')).startswith("log.jsonl:1: the line is of version 2")
    assert "Only the leader logs those" in error('{"message":"decision"}\n')


@pytest.mark.parametrize("enforcement", ["enforce", "warn"])
def test_one_malformed_pod_does_not_stop_a_replay(simulator, log, enforcement):
    edited = log.replace('"8"', '"eight"', 1)
    starts = simulator.starts(edited, [H100], enforcement=enforcement)
    assert starts == {"p0": "invalid_request", "p1": 30}
