"""A gang that has long held nodes for only some of its pods shows wherever one would look."""

import time
from collections import Counter

import pytest

from gpugate.inspection.doctor import unbound
from gpugate.inspection.doctor.findings import Installation
from gpugate.inspection.reading import View
from gpugate.options import Origin
from tests.e2e import build
from tests.gpugate.inspection.snapshots import ask, files, gated, pod, queue, run
from webhook import metrics
from webhook.clock import timestamp

GANG = {"labels": {"gpugate.io/gang": "g"}, "annotations": {"gpugate.io/gang-size": "2"}}
BASE = [build.node("h100", "h100"), queue("a", max_gpus=8), queue("b")]
REFUSED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def bound(name, ago, phase="Running"):
    since = timestamp(time.time() - ago)
    condition = {"type": "PodScheduled", "status": "True", "lastTransitionTime": since}
    return pod(name, nodeName="h100", status={"phase": phase, "conditions": [condition]}, **GANG)


def pending(name="p", ago=3600, make=pod):
    made = make(name, status={"phase": "Pending", "conditions": [REFUSED]}, **GANG)
    made["metadata"]["creationTimestamp"] = timestamp(time.time() - ago)
    return made


# Each makes its pods when it is called, since their times count from now.
CASES = {
    "for over five minutes": (lambda: [bound("r", 330), pending()], True),
    "a replacement has long been at the gate": (
        lambda: [queue("a", max_gpus=1), bound("r", 3600), pending(make=gated)],
        True,
    ),
    "for four minutes": (lambda: [bound("r", 240), pending()], False),
    "a replacement has just come": (lambda: [bound("r", 3600), pending(ago=10)], False),
    "no member has a node": (lambda: [pending("r"), pending()], False),
    "a further member waits": (lambda: [bound("r", 999), bound("s", 999), pending()], False),
    "the other member has Succeeded": (lambda: [bound("r", 999, "Succeeded"), pending()], False),
}


@pytest.mark.parametrize(("pods", "shown"), CASES.values(), ids=CASES.keys())
async def test_doctor_and_the_metric(tmp_path, pods, shown):
    cluster, config = (flag.partition("=")[2] for flag in files(tmp_path, [*BASE, *pods()]))
    view = View(Origin(snapshots=(cluster,), config_file=config).read_files())
    (finding,) = [each async for each in unbound.gangs(Installation(None, "", time.time(), view))]
    assert (finding.status, "gpugate why a/p" in str(finding.remedy)) == (
        "warn" if shown else "ok",
        shown,
    )
    replica = metrics.Replica(False, False, False, None, [], Counter(), Counter())
    registry = metrics.registry(view.state, view.store.clock, lambda: replica)
    value = registry.get_sample_value("gpugate_partly_bound_gangs", {"queue": "Namespace/a"})
    assert (value or 0) == shown


@pytest.mark.parametrize(("pods", "shown"), CASES.values(), ids=CASES.keys())
def test_queues_and_why(tmp_path, pods, shown):
    flags = files(tmp_path, [*BASE, *pods()])
    assert ("1 of its 2 pods" in " ".join(run("queues", *flags).split())) == shown
    codes = [reason["code"] for reason in ask("why", "a/p", *flags)["reasons"]]
    assert ("gang_partly_bound" in codes) == shown


def test_it_shows_only_for_its_own_queue_and_members(tmp_path):
    flags = files(tmp_path, [*BASE, bound("r", 999), pending(), pod("stranger")])
    assert "partly bound" in run("queues", "a", *flags)
    assert "partly bound" not in run("queues", "b", *flags)
    assert "gang_partly_bound" in str(ask("why", "a/r", *flags))
    assert "gang_partly_bound" not in str(ask("why", "a/stranger", *flags))
