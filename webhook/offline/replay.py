"""`check --existing`: what enforcement would do to the pods that a cluster has, oldest first."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from webhook.cache import sources
from webhook.cache.sources import Source
from webhook.cache.store import Store
from webhook.files import snapshot
from webhook.files.documents import Document, normalised
from webhook.offline.apiserver import Json
from webhook.offline.checker import Checker, Result


def pods_of(objects: Iterable[tuple[Source, Document]]) -> Iterator[Json]:
    """A snapshot's pods, as the API server would list them."""
    for source, document in objects:
        if source is sources.PODS:
            meta = snapshot.typed(source, document).metadata
            pod = normalised(document, lenient=True)
            pod["metadata"] |= {"namespace": meta.namespace, "uid": meta.uid}
            yield pod


def replay(store: Store, pods: Iterable[Json]) -> list[Result]:
    """The verdict on each unfinished pod. `store` must hold no pods."""
    # The question is what enforcement would do, also where it is not on yet.
    queues = store.state.queues
    for queue in list(queues.by_id.values()):
        queues.put(replace(queue, enforcement=None))
    store.configure(replace(store.state.config, enforcement="enforce"))
    checker = Checker(store.state, "default")
    latest = {_name(pod): pod for pod in pods}
    return [
        checker.replay({"apiVersion": "v1", "kind": "Pod", "spec": {}, **pod})
        for pod in sorted(latest.values(), key=_age)
        if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
    ]


def is_affected(result: Result) -> bool:
    """Whether the pod would be changed, warned of, held or refused."""
    return result.verdict != "admit" or bool(result.changed or result.warnings)


def _name(pod: Json) -> tuple[str, str]:
    meta = pod["metadata"]
    return meta["namespace"], meta.get("name") or meta["uid"]


def _age(pod: Json) -> str:
    return str(pod["metadata"].get("creationTimestamp") or "")
