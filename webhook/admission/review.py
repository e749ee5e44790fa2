"""The AdmissionReview's wire format, and which decision each kind of request goes to."""

import base64
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from webhook.kube import wire
from webhook.policy.admit.claims import validate_claim
from webhook.policy.admit.mutate import mutate
from webhook.policy.admit.queues import validate_queue
from webhook.policy.admit.updates import validate_update
from webhook.policy.admit.validate import NOT_MUTATED, validate
from webhook.policy.admit.verdict import Admit, Verdict
from webhook.policy.admit.workloads import validate_workload
from webhook.policy.dra.objects import ResourceClaim, ResourceClaimTemplate
from webhook.policy.messages import words
from webhook.policy.model.cache import caches
from webhook.policy.model.caps import System
from webhook.policy.model.objects import ApiObject, Metadata, Pod
from webhook.policy.quota.settings import QueueObject
from webhook.policy.state import State
from webhook.policy.workloads import kinds
from webhook.policy.workloads.templates import Workload

T = TypeVar("T")

_QUEUES: dict[tuple[str, str], System] = {
    ("", "Namespace"): "Namespace",
    ("scheduling.volcano.sh", "Queue"): "Volcano",
    ("scheduling.run.ai", "Queue"): "KAI",
}
_CLAIMS = {"ResourceClaim": ResourceClaim, "ResourceClaimTemplate": ResourceClaimTemplate}
_NULL = Raw(b"null")
MAX_WARNINGS = 16


class Malformed(Exception):
    """Not a review that an API server would send."""


class GroupKind(ApiObject, frozen=True):
    group: str = ""
    kind: str = "Pod"
    version: str = ""


class User(ApiObject, frozen=True):
    username: str = ""
    groups: tuple[str, ...] = ()

    @property
    def is_system(self) -> bool:
        """One of Kubernetes' own controllers, or an administrator; or nobody says."""
        own = ("system:serviceaccount:kube-system:", "system:kube-controller-manager")
        return not self.username or self.username.startswith(own) or "system:masters" in self.groups


class Request(ApiObject, frozen=True):
    uid: str
    kind: GroupKind = GroupKind()
    operation: str = "CREATE"
    sub_resource: str = ""
    name: str = ""
    namespace: str = ""
    user_info: User = User()
    dry_run: bool | None = None
    object: Raw = _NULL
    old_object: Raw = _NULL


class _SentMetadata(Metadata, frozen=True):
    managed_fields: Raw = _NULL


class _SentPod(Pod, frozen=True):
    metadata: _SentMetadata = _SentMetadata()


class _OfPod(Request, frozen=True):
    object: _SentPod = _NULL  # type: ignore[assignment]


class _Review(ApiObject, Generic[T], frozen=True):
    request: T


_decode_pod_review = msgspec.json.Decoder(_Review[_OfPod]).decode


def read(body: bytes) -> Request:
    """Nearly every review is of a pod, and one pass decodes it. Other objects stay undecoded."""
    caches.weigh(len(body))
    with suppress(ValueError, RecursionError):
        if (request := _decode_pod_review(body).request).kind.kind == "Pod":
            return request
    try:
        return wire.decode(body, _Review[Request]).request
    except ValueError as error:
        raise Malformed(f"not an AdmissionReview: {error}") from None
    except RecursionError:
        raise Malformed("the review is nested too deeply") from None


def _object(raw: Raw | Pod, kind: type[Any], request: Request, field: str = "object") -> Any:
    try:
        obj = raw if isinstance(raw, Pod) else wire.decode(raw, kind)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"request.{field} is not a {request.kind.kind[:63]}: {error}") from None
    if request.namespace not in ("", obj.metadata.namespace):
        obj = replace(obj, metadata=replace(obj.metadata, namespace=request.namespace))
    return obj


def _old(kind: type[Any], request: Request) -> Any:
    if request.operation != "UPDATE":
        return None
    return _object(request.old_object, kind, request, "oldObject")


def on_mutate(state: State, request: Request, now: float) -> Verdict:
    kind = request.kind
    if request.operation != "CREATE" or kind.kind != "Pod" or kind.group or request.sub_resource:
        return Admit()
    return mutate(state, _object(request.object, Pod, request), None if request.dry_run else now)


def on_validate(state: State, request: Request, now: float) -> Verdict:
    if request.operation not in ("CREATE", "UPDATE"):
        return Admit()
    group, kind = request.kind.group, request.kind.kind
    if kind == "Pod" and not group:
        pod = _object(request.object, _SentPod, request)
        user, reserve = request.user_info, not request.dry_run
        if old := _old(Pod, request):
            return validate_update(state, old, pod, now, user=user.username, reserve=reserve)
        if not pod.metadata.uid:
            pod = replace(pod, metadata=replace(pod.metadata, uid=request.uid))
        sent = bytes(pod.metadata.managed_fields)
        return validate(
            state, pod, now, reserve=reserve, by_controller=user.is_system, managed_fields=sent
        )
    if row := kinds.find(state.config, group, kind, request.kind.version):
        workload = _object(request.object, Workload, request)
        return validate_workload(state, row, workload, _old(Workload, request))
    if group == "resource.k8s.io" and kind in _CLAIMS:
        return validate_claim(state, _object(request.object, _CLAIMS[kind], request))
    if system := _QUEUES.get((group, kind)):
        queue = _object(request.object, QueueObject, request)
        return validate_queue(state, system, queue, _old(QueueObject, request))
    return Admit()


def respond(request: Request, verdict: Verdict) -> bytes:
    response: dict[str, object] = {"uid": request.uid, "allowed": verdict.outcome != "reject"}
    warnings = verdict.warnings
    if verdict.refusal and verdict.outcome == "reject":
        # 500 is what a failed call to a webhook gives, and tells clients to try again.
        code = 500 if verdict.refusal == NOT_MUTATED else 403
        response["status"] = {"code": code, "message": words.say(verdict.refusal)}
    elif verdict.refusal:
        warnings = (words.say(verdict.refusal), *warnings)
    if warnings:
        response["warnings"] = warnings[:MAX_WARNINGS]
    if verdict.patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = base64.b64encode(msgspec.json.encode(verdict.patch)).decode()
    return msgspec.json.encode(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )
