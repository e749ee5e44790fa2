"""What a pod's resource claims are charged, and whether any node could serve them."""

from tests.webhook.policy import build as b
from tests.webhook.policy import dra
from tests.webhook.policy.build import namespace, pod
from tests.webhook.policy.dra import (
    H100,
    MIG_CLASS,
    T4,
    THIRD,
    A,
    C,
    ask,
    claim,
    from_template,
    profile,
    template,
    with_claim,
)
from tests.webhook.policy.live import member
from tests.webhook.policy.rig import Case, admit, full, refuse, table, too_large, unfit, wait

ALL = dra.cluster("h100", "t4", "a100", "l4")
POD = from_template("t")


def case(asks, *steps, among=ALL, more=(), **settings):
    """The template `t` has these requests, and the namespace these settings."""
    return Case([*among, *more, namespace(**settings), template("t", *asks)], *steps)


def fills(times, *asks, **settings):
    """So many pods fit the cap, and no more."""
    return case(asks, admit(POD, times=times, warns=False), full(POD), **settings)


def by_type(name, amount):
    return {"max_accelerators": f"{name}={amount}"}


CHARGES = {
    "whole GPUs": fills(2, ask(H100, count=2), max_gpus=5),
    "two requests add up": fills(1, ask(H100), ask(H100, count=2), max_gpus=5),
    "a partition costs its part of the card": fills(2, profile("3g.20gb"), max_gpus=1),
    "any partition costs the largest": fills(2, ask(of=MIG_CLASS), max_gpus=1),
    "three of any: the two largest, and the next": case(
        [ask(of=MIG_CLASS, count=3)], too_large(POD, "needs 1.143"), max_gpus=1
    ),
    "a share costs its part of the memory": fills(3, THIRD, max_gpus=1),
    "a share is rounded up as its policy says": case(
        [ask(dra.SHAREABLE, memory="8G")], too_large(POD, "needs 0.332"), max_gpus="0.3"
    ),
    "no amount costs the whole": fills(1, ask(dra.SHAREABLE), max_gpus=1),
    "an amount only filters a device that is not shared": fills(
        1, ask(H100, memory="8Gi"), max_gpus=1
    ),
    "the dearest alternative counts": fills(1, [ask(H100), ask(H100, count=3)], max_gpus=5),
    "All is every match on one node": fills(1, ask(H100, count="All"), max_gpus=7),
    "adminAccess costs nothing": case(
        [ask(count="All", adminAccess=True)], admit(POD, warns=False), max_gpus=0
    ),
    "another driver's device costs nothing": case(
        [ask(of="channel")], admit(POD, warns=False), more=[dra.CHANNEL_CLASS], max_gpus=0
    ),
    "a class counts whatever it is called": fills(
        1, ask(H100, of="fast"), more=[b.thing(dra.VERSION, "DeviceClass", "fast")], max_gpus=1
    ),
    "a cap on a type": fills(2, ask(H100), **by_type("H100-80GB", 2)),
    "a cap on a partition": fills(3, profile("1g.5gb"), **by_type("A100/1g.5gb", 3)),
    "a cap on the resource": fills(2, ask(H100), max_resources="nvidia.com/gpu=2"),
    "a cap on another type": case([ask(T4)], admit(POD, times=2), **by_type("H100", 0)),
    "a claim beside a device plugin's GPU": case(
        [ask(H100)],
        admit(b.gpus(2)),
        admit(POD),
        full(POD),
        more=[b.whole("h100", name="plugin")],
        max_gpus=3,
    ),
    "it is steered away from a type whose cap is full": case(
        [ask()],
        admit(POD, lands="t4"),
        among=dra.cluster("h100", "t4"),
        **by_type("H100", 0),
    ),
    "on a node with two types it is charged to both": case(
        [ask()],
        too_large(POD, "nvidia-h100"),
        among=[*dra.cluster("t4"), dra.two_pools("t4", "h100")],
        **by_type("H100", 0),
    ),
    "a selector on a UUID is not steered, since it might then never match": case(
        [ask(f"{A}.uuid == 'GPU-1'")],
        admit(POD, warns="cannot evaluate", lands="h100 t4"),
        among=dra.cluster("h100", "t4"),
        **by_type("H100", 1),
    ),
}


@table("case", CHARGES)
def test_charge(case):
    case.run()


SHARED = claim("shared", ask(H100))
SHARING = {
    "it is charged once": case(
        [ask(H100)], admit(with_claim("shared"), times=3), full(POD), more=[SHARED], max_gpus=1
    ),
    "a pod may name it twice": case(
        [], admit(with_claim("shared", "shared")), more=[SHARED], max_gpus=1
    ),
    "a pod's own claim comes on top": case(
        [ask(H100)],
        admit(
            pod(resourceClaims=[*dra.naming("shared"), *dra.using("t")]),
            times=2,
        ),
        full(POD),
        more=[SHARED],
        max_gpus=3,
    ),
    "once to each queue, and once to their parent": Case(
        [
            *ALL,
            SHARED,
            namespace("org", max_gpus=1, namespaces="*"),
            namespace("a", parent="org", max_gpus=1, namespaces="*"),
            namespace("b", parent="org", max_gpus=0, namespaces="*"),
            namespace("c", parent="org", max_gpus=1, namespaces="*"),
        ],
        admit(with_claim("shared", labels={"gpugate.io/queue": "a"})),
        too_large(with_claim("shared", labels={"gpugate.io/queue": "b"})),
        admit(with_claim("shared", labels={"gpugate.io/queue": "c"})),
    ),
    "a gang that shares one is as large as the claim": case(
        [],
        wait(member("g", 2, with_claim("shared")), "gang_incomplete"),
        admit(member("g", 2, with_claim("shared"))),
        more=[SHARED],
        max_gpus=1,
    ),
    "so is a Deployment": case(
        [],
        admit(b.workload("Deployment", with_claim("shared"), replicas=3), warns=False),
        more=[SHARED],
        max_gpus=1,
    ),
}


@table("case", SHARING)
def test_a_claim_that_pods_share(case):
    case.run()


POOL = {"name": "gpus", "capacity": {"nvidia.com/gpu": "8"}}
LONG = " && ".join(["true"] * 100)
FIT = {
    "too many": case([ask(count=5)], unfit(POD, 'template "t" needs 5 devices', "are 4")),
    "no 80GB card has 80Gi": case(
        [ask(f"{C}.memory.compareTo(quantity('80Gi')) >= 0")],
        unfit(POD, '"NVIDIA H100 80GB HBM3" with 81559Mi'),
    ),
    "more than a shared device has": case([ask(dra.SHAREABLE, memory="24Gi")], unfit(POD)),
    "a capacity that no device has": case(
        [ask(capacity={"requests": {"gpu.nvidia.com/memory": "1Gi"}})], unfit(POD)
    ),
    "two shares can lie on one device": case([THIRD | {"count": 3}], admit(POD, warns=False)),
    "but not beyond its memory": case([THIRD | {"count": 4}], unfit(POD, "are 3")),
    "requests that fit only apart": case([ask(H100), ask(T4)], unfit(POD, "at once")),
    "requests that need the same devices": case([ask(count=3), ask(H100, count=2)], unfit(POD)),
    "All leaves none for another request": case([ask(count="All"), ask(H100)], unfit(POD)),
    "one alternative is enough": case([[ask(count=9), ask(T4)]], admit(POD, warns=False)),
    "no partition, though there is a class": case(
        [profile("1g.5gb")], unfit(POD, "Tesla T4"), among=dra.cluster("t4")
    ),
    "its node selector rules the devices out": case(
        [ask(H100)],
        unfit(from_template("t", nodeSelector={"kubernetes.io/hostname": "t4"}), "nodeSelector"),
    ),
    "a workload is refused by its template": case(
        [ask(count=5)], unfit(b.workload("Job", POD), "needs 5 devices")
    ),
    "a gang is larger than the nodes": case(
        [ask(H100, count=4)],
        wait(member("g", 2, POD), warns="the last is refused"),
        unfit(member("g", 2, POD)),
    ),
    "a selector that fails is named": case(
        [ask(f"{A}.memory >= 80")], admit(POD, warns='no such key: "memory"')
    ),
    "NVIDIA's class, and a misspelt driver": case([ask("device.driver == 'nvidia'")], unfit(POD)),
    "selectors count until they have cost too much": case([ask("false", *[LONG] * 9)], unfit(POD)),
    "and past that they are not evaluated, in any request": case(
        [ask(*[LONG] * 9), ask("false")], admit(POD, warns="evaluate")
    ),
    "a constraint is taken to hold": Case(
        [*ALL, template("t", ask(count=2), constraints=[{"matchAttribute": "a.example/b"}])],
        admit(POD),
    ),
    "no template yet": case([], admit(from_template("later"), warns='"later" does not exist')),
    "no class yet": case([ask(of="later")], admit(POD, warns='DeviceClass "later"')),
    "no slice yet": case([ask(count=9)], admit(POD, warns="no ResourceSlice"), among=dra.CLASSES),
    "a node pool does not say what it will publish": Case(
        [*ALL, template("t", ask(count=8))], admit(POD, warns="ResourceSlice"), nodePools=[POOL]
    ),
    "a type annotation does not reach into a claim": case(
        [ask()], admit(from_template("t", notes={"gpugate.io/gpu-type": "T4"}), warns="no effect")
    ),
    "nor does the queue's default type": case(
        [ask(H100)], admit(POD, warns=False, has={"affinity": None}), default_gpu_type="T4"
    ),
}


@table("case", FIT)
def test_fit(case):
    case.run()


GATING = {
    "under a cap it waits for its template": case(
        [], wait(from_template("later"), "claim_missing", '"later"'), max_gpus=1
    ),
    "for its claim": case([], wait(with_claim("later"), "claim_missing"), max_gpus=1),
    "for its class": case([ask(of="later")], wait(POD, "claim_missing"), max_gpus=1),
    "for the slices that tell what All is": case(
        [ask(count="All")], wait(POD, "claim_missing"), among=dra.CLASSES, max_gpus=8
    ),
    "a cap on CPUs alone does not care": case(
        [], admit(with_claim("later")), max_resources="cpu=1"
    ),
    "with nodeName it could join a claim that is allocated": case(
        [], refuse(with_claim("shared", nodeName="h100"), "bypass"), more=[SHARED], max_gpus=1
    ),
}


@table("case", GATING)
def test_gate(case):
    case.run()


SERVED = [*dra.node("h100", labelled=False), dra.serving(b.GPU), dra.CLASSES[1]]
SMALL = b.thing(
    dra.VERSION,
    "DeviceClass",
    "small",
    spec={
        "extendedResourceName": "example.com/small",
        "selectors": [{"cel": {"expression": f"{A}.?profile.orValue('') == '1g.5gb'"}}],
    },
)
RESOURCES = {
    "nvidia.com/gpu on a node whose status lacks it": Case(
        [*SERVED, namespace(**by_type("H100", 5))],
        admit(b.gpus(4), warns=False),
        unfit(b.gpus(5), "NVIDIA-H100-80GB-HBM3"),
        full(b.gpus(2)),
    ),
    "init containers add up": Case(
        [*SERVED, namespace(max_gpus=2)],
        too_large(b.gpus(1, initContainers=[b.box("init", {b.GPU: 2})]), "needs 3"),
    ),
    "without the class, labels alone promise nothing": Case(
        dra.cluster("h100"), unfit(b.gpus(1), "through a resource claim (DRA)")
    ),
    "a resource in the status is the plugin's, even at 0": Case(
        [*dra.node("h100", capacity={b.GPU: 0}), dra.serving(b.GPU)], unfit(b.gpus(1))
    ),
    "a fraction gets a partition that a class serves": Case(
        [*dra.node("a100"), dra.serving(b.mig("1g.5gb"), SMALL)],
        admit(b.memory(4000), gets={b.mig("1g.5gb"): 1}),
    ),
    "a class serves it, and no slice is there yet": Case(
        [b.whole("h100"), dra.serving(b.mig("1g.12gb"))],
        admit(pod({b.mig("1g.12gb"): 1}), warns="ResourceSlice"),
    ),
    "a class's own name for it": Case(
        [*ALL, SMALL, namespace(max_gpus="0.3")],
        admit(pod({"example.com/small": 2})),
        full(pod({"example.com/small": 1})),
    ),
    "a class asked for as a resource": Case(
        [*ALL, namespace(max_gpus=1)],
        too_large(pod({"deviceclass.resource.kubernetes.io/gpu.nvidia.com": 2})),
    ),
}


@table("case", RESOURCES)
def test_a_resource_that_a_class_serves(case):
    case.run()
