"""The pods of an Argo Workflow: one for each template that has a container."""

import re
from collections.abc import Iterator
from typing import Any

from webhook.policy.workloads import drafts
from webhook.policy.workloads.drafts import Draft, Known
from webhook.policy.workloads.fields import Field, Json

_TEMPLATES = ("templates.*", "templates.*.steps.*.*.inline", "templates.*.dag.tasks.*.inline")
_WITH_PODS = ("container", "script", "containerSet")
_PLACEMENT = ("nodeSelector", "affinity")
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_PARAMETER = "{{"
# A podSpecPatch with none of these words leaves alone all that we judge.
_REPLACES = re.compile(r"resources|nodeSelector|affinity|nodeName|schedulerName|runtimeClass|\$|{{")
# The keys that tell what a pod asks for, and of which queue.
_DECIDES = re.compile(r"gpu|nvidia|queue|tpu|neuron|gaudi|schedulerName|{{")


def workflow(spec: Field, _: Field) -> Iterator[Draft]:
    templates = [template for path in _TEMPLATES for template in spec.each(path)]
    # The placement of a DAG or a list of steps comes before the Workflow's, for the pods in it.
    callers = [each.map() for each in templates if each.map().keys() & {"dag", "steps"}]
    placement = [key for key in _PLACEMENT if not any(each.get(key) for each in callers)]
    inherited = {key: spec.at(key).value for key in (*placement, "tolerations", "schedulerName")}
    for template in templates:
        if kinds := [key for key in _WITH_PODS if template.map().get(key) is not None]:
            defaults = spec.at("templateDefaults").map()
            own = {k: v for k, v in defaults.items() if k in kinds or k not in _WITH_PODS}
            yield _pod(template._replace(value=_merged(own, template.value)), spec, inherited)


def _pod(template: Field, workflow: Field, inherited: Json) -> Draft:
    mains = [e.map() | {"name": "main"} for k in ("container", "script") for e in template.each(k)]
    mains += [each.map() for each in template.each("containerSet.containers.*")]
    spec = {key: template.at(key).value or inherited.get(key) for key in (*_PLACEMENT, *inherited)}
    # Argo's own container comes first, and so gets a share of a GPU that names no container.
    spec["containers"] = [{"name": "wait"}, *mains, *template.at("sidecars").items()]
    spec["initContainers"] = template.at("initContainers").items()
    meta = drafts.metadata(workflow.at("podMetadata"), template.at("metadata"))
    if mains:
        meta["annotations"].setdefault(_DEFAULT_CONTAINER, mains[0].get("name"))
    if _PARAMETER in str(spec["affinity"]):
        del spec["affinity"]  # A term without its values would match no node.
    unknown: list[str] = []
    meta, spec = _without_parameters(meta, unknown), _without_parameters(spec, unknown)
    patches = (each.at("podSpecPatch").text() for each in (workflow, template))
    unsure = any(map(_REPLACES.search, patches)) or any(map(_DECIDES.search, unknown))
    return Draft(
        template.entry or template.path,
        meta,
        template._replace(value=spec),
        # The controller's own defaults, which we do not see, apply to every Workflow.
        known=Known.NOTHING_SURE if unsure else Known.PART,
        deadline=drafts.deadline(workflow),
    )


def _merged(defaults: Any, own: Any) -> Any:
    if not (isinstance(defaults, dict) and isinstance(own, dict)):
        return defaults if own is None else own
    return {key: _merged(defaults.get(key), own.get(key)) for key in defaults | own}


def _without_parameters(value: Any, dropped: list[str]) -> Any:
    """Drop the entries of maps that hold a `{{parameter}}`, and add their keys to `dropped`."""
    if isinstance(value, list):
        return [_without_parameters(item, dropped) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if _PARAMETER in key or (isinstance(item, str) and _PARAMETER in item):
            dropped.append(key)
        else:
            kept[key] = _without_parameters(item, dropped)
    return kept
