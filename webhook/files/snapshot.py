"""A cluster's state from files, in any form that kubectl prints or a person writes."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from webhook.cache import sources
from webhook.cache.sources import Source
from webhook.cache.store import Store
from webhook.errors import InputError
from webhook.files import spelling, syntax
from webhook.files.documents import Document, decode, parse_documents
from webhook.policy.model.objects import Node
from webhook.policy.model.quantity import BadValue
from webhook.policy.model.requests import Invalid
from webhook.policy.request.resources import milli

log = logging.getLogger(__name__)

_NAMESPACED = {"Pod", "PodGroup", "ResourceQuota", "ResourceClaim", "ResourceClaimTemplate"}
_NAMESPACED |= {each.kind for each in sources.WORKLOADS}


def read(paths: Sequence[str], namespace: str) -> list[tuple[Source, Document]]:
    """The objects that gpugate uses, sorted so that pods come after all that they depend on."""
    known = (*sources.BEFORE_PODS, sources.own_config_maps(namespace), sources.PODS)
    versions = {source.kind: source.api_version for source in known if not source.optional}
    found = []
    for document in (each for path in paths for each in _documents(path, alone=len(paths) == 1)):
        spelling.refuse_near_miss(document, versions)
        found += [(source, document) for source in _sources(document, known)]
    if paths and not found:
        files = ", ".join(map(syntax.source_name, paths))
        raise InputError(f"{files}: the snapshot holds no Node, Namespace, Pod or queue")
    return sorted(found, key=lambda item: known.index(item[0]))


def _documents(path: str, *, alone: bool) -> list[Document]:
    """A `kubectl get` that fails prints nothing or an empty List, which would admit every pod.

    One that finds nothing prints an empty List too, so beside other files that is only a warning.
    """
    source, text = syntax.source_name(path), syntax.read_text(path)
    if documents := parse_documents(text, source):
        return documents
    message = f"{source}: the snapshot holds no object. Did the command that wrote it fail?"
    if alone or not syntax.parse(text, source):
        raise InputError(message)
    log.warning("%s", message)
    return []


def _sources(document: Document, known: Iterable[Source]) -> Iterator[Source]:
    body = document.body
    version, meta = body.get("apiVersion"), body.get("metadata")
    meta = meta if isinstance(meta, dict) else {}
    if body["kind"] == "Queue" and not version:
        raise document.error("a Queue needs its apiVersion, Volcano's or KAI's")
    for source in known:
        if source.kind != body["kind"] or source.namespace not in ("", meta.get("namespace")):
            continue
        # A kubeconfig is of the kind Config too, so KAI's must say its apiVersion.
        by_group = version or source is sources.KAI_CONFIGS
        if by_group and str(version).rpartition("/")[0] != source.group:
            continue
        if source is not sources.AUTOSCALER or meta.get("name") == sources.AUTOSCALER_STATUS:
            yield source


def typed(source: Source, document: Document) -> Any:
    """An object with the fields that the API server would have filled in."""
    obj = decode(document, source.type, lenient=True)
    meta = obj.metadata
    if not meta.name and not (source is sources.PODS and meta.generate_name):
        raise document.error(f"the {source.kind} has no metadata.name")
    if source.kind in _NAMESPACED:
        namespace = meta.namespace or "default"
        # By name, so that a later file replaces an earlier one's pod.
        uid = f"{namespace}/{meta.name or document.where}"
        obj = replace(obj, metadata=replace(meta, namespace=namespace, uid=meta.uid or uid))
    return obj


def load(store: Store, objects: Iterable[tuple[Source, Document]]) -> None:
    # Two exports can hold two pods of one name, and the later replaces the earlier.
    uids = {
        (pod.namespace, pod.name): pod.uid for pod in store.state.pods.of_cluster(store.cluster)
    }
    for source, document in objects:
        try:
            obj = typed(source, document)
        except InputError as error:
            if source.essential:
                raise
            log.warning("%s; it is left out", error)
            continue
        meta = obj.metadata
        if source is sources.PODS and meta.name:
            if (earlier := uids.get((meta.namespace, meta.name), meta.uid)) != meta.uid:
                store.state.forget(earlier)
            uids[meta.namespace, meta.name] = meta.uid
        try:
            if source is sources.NODES:
                _check_amounts(obj)
            store.put(source, obj)
        except Invalid as error:
            raise document.error(error) from None
        except BadValue as error:
            raise document.error(f"a quantity {error}") from None
    store.tick()


def _check_amounts(node: Node) -> None:
    """Refuse a bad quantity in a file, which can be corrected. On a live node it is ignored."""
    for name, text in (*node.status.capacity.items(), *node.status.allocatable.items()):
        milli(name, text)
