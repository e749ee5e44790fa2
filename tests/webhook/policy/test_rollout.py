"""The warning that a cap will stall a Deployment's rolling update."""

from tests.webhook.policy import build as b
from tests.webhook.policy.build import gpus, namespace, pod, running, whole, workload
from tests.webhook.policy.rig import Cluster, table

H100, SLICED, CAPPED = whole("h100", 8), b.sliced("t4", 1, 4), namespace(max_gpus=4)
SURE, UNSURE = "will stall: ", "will stall if its pods run on"


def deployment(body, replicas, *, has=None, **spec):
    """With `has`, its number of pods, it is as the API server sends it; else as in a file."""
    made = workload("Deployment", body, replicas=replicas, **spec)
    if has is not None:
        made["metadata"]["uid"], made["status"] = "1", {"replicas": has}
    return made


def holding(count):
    return [running(gpus(), "h100") for _ in range(count)]


NEWER = gpus(notes={"version": "2"})
CASES = {
    "it fills the cap": ([], deployment(gpus(2), 2), None, SURE),
    "it does on whole GPUs, and a node is sliced": ([SLICED], deployment(gpus(2), 2), None, UNSURE),
    "even on whole GPUs a slice is left": ([SLICED], deployment(gpus(3), 1), None, None),
    "a second one fills the cap": (holding(2), deployment(gpus(), 2, has=0), None, "take 2"),
    "a second one leaves room": (holding(1), deployment(gpus(), 2, has=0), None, None),
    "an update beside another": (
        holding(4),
        deployment(NEWER, 2, has=2),
        deployment(gpus(), 2, has=2),
        "take 2",
    ),
    "the same, and a node is sliced": (
        [SLICED, *holding(4)],
        deployment(NEWER, 2, has=2),
        deployment(gpus(), 2, has=2),
        "take 2",
    ),
    "its own pods are not others'": (
        holding(3),
        deployment(NEWER, 3, has=3),
        deployment(gpus(), 3, has=3),
        None,
    ),
    "nor are they for a file": (holding(3), deployment(gpus(), 3), None, None),
    "a file, beside another": (holding(4), deployment(gpus(), 2), None, "take 2"),
    "an old pod may go first": (
        holding(4),
        deployment(gpus(), 2, strategy={"rollingUpdate": {"maxUnavailable": 1}}),
        None,
        None,
    ),
    "smaller pods find the old ones in the way": (
        holding(4),
        deployment(gpus(), 2, has=2),
        deployment(gpus(2), 2, has=2),
        SURE,
    ),
    "the old pods had no GPU": (
        [],
        deployment(gpus(2), 2, has=2),
        deployment(pod(), 2, has=2),
        None,
    ),
    "scaled to zero": (holding(4), deployment(gpus(), 0, has=0), None, None),
}


@table(("objects", "new", "old", "words"), CASES)
def test_a_stall_is_warned_of(objects, new, old, words):
    answer = Cluster(H100, CAPPED, *objects).validate(new, old)
    stalls = [warning for warning in answer.warnings if "stall" in warning]
    assert (answer.reason, len(stalls)) == ("admit", bool(words)), answer.warnings
    assert all(words in warning for warning in stalls), stalls


def named(name, replicas=2):
    return workload("Deployment", gpus(), {"name": name}, replicas=replicas)


IN_ONE_FILE = {
    "two fill the cap": ([], [named("a"), named("b")], [None, "take 2"]),
    "two leave room": ([], [named("a", 1), named("b")], [None, None]),
    "one that comes twice counts once": ([], [named("a"), named("a")], [None, None]),
    "pods that run already count once": (holding(3), [named("a", 1), named("b")], [None, None]),
    "they do on whole GPUs": ([SLICED], [named("a"), named("b")], [None, UNSURE]),
}


@table(("objects", "documents", "words"), IN_ONE_FILE)
def test_check_counts_the_deployments_before_it(objects, documents, words):
    cluster = Cluster(H100, CAPPED, *objects)
    for document, want in zip(documents, words, strict=True):
        stalls = [each for each in cluster.check(document).warnings if "stall" in each]
        assert [want in each for each in stalls] == ([True] if want else []), stalls
