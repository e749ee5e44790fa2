"""The pods that controllers would make of a workload's templates, for `check` to convert."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from webhook.errors import InputError
from webhook.files.documents import Document, decode
from webhook.offline import gpu_requests
from webhook.offline.apiserver import Json
from webhook.policy.admit.rollout import Deployment
from webhook.policy.request import kueue
from webhook.policy.workloads import templates
from webhook.policy.workloads.drafts import Known
from webhook.policy.workloads.fields import Unreadable
from webhook.policy.workloads.kinds import DEPLOYMENT, Kind
from webhook.policy.workloads.templates import PodTemplate, Workload

NONE_FOUND = "it holds no pod template, so its pods are judged only when they are created."


def read(document: Document, kind: Kind, workload: Workload) -> list[PodTemplate]:
    """Raises InputError. A custom resource may have none, and refer to another object's."""
    try:
        found = templates.read(kind, workload)
        if kind is DEPLOYMENT:
            decode(document, Deployment)
    except Unreadable as error:
        raise document.error(error) from None
    if kind.built_in and not (found and found[0].spec.containers):
        raise InputError(f"{document.where}: the {kind.kind} has no pod template with containers")
    return found[: templates.MAX_TEMPLATES]


@contextmanager
def as_created(kind: Kind, workload: Workload, template: PodTemplate) -> Iterator[Json]:
    """A pod to take through admission. What only stands in for others' work is then removed."""
    pod = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(template.written)}
    meta, spec = pod["metadata"], pod["spec"]
    owner = {"kind": kind.kind, "name": workload.metadata.name, "controller": True}
    meta |= {"namespace": workload.metadata.namespace, "ownerReferences": [owner]}
    # The label lets the template be converted for nodes whose taints Kueue will tolerate.
    if queue := kueue.inherited(template.owner.labels):
        meta["labels"] = queue | meta.get("labels", {})
    stand_in = msgspec.to_builtins(kueue.ANY_TOLERATIONS[0])
    if template.known is not Known.ALL:
        spec.setdefault("tolerations", []).append(stand_in)
    yield pod
    del meta["ownerReferences"]
    if template.known is not Known.ALL:
        spec["tolerations"].remove(stand_in)
        if not spec["tolerations"]:
            del spec["tolerations"]


def to_show(pods: list[Json]) -> Json | None:
    """The output has one pod for a workload: the first that asks for a GPU, or else the first."""
    return next(filter(gpu_requests.holds_one, pods), pods[0] if pods else None)
