"""Kinds that we do not read are skipped, so a misspelt one must not pass for one of those."""

import re
import unicodedata
from collections.abc import Mapping

from webhook.files.documents import Document
from webhook.policy.model.value import quote

# No CRD can be in a group without a dot, so an unknown kind there is a mistake.
_BUILT_IN = re.compile(r"[^.]*|(node|scheduling)\.k8s\.io")


def group(document: Document) -> str | None:
    """None if the object has no apiVersion."""
    version = document.body.get("apiVersion")
    return str(version).rpartition("/")[0] if version else None


def refuse_near_miss(document: Document, versions: Mapping[str, str]) -> None:
    """For an object that is about to be skipped. `versions` is kind -> apiVersion."""
    kind, found = document.body["kind"], group(document)
    if not _BUILT_IN.fullmatch(found or ""):
        return
    for right, version in versions.items():
        misplaced = found not in (None, version.rpartition("/")[0])
        if _letters(kind) in (right.lower(), f"{right.lower()}s") and (kind != right or misplaced):
            written = f" in {quote(str(document.body['apiVersion']))}" if found is not None else ""
            raise document.error(
                f"Kubernetes has no kind {quote(kind)}{written}. "
                f"Write apiVersion: {version} and kind: {right}"
            )


def _letters(kind: str) -> str:
    return re.sub("[^a-z]", "", unicodedata.normalize("NFKC", kind).lower())
