"""What pods and queues are told about shares when they are applied."""

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy.build import gpus
from tests.webhook.policy.org import PREEMPTIBLE, VICTIMS, evicting, job, pool, team
from tests.webhook.policy.rig import (
    Case,
    Cluster,
    admit,
    full,
    invalid,
    refuse,
    table,
    too_large,
    wait,
)
from webhook.policy import query

H100, T4 = b.whole("h100", 8), b.whole("t4", 8)
MORE = b.whole("h100", 8, "more")
CORDONED = b.whole("h100", 8, "cordoned", unschedulable=True)
IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
OF_VOLCANO = {"labels": {"gpugate.io/queue": "mine"}}


def other(count=1, of=None, **more):
    return gpus(count, of, ns="other", **more)


def in_volcano(**settings):
    return [
        H100,
        b.volcano_queue("top", {"capability": {b.GPU: 8}}, when_full="wait", **settings),
        b.volcano_queue("mine", {"parent": "top"}),
        b.volcano_queue("theirs", {"parent": "top", "guarantee": {"resource": {b.GPU: "3"}}}),
    ]


GUARANTEES = {
    "what is deserved is lent": Case(
        [H100, pool(), team("team", 4), team("other", 4)],
        admit(gpus(), times=8),
        wait(gpus(), "uses 8 of max-gpus 8"),
    ),
    "what is guaranteed is not": Case(
        [H100, pool(), team("team"), team("other", guaranteed="gpus=3")],
        too_large(gpus(6), '3 are guaranteed to "other"'),
        admit(gpus(), times=5),
        wait(gpus(), '3 more are guaranteed to "other"'),
        admit(other(3)),
        wait(other()),
    ),
    "a guarantee is no ceiling": Case(
        [H100, pool(), team("team", guaranteed="gpus=2"), team("other", guaranteed="gpus=3")],
        admit(gpus(5)),
        wait(gpus()),
    ),
    **{
        f"waiting pods do not count against one, under {order}": Case(
            [H100, pool(scheduling=order), team("team"), team("other", guaranteed="gpus=3")],
            admit(gpus(4)),
            wait(gpus(5), times=2),
            admit(other(2)),
            admit(other(1)),
        )
        for order in ("fair_share", "strict_fifo", "greedy_capacity")
    },
    "nor at a cap of which nothing is guaranteed": Case(
        [
            *(H100, pool(scheduling="strict_fifo", max_resources="cpu=8")),
            *(team("team"), team("other", guaranteed="gpus=3")),
        ],
        admit(gpus(1, requests={"cpu": 4})),
        wait(gpus(1, requests={"cpu": 8})),
        admit(other(1, requests={"cpu": 2})),
    ),
    "nor in the parent's depth": Case(
        [H100, pool(depth=2), team("team"), team("other", guaranteed="gpus=3", depth=2)],
        admit(gpus(5)),
        wait(gpus(5)),
        refuse(other(4), "queue_depth", '"org"'),
        admit(other(1), times=2),
        refuse(other(1), "queue_depth", '"other"'),
    ),
    "a workload is told how many of its pods can run": Case(
        [H100, pool(), team("team"), team("other", guaranteed="gpus=3")],
        admit(
            b.workload("Job", gpus(), parallelism=6), warns="less 3 guaranteed to others: only 5"
        ),
    ),
    "a cap that rejects is full before a guarantee": Case(
        [H100, pool(when_full="reject"), team("team"), team("other", guaranteed="gpus=3")],
        admit(gpus(5)),
        full(gpus(), "guaranteed"),
    ),
    "a team's holds against other departments": Case(
        [
            *(H100, pool(), team("team"), team("lab")),
            *(team("other", parent="lab", guaranteed="gpus=3"), team("next", parent="lab")),
        ],
        too_large(gpus(6), '"lab"'),
        admit(gpus(5)),
        wait(gpus(ns="next"), "guaranteed"),
        admit(other(3)),
    ),
    "a department's is for any of its teams, less their own": Case(
        [
            *(H100, pool(), team("team"), team("lab", guaranteed="gpus=5")),
            *(team("other", parent="lab", guaranteed="gpus=2"), team("next", parent="lab")),
        ],
        admit(gpus(3)),
        admit(gpus(3, ns="next")),
        wait(gpus(ns="next")),
        admit(other(2)),
    ),
    "of a type, which counts towards all GPUs too": Case(
        [
            *(H100, T4, pool(10, max_accelerators="H100=6")),
            *(team("team"), team("other", guaranteed="H100=4")),
        ],
        too_large(gpus(3, "H100"), "other"),
        admit(gpus(3), lands="t4"),
        admit(gpus(3, "T4")),
        wait(gpus(1, "T4"), "guaranteed"),
        admit(other(4, "H100")),
    ),
    "the parent's own pods are its children's siblings": Case(
        [H100, pool(), team("other", guaranteed="gpus=3")], too_large(gpus(6, ns="org"))
    ),
    "a pod belongs to its queue's line before its namespace's": Case(
        [H100, pool(), team("team", guaranteed="gpus=3"), team("other")],
        too_large(gpus(6, labels={"gpugate.io/queue": "other"}), '"team"'),
        admit(gpus(8)),
    ),
    "Volcano's field, where the parent sets an order": Case(
        in_volcano(scheduling="strict_fifo"), too_large(gpus(6, **OF_VOLCANO), '"theirs"')
    ),
    "and only there": Case(in_volcano(), admit(gpus(8, **OF_VOLCANO))),
    "a malformed share never means none": Case(
        [H100, pool(), team("team", guaranteed="gpus=lots")],
        refuse(gpus(), "queue_misconfigured", "lots"),
    ),
    "descendants of fair_share wait": Case(
        [H100, pool(), team("lab"), team("team", parent="lab", max_gpus=1)],
        admit(gpus()),
        wait(gpus(), 'queue "team"'),
    ),
    "unless they say otherwise": Case(
        [H100, pool(), team("team", max_gpus=1, when_full="reject")], admit(gpus()), full(gpus())
    ),
}

ALL = {
    "it follows the nodes that take pods": Case(
        [H100, CORDONED, b.namespace(max_gpus="all"), b.running(other(2), "h100")],
        admit(gpus(6)),
        wait(gpus(8), "uses 6 of max-gpus all (6 now)"),
    ),
    "for one type": Case(
        [H100, T4, b.namespace(max_accelerators="H100=all, T4=2")],
        admit(gpus(8, "H100")),
        admit(gpus(2), lands="t4"),
        wait(gpus(1, "H100")),
    ),
    "replicas count as their part of a card": Case(
        [b.sliced("t4", 1, 4), b.namespace(max_gpus="all")], admit(gpus(), times=4), wait(gpus())
    ),
    "and so do HAMi's shares": Case(
        [b.hami_node("t4"), b.namespace(max_gpus="all")],
        admit(b.fraction("0.5"), times=2),
        wait(b.fraction("0.5")),
        mode="Hami",
    ),
    "a GPU that has failed is no room": Case(
        [b.whole("h100", 8, allocatable={b.GPU: 7}), b.namespace(max_gpus="all")],
        admit(gpus(7)),
        wait(gpus()),
    ),
    "no pod exceeds it, whatever is guaranteed": Case(
        [H100, pool("all"), team("team"), team("other", guaranteed="gpus=3")],
        wait(gpus(8), "guaranteed"),
        admit(other(3)),
    ),
    "it holds no pod that a node pool can serve": Case(
        [H100, b.namespace(max_gpus="all")],
        admit(gpus(8), times=3),
        nodePools=[{"name": "p", "labels": H100["metadata"]["labels"], "capacity": {b.GPU: "8"}}],
    ),
}

SHARING = [H100, evicting(), team("team", 2), team("other", 6)]
NOT_PREEMPTIBLE = {
    "a bare pod does not borrow": Case(
        SHARING,
        admit(gpus(2), has={PREEMPTIBLE: "false"}),
        admit(gpus(2, notes={PREEMPTIBLE: "true"})),
        wait(gpus(2), "not preemptible", "deserves gpus=2"),
    ),
    "a controller's pod does, unless it says not": Case(
        SHARING,
        admit(job("team", 3), has={PREEMPTIBLE: "true"}),
        too_large(job("team", 3, notes={PREEMPTIBLE: "False"}), "not preemptible"),
    ),
    "while it waits for its own share it blocks nobody": Case(
        SHARING,
        admit(gpus(2)),
        wait(gpus(2), times=3),
        admit(job("other", 5)),
        admit(job("team", 1)),
    ),
    "without reclaim it borrows like any other": Case(
        [H100, pool(), *SHARING[2:]], admit(gpus(8), has={PREEMPTIBLE: None})
    ),
    "only what some sibling names binds it": Case(
        [H100, T4, evicting(16), team("team", "H100=1"), team("other")],
        admit(gpus(8, "T4")),
        too_large(gpus(2, "H100")),
    ),
    "a value that is neither": Case(SHARING, invalid(gpus(notes={PREEMPTIBLE: "no"}), '"false"')),
    "a copy of a claimant has no claim": Case(
        SHARING, admit(gpus(notes={VICTIMS: "x"}), has={VICTIMS: None})
    ),
    "a claimant waits where others are refused": Case(
        [H100, evicting(when_full="reject"), *SHARING[2:]],
        admit(job("team", 8)),
        full(job("team")),
        wait(job("other"), "evicted"),
    ),
    "a Job is told that an eviction uses up a retry": Case(
        SHARING,
        admit(b.workload("Job", gpus()), warns="DisruptionTarget"),
        admit(b.workload("CronJob", gpus()), warns="DisruptionTarget"),
        admit(b.workload("Job", gpus(), podFailurePolicy=IGNORE), warns=False),
        admit(b.workload("Job", gpus(notes={PREEMPTIBLE: "false"})), warns=False),
        admit(b.workload("Job", gpus(ns="outside")), warns=False),
    ),
}


@table("case", GUARANTEES | ALL | NOT_PREEMPTIBLE)
def test_shares(case):
    case.run()


@table(
    ("before", "after", "reason"),
    {
        "to false": ("true", "false", "bypass"),
        "to true": ("false", "true", "bypass"),
        "removed": ("true", None, "bypass"),
        "added": (None, "false", "bypass"),
        "added as it already was": (None, "true", "admit"),
    },
)
def test_whether_a_pod_is_preemptible_is_fixed(before, after, reason):
    old, new = (b.running(job("team", notes={PREEMPTIBLE: n}), "h100") for n in (before, after))
    assert Cluster(*SHARING).validate(new, old).reason == reason
    assert Cluster(H100, pool(), *SHARING[2:]).validate(new, old).reason == "admit"


WRITES = {
    "guarantees beyond the cap": (team("new", guaranteed="gpus=4"), "add up to 9", None),
    "a cap below the guarantees": (pool(4), "add up to 5", None),
    "a team's, through its department": (team("new", parent="lab", guaranteed="gpus=4"), "9", None),
    "guarantees that just fit": (team("new", guaranteed="gpus=3"), None, None),
    "deserved amounts beyond the cap": (team("new", 4), None, "add up to 9"),
    "a guarantee of what nothing caps": (team("new", guaranteed="cpu=4"), None, "caps cpu"),
    "a share with no parent": (b.namespace("new", deserved="gpus=1"), None, "no queue above"),
    "a type that no node has": (team("new", "H1000=1"), None, "no node has the type"),
    "a bare number": (team("new", "4"), "gpus=16", None),
    "gpu for gpus": (team("new", "gpu=4"), "write gpus", None),
    "the GPUs twice": (team("new", "gpus=1, nvidia.com/gpu=1"), "twice", None),
    "all": (team("new", "gpus=all"), "not a number", None),
    "a negative amount": (team("new", "gpus=-1"), "negative", None),
    "a weight of 0": (team("new", weight=0), "above 0", None),
    "reclaim: true": (pool(reclaim="true"), "never or evict", None),
    "a runtime with no unit": (pool(min_runtime=10), "duration", None),
}


@table(("written", "refused", "warned"), WRITES)
def test_a_share_is_checked_when_it_is_written(written, refused, warned):
    cluster = Cluster(H100, pool(), team("team", guaranteed="gpus=5"), team("lab"))
    answer = cluster.validate(written, pool() if written["metadata"]["name"] == "org" else None)
    assert answer.reason == ("queue_misconfigured" if refused else "admit")
    assert (refused or "") in answer.message
    assert [warned in each for each in answer.warnings] == [True] * bool(warned)


def test_guarantees_that_are_too_large_already_can_be_lowered_step_by_step():
    cluster = Cluster(H100, pool(), team("a", guaranteed="gpus=8"), team("b", guaranteed="gpus=8"))
    assert len(query.overdrawn_caps(cluster.state)) == 1
    old = team("a", guaranteed="gpus=8")
    assert cluster.validate(team("a", guaranteed="gpus=7"), old).reason == "admit"
    assert cluster.validate(team("a", guaranteed="gpus=9"), old).reason == "queue_misconfigured"


def shares_of(cluster, name):
    (queue,) = (each for each in query.queue_uses(cluster.state) if each.name == name)
    return queue.weight, {each.resource: (each.guaranteed, each.deserved) for each in queue.shares}


@pytest.mark.parametrize(
    "text",
    [
        "gpus=4, H100=2, cpu=500m, memory=1Ki",
        "GPUs: 4\nh100: 2\nCPU: 0.5\nmemory: 1024\n",
        '{"nvidia.com/gpu": 4, "nvidia_gpu/H100": 2, "cpu": "500m", "memory": "1Ki"}',
    ],
)
def test_a_share_can_be_written_in_several_ways(text):
    amounts = {"gpus": (0, 4), "nvidia_gpu/nvidia-h100": (0, 2), "cpu": (0, 0.5)}
    assert shares_of(Cluster(pool(), team("a", text)), "a") == (1, amounts | {"memory": (0, 1024)})


def test_the_fields_of_volcano_and_kai():
    fields = {
        "deserved": {b.GPU: 4, "cpu": "0"},
        "guarantee": {"resource": {b.GPU: 1}},
        "weight": 3,
    }
    kai = b.kai_queue("kai", parent="org")
    kai["spec"]["resources"]["gpu"] |= {"quota": 2.5, "overQuotaWeight": 2}
    kai["spec"]["resources"]["cpu"] |= {"quota": -1}
    cluster = Cluster(
        *(pool(), kai, b.volcano_queue("volcano", fields, parent="org")),
        b.volcano_queue("both", fields, parent="org", deserved="gpus=2", weight=5),
    )
    assert shares_of(cluster, "volcano") == (3, {"gpus": (1, 4)})
    assert shares_of(cluster, "both") == (5, {"gpus": (1, 2)})
    assert shares_of(cluster, "kai") == (2, {"gpus": (0, 2.5)})
    cluster.put(pool(scheduling=None))
    assert shares_of(cluster, "volcano") == (1, {"gpus": (0, 0)})
