"""Which of a file's objects `check` decides, and what it says of the others."""

from webhook.files import spelling
from webhook.files.documents import Document
from webhook.policy.admit import workloads

_GROUPS = {"Pod": "", **workloads.KINDS}
_VERSIONS = {kind: f"{group}/v1".lstrip("/") for kind, group in _GROUPS.items()}


def is_checked(document: Document) -> bool:
    """Whether it is a pod or a workload. Raises InputError if it misspells one."""
    group = _GROUPS.get(document.body["kind"])
    if group is not None and spelling.group(document) in (None, group):
        return True
    spelling.refuse_near_miss(document, _VERSIONS)
    return False


def unchecked(document: Document) -> str | None:
    """A remark for another project's workload, which would otherwise seem to have passed."""
    if not _has_containers(document.body.get("spec")):
        return None
    kind = ".".join(filter(None, (document.body["kind"], spelling.group(document))))
    return f"{document.where}: {kind} is not checked; its pods are judged when they are created"


def _has_containers(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or _has_containers(list(value.values()))
    return isinstance(value, list) and any(map(_has_containers, value))
