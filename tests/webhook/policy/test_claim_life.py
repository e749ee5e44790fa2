"""Claims, slices and classes as they change under pods that wait, are released, or run."""

import random

import msgspec

from tests.webhook.policy import build as b
from tests.webhook.policy import dra
from tests.webhook.policy.dra import H100, MIG_CLASS, T4, allocated, ask, claim, template
from tests.webhook.policy.live import Live, capped, member, owned
from tests.webhook.policy.org import Org, evicting, team
from tests.webhook.policy.rig import Cluster
from webhook.cache import device_cache
from webhook.policy import query
from webhook.policy.model.objects import Pod
from webhook.policy.model.quantity import Fraction

SMALL, LARGE = "gpu-0-mig-1g5gb-0", "gpu-1-mig-3g20gb-0"


def live(gpus, *objects, kinds=("h100", "t4", "a100", "l4"), **settings) -> Live:
    """No scheduler runs: a test allocates and binds by itself."""
    made = Live(*dra.cluster(*kinds), capped(gpus, **settings), *objects)
    made.scheduling = False
    return made


def used(cluster):
    (cap,) = cluster.state.queues.namespace("team").caps
    return cluster.state.ledger.used(cap)


def generate(cluster, pod, *asks):
    """As the claim controller does."""
    cluster.put(claim(f"{pod}-claim", *asks))
    made = [{"name": "gpu0", "resourceClaimName": f"{pod}-claim"}]
    cluster.pods[pod]["status"]["resourceClaimStatuses"] = made
    cluster.show(pod)
    cluster.settle()


def bind(cluster, pod, node):
    cluster.pods[pod]["spec"]["nodeName"] = node
    cluster.show(pod)
    cluster.settle()


def test_a_pod_waits_for_its_claim_and_is_charged_by_that_and_not_by_its_template():
    cluster = live(2, template("t", ask(H100)))
    cluster.submit("a", dra.from_template("t"), times=2)
    cluster.shows(a="claim_missing")
    generate(cluster, "a-0", ask(H100, count=4))
    generate(cluster, "a-1", ask(H100, count=2))
    cluster.shows(a="exceeds_cap pending")
    cluster.change(template("t", ask(H100, count=4)))
    assert used(cluster) == 2


def test_a_claim_that_comes_late_or_is_replaced_counts_as_it_is_then():
    cluster = live(2)
    cluster.submit("a", dra.with_claim("c"))
    cluster.shows(a="claim_missing")
    cluster.change(claim("c", ask(count=3)))
    cluster.shows(a="exceeds_cap")
    going = claim("c", ask())
    going["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    cluster.change(going)
    assert "is being deleted" in cluster.says("a-0")
    cluster.change(claim("c", ask()))
    cluster.shows(a="pending")


def test_it_is_charged_the_most_until_it_is_bound_and_then_what_it_got():
    any_partition = claim("c", ask(of=MIG_CLASS))
    cluster = live(1, any_partition)
    cluster.submit("a", dra.with_claim("c"))
    cluster.change(allocated(any_partition, "a100", SMALL, to=["a-0"]))
    assert used(cluster) == Fraction(1, 2)
    bind(cluster, "a-0", "a100")
    assert used(cluster) == Fraction(1, 7)

    # A pod that joins could outlive the first, and have the claim allocated anew.
    cluster.submit("b", dra.with_claim("c"))
    assert used(cluster) == Fraction(1, 2)
    bind(cluster, "b-0", "a100")
    assert used(cluster) == Fraction(1, 7)
    assert query.queue_uses(cluster.state)[0].gpus == 1 / 7
    cluster.remove("a")
    assert used(cluster) == Fraction(1, 7)
    cluster.remove("b")
    cluster.change(any_partition)
    assert used(cluster) == 0


def test_the_next_pod_waits_until_the_last_ones_devices_are_freed():
    cluster = live(1, claim("a", ask(H100)), claim("b", ask(H100)))
    cluster.submit("a", dra.with_claim("a"))
    cluster.submit("b", dra.with_claim("b"))
    cluster.change(allocated(claim("a", ask(H100)), "h100", "gpu-0", to=["a-0"]))
    bind(cluster, "a-0", "h100")
    cluster.succeed("a")
    cluster.shows(b="queue_full")
    cluster.change(claim("a", ask(H100)))
    cluster.shows(b="pending")
    assert list(cluster.state.pods.by_uid) == ["b-0"]


def test_a_running_pod_stays_charged_when_its_claim_is_forced_out():
    two = claim("c", ask(H100, count=2))
    cluster = live(2, two)
    cluster.submit("a", dra.with_claim("c"))
    cluster.change(allocated(two, "h100", "gpu-0", "gpu-1"))
    bind(cluster, "a-0", "h100")
    cluster.delete(two)
    cluster.change(claim("c", dra.THIRD))
    cluster.show("a-0")
    assert used(cluster) == 2


def test_a_pod_joins_a_charged_claim_past_the_line():
    cluster = live(2, claim("c", ask(H100)), claim("large", ask(H100, count=2)))
    cluster.submit("first", dra.with_claim("c"))
    cluster.submit("head", dra.with_claim("large"))
    cluster.submit("joins", dra.with_claim("c"))
    cluster.shows(first="pending", head="queue_full", joins="pending")


def test_pods_that_wait_for_one_claim_go_together():
    cluster = live(1, claim("c", ask(H100)), claim("other", ask(H100)))
    cluster.submit("other", dra.with_claim("other"))
    cluster.submit("a", dra.with_claim("c"))
    cluster.submit(
        "b",
        dra.with_claim("c", limits={"cpu": 1}, nodeSelector={b.PRODUCT: "NVIDIA-H100-80GB-HBM3"}),
    )
    cluster.remove("other")
    cluster.shows(a="pending", b="pending")
    assert used(cluster) == 1


def test_a_pod_is_never_steered_away_from_the_node_of_its_allocated_claim():
    held = allocated(claim("c", ask()), "h100", "gpu-0")
    by_type = b.namespace(max_accelerators="H100=1", when_full="wait")
    cluster = Live(*dra.cluster("h100", "t4"), by_type, held, claim("other", ask(H100)))
    cluster.scheduling = False
    cluster.submit("other", dra.with_claim("other"))
    cluster.submit("a", dra.with_claim("c"))
    cluster.shows(a="queue_full")


def test_a_gang_waits_for_the_devices_that_running_pods_hold():
    held = allocated(claim("held", ask(count=3)), "h100", "gpu-0", "gpu-1", "gpu-2")
    cluster = live(100, held, template("t", ask(H100)))
    cluster.occupy("other", dra.with_claim("held"), "h100", "h100")
    cluster.submit("g", member("g", 2, dra.from_template("t")), times=2)
    for name in "g-0", "g-1":
        generate(cluster, name, ask(H100))
    cluster.shows(g="nodes_full")
    cluster.remove("other")
    cluster.shows(g="pending")


def test_a_share_that_was_borrowed_through_claims_is_taken_back():
    org = Org(*dra.cluster("h100"), evicting(4), team("team", 2), team("other", 2))
    org.scheduling = False
    for number in range(4):
        made = claim(f"c{number}", ask(), ns="other")
        org.change(allocated(made, "h100", f"gpu-{number}", to=[f"other-{number}"]))
        org.occupy("other", owned(dra.with_claim(f"c{number}", ns="other"), "ReplicaSet"), "h100")
    org.change(claim("mine", ask(count=2)))
    org.submit("a", dra.with_claim("mine"))
    assert org.evict() == ["other-2", "other-3"]
    org.change(*(claim(f"c{number}", ask(), ns="other") for number in (2, 3)))
    org.remove("other-2", "other-3")
    org.shows(a="pending")


def test_all_is_the_devices_that_are_left():
    held = allocated(claim("held", ask()), "t4", "gpu-0")
    cluster = live("all", held, claim("a", ask()), claim("b", ask()), kinds=["t4"])
    cluster.occupy("other", dra.with_claim("held"), "t4")
    cluster.submit("a", dra.with_claim("a"))
    cluster.submit("b", dra.with_claim("b"))
    cluster.shows(a="pending", b="queue_full")


def test_under_dynamic_mig_a_card_and_its_partitions_are_one_gpu():
    node, published = dra.node("a100")
    for device in published["spec"]["devices"]:
        device["consumesCounters"] = [{"counterSet": "gpu-0-counter-set"}]
    whole = dra.node("h100")[1]["spec"]["devices"][0] | {"consumesCounters": [{}]}
    published["spec"]["devices"].append(whole)
    cluster = live("all", node, published, kinds=[])
    assert query.queue_uses(cluster.state)[0].caps[0].limit == 1


def test_the_totals_equal_a_recount_as_pods_come_and_go():
    chance = random.Random(1)
    sizes = {"one": 1, "two": 2, "three": 3}
    cluster = live(4, *(claim(name, ask(H100, count=count)) for name, count in sizes.items()))
    for _ in range(200):
        if cluster.pods and chance.random() < 0.5:
            cluster.remove(chance.choice(sorted(cluster.pods)))
        else:
            cluster.submit("p", dra.with_claim(chance.choice(sorted(sizes))))
        out = (pod for name, pod in cluster.pods.items() if cluster.status(name) == "pending")
        names = {pod["spec"]["resourceClaims"][0]["resourceClaimName"] for pod in out}
        assert used(cluster) == sum(map(sizes.get, names)) <= 4


def test_a_released_pods_status_cannot_be_pointed_at_another_claim():
    cluster = live(1, template("t", ask(H100)))
    cluster.submit("a", dra.from_template("t"), times=2)
    for name in "a-0", "a-1":
        generate(cluster, name, ask(H100))
    cluster.shows(a="pending queue_full")
    other = {"resourceClaimStatuses": [{"name": "gpu0", "resourceClaimName": "other"}]}
    answers = [cluster.validate(p | {"status": other}, p).reason for p in cluster.pods.values()]
    assert answers == ["bypass", "admit"]


def test_where_claims_cannot_be_read_pods_go_as_before_with_a_warning():
    cluster = live(0)
    cluster.submit("early", dra.with_claim("c"))
    cluster.store.claim_cache.set_served(False)
    cluster.pass_time(3)
    answer = cluster.submit("a", dra.with_claim("c"))
    cluster.shows(early="pending", a="pending")
    assert "are not counted" in answer.warnings[0]


def fits(cluster, *asks) -> bool:
    cluster.put(template("probe", *asks))
    return cluster.create(dra.from_template("probe"), dryRun=True).reason == "admit"


def test_only_a_pools_highest_generation_counts():
    cluster = Cluster(*dra.cluster("t4"))
    newer = dra.two_pools("t4", "h100")
    newer["spec"]["pool"] = {"name": "t4", "generation": 2}
    cluster.put(newer)
    assert (fits(cluster, ask(T4)), fits(cluster, ask(H100))) == (False, True)


def test_slices_that_are_withdrawn_count_for_a_while():
    cluster = Cluster(*dra.cluster("h100", "t4"))
    cluster.delete(dra.node("t4")[1])
    assert fits(cluster, ask(T4))
    cluster.pass_time(device_cache.WITHDRAWN_SECONDS)
    assert not fits(cluster, ask(T4))


def test_a_slice_may_come_before_its_node_and_a_class_after_both():
    node, published = dra.node("t4", labelled=False)
    cluster = Cluster(published, *dra.cluster("h100"))
    cluster.put(node)
    assert cluster.create(b.gpus(1, "T4")).reason == "no_node_fits"
    cluster.put(dra.serving(b.GPU))
    assert cluster.create(b.gpus(1, "T4")).reason == "admit"


def test_a_pool_that_scales_to_zero_is_remembered_with_its_devices():
    cluster = Cluster(*dra.cluster("h100"), *dra.node("l4", labelled=False))
    flavor = cluster.state.cluster.nodes.by_name["l4"].flavor
    for gone in reversed(dra.node("l4")):
        cluster.delete(gone)
    assert fits(cluster, dra.THIRD)
    restarted, now = Cluster(*dra.cluster("h100")), cluster.store.clock.now()
    assert not fits(restarted, dra.THIRD)
    restarted.store.node_cache.restore(cluster.store.node_cache.dump(now), now)
    assert flavor in restarted.state.cluster.nodes.flavors


def test_a_class_as_a_resource_is_charged_what_the_schedulers_claim_got():
    resource = f"deviceclass.resource.kubernetes.io/{MIG_CLASS}"
    got = allocated(claim("extended", ask(of=MIG_CLASS)), "a100", SMALL)
    body = b.running(b.pod({resource: 1}), "a100", name="a", uid="a")
    mappings = [{"containerName": "main", "resourceName": resource, "requestName": "r0"}]
    status = {"resourceClaimName": "extended", "requestMappings": mappings}
    body["status"]["extendedResourceClaimStatus"] = status
    cluster = live(1, got)
    cluster.state.observe(cluster.state.cluster, msgspec.convert(body, Pod), 0)
    assert used(cluster) == Fraction(1, 7)


def test_a_template_is_warned_of_when_it_is_applied():
    cluster = Cluster(*dra.cluster("h100"))
    told = {
        "good": (ask(H100), []),
        "failing": (ask(f"{dra.A}.index == 0"), ['no such key: "index"']),
        "large": (ask(count=5), ['no node fits template "large"']),
        "classless": (ask(of="gpu"), ['DeviceClass "gpu" does not exist']),
    }
    for name, (asked, pieces) in told.items():
        answer = cluster.validate(template(name, asked))
        assert answer.reason == "admit"
        assert all(p in w for p, w in zip(pieces, answer.warnings, strict=True)), answer.warnings
