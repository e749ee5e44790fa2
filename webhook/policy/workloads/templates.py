"""Reads a workload of any kind in the table into its pod templates."""

from itertools import islice
from typing import Any

from msgspec import Struct

from webhook.policy.model import schema
from webhook.policy.model.objects import ApiObject, Metadata, PodSpec
from webhook.policy.model.refusals import Refusal
from webhook.policy.request.styles import kai, nvfractions
from webhook.policy.workloads import kinds
from webhook.policy.workloads.drafts import Draft, Known
from webhook.policy.workloads.fields import Field, Json, Unreadable
from webhook.policy.workloads.kinds import Kind

# A review holds up all others while it runs, and a Workflow can have thousands of templates.
MAX_TEMPLATES = 100
QUANTITY_MAPS = frozenset({"requests", "limits", "overhead"})


class Workload(ApiObject, frozen=True):
    """Its `spec` and `status` are plain JSON, since each kind has its own."""

    metadata: Metadata = Metadata()
    spec: Any = None
    status: Any = None

    def root(self) -> Field:
        meta = {"labels": self.metadata.labels, "annotations": self.metadata.annotations}
        return Field({"metadata": meta, "spec": self.spec, "status": self.status})


class PodTemplate(Struct, frozen=True):
    # Such as `Worker`. Empty for the one template of a built-in kind.
    name: str
    metadata: Metadata
    spec: PodSpec
    # How many pods of it run at once, as far as the workload says.
    count: int
    # The object by whose labels KAI picks a queue: the workload, or for a CronJob its Job.
    owner: Metadata
    # `metadata` and `spec` as JSON, with the fields that we do not read.
    written: Json
    # These are explained at `Draft`.
    known: Known
    through_built_in: bool
    deadline: str
    queue_field: str
    evictions_count: bool


class InTemplate(Refusal, frozen=True):
    """Another refusal, with the name of the template that it concerns."""

    name: str
    refusal: Refusal

    @property
    def code(self) -> str:  # type: ignore[override]
        return self.refusal.code

    @property
    def infeasible(self) -> bool:  # type: ignore[override]
        return self.refusal.infeasible


def named(template: PodTemplate, refusal: Refusal) -> Refusal:
    return InTemplate(template.name, refusal) if template.name else refusal


def read(kind: Kind, workload: Workload) -> list[PodTemplate]:
    """At most one more than MAX_TEMPLATES, which shows that there are more. Raises Unreadable."""
    root, owner = workload.root(), workload.metadata
    found = (
        draft
        for path, reader in kind.templates.items()
        for field in root.each(path)
        for draft in reader(field, root)
    )
    try:
        if kind is kinds.CRON_JOB:
            job = root.at("spec.jobTemplate.metadata")
            owner = _decoded(_tidied(job.map()), Metadata, job.path)
        return [_template(draft, owner) for draft in islice(found, MAX_TEMPLATES + 1)]
    except RecursionError:
        raise Unreadable("spec: nested too deeply") from None


def _template(draft: Draft, owner: Metadata) -> PodTemplate:
    written = _tidied({"metadata": draft.metadata, "spec": draft.spec.map()})
    known, path = draft.known, draft.spec.path
    if known is not Known.ALL and not written["spec"].get("containers"):
        written["spec"]["containers"] = [{"name": "main"}]  # The runtime has at least one.
    meta = _decoded(written["metadata"], Metadata, path.removesuffix(".spec") + ".metadata")
    spec = _decoded(written["spec"], PodSpec, path)
    if known is Known.PART and _names_another_container(meta, spec):
        known = Known.NOTHING_SURE
    return PodTemplate(
        draft.name,
        meta,
        spec,
        draft.pods,
        owner,
        written,
        known,
        draft.through_built_in,
        draft.deadline,
        draft.queue_field,
        draft.evictions_count,
    )


def _names_another_container(meta: Metadata, spec: PodSpec) -> bool:
    """Whether a share of a GPU is meant for a container that only the runtime may have."""
    meant = {match[1] for key in meta.annotations if (match := nvfractions.KEY.fullmatch(key))}
    if kai.CONTAINER in meta.annotations:
        meant.add(meta.annotations[kai.CONTAINER].strip())
    return not meant <= {each.name for each in spec.containers + spec.init_containers}


def _tidied(value: Any, key: str = "") -> Any:
    """A copy without nulls, and with quantities as strings. Custom resources keep both as sent."""
    if isinstance(value, list):
        return [_tidied(item) for item in value if item is not None]
    if not isinstance(value, dict):
        return value
    if key in QUANTITY_MAPS:
        return {
            k: str(v) if type(v) in (int, float) else v for k, v in value.items() if v is not None
        }
    return {name: _tidied(item, name) for name, item in value.items() if item is not None}


def _decoded(value: Json, type: Any, path: str) -> Any:
    try:
        return schema.convert(value, type)
    except ValueError as error:
        raise Unreadable(f"{path}.{error}") from None
