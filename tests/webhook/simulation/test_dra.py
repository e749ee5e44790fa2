"""In mode DRA a replay allocates each claim's devices, as the scheduler does."""

import json

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy import dra
from tests.webhook.simulation.replica import Replica
from tests.webhook.simulation.rig import row

CASES = {
    "shares of one device add up": (
        dra.cluster("l4"),
        [row("a", gpus=0.4), row("b", gpus=0.4), row("c", gpus=0.4)],
        {"a": 0, "b": 0, "c": 100},
    ),
    "a whole GPU and a share keep each other off a device": (
        dra.cluster("l4"),
        [row("a", gpus=0.1), row("b", 1), row("c", 150, gpus=0.1)],
        {"a": 0, "b": 100, "c": 200},
    ),
    "a resource that a DeviceClass serves takes devices too": (
        [dra.serving(b.GPU), *dra.cluster("l4")[1:]],
        [row("a"), row("b", 1, gpus=0.1)],
        {"a": 0, "b": 100},
    ),
    "a type narrows the devices": (
        dra.cluster("h100", "t4"),
        [row("a", gpus=2, gpu_type="T4"), row("b", gpu_type="T4"), row("c", gpus=4)],
        {"a": 0, "b": 100, "c": 0},
    ),
    "a gang waits for its cap": (
        [*dra.cluster("h100"), b.namespace(max_gpus=2)],
        [row("a"), row("b", 1, gang="g"), row("c", 1, gang="g")],
        {"a": 0, "b": 100, "c": 100},
    ),
}


@pytest.mark.parametrize(("objects", "rows", "expected"), CASES.values(), ids=CASES.keys())
def test_starts(simulator, objects, rows, expected):
    assert simulator.starts(rows, objects, mode="DRA") == expected


def test_a_pod_is_charged_for_the_device_that_it_gets(simulator):
    rows = [
        row("part", gpus=0.25, gpu_type="L4"),
        row("mig", gpus=0.1, gpu_type="A100"),
        row("all"),
    ]
    pods = simulator.pods(rows, dra.cluster("l4", "a100", "t4"), mode="DRA")
    charged = [pod["charged"] for pod in pods.values()]
    assert charged == pytest.approx([0.25, 1 / 7, 1], abs=0.001)


@pytest.mark.parametrize(
    ("body", "asked"),
    [(b.fraction("0.2"), 0.2), (b.gpus(), 1), (dra.from_template("third"), 1 / 3)],
    ids=["a converted share", "a converted GPU", "a claim of its own"],
)
def test_a_pod_with_a_claim_is_logged_and_replayed_without_dra(simulator, body, asked):
    replica = Replica(*dra.cluster("l4"), dra.template("third", dra.THIRD), mode="DRA")
    replica.end(replica.start(body, "l4"))
    assert json.loads(replica.text)["charged"] == pytest.approx(asked, abs=0.001)
    (pod,) = simulator.report(replica.text, [b.whole("t4")])["pods"]
    assert (pod["asked"], pod["end"]) == (pytest.approx(asked, abs=0.001), 100)
