"""What `gpugate why --scores` shows."""

import pytest

from gpugate.inspection import scores
from tests.e2e.build import node
from tests.webhook.extender.placement.worlds import BINPACK, FIT, cluster, pod, typed
from webhook.errors import InputError


async def test_each_node_has_its_terms_or_its_reason():
    taint = {"key": "other", "effect": "NoSchedule"}
    asking = pod(on="empty", gpus=1, cpu=16, nodeSelector={"nvidia.com/gpu.replicas": "4"})
    store = cluster(
        {FIT: None} | BINPACK,
        *(node(name, "t4-sliced") for name in ("empty", "used", "full")),
        node("tainted", "t4-sliced", taints=[taint]),
        node("cpu\x1b"),
        pod("a", on="used", gpus=7),
        pod("b", on="full", gpus=16),
        asking,
    )
    lines = scores.render(await scores.node_scores(None, store, typed(asking)))
    assert [line.plain for line in lines] == [
        "NODE     SCORE     TOTAL  resource-strategy-fit  deviceshare",
        "used        10     800.0                  750.0         50.0",
        "empty        0     756.2                  750.0          6.2",
        "cpu\\x1b      -  filtered: it does not match the pod's node selector or affinity",
        "full         -  filtered: nvidia.com/gpu: 0 free, 1 asked",
        'tainted      -  filtered: the pod does not tolerate its taint "other"',
    ]


async def test_missing_metrics_are_warned_of(capsys):
    found = await scores.node_scores(None, cluster({"usage": None}, node("n")), typed(pod()))
    assert found == [
        {"node": "n", "score": 10, "total": 0, "terms": {"usage": 0}, "filtered": None}
    ]
    assert "for want of metrics" in capsys.readouterr().err


async def test_there_are_no_scores_without_placement():
    with pytest.raises(InputError, match="no placement: section"):
        await scores.node_scores(None, cluster(None), typed(pod()))
