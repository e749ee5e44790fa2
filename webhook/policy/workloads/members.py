"""Which gang a pod belongs to: by our label, by its workload, or by Kueue's pod group."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from webhook.policy.model import keys, quantity
from webhook.policy.model.objects import Metadata, Owner
from webhook.policy.model.requests import Invalid
from webhook.policy.model.value import Value, quote
from webhook.policy.request import podfacts
from webhook.policy.request.values import read_value
from webhook.policy.workloads import sizes
from webhook.policy.workloads.sizes import Workload

_KUBEFLOW = "training.kubeflow.org/"
_JOBSET = "jobset.sigs.k8s.io/"
_LWS = "leaderworkerset.sigs.k8s.io/"
_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_KUEUE_COUNT = "kueue.x-k8s.io/pod-group-total-count"
_KUEUE_FAST = "kueue.x-k8s.io/pod-group-fast-admission"
_LABEL_KEY = re.compile(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


class WorkloadRef(Value, frozen=True):
    """Without a kind, it stands for all bare pods."""

    kind: str = ""
    name: str = ""
    uid: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {quote(self.name)}"


class Member(Value, frozen=True):
    gang: str
    # 0 while the workload that tells it has not been seen.
    size: int
    # Where the size comes from.
    source: Literal["annotation", "workload", "group"] = "annotation"
    workload: WorkloadRef = WorkloadRef()
    # Its template's name, and how many members have that template, if we know.
    role: str = ""
    alike: int = 0
    # The others are of no use without a pod that leads; and how many such the gang has.
    leads: bool = False
    leaders: int = 0
    # What tells one workload's gangs apart: a group or a restart, and a stage of its start.
    instance: str = ""
    stage: str = ""
    # The node label whose value all members must share.
    topology: str = ""
    # Nobody asked for this gang, so it gives way where it cannot work.
    by_default: bool = False
    # False if the pod only counts towards the size: it was not held as a member when created.
    joins: bool = True
    # Why it goes singly, though a gang was asked for or expected.
    singly: str = ""

    @property
    def is_ganged(self) -> bool:
        """Whether it waits for other members, or may have to once its workload is seen."""
        return self.joins and self.size != 1

    def sized(self, workload: Workload | None) -> "Member":
        """With what its workload says now."""
        if self.source != "workload" or self.workload.kind not in sizes.KINDS:
            return self
        if workload is None:
            return replace(self, size=0, singly=f"gpugate has not seen its {self.workload}")
        role = workload.role(self.role) or sizes.Role(1, 1, f"{self.role} alone")
        size = 1 if role.singly else max(1, role.size)
        alike = role.count if self.role or len(workload.roles) == 1 else 0
        leaders = sum(r.count for _, r in workload.roles if r.leads and r.stage == role.stage)
        sized = replace(self, size=size, alike=alike, stage=role.stage, singly=role.singly)
        return replace(sized, leads=role.leads, leaders=leaders)


# `gang-size: "1"`, with no label.
OPTED_OUT = Member("", 1, joins=False)


class _Origin(NamedTuple):
    workload: WorkloadRef
    role: str = ""
    instance: str = ""


def of(meta: Metadata) -> Member | None:
    """As far as the pod itself tells; `Member.sized` adds the rest. Raises Invalid."""
    label = meta.labels.get(keys.GANG, "")
    written = meta.annotations.get(keys.GANG_SIZE, keys.BY_DEFAULT if not label else None)
    if written is None:
        raise Invalid(
            f"the pod has the label {keys.GANG}, but no annotation {keys.GANG_SIZE}. "
            f"Add it, with the number of pods that must start together, or {keys.AUTO}."
        )
    if (written := written.strip()) == keys.BY_DEFAULT:
        found = _by_default(meta)
        return found and replace(found, joins=bool(label), topology=_topology(meta))
    if written == keys.AUTO:
        found = _of_workload(meta, _origin(meta))
        return replace(found, gang=label or found.gang, joins=bool(label), topology=_topology(meta))
    if not label:
        return OPTED_OUT if written == "1" else None
    size = read_value(keys.GANG_SIZE, written, _size)
    return Member(label, size, workload=_origin(meta).workload, topology=_topology(meta))


def label_value(member: Member) -> str:
    """The gang's name, cut to what a label can hold."""
    return re.sub(r"[^A-Za-z0-9_.-]", "-", member.gang)[:63].strip("_.-") or "gang"


def _size(text: str) -> int:
    quantity.parse(text, f"4; it must be a whole number, or {keys.AUTO}")
    return quantity.whole(text, 1)


def _topology(meta: Metadata) -> str:
    label = meta.annotations.get(keys.GANG_TOPOLOGY)
    if label is not None and not _LABEL_KEY.fullmatch(label.strip()):
        raise Invalid(
            f"{keys.GANG_TOPOLOGY}: {quote(label)} is not the key of a node label. "
            "Write one, such as nvidia.com/gpu.clique."
        )
    return (label or "").strip()


def _by_default(meta: Metadata) -> Member | None:
    origin = _by_operator(meta, podfacts.owner(meta))
    return _of_workload(meta, origin) if origin else _kueue_group(meta)


def _of_workload(meta: Metadata, origin: _Origin) -> Member:
    workload, role, instance = origin
    by_default = meta.annotations.get(keys.GANG_SIZE, "").strip() != keys.AUTO
    name = f"{workload.name}-{instance}" if workload.kind == "LeaderWorkerSet" else workload.name
    found = Member(name, 0, "workload", workload, role, instance=instance, by_default=by_default)
    if workload.kind in sizes.KINDS:
        return found
    if not workload.kind:
        singly = "a bare pod has no workload that could tell the gang's size"
        return replace(found, gang=meta.name or meta.generate_name, size=1, singly=singly)
    return replace(found, size=1, singly=f"gpugate cannot read the size of a {workload.kind[:63]}")


def _kueue_group(meta: Metadata) -> Member | None:
    """Under fast admission Kueue lets the first pod go alone, so the rest may wait for that."""
    annotations = meta.annotations
    name = annotations.get(_KUEUE_GROUP) or meta.labels.get(_KUEUE_GROUP)
    size = quantity.label_number(annotations.get(_KUEUE_COUNT)) if name else None
    if not name or not size or annotations.get(_KUEUE_FAST) == "true":
        return None
    return Member(name, size, "group", by_default=True)


def _origin(meta: Metadata) -> _Origin:
    """The workload that made the pod."""
    owner = podfacts.owner(meta)
    if found := _by_operator(meta, owner):
        return found
    if owner is None:
        return _Origin(WorkloadRef())
    # A Deployment names each of its ReplicaSets after the hash that their pods are labelled with.
    suffix = f"-{meta.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return _Origin(WorkloadRef("Deployment", owner.name.removesuffix(suffix)))
    return _Origin(WorkloadRef(owner.kind, owner.name, owner.uid))


def _by_operator(meta: Metadata, owner: Owner | None) -> _Origin | None:
    """For the kinds that are gangs by nature. Some own their pods through a Job or StatefulSet."""
    labels = meta.labels
    if owner is None:
        return None
    if owner.kind in ("PyTorchJob", "TFJob"):
        return _Origin(WorkloadRef(owner.kind, owner.name, owner.uid), _kubeflow_role(labels))
    if owner.kind == "RayCluster":
        head = labels.get("ray.io/node-type") == "head"
        role = sizes.RAY_HEAD if head else labels.get("ray.io/group", "")
        return _Origin(WorkloadRef(owner.kind, owner.name, owner.uid), role)
    if owner.kind == "MPIJob":
        return _Origin(WorkloadRef("MPIJob", owner.name), _kubeflow_role(labels))
    if owner.kind == "Job" and labels.get(f"{_KUBEFLOW}operator-name") == "mpi-operator":
        return _Origin(WorkloadRef("MPIJob", labels.get(f"{_KUBEFLOW}job-name", "")), "launcher")
    if owner.kind == "Job" and (name := labels.get(f"{_JOBSET}jobset-name")):
        workload = WorkloadRef("JobSet", name, labels.get(f"{_JOBSET}jobset-uid", ""))
        attempt = labels.get(f"{_JOBSET}restart-attempt", "0")
        return _Origin(workload, labels.get(f"{_JOBSET}replicatedjob-name", ""), attempt)
    if owner.kind == "StatefulSet" and (name := labels.get(f"{_LWS}name")):
        # A leader gets its group's label from a later webhook, and has the number in its name.
        group = labels.get(f"{_LWS}group-index") or meta.name.rpartition("-")[2]
        role = "leader" if labels.get(f"{_LWS}worker-index") == "0" else "worker"
        return _Origin(WorkloadRef("LeaderWorkerSet", name), role, group)
    return None


def _kubeflow_role(labels: Mapping[str, str]) -> str:
    return (
        labels.get(f"{_KUBEFLOW}replica-type") or labels.get(f"{_KUBEFLOW}job-role", "")
    ).lower()
