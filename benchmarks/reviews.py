"""Seeded streams of AdmissionReviews, as the API server sends them. No review comes twice."""

import base64
import itertools
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import jsonpatch
import msgspec

from benchmarks import clusters, pods
from benchmarks.clusters import Cluster
from benchmarks.pods import Ask
from gpugate.demo.api import Object
from webhook.admission import review

MIXES = ("replicas", "varied")
ROUTES = ("mutate", "validate")
SHARES = {"plain": 9, "fractional": 6, "pinned": 3, "refused": 2}
TEMPLATES = 40

_KINDS = [kind for kind, share in SHARES.items() for _ in range(share)]
_MILLICPUS = (*range(250, 4000, 250), *range(4000, 24001, 1000))
_MIB = (*range(512, 8192, 512), *range(8192, 98305, 2048))
_THOUSANDTHS = (100, 125, 150, 200, 250, 300, 330, 400, 500, 600, 750)
_GPU_MIB = (*range(1024, 20481, 1024), 1500, 2500, 3500, 4500, 7500)
_CONTROLLER = {
    "username": "system:serviceaccount:kube-system:job-controller",
    "uid": "0b0b6d2c-61c9-4a3e-9d0a-5a1f4f3c2e77",
    "groups": [
        "system:serviceaccounts",
        "system:serviceaccounts:kube-system",
        "system:authenticated",
    ],
}


class Template(NamedTuple):
    kind: str
    queue: str
    ask: Ask
    owner: str
    owner_uid: str


class Sample(NamedTuple):
    """One pod's two reviews. That of /validate holds the pod as /mutate left it."""

    template: Template
    mutate: bytes
    validate: bytes


def _template(cluster: Cluster, kind: str, random: Random) -> Template:
    pick = random.choice
    ask, queue = Ask(pick(_MILLICPUS), pick(_MIB)), pick(clusters.ROOMY)
    if kind == "plain":
        gpu_type = pick(("", "", "", "H100", "A100", "L4"))
        ask = ask._replace(units=pick((1, 1, 1, 2, 4 if gpu_type == "L4" else 8)), type=gpu_type)
    elif kind == "fractional":
        style = pick(("kai", "kai", "kai", "decimal", "hami"))
        if style == "decimal" or (style == "kai" and random.random() < 0.6):
            ask = ask._replace(thousandths=pick(_THOUSANDTHS), style=style)
        else:
            ask = ask._replace(gpu_mib=pick(_GPU_MIB), style=style)
    elif kind == "pinned":
        while not (node := pick(cluster.nodes)).model.offers:
            pass
        resource, way = pick(node.model.offers).resource, pick(("selector", "affinity"))
        ask = ask._replace(units=1, resource=resource, node=node.name, pinned_by=way)
    else:
        ask, queue = pick(
            (
                (ask._replace(gpu_mib=pick((96, 128, 141)) * 1024), queue),
                (ask._replace(units=8, type="L4"), queue),
                (ask._replace(units=8, type="H100"), pick(clusters.FULL)),
                (ask._replace(units=1), pick(clusters.FULL)),
            )
        )
    return Template(kind, queue, ask, f"train-{random.getrandbits(32):08x}", clusters.uid(random))


def _templates(cluster: Cluster, mix: str, random: Random) -> Iterator[Template]:
    if mix == "varied":
        return (_template(cluster, random.choice(_KINDS), random) for _ in itertools.count())
    few = [_template(cluster, _KINDS[i % len(_KINDS)], random) for i in range(TEMPLATES)]
    return (random.choice(few) for _ in itertools.count())


def body(pod: Object, random: Random) -> bytes:
    kind = {"group": "", "version": "v1", "kind": "Pod"}
    resource = {"group": "", "version": "v1", "resource": "pods"}
    request = {
        "uid": clusters.uid(random),
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": pod["metadata"]["name"],
        "namespace": pod["metadata"]["namespace"],
        "operation": "CREATE",
        "userInfo": _CONTROLLER,
        "object": pod,
        "oldObject": None,
        "dryRun": False,
        "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1"},
    }
    return msgspec.json.encode(
        {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}
    )


def stream(cluster: Cluster, mix: str, seed: int = 0) -> Iterator[Sample]:
    random = Random(f"{mix} {seed}")
    state = cluster.store(with_pods=False).state  # A conversion never depends on present use.
    for template in _templates(cluster, mix, random):
        _, queue, ask, owner, owner_uid = template
        name = f"{owner}-{random.getrandbits(20):05x}"
        pod = pods.full(ask, queue, name, owner=owner, owner_uid=owner_uid)
        first = body(pod, random)
        request = review.read(first)
        answer = review.respond(request, review.on_mutate(state, request, 0))
        if patch := msgspec.json.decode(answer)["response"].get("patch"):
            jsonpatch.apply_patch(pod, msgspec.json.decode(base64.b64decode(patch)), in_place=True)
        pod["metadata"] |= {"uid": clusters.uid(random), "creationTimestamp": pods.CREATED}
        pod["status"] = {"phase": "Pending", "qosClass": "Burstable"}
        yield Sample(template, first, body(pod, random))


def take(cluster: Cluster, mix: str, count: int, seed: int = 0) -> list[Sample]:
    return list(itertools.islice(stream(cluster, mix, seed), count))
