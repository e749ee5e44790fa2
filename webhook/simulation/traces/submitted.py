"""A pod that exists, turned back into what its author submitted, so that it can be decided anew.

It keeps only what decisions read: no image, command or environment, and no other annotation.
"""

import math
import re
from contextlib import suppress

from webhook.policy.convert import annotation
from webhook.policy.messages import wording
from webhook.policy.model import keys, quantity
from webhook.policy.model.caps import Gpus, QueueId
from webhook.policy.model.objects import Affinity, Container, Metadata, Pod, PodSpec, Resources
from webhook.policy.model.requests import Invalid
from webhook.policy.quota.charge import most_of
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request import reading, scheduling
from webhook.policy.request.styles import kai
from webhook.policy.state import State
from webhook.simulation import gpus

# One share, as `wording.brief` writes it. A type may follow, but no further amount.
_ONE_SHARE = re.compile(
    r"(?:(?P<part>[0-9.]+(?P<unit>[MGT]i)?) of (?:one|each of (?P<each>[0-9]+))"
    r"|(?:a|(?P<whole>[0-9]+)) whole) GPUs?(?:$|, (?![0-9]|a whole))"
)
# The API server adds tolerations of these.
_ON_EVERY_POD = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_SHARE_RESOURCES = ("nvidia.com/", "volcano.sh/vgpu-")


def as_submitted(state: State, info: PodInfo, pod: Pod) -> Pod:
    """`pod` may be empty, if only its record is known. The result has no name or namespace."""
    record = annotation.read(pod.metadata)
    written = pod.metadata.annotations
    annotations = {key: written[key] for key in reading.CONSTRAINTS if key in written}
    if record and record.default_type:
        annotations.pop(keys.GPU_TYPE, None)
    annotations[keys.PREEMPTIBLE] = str(info.account.ref.preemptible).lower()
    share = _share(asked_for(info, pod))
    limits, gpu_annotations = ({}, share) if share else _as_charged(info)
    gang_label, gang_annotations = _gang(state, info)
    # Conversion adds affinity for the nodes of that time, which cannot be told from the author's.
    converted = bool(record and (share or keys.GPU_TYPE in written))
    return Pod(
        Metadata(
            labels=_queue_label(info) | gang_label,
            annotations=annotations | gpu_annotations | gang_annotations,
        ),
        PodSpec(
            (Container("main", Resources(_requests(info), limits)),),
            node_selector=pod.spec.node_selector,
            affinity=None if converted else _affinity(info, pod.spec),
            tolerations=tuple(t for t in pod.spec.tolerations if t.key not in _ON_EVERY_POD),
            priority=info.request.priority or None,
        ),
    )


def asked_for(info: PodInfo, pod: Pod) -> str:
    """In words; empty if it has no GPU. A pod that gpugate never saw is still as it was written."""
    if recorded := annotation.asked(pod.metadata) or info.asked:
        return recorded
    with suppress(Invalid):
        return wording.brief(gpus.request(pod) or info.request.gpus)
    return wording.brief(info.request.gpus)


def _share(asked: str) -> dict[str, str]:
    """KAI's annotations for it. Empty unless one share is all that was asked."""
    if not (match := _ONE_SHARE.match(asked)):
        return {}
    share = {kai.MEMORY if match["unit"] else kai.FRACTION: match["part"] or "1"}
    return share | {kai.DEVICES: count} if (count := match["each"] or match["whole"]) else share


def _as_charged(info: PodInfo) -> tuple[dict[str, str], dict[str, str]]:
    """The limits and annotations of a pod that has plain devices, several shares or claims."""
    request = info.request.gpus
    if request.plain and not (request.shares or request.claims):
        return {name: str(count) for name, count in request.units()}, {}
    if 0 < (charge := most_of(Gpus(), info.feasible)) < 1:
        return {}, {kai.FRACTION: quantity.decimal(charge)}
    return {keys.GPU: str(math.ceil(charge) or 1)}, {}


def _requests(info: PodInfo) -> dict[str, str]:
    return {
        name: quantity.show_resource(name, amount)
        for name, amount in info.request.requests.amounts
        if not name.startswith(_SHARE_RESOURCES)
    }


def _queue_label(info: PodInfo) -> dict[str, str]:
    queue = info.account.path.queue.id
    return {} if queue == QueueId("Namespace", info.namespace) else {keys.QUEUE: queue.name}


def _gang(state: State, info: PodInfo) -> tuple[dict[str, str], dict[str, str]]:
    """The label and the annotations of a gang that needs no workload or PodGroup to tell it."""
    member, gang = info.gang, state.gangs.of(info)
    if not (member and member.joins and member.size > 1) or (gang and gang.gave_way):
        return {}, {}
    parts = member.gang, member.workload.uid[:8], member.instance, member.stage
    name = "-".join(filter(None, parts)) if member.source == "workload" else member.gang
    topology = {keys.GANG_TOPOLOGY: member.topology} if member.topology else {}
    return {keys.GANG: name}, {keys.GANG_SIZE: str(member.size), **topology}


def _affinity(info: PodInfo, spec: PodSpec) -> Affinity | None:
    """None for a gang's member that the releaser may have sent to one node or domain."""
    by_name = any(term.match_fields for term in scheduling.of(spec).terms)
    steered = (member := info.gang) and (member.topology or by_name)
    return None if steered else spec.affinity
