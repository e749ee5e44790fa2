"""Workloads are judged by their pod templates, so that `kubectl apply` itself shows a refusal."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress

from msgspec.structs import replace

from webhook.policy.admit.rollout import Deployment, Rollout, stall_warning
from webhook.policy.admit.templates import Judged, evaluate_template, judge
from webhook.policy.admit.verdict import Admit, Verdict, as_enforced
from webhook.policy.admit.workload_gangs import judge_gangs
from webhook.policy.messages import words
from webhook.policy.model import schema
from webhook.policy.model.objects import Metadata
from webhook.policy.model.requests import Invalid
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request import lint
from webhook.policy.state import State
from webhook.policy.workloads import changes, kinds, templates
from webhook.policy.workloads.fields import Unreadable
from webhook.policy.workloads.kinds import Kind
from webhook.policy.workloads.templates import MAX_TEMPLATES, PodTemplate, Workload


def validate_workload(
    state: State,
    kind: Kind,
    workload: Workload,
    old: Workload | None = None,
    planned: Snapshot | None = None,
) -> Verdict:
    """A workload is never mutated, and never refused for a full queue.

    `planned` is what the workloads before it in a file will use.
    """
    meta, same_spec = workload.metadata, old is not None and old.spec == workload.spec
    if same_spec or meta.deletion_timestamp or state.exempt(meta.namespace):
        return Admit()
    try:
        found = templates.read(kind, workload)
    except Unreadable as error:
        return Admit().warned(f"this {kind.kind} is not checked: {error}")
    # Only a template that is new or changed can be refused, so scaling down always works.
    before = _readable(kind, old)
    changed = changes.changed(found, before)
    if not any(changed) and sum(t.count for t in found) <= sum(t.count for t in before):
        return Admit()
    judged = [judge(state, kind, workload, template) for template in found[:MAX_TEMPLATES]]
    if not any(changed):  # It is scaled up, and its gang may have outgrown a cap or the nodes.
        return as_enforced(judge_gangs(state, kind, workload, judged), enforced=False)
    verdict = _together([each.verdict for each in compress(judged, changed)])
    if verdict.refusal is None:
        gangs = judge_gangs(state, kind, workload, judged)
        update = _rolling_update(state, kind, workload, old, judged, planned)
        verdict = _together([verdict, gangs, update])
    return verdict.warned(*_object_warnings(kind, workload, found))


def _rolling_update(
    state: State,
    kind: Kind,
    workload: Workload,
    old: Workload | None,
    judged: list[Judged],
    planned: Snapshot | None,
) -> Verdict:
    if kind is kinds.DEPLOYMENT and (new := judged[0].pod):
        try:
            rollout = _rollout(state, workload, old, new.info)
        except ValueError as error:
            return Admit().warned(f"its rolling update is not checked: {error}")
        if stall := stall_warning(state.ledger, rollout, planned):
            return Admit().warned(stall)
    return Admit()


def _readable(kind: Kind, old: Workload | None) -> list[PodTemplate]:
    with suppress(Unreadable):
        return templates.read(kind, old) if old else []
    return []


def _together(verdicts: list[Verdict]) -> Verdict:
    """One refusal, a malformed request before any other. Further ones become warnings."""
    if not verdicts:
        return Admit()
    refused = [each for each in verdicts if each.refusal]
    malformed = [v for v in refused if v.refusal and v.refusal.code == "invalid_request"]
    first = (malformed or refused or verdicts)[0]
    warnings = [warning for each in verdicts for warning in each.warnings]
    warnings += (f"also {words.say(v.refusal)}" for v in refused if v.refusal and v is not first)
    return replace(first, warnings=()).warned(*warnings)


def _object_warnings(kind: Kind, workload: Workload, found: list[PodTemplate]) -> Iterator[str]:
    in_any = Metadata(
        labels={key: "" for each in found for key in each.metadata.labels},
        annotations={key: "" for each in found for key in each.metadata.annotations},
    )
    yield from lint.workload_warnings(kind.kind, workload.metadata, in_any)
    if len(found) > MAX_TEMPLATES:
        yield f"only the first {MAX_TEMPLATES} pod templates of this {kind.kind} are checked."


def _rollout(state: State, workload: Workload, old: Workload | None, new: PodInfo) -> Rollout:
    """The update that is being applied; or for a new Deployment, one to pods of the same size."""
    before = new
    for template in _readable(kinds.DEPLOYMENT, old):
        with suppress(Invalid):
            before = evaluate_template(state, kinds.DEPLOYMENT, old or workload, template).info
    wanted, now = (
        schema.convert({"spec": each.spec or {}, "status": each.status or {}}, Deployment)
        for each in (workload, old or workload)
    )
    pods, existing = wanted.spec.replicas, now.spec.replicas
    # A file has no uid, and does not tell whether the Deployment runs already. It may well.
    if (old or workload).metadata.uid:
        existing = min(existing, now.status.replicas)
    return Rollout(before, new, pods - wanted.spec.strategy.unavailable(pods), existing)
