"""The gangs that a workload's pods will form, judged when the workload is applied."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from webhook.policy.admit.templates import Judged
from webhook.policy.admit.verdict import Admit, Reject, Verdict, as_enforced
from webhook.policy.gangs import caps, nodes
from webhook.policy.messages import wording, words
from webhook.policy.model import keys, schema
from webhook.policy.model.refusals import ExceedsCap, Refusal
from webhook.policy.model.value import quote
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.state import State
from webhook.policy.workloads import sizes
from webhook.policy.workloads.drafts import Known
from webhook.policy.workloads.fields import Unreadable
from webhook.policy.workloads.kinds import Kind
from webhook.policy.workloads.members import Member
from webhook.policy.workloads.templates import Workload

# Kinds that make their pods through another: that kind, and where they keep its spec.
_THROUGH = {
    "CronJob": ("Job", "spec.jobTemplate.spec"),
    "RayJob": ("RayCluster", "spec.rayClusterSpec"),
    "RayService": ("RayCluster", "spec.rayClusterConfig"),
}
# Kinds that make their pods themselves, and do not say how many start together.
_UNSIZED = ("DaemonSet", "ReplicaSet", "ReplicationController", "Workflow")


class _Part(NamedTuple):
    """The members that one template gives to a gang."""

    pod: PodInfo
    member: Member
    pods: int


def judge_gangs(state: State, kind: Kind, workload: Workload, judged: list[Judged]) -> Verdict:
    gangs: dict[tuple[str, str], list[_Part]] = {}
    for part in _parts(kind, workload, judged):
        gangs.setdefault((part.member.gang, part.member.stage), []).append(part)
    warnings = []
    for parts in gangs.values():
        member, pods = parts[0].member, sum(part.pods for part in parts)
        by_default = all(part.member.by_default for part in parts)
        if member.singly and member.source == "workload":
            warnings.append(words.singly(member.singly))
        elif member.singly:
            warnings.append(f"gang {quote(member.gang)} will never be complete: {member.singly}.")
        elif pods < member.size and member.source == "annotation":
            warnings.append(
                f"gang {quote(member.gang)} needs {member.size} pods, and this {kind.kind} runs "
                f"{wording.plural(pods, 'pod')} at a time. They wait until others join them."
            )
        elif (refusal := _too_large(state, parts, min(pods, member.size))) and by_default:
            warnings.append(words.singly(words.detail(refusal)))
        elif refusal:
            return as_enforced(Reject(refusal), state.enforced(workload.metadata.namespace))
    return Admit().warned(*warnings)


def _parts(kind: Kind, workload: Workload, judged: list[Judged]) -> Iterator[_Part]:
    sized_as, obj = _sized_as(kind, workload)
    sized = sizes.read(sized_as, obj) if obj else None
    counted, stages = dict(sized.roles if sized else ()), sizes.stages(sized_as, obj) if obj else {}
    names = [each.template.name for each in judged]
    for template, new, _ in judged:
        if new is None or template.known is not Known.ALL:
            continue
        pod, own = new.info, new.info.member
        written = template.metadata.annotations.get(keys.GANG_SIZE, "").strip()
        by_default = not written and sized_as not in sizes.BUILT_IN and pod.under_cap
        if own and own.source == "annotation" and own.is_ganged:
            for role in _roles(stages, template.name, names) or [sizes.Role(template.count, 0)]:
                # A LeaderWorkerSet's one template can serve two stages.
                pods = role.count if len(stages) > len(names) else template.count
                yield _Part(pod, replace(own, stage=role.stage, singly=role.singly), pods)
        elif own and written == keys.AUTO and kind.kind in _UNSIZED:
            yield _Part(pod, own, template.count)
        elif written == keys.AUTO or by_default:
            topology = template.metadata.annotations.get(keys.GANG_TOPOLOGY, "").strip()
            gang = Member(workload.metadata.name, 0, "workload", topology=topology)
            for role in _roles(counted, template.name, names):
                member = replace(gang, size=role.size, stage=role.stage, singly=role.singly)
                yield _Part(pod, replace(member, by_default=by_default), role.count)


def _sized_as(kind: Kind, workload: Workload) -> tuple[str, sizes.WorkloadObject | None]:
    """The kind that makes the pods, and the object of that kind if its size can be read."""
    sized_as, path = _THROUGH.get(kind.kind, (kind.kind, "spec"))
    if sized_as not in sizes.KINDS or kind.built_in != (sized_as in sizes.BUILT_IN):
        return sized_as, None
    try:
        meta = {"annotations": workload.metadata.annotations}
        obj: Any = {"metadata": meta, "spec": workload.root().at(path).map()}
        return sized_as, schema.convert(obj, sizes.WorkloadObject)
    except (Unreadable, ValueError, RecursionError):
        return sized_as, None  # Its operator will not make pods of it either.


def _roles(roles: dict[str, sizes.Role], template: str, templates: list[str]) -> list[sizes.Role]:
    """The roles that a template serves. A LeaderWorkerSet's leader may have the workers'."""
    names = {
        "headGroupSpec": [sizes.RAY_HEAD],
        "leaderTemplate": ["leader"],
        "workerTemplate": ["worker"] if "leaderTemplate" in templates else ["worker", "leader"],
    }.get(template, [template, template.lower()])
    return [role for name, role in roles.items() if name in names]


def _too_large(state: State, parts: list[_Part], size: int) -> Refusal | None:
    if size < 2:
        return None
    pod, member, _ = parts[0]
    requests: Counter[PodRequest] = Counter()
    spare = sum(part.pods for part in parts) - size
    for part in parts:  # With more pods than the gang needs, any of them may be left out.
        requests += Counter({part.pod.request: part.pods - spare})
    if over_nodes := nodes.too_large(replace(pod, member=member), requests, state.config):
        return over_nodes
    alike = [caps.Alike(part.pod.account.path.caps, part.pod.charge, part.pods) for part in parts]
    found = caps.exceeded(alike, size) if any(part.pod.under_cap for part in parts) else None
    return ExceedsCap(*found, gang=member.gang) if found else None
