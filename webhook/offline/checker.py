"""Take pods and workloads through admission and release, in order, and create nothing."""

import copy
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from webhook.errors import InputError
from webhook.files.documents import Document, decode, normalised
from webhook.offline import apiserver
from webhook.offline.apiserver import Json
from webhook.policy import query
from webhook.policy.admit import workloads
from webhook.policy.admit.mutate import mutate, untouchable
from webhook.policy.admit.validate import validate
from webhook.policy.admit.verdict import Verdict
from webhook.policy.admit.workloads import Workload
from webhook.policy.convert.patch import PodPatch
from webhook.policy.cycle.cycle import Cycle
from webhook.policy.messages import words
from webhook.policy.model import keys
from webhook.policy.model.objects import Pod
from webhook.policy.model.refusals import InvalidRequest
from webhook.policy.model.requests import Invalid
from webhook.policy.model.value import quote
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.policy.request import podfacts
from webhook.policy.state import State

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

    def output(self) -> Json:
        return {key: value for key, value in vars(self).items() if key != "changed"}


class Checker:
    def __init__(self, state: State, namespace: str) -> None:
        self._state = state
        self._namespace = namespace
        self._numbers = count()
        self._existing = {(e.namespace, e.name): e.uid for e in state.ledger.entries.values()}
        Cycle(state.ledger, None).run()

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
        if typed.inner.template is None or not typed.inner.template.spec.containers:
            raise InputError(f"{document.where}: the {kind} has no pod template with containers")
        return self._workload(kind, body, msgspec.convert(body, Workload))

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
                self._state.ledger.observe(self._state.cluster, real, 0)
        return result

    def pod(self, body: Json, uid: str | None = None) -> Result:
        ledger, meta = self._state.ledger, body["metadata"]
        body.pop("status", None)
        for key in _SERVER_FIELDS:
            meta.pop(key, None)
        # A pod that exists already is replaced, and not counted twice.
        ledger.forget(self._existing.pop((meta["namespace"], meta.get("name")), ""))
        mutated = self._mutate(body)
        verdict, pod = mutated, self._stored(body, uid)
        if mutated.outcome != "reject":
            verdict = validate(self._state, pod, 0, reserve=False)
            verdict.warnings = mutated.warnings + verdict.warnings
            self._as_the_api_server(pod, verdict)
        message = None
        if verdict.outcome != "reject":
            message = self._release(body, pod, verdict)
        result = _result("Pod", meta, verdict, body, message)
        ours = ("/spec/schedulingGates", "/metadata/annotations/gpugate.io~1charged-to")
        fields = {
            step["path"].split("/")[2]
            for step in mutated.patch
            if not step["path"].startswith(ours)
            and step.get("value") != {keys.CHARGED_TO: verdict.queue}
        }
        result.changed = tuple(sorted(fields))
        return result

    def _mutate(self, body: Json) -> Verdict:
        apiserver.default(body)
        try:
            warnings = self._runtime_class(body)
            verdict = mutate(self._state, msgspec.convert(body, Pod))
            apiserver.apply(body, verdict.patch)
            self._runtime_class(body)
        except Invalid as error:
            return Verdict("reject", InvalidRequest(str(error)))
        verdict.warnings += warnings
        return verdict

    def _runtime_class(self, body: Json) -> list[str]:
        name = body["spec"].get("runtimeClassName")
        if found := self._state.cluster.runtime_classes.get(name):
            apiserver.merge_runtime_class(body, found)
        elif name:
            return [f"no RuntimeClass {quote(name)} is known; the API server refuses it if so."]
        return []

    def _as_the_api_server(self, pod: Pod, verdict: Verdict) -> None:
        try:
            if verdict.outcome != "reject":
                apiserver.check_devices(pod)
        except Invalid as error:
            verdict.refuse(InvalidRequest(str(error)), enforced=True)

    def _stored(self, body: Json, uid: str | None) -> Pod:
        """Each pod is younger than all before it."""
        pod, number = msgspec.convert(body, Pod), next(self._numbers)
        meta = replace(pod.metadata, uid=uid or f"new-{number}", creation_timestamp=f"9{number:09}")
        return replace(pod, metadata=meta)

    def _release(self, body: Json, pod: Pod, verdict: Verdict) -> str | None:
        """Charge the pod, and lift its gate if the releaser would."""
        ledger = self._state.ledger
        try:
            entry = ledger.observe(self._state.cluster, pod, 0)
        except Invalid:
            return None  # Only warned of, and the API server will refuse it.
        if entry is None or not podfacts.gated(pod):
            return None
        if entry.state is Phase.HELD:
            others = ", ".join(map(quote, podfacts.held_by_others(pod)))
            verdict.outcome, verdict.refusal = "admit", None
            return f"admitted; it joins the line of its queue once the gate {others} is lifted"
        latest = Cycle(ledger, None).run()
        if entry.state is Phase.LIFTING:
            verdict.outcome, verdict.refusal = "admit", None
            _lift(body, pod, entry)
        else:
            hold = query.hold(latest, entry)
            lasting = hold is None or hold.infeasible
            verdict.outcome = "wait"
            verdict.refusal = (verdict.refusal or hold) if lasting else hold
        return None

    def _workload(self, kind: str, body: Json, workload: Workload) -> Result:
        verdict = workloads.validate_workload(self._state, kind, workload)
        spec = body["spec"]["jobTemplate"]["spec"] if workload.spec.job_template else body["spec"]
        template, meta = copy.deepcopy(spec["template"]), body["metadata"]
        owner = {"kind": kind, "name": meta.get("name", ""), "controller": True}
        own = {"namespace": meta["namespace"], "ownerReferences": [owner]}
        template["metadata"] = template.get("metadata", {}) | own
        pod = {"apiVersion": "v1", "kind": "Pod", **template}
        if verdict.outcome != "reject":
            mutated = self._mutate(pod)
            if mutated.refusal:
                verdict.refuse(mutated.refusal, enforced=True)
            self._as_the_api_server(msgspec.convert(pod, Pod), verdict)
            _ungate(pod)
            del pod["metadata"]["ownerReferences"]
        return _result(kind, meta, verdict, pod, None)


def _ungate(body: Json) -> None:
    gates = [
        gate for gate in body["spec"].pop("schedulingGates", ()) if gate.get("name") != keys.GATE
    ]
    if gates:
        body["spec"]["schedulingGates"] = gates


def _lift(body: Json, pod: Pod, entry: PodInfo) -> None:
    _ungate(body)
    if entry.steered:
        edit = PodPatch(pod)
        edit.node_affinity(entry.steered.constraints.terms)
        apiserver.apply(body, edit.patch)


def _result(kind: str, meta: Json, verdict: Verdict, pod: Json, message: str | None) -> Result:
    refusal = verdict.refusal
    if refusal:
        message = words.say(refusal)
    return Result(
        kind,
        meta["namespace"],
        meta.get("name") or meta.get("generateName", ""),
        verdict.outcome,
        refusal.code if refusal else None,
        message or _admitted(pod),
        list(dict.fromkeys(verdict.warnings)),
        None if verdict.outcome == "reject" else pod,
    )


def _admitted(pod: Json) -> str:
    try:
        record: Any = msgspec.json.decode(pod["metadata"]["annotations"][keys.CONVERTED])
        if record["asked"] != record["given"]:
            return f"admitted: {record['asked']} becomes {record['given']}"
    except (LookupError, TypeError, ValueError, RecursionError):
        pass
    return "admitted"
