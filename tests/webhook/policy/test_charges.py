"""What each offer is charged, in GPUs."""

from fractions import Fraction

from tests.webhook.policy import build as b
from tests.webhook.policy.build import (
    GKE_MIG,
    GKE_SHARED,
    GPU,
    GPUMEM,
    SHARED,
    VGPU,
    fraction,
    gpus,
    memory,
    mig,
    mig_mixed,
    mig_single,
    pod,
    sliced,
    whole,
)
from tests.webhook.policy.rig import Cluster, table


def _cut(card, profile):
    return mig_mixed(card, {profile: 1}), pod({mig(profile): 1})


CHARGES = {
    "whole GPUs": (whole("t4"), gpus(3), 3),
    "a plain replica": (sliced("t4", 4, 4), gpus(), "1/4"),
    "replicas of several GPUs": (sliced("t4", 4, 4), gpus(6), "3/2"),
    "a renamed replica": (sliced("t4", 4, 3, renamed=True), pod({SHARED: 1}), "1/3"),
    "an MPS replica": (sliced("l4", 2, 6, how="mps"), gpus(), "1/6"),
    "replicas that only the status shows": (whole("t4", 2, capacity={GPU: 10}), gpus(), "1/5"),
    "a GKE replica": (GKE_SHARED, gpus(), "1/4"),
    "a GKE partition": (GKE_MIG, gpus(), "1/7"),
    "A100 1g.5gb, by slices": (*_cut("a100", "1g.5gb"), "1/7"),
    "A100 1g.5gb with media engines": (*_cut("a100", "1g.5gb.me"), "1/7"),
    "A100 1g.10gb, by memory": (*_cut("a100", "1g.10gb"), "1/4"),
    "A100 2g.10gb": (*_cut("a100", "2g.10gb"), "2/7"),
    "A100 3g.20gb, by memory": (*_cut("a100", "3g.20gb"), "1/2"),
    "A100 4g.20gb, by slices": (*_cut("a100", "4g.20gb"), "4/7"),
    "A100 7g.40gb": (*_cut("a100", "7g.40gb"), 1),
    "H100 1g.10gb": (*_cut("h100", "1g.10gb"), "1/7"),
    "H100 1g.20gb": (*_cut("h100", "1g.20gb"), "1/4"),
    "H200 3g.71gb": (*_cut("h200", "3g.71gb"), "1/2"),
    "A30 has four slices": (*_cut("a30", "1g.6gb"), "1/4"),
    "RTX PRO 6000 has four slices": (*_cut("pro6000", "1g.24gb"), "1/4"),
    "single, sized by the name": (mig_single("a100", "3g.20gb", 2), gpus(), "1/2"),
    "single on an H200": (mig_single("h200", "3g.71gb", 2), gpus(), "1/2"),
    "single on a B200": (mig_single("b200", "3g.90gb", 2), gpus(), "1/2"),
    "single on a GH200, whose name misleads": (mig_single("gh200", "3g.48gb", 2), gpus(), "1/2"),
    "single on a GB200 above its listed size": (mig_single("gb200", "3g.95gb", 2), gpus(), "1/2"),
    "single on the larger H100": (mig_single("h100-nvl", "1g.12gb", 7), gpus(), "1/7"),
    "single on an RTX PRO 4500": (mig_single("pro4500", "1g.16gb", 2), gpus(), "1/2"),
    "single on an unknown card": (mig_single("unheard-of", "3g.71gb", 2), gpus(), "3/7"),
    "mixed on an unknown card": (*_cut("unheard-of", "3g.71gb"), "1/2"),
    "single on an A30": (mig_single("a30", "2g.12gb", 2), gpus(), "1/2"),
    "single, time-sliced": (mig_single("a100", "1g.5gb", 7, replicas=2), gpus(), "1/14"),
    "mixed, time-sliced": (
        mig_mixed("a100", {"3g.20gb": 2}, replicas=4),
        pod({mig("3g.20gb"): 1}),
        "1/8",
    ),
    "an init container is not added": (
        whole("t4"),
        gpus(2, initContainers=[b.box("warm", {GPU: 3})]),
        3,
    ),
    "a sidecar is added": (whole("t4"), gpus(2, initContainers=[b.sidecar("s", {GPU: 1})]), 3),
    "KAI's fraction": (
        whole("t4"),
        fraction("0.333", schedulerName="kai-scheduler"),
        "0.333",
        "HamiCore",
    ),
    "KAI's memory, without its rounding": (
        whole("a100"),
        memory(20480, {"gpu-fraction-num-devices": 3}, schedulerName="kai-scheduler"),
        "3/2",
        "NonMemoryEnforced",
    ),
    "HAMi's memory": (
        b.hami_node("t4", "t4"),
        pod({GPU: 2, GPUMEM: 5120}, schedulerName="hami-scheduler"),
        "2/3",
        "Hami",
    ),
    "HAMi's bare GPU is a card, not a slot": (b.hami_node("t4", "t4"), gpus(), 1, "Hami"),
    **{
        f"HAMi's {cores}% of the cores beside a third of the memory": (
            b.hami_node("t4"),
            pod({GPU: 1, GPUMEM: 5120, b.CORES: cores}, schedulerName="hami-scheduler"),
            charge,
            "Hami",
        )
        for cores, charge in ((10, "1/3"), (60, "0.6"), (100, 1))
    },
    "Volcano's cores": (
        b.volcano_node("t4", "t4"),
        pod({VGPU: 2, b.VMEM: 512, b.VCORES: 100}, schedulerName="volcano"),
        2,
        "VolcanoVgpu",
    ),
    "Volcano's memory in blocks of 10 MiB": (
        b.volcano_node("a100-80", factor=10),
        pod({VGPU: 1, b.VMEM: 2048}, schedulerName="volcano"),
        "1/4",
        "VolcanoVgpu",
    ),
    "a replica that only the cloud's count of cards shows": (
        b.node("g5", {"karpenter.k8s.aws/instance-gpu-count": 2}, {GPU: 8}),
        gpus(),
        "1/4",
    ),
    "Volcano's percentage": (
        b.volcano_node("t4"),
        pod({VGPU: 1, b.VPERCENT: 35}, schedulerName="volcano"),
        "0.35",
        "VolcanoVgpu",
    ),
    "a fraction that the stock scheduler ignores lowers nothing": (
        whole("t4"),
        fraction("0.1", {b.CONVERTED: '{"v":1}'}, limits={GPU: 1}),
        1,
    ),
}


@table("row", CHARGES)
def test_the_charge_is_the_same_before_and_after_binding(row):
    """The charge is found between a cap that just holds it and one that just does not."""
    machine, body, charge, mode = (*row, "DevicePlugin")[:4]
    bound = b.running(body, machine["metadata"]["name"])

    def reason(cap, body, *objects):
        queue = b.namespace(max_gpus=f"{float(cap):.9f}")
        return Cluster(machine, queue, *objects, mode=mode).check(body).reason

    above, below = Fraction(charge) + Fraction(1, 10**8), Fraction(charge) - Fraction(1, 10**8)
    assert (reason(above, body), reason(below, body)) == (None, "exceeds_cap")
    probe, others = gpus(of="GB10"), (bound, whole("gb10"))
    assert (reason(above + 1, probe, *others), reason(below + 1, probe, *others)) == (
        None,
        "queue_full",
    )
