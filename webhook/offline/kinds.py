"""Which of a file's objects `check` decides, and what it says of the others."""

from webhook.files import spelling
from webhook.files.documents import Document
from webhook.offline import gpu_requests
from webhook.policy.model.config import Config
from webhook.policy.workloads import kinds
from webhook.policy.workloads.kinds import Kind

_GROUPS = {"Pod": ""} | {each.kind: each.group for each in kinds.KINDS if each.built_in}
_VERSIONS = {kind: f"{group}/v1".lstrip("/") for kind, group in _GROUPS.items()}
# These name GPUs to offer or to limit them, not to ask for them.
_OFFERS_AND_LIMITS = frozenset(
    {"Node", "NodePool", "ResourceQuota", "LimitRange", "ElasticQuota", "Queue", "PodGroup"}
)


def row(document: Document, config: Config) -> Kind | None:
    """Its row in the table of workloads. Without an apiVersion it is taken for a built-in kind."""
    kind, group = document.body["kind"], spelling.group(document)
    if group is None:
        return kinds.find(config, _GROUPS.get(kind, ""), kind)
    return kinds.find(config, group, kind, str(document.body["apiVersion"]).rpartition("/")[2])


def is_checked(document: Document, config: Config) -> bool:
    """Whether it is a pod or a workload. Raises InputError if it misspells one."""
    if (document.body["kind"] == "Pod" and not spelling.group(document)) or row(document, config):
        return True
    spelling.refuse_near_miss(document, _VERSIONS)
    return False


def unchecked(document: Document) -> str | None:
    """A remark for an object that makes pods, which would otherwise seem to have passed."""
    body = document.body
    kind = ".".join(filter(None, (body["kind"], spelling.group(document))))
    if body["kind"] not in _OFFERS_AND_LIMITS and gpu_requests.holds_one(body):
        return (
            f"{document.where}: {kind} is not checked, though it holds a GPU request; its pods are "
            "judged when they are created. If it has pod templates, list it under workloads in "
            "the configuration"
        )
    if _has_containers(body.get("spec")):
        return f"{document.where}: {kind} is not checked; its pods are judged when they are created"
    return None


def _has_containers(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or _has_containers(list(value.values()))
    return isinstance(value, list) and any(map(_has_containers, value))
