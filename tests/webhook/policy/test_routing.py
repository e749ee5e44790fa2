"""The labels on pods and namespaces by which the API server selects our webhooks."""

from tests.webhook.policy import build as b
from tests.webhook.policy import dra
from tests.webhook.policy.rig import Cluster, table
from webhook.policy.admit.routing import Skip, Skipping, reach
from webhook.policy.model import keys

NODE = b.whole("h100")
SHOWN = b.box("main", env=[{"name": keys.VISIBLE_DEVICES, "value": "all"}])
PODS = {
    "a whole GPU": (b.gpus(), "gpu"),
    "a fraction": (b.fraction(0.5), "gpu"),
    "a forged label on a GPU pod": (b.gpus(labels={keys.ASKS_FOR: "other"}), "gpu"),
    "a claim": (dra.with_claim("a"), "claim"),
    "CPUs": (b.pod({"cpu": 1}), None),
    "a forged label on any other": (b.pod(labels={keys.ASKS_FOR: "gpu"}), None),
    "a malformed request": (b.fraction("half"), "other"),
    "a slip": (b.pod(notes={"gpu_fraction": "0.5"}), "other"),
    "a queue that does not exist": (b.pod(labels={keys.QUEUE: "none"}), "other"),
    "KAI's scheduler": (b.pod(schedulerName=keys.KAI_SCHEDULER), "other"),
    "a gang": (b.pod(notes={keys.GANG_SIZE: "2"}, labels={keys.GANG: "a"}), "other"),
    "GPUs shown by a variable": (b.pod(containers=[SHOWN]), "other"),
}


@table(("pod", "want"), PODS)
def test_the_label_of_a_new_pod(pod, want):
    cluster = Cluster(NODE, b.namespace())
    once = cluster.mutate(pod).pod
    assert once["metadata"].get("labels", {}).get(keys.ASKS_FOR) == want
    assert cluster.mutate(once).pod == once


def test_a_fraction_that_became_a_claim_keeps_its_label():
    cluster = Cluster(*dra.cluster("l4"), mode="DRA")
    twice = cluster.mutate(cluster.mutate(b.fraction(0.25)).pod).pod
    assert twice["spec"]["resourceClaims"]
    assert twice["metadata"]["labels"] == {keys.ASKS_FOR: "gpu"}


CPUS = {"max_resources": "cpu=8"}
NOTHING, CREATE, ALL = Skip
# Objects and configuration -> what the namespace "team" skips.
NAMESPACES = {
    "no cap": ([b.namespace()], {}, ALL),
    "caps on GPUs": ([b.namespace(max_gpus=1, max_accelerators="H100=1")], {}, ALL),
    "a cap on CPUs": ([b.namespace(**CPUS)], {}, NOTHING),
    "a malformed one": ([b.namespace(max_resources="many")], {}, NOTHING),
    "a node group's limit": ([b.namespace(group_limits={"g": {"cpu": "8"}})], {}, NOTHING),
    "node groups": ([b.namespace(nodegroup_affinity=b.groups(["g"]))], {}, NOTHING),
    "a grandparent's cap": (
        [
            b.namespace(parent="mid"),
            b.namespace("mid", parent="top", namespaces="team"),
            b.namespace("top", namespaces="mid", **CPUS),
        ],
        {},
        NOTHING,
    ),
    "a missing parent": ([b.namespace(parent="none")], {}, NOTHING),
    "a missing default queue": ([b.namespace(default_queue="none")], {}, NOTHING),
    "a default queue for GPUs": (
        [b.namespace(default_queue="q"), b.volcano_queue("q", max_gpus=1)],
        {},
        ALL,
    ),
    "a capped queue that is open to it": (
        [b.namespace("q", namespaces="te*", **CPUS)],
        {},
        NOTHING,
    ),
    "one that is open to others": ([b.namespace("q", namespaces="tea, x*", **CPUS)], {}, ALL),
    "a Volcano Queue": ([b.volcano_queue("q", {"capability": {"cpu": "8"}})], {}, NOTHING),
    "KAI's queues": ([b.kai_queue("q")], {}, CREATE),
    "KAI's mode": ([], {"mode": "NonMemoryEnforced"}, CREATE),
    "isolated groups": ([], {"nodeGroupIsolation": "lenient"}, NOTHING),
    "visibleDevices: reject": ([], {"visibleDevices": "reject"}, NOTHING),
    "exempt": ([], {"exemptNamespaces": ["team"]}, NOTHING),
    "GPUs by DRA, under their own name": ([dra.serving(keys.GPU)], {}, ALL),
    "under another name": ([dra.serving("example.com/card")], {}, NOTHING),
}


@table(("objects", "config", "want"), NAMESPACES)
def test_what_a_namespace_skips(objects, config, want):
    state = Cluster(NODE, *objects, **config).state
    globs = {glob for queue in state.queues.by_id.values() for glob in reach(state.queues, queue)}
    skipping = Skipping(state, globs)
    assert skipping.of("team", unlabelled_pods=False) == want
    assert skipping.of("team", unlabelled_pods=True) == (CREATE if want == ALL else want)
