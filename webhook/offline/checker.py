"""Take pods and workloads through admission and release, in order, and create nothing."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from webhook.errors import InputError
from webhook.files.documents import Document, decode, normalised
from webhook.offline import apiserver, claims, kinds, scheduler, template_pods
from webhook.offline.apiserver import Json
from webhook.policy.admit.evaluate import untouchable
from webhook.policy.admit.mutate import mutate
from webhook.policy.admit.routing import AsksFor
from webhook.policy.admit.validate import validate
from webhook.policy.admit.verdict import Admit, Reject, Verdict, Wait
from webhook.policy.admit.workloads import validate_workload
from webhook.policy.convert.patch import Patch, PodPatch
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.cycle.reasons import reason_to_wait
from webhook.policy.messages import words
from webhook.policy.model import keys
from webhook.policy.model.objects import Pod
from webhook.policy.model.refusals import InvalidRequest, Refusal
from webhook.policy.model.requests import Invalid
from webhook.policy.model.value import quote
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.policy.request import podfacts
from webhook.policy.state import State
from webhook.policy.workloads.drafts import Known
from webhook.policy.workloads.kinds import DEPLOYMENT, STATEFUL_SET, Kind
from webhook.policy.workloads.templates import PodTemplate, Workload, named

# What the API server writes, and a pod that was exported from a cluster still has.
_SERVER_FIELDS = (
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "managedFields",
)


@dataclass
class Result:
    kind: str
    namespace: str
    name: str
    verdict: str
    reason: str | None
    message: str
    warnings: list[str]
    pod: Json | None
    # The fields that admission changes, beyond putting the pod in the line. Not in the output.
    changed: tuple[str, ...] = field(default=(), repr=False)
    # What `message` says, as facts. Nor is this in the output.
    refusal: Refusal | None = field(default=None, repr=False, compare=False)

    def output(self) -> Json:
        return {
            key: value for key, value in vars(self).items() if key not in ("changed", "refusal")
        }


class Checker:
    def __init__(self, state: State, namespace: str) -> None:
        self._state = state
        self._namespace = namespace
        self._numbers = count()
        self._existing = {(pod.namespace, pod.name): pod.uid for pod in state.pods.by_uid.values()}
        # What the Deployments and StatefulSets so far will use, for the warning of a stalled
        # rollout; and for each of them, one of its pods and their number.
        self._planned = Snapshot()
        self._replicas: dict[tuple[str, str, str], tuple[PodInfo, int]] = {}
        self._cycles = Cycles(state)
        self._cycles.waitlist.follow()
        self._run_cycle()

    def check(self, document: Document) -> Result:
        kind = document.body["kind"]
        typed = decode(document, Pod) if kind == "Pod" else decode(document, Workload)
        body = normalised(document)
        meta = body.setdefault("metadata", {})
        if not (typed.metadata.name or typed.metadata.generate_name):
            raise InputError(f"{document.where}: the {kind} has no metadata.name")
        meta["namespace"] = meta.get("namespace") or self._namespace
        if isinstance(typed, Pod):
            if not typed.spec.containers:
                raise InputError(f"{document.where}: the Pod has no spec.containers")
            return self.pod(body)
        row, workload = kinds.row(document, self._state.config), msgspec.convert(body, Workload)
        assert row, "only what `kinds.is_checked` accepts is checked"
        return self._workload(row, meta, workload, template_pods.read(document, row, workload))

    def replay(self, body: Json) -> Result:
        """Decide a pod that exists as if it were new, then charge it to the node that it has."""
        real = msgspec.convert(body, Pod)
        meta = body["metadata"]
        if not untouchable(self._state, real):
            body["spec"].pop("nodeName", None)
            meta.get("annotations", {}).pop(keys.CHARGED_TO, None)
        result = self.pod(body, uid=real.metadata.uid)
        if result.changed and result.message == "admitted":
            result.message += f": its {' and '.join(result.changed)} would change"
        if result.verdict == "admit" and not result.changed:
            with suppress(Invalid):
                self._state.observe(self._state.cluster, real, 0)
        return result

    def pod(self, body: Json, uid: str | None = None) -> Result:
        """Take a pod through both webhooks, store it, and run the releaser."""
        meta = body["metadata"]
        body.pop("status", None)
        for key in _SERVER_FIELDS:
            meta.pop(key, None)
        # A pod that exists already is replaced, and not counted twice.
        self._state.forget(self._existing.pop((meta["namespace"], meta.get("name")), ""))
        mutated = verdict = self._mutate(body)
        pod, message = self._stored(body, uid), None
        if not isinstance(verdict, Reject):
            verdict = validate(self._state, pod, 0, reserve=False).warned(*mutated.warnings)
            verdict = _validated_by_api_server(pod, verdict)
        if not isinstance(verdict, Reject) and (info := self._store(pod)):
            verdict = self._after_release(info, verdict)
            if info.phase is Phase.LIFTING:
                _lift(body, pod, info)
            elif info.phase is Phase.HELD:
                others = ", ".join(map(quote, podfacts.held_by_others(pod)))
                message = (
                    f"admitted; it joins the line of its queue once the gate {others} is lifted"
                )
        result = _result("Pod", meta, verdict, body, message)
        result.changed = _changed_fields(mutated.patch, verdict.queue)
        return result

    def _mutate(self, body: Json) -> Verdict:
        apiserver.default(body)
        try:
            warnings = self._runtime_class(body)
            verdict = mutate(self._state, msgspec.convert(body, Pod))
            apiserver.apply(body, verdict.patch)
            self._runtime_class(body)
        except Invalid as error:
            return Reject(InvalidRequest(str(error)))
        return replace(verdict, warnings=(*verdict.warnings, *warnings))

    def _runtime_class(self, body: Json) -> list[str]:
        name = body["spec"].get("runtimeClassName")
        if found := self._state.cluster.runtime_classes.get(name):
            apiserver.merge_runtime_class(body, found)
        elif name:
            return [f"no RuntimeClass {quote(name)} is known; the API server refuses it if so."]
        return []

    def _stored(self, body: Json, uid: str | None) -> Pod:
        """The pod as the API server would store it: with a uid, and newer than all before it."""
        pod, number = msgspec.convert(body, Pod), next(self._numbers)
        meta = replace(pod.metadata, uid=uid or f"new-{number}", creation_timestamp=f"9{number:09}")
        spec = apiserver.with_priority(pod.spec, self._state.cluster.priority_classes)
        return replace(pod, metadata=meta, spec=spec)

    def _store(self, pod: Pod) -> PodInfo | None:
        """Add the pod to the state, as the watch would. Return its record if it is gated."""
        try:
            self._state.observe(self._state.cluster, claims.with_generated(self._state, pod), 0)
        except Invalid:
            return None  # Only warned of, and the API server will refuse it.
        if not podfacts.gated(pod):
            scheduler.assume_node(self._state, pod.metadata.uid)
            return None
        self._run_cycle()
        return self._state.pods.by_uid[pod.metadata.uid]

    def _run_cycle(self) -> None:
        """A pod that is bound can let others go, so this goes on until no pod does."""
        while lifts := self._cycles.run().lifts:
            for pod in lifts:
                self._state.start_lift(pod)
                scheduler.assume_node(self._state, pod.uid)

    def _after_release(self, pod: PodInfo, webhooks: Verdict) -> Verdict:
        """The verdict after a release cycle: the webhook predicts a wait, and the cycle decides."""
        if pod.phase in (Phase.LIFTING, Phase.HELD):
            return Admit(warnings=webhooks.warnings, queue=webhooks.queue)
        why = reason_to_wait(self._cycles, pod, self._state.ledger)
        # The webhook has admitted the pod, so its reason is truer than one that says INFEASIBLE.
        if why is None or why.infeasible:
            why = webhooks.refusal or why
        return Wait(why, webhooks.warnings, queue=webhooks.queue)

    def _workload(
        self, kind: Kind, meta: Json, workload: Workload, templates: list[PodTemplate]
    ) -> Result:
        key = f"{kind.kind}.{kind.group}", workload.metadata.namespace, workload.metadata.name
        if replaced := self._replicas.pop(key, None):
            self._planned.charge(replaced[0], -replaced[1])
        verdict = validate_workload(self._state, kind, workload, planned=self._planned)
        pods = []
        for template in templates:
            if isinstance(verdict, Reject):
                break
            with template_pods.as_created(kind, workload, template) as pod:
                made = self._mutate(pod)
                made = _validated_by_api_server(msgspec.convert(pod, Pod), made)
            _ungate(pod)
            pods.append(pod)
            # What the API server would refuse here, a runtime may yet mend.
            if made.refusal and template.known is Known.ALL:
                verdict = Reject(named(template, made.refusal), verdict.warnings)
        if not templates:
            verdict = verdict.warned(template_pods.NONE_FOUND)
        if kind in (DEPLOYMENT, STATEFUL_SET) and not isinstance(verdict, Reject):
            self._plan(key, pods[0], templates[0].count)
        return _result(kind.kind, meta, verdict, template_pods.to_show(pods), None)

    def _plan(self, key: tuple[str, str, str], pod: Json, replicas: int) -> None:
        with suppress(Invalid):  # In warn mode such a template is admitted.
            info = self._state.read(self._state.cluster, msgspec.convert(pod, Pod))
            self._replicas[key] = info, replicas
            self._planned.charge(info, replicas)


def _validated_by_api_server(pod: Pod, verdict: Verdict) -> Verdict:
    """Add the API server's own validation of the pod to the webhooks' verdict."""
    try:
        if not isinstance(verdict, Reject):
            apiserver.check_devices(pod)
    except Invalid as error:
        return Reject(InvalidRequest(str(error)), verdict.warnings, queue=verdict.queue)
    return verdict


def _changed_fields(patch: Patch, queue: str) -> tuple[str, ...]:
    """The fields of the spec or metadata that a patch changes, beyond putting the pod in line."""
    notes = (f"/metadata/annotations/gpugate.io~1{key}" for key in ("charged-to", "preemptible"))
    ours = ("/spec/schedulingGates", "/metadata/labels/gpugate.io~1asks-for", *notes)
    first_keys = [{keys.CHARGED_TO: queue}, *({keys.ASKS_FOR: each} for each in AsksFor)]
    steps = (step for step in patch if step.get("value") not in first_keys)
    return tuple(sorted({s["path"].split("/")[2] for s in steps if not s["path"].startswith(ours)}))


def _ungate(body: Json) -> None:
    gates = body["spec"].pop("schedulingGates", ())
    if others := [gate for gate in gates if gate.get("name") != keys.GATE]:
        body["spec"]["schedulingGates"] = others


def _lift(body: Json, pod: Pod, lifted: PodInfo) -> None:
    _ungate(body)
    patch = PodPatch(pod)
    patch.node_affinity(lifted.steering)
    apiserver.apply(body, patch.operations)


def _result(
    kind: str, meta: Json, verdict: Verdict, pod: Json | None, message: str | None
) -> Result:
    refusal = verdict.refusal
    if refusal:
        message = words.say(refusal)
    return Result(
        kind,
        meta["namespace"],
        meta.get("name") or meta.get("generateName", ""),
        verdict.outcome,
        refusal.code if refusal else None,
        message or _admitted(pod or {}),
        list(dict.fromkeys(verdict.warnings)),
        None if verdict.outcome == "reject" else pod,
        refusal=refusal,
    )


def _admitted(pod: Json) -> str:
    try:
        record: Any = msgspec.json.decode(pod["metadata"]["annotations"][keys.CONVERTED])
        if record["asked"] != record["given"]:
            return f"admitted: {record['asked']} becomes {record['given']}"
    except (LookupError, TypeError, ValueError, RecursionError):
        pass
    return "admitted"
