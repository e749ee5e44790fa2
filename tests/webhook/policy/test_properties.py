"""What must hold for any pod among any nodes, in every mode."""

from fractions import Fraction
from typing import NamedTuple

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.webhook.policy import build as b
from tests.webhook.policy import rules
from tests.webhook.policy.build import GPU, GPUMEM, PERCENT, VGPU, VMEM, VPERCENT, Json
from tests.webhook.policy.rig import Cluster, defaulted, table
from webhook.cache.queue_cache import KEEP_SECONDS

EVERY_MODE = table("mode", {mode: mode for mode in b.SHARING_MODES})


def examples(number):
    return settings(
        max_examples=number,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


class Unit(NamedTuple):
    """What one unit of a resource is, and how many are sure to lie on one device."""

    mib: Fraction
    share: Fraction
    together: int = 1


def _unit(mib, parts=1, together=1, share=1):
    return Unit(Fraction(mib, parts), Fraction(share) / parts, together)


# Each node, with what it gives as worked out by hand.
KNOWN = [
    (b.whole("t4"), {GPU: _unit(15360)}),
    (b.whole("h100", 8, taints=[b.taint(GPU)]), {GPU: _unit(81559)}),
    (b.whole("a100", 1, labels={"zone": "a"}), {GPU: _unit(40960)}),
    (b.sliced("t4", 4, 4), {GPU: _unit(15360, 4)}),
    (b.sliced("t4", 1, 4, "lone", labels={"zone": "a"}), {GPU: _unit(15360, 4, 4)}),
    (b.sliced("t4", 1, 4, "mps", how="mps"), {GPU: _unit(15360, 4)}),
    (b.sliced("rtx", 1, 7, labels={"zone": "b"}), {GPU: _unit(24564, 7, 7)}),
    (b.sliced("l40s", 2, 10, renamed=True), {b.SHARED: _unit(46068, 10)}),
    (b.whole("l4", 2, "unlabelled-slices", capacity={GPU: 6}), {GPU: _unit(23034, 3)}),
    (b.whole("l4", 2), {GPU: _unit(23034)}),
    (b.mig_single("a100", "2g.10gb", 3), {GPU: _unit(9984, share="1/4")}),
    (
        b.mig_single("a100", "3g.20gb", 4, "single-sliced", replicas=2),
        {GPU: _unit(20096, 2, share="1/2")},
    ),
    (
        b.mig_mixed("a100", {"1g.5gb": 7, "3g.20gb": 2}, uncut=1),
        {
            GPU: _unit(40960),
            b.mig("1g.5gb"): _unit(4864, share="1/8"),
            b.mig("3g.20gb"): _unit(20096, share="1/2"),
        },
    ),
]
NODES = [node for node, _ in KNOWN]
UNITS = {node["metadata"]["name"]: units for node, units in KNOWN}
SLOTS = {
    "Hami": [b.hami_node("t4", "t4"), b.hami_node("a100", name="big", fields=9)],
    "VolcanoVgpu": [b.volcano_node("t4", "t4"), b.volcano_node("a100", name="big")],
}


def fleets(mode):
    nodes = SLOTS.get(mode, NODES)
    return st.lists(st.sampled_from(nodes), min_size=1, max_size=6, unique_by=id)


def spellings(unit: str, size: int | Fraction, name: str = "main") -> list[tuple[Json, Json]]:
    """One request in each style that can say it, as limits and annotations."""
    named = {} if name == "main" else {"gpu-fraction-container-name": name}
    if unit == "MiB":
        return [
            ({}, {"gpu-memory": size} | named),
            ({}, {"gpu-memory": f"{size * 1024}Ki"} | named),
            ({}, {b.nv("request", name): f"{size}Mi"}),
            ({}, {b.nv("limit", name): f"{size}Mi"}),
            ({GPU: 1, GPUMEM: size}, {}),
            ({VGPU: 1, VMEM: size}, {}),
        ]
    return [
        ({}, {"gpu-fraction": int(size * 10) / 1000} | named),
        *(
            [({GPU: 1, PERCENT: size}, {}), ({VGPU: 1, VPERCENT: size}, {})]
            if size % 1 == 0
            else []
        ),
        *([({GPU: f"{size * 10}m"}, {})] if size < 100 else []),
    ]


EDGES = st.sampled_from([3840, 3841, 4864, 4865, 9984, 15360, 15361, 20096, 40960])
ASKS = st.tuples(st.just("MiB"), EDGES | st.integers(1, 45000)) | st.tuples(
    st.just("%"), st.integers(1, 200).map(lambda halves: Fraction(halves, 2))
)
ZONE_A, NOT_LONE = b.need("zone", "In", "a"), b.need("metadata.name", "NotIn", "lone")
SPECS = st.fixed_dictionaries(
    {},
    optional={
        "affinity": st.sampled_from(
            [{}, {"nodeAffinity": {}}, b.affinity([NOT_LONE]), b.affinity([ZONE_A], [], [NOT_LONE])]
        ),
        "tolerations": st.sampled_from(
            [[], [{"key": GPU, "value": "x"}], [{"operator": "Exists"}]]
        ),
        "schedulingGates": st.sampled_from([[], [{"name": "example.com/hold"}]]),
        "schedulerName": st.sampled_from(["default-scheduler", "kai-scheduler", "volcano"]),
    },
)
NARROWING = st.sampled_from([{}, {}, {b.TYPE: "A100,T4"}, {b.CUDA: "12.4"}, {b.MODE: "compute"}])


@st.composite
def pods(draw):
    name = draw(st.sampled_from(["main", "main", "second", "x" * 36]))
    limits, notes = draw(st.sampled_from([*spellings(*draw(ASKS), name[:30]), ({GPU: 1}, {})]))
    if len(name) > 30 and not any("nvidia" in key for key in notes):
        notes = {key: name if "name" in key else value for key, value in notes.items()}
    else:
        name = name[:30]
    body = b.pod(None, notes | draw(NARROWING), **draw(SPECS))
    spec = body["spec"]
    if name == "main":
        spec["containers"].clear()
    spec.setdefault(
        "initContainers" if name != "main" and draw(st.booleans()) else "containers", []
    ).append(b.box(name, limits))
    beside = draw(st.sampled_from([{}, {}, {GPU: 0}, {GPU: 1}, {GPU: "0.1"}, {GPUMEM: 500}]))
    spec["containers"].append(b.box("beside", beside, env=[{"name": "A", "value": "1"}]))
    return body


QUEUES = st.sampled_from(
    [
        b.namespace(),
        b.namespace(max_gpus=2),
        b.namespace(max_gpus="0.5", when_full="wait"),
        b.namespace(max_accelerators="T4=0, A100=1"),
        b.namespace(default_gpu_type="A100"),
        b.namespace(enforcement="warn", max_gpus=1),
    ]
)


@EVERY_MODE
@examples(80)
@given(data=st.data(), body=pods(), queue=QUEUES, classed=st.booleans())
def test_the_output_is_accepted_and_converting_again_changes_nothing(
    mode, data, body, queue, classed
):
    cluster = Cluster(*data.draw(fleets(mode)), queue, *[b.runtime_class()] * classed, mode=mode)
    once = cluster.create(body, dryRun=True)
    assert once.reason != "bypass"
    if once.reason != "admit" or any("would be refused" in each for each in once.warnings):
        return
    assert cluster.mutate(once.pod).pod == once.pod
    if once.pod != defaulted(body):
        assert rules.faults(once.pod, mode) == []
    for node in NODES:
        assert rules.selects(body, node) or not rules.selects(once.pod, node)


def received(pod: Json, node: Json, mode: str) -> tuple[Fraction, Fraction]:
    """The MiB and the share of one card that the pod's container has on the node."""
    have, notes = rules.extended(pod["spec"]["containers"][0]), rules.notes(pod)
    if mode == "DevicePlugin" or (mode in b.KAI_MODES and have):
        ((resource, count),) = have.items()
        unit = UNITS[node["metadata"]["name"]][resource]
        assert count <= unit.together
        return unit.mib * count, unit.share * count
    card = Fraction(node["metadata"]["labels"][GPU + ".memory"])
    if mode == "VolcanoVgpu":
        mib = have.get(VMEM, card)
        return mib, (mib + Fraction(999, 1000)) / card  # A fraction is rounded down to whole MiB.
    if mode == "Hami":
        mib = have.get(GPUMEM, card * have.get(PERCENT, 100) / 100)
    elif "gpu-fraction" in notes:
        mib = card * Fraction(notes["gpu-fraction"])
    elif mode == "NvFractions":
        mib = rules.amount(notes[b.nv("request")]) / 2**20
    else:
        mib = Fraction(notes["gpu-memory"])
    return mib, mib / card


@EVERY_MODE
@examples(35)
@given(data=st.data(), ask=ASKS)
def test_every_style_gets_what_it_asks_for_at_the_same_charge(mode, data, ask):
    (unit, size), nodes, outcomes = ask, data.draw(fleets(mode)), set()
    # A cap of 0 names the charge in its refusal.
    cluster = Cluster(*nodes, b.namespace("none", max_gpus=0), mode=mode)
    for limits, notes in spellings(unit, size):
        answer = cluster.create(b.pod(limits, notes), dryRun=True)
        landed = cluster.lands(answer.pod) if answer.reason == "admit" else set()
        assert bool(landed) == (answer.reason == "admit")
        for name in landed:
            mib, share = received(answer.pod, cluster.nodes[name], mode)
            assert (mib if unit == "MiB" else share * 100) >= size
        charged = cluster.create(b.pod(limits, notes, ns="none"), dryRun=True)
        charge = (
            charged.message.partition("needs ")[2].split(",")[0].split(" ")[0] if landed else ""
        )
        assert bool(charge) == bool(landed)
        outcomes.add((answer.reason, frozenset(landed), charge))
    assert len(outcomes) == 1


@examples(150)
@given(nodes=fleets("DevicePlugin"), ask=ASKS)
def test_the_smallest_sufficient_offer_is_chosen_and_admitted_wherever_it_suffices(nodes, ask):
    (measure, size), cluster = ask, Cluster(*nodes)
    # Each sufficient offer as: whether it is a whole GPU, its size, resource, count and node.
    enough = sorted(
        (unit.share == 1, gives, resource, count, name)
        for name in cluster.nodes
        for resource, unit in UNITS[name].items()
        for count in range(1, unit.together + 1)
        if (gives := count * (unit.mib if measure == "MiB" else unit.share * 100)) >= size
        and (unit.share == 1 or ask != ("%", 100))
    )
    answer = cluster.create(b.pod(*spellings(*ask)[0]))
    assert answer.reason == ("admit" if enough else "no_node_fits")
    if enough:
        is_whole, _, resource, count, _ = enough[0]
        assert rules.extended(answer.pod["spec"]["containers"][0]) == {resource: count}
        alike = {o[4] for o in enough if (o[0], o[2], o[3]) == (is_whole, resource, count)}
        assert cluster.lands(answer.pod) == alike


def _node(name, like):
    labels = like["metadata"]["labels"] | {"kubernetes.io/hostname": name}
    return like | {"metadata": {"name": name, "labels": labels}}


OBJECTS = st.one_of(
    st.builds(
        _node,
        st.sampled_from("xyz"),
        st.sampled_from([*NODES, b.whole("t4", labels={b.GROUP: "g"})]),
    ),
    QUEUES,
    st.sampled_from(
        [
            b.namespace(parent="org"),
            b.namespace(default_queue="q"),
            b.namespace(nodegroup_affinity=b.groups("g")),
            b.namespace("org", max_gpus=1, namespaces="*"),
            b.namespace("org", default_gpu_type="T4", namespaces="team"),
            b.volcano_queue("org", max_gpus="x"),
            b.volcano_queue("q", {"capability": {GPU: "1"}}, parent="org"),
            b.volcano_queue("q", state="Closed"),
            b.kai_queue("q", gpu=0.5),
            b.quota({"requests.nvidia.com/gpu": 1}),
            b.runtime_class(),
            b.runtime_class(scheduling={"nodeSelector": {"zone": "a"}}),
            b.cluster_policy(nriPluginEnabled=True),
            b.running(b.gpus(), name="unbound"),
        ]
    ),
)
CONFIGS = st.sampled_from(
    [
        {},
        {"mode": "HamiCore"},
        {"multiReplica": "always"},
        {"defaultGpuType": "T4"},
        {"nodeGroupIsolation": "lenient"},
        {"enforcement": "warn"},
        {"maxLabelAge": "1m"},
        {"exemptNamespaces": ["team"]},
        {
            "nodePools": [
                {"name": "p", "labels": {b.PRODUCT: "NVIDIA-H200"}, "capacity": {GPU: "8"}}
            ]
        },
    ]
)
EVENTS = st.one_of(
    *[st.tuples(st.just("put"), OBJECTS)] * 2,
    st.tuples(st.just("delete"), st.integers(0, 9)),
    st.tuples(st.just("configure"), CONFIGS),
)
PROBES = [
    b.gpus(2),
    b.gpus(of="A100"),
    b.fraction("0.5"),
    b.memory(4000),
    b.gpus(labels={b.GATE: "q"}),
]


@examples(80)
@given(events=st.lists(EVENTS, min_size=4, max_size=12))
def test_cached_answers_are_those_of_a_fresh_world(events):
    def answers(cluster):
        return [cluster.create(probe, dryRun=True) for probe in PROBES]

    objects, config = {}, {"rememberNodesFor": "0"}
    live = Cluster(**config)
    for action, what in events:
        if action == "put":
            objects[what["apiVersion"], what["kind"], what["metadata"]["name"]] = what
            live.put(what)
        elif action == "configure":
            config = what | {"rememberNodesFor": "0"}
            live.configure(**config)
        elif objects:
            live.delete(objects.pop(sorted(objects)[what % len(objects)]))
            live.pass_time(KEEP_SECONDS + 1)  # A deleted queue is kept for a while.
        assert answers(live) == answers(Cluster(*objects.values(), **config))
