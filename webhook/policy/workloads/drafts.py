"""A pod template as its operator will put it together, before its fields are decoded."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from webhook.policy.workloads.fields import Field, Json


class Known(Enum):
    """How much of the pod a template tells."""

    ALL = auto()
    # What is written holds, but a runtime or controller may add containers, resources, selectors
    # and tolerations.
    PART = auto()
    # A parameter or a patch may also replace what is written.
    NOTHING_SURE = auto()


class Draft(NamedTuple):
    # For messages. Empty for the one template of a built-in kind.
    name: str
    metadata: Json
    # Its path tells where the template is, even if its value was put together.
    spec: Field
    pods: int = 1
    known: Known = Known.ALL
    # The pods are made by a Deployment, StatefulSet or Job, whose template the API server checks.
    through_built_in: bool = False
    # The path of an `activeDeadlineSeconds` that is set, and that runs while the pods wait.
    deadline: str = ""
    # The path of the field that names its Volcano queue, if no annotation does.
    queue_field: str = ""
    # The pods are a Job's, and an eviction of one counts against its `backoffLimit`.
    evictions_count: bool = False


# Takes a field that a row of the table points to, and the whole object.
Reader = Callable[[Field, Field], Iterator[Draft]]


def of(template: Field, name: str, pods: int = 1) -> Iterator[Draft]:
    """The PodTemplateSpec in this field, if there is one."""
    if template.value is not None:
        yield Draft(name, template.at("metadata").map(), template.at("spec"), pods)


def metadata(*sources: Field) -> Json:
    """The `labels` and `annotations` of these fields together. Later ones win."""
    return {
        part: {key: text for source in sources for key, text in source.at(part).map().items()}
        for part in ("labels", "annotations")
    }


def without(meta: Json, *words: str) -> Json:
    """Labels and annotations, less those whose key holds one of these words."""
    return {
        part: {key: text for key, text in entries.items() if not any(w in key for w in words)}
        for part, entries in meta.items()
    }


def deadline(holder: Field) -> str:
    field = holder.at("activeDeadlineSeconds")
    return field.path if field.value else ""
