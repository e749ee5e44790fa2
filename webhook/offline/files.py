"""`check` for all the documents of some files, as a command and the tenant's view both run it."""

from collections.abc import Callable, Iterable

from webhook.cache.store import Store
from webhook.files.documents import Document
from webhook.offline import kinds
from webhook.offline.checker import Checker, Result


def check_documents(
    store: Store, found: Iterable[Document], namespace: str, warn: Callable[[str], None]
) -> list[Result]:
    """Decide the pods and workloads among them. `namespace` is for those that name none."""
    documents = []
    for document in found:
        if kinds.is_checked(document, store.state.config):
            documents.append(document)
        elif remark := kinds.unchecked(document):
            warn(remark)
    checker = Checker(store.state, namespace)
    results = [checker.check(document) for document in documents]
    # A snapshot of nodes alone is a way to ask what fits, and needs no warning.
    if known := {queue.name for queue in store.state.queues.by_id if queue.system == "Namespace"}:
        for name in sorted({result.namespace for result in results} - known):
            warn(f"the cluster has no namespace {name!r}, so it is taken to have no caps")
    return results
