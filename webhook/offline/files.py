"""`check` for all the documents of some files, as a command and the tenant's view both run it."""

from collections.abc import Callable, Iterable

from webhook.cache.store import Store
from webhook.files.documents import Document
from webhook.offline import claims, kinds
from webhook.offline.checker import Checker, Result
from webhook.policy.admit.claims import validate_claim
from webhook.policy.model.value import quote


def check_documents(
    store: Store, found: Iterable[Document], namespace: str, warn: Callable[[str], None]
) -> list[Result]:
    """Decide the pods and workloads among them. `namespace` is for those that name none."""
    documents, of_claims = [], []
    for document in found:
        if claims.is_claim(document):
            of_claims.append((document, claims.store(store, document, namespace)))
        elif kinds.is_checked(document, store.state.config):
            documents.append(document)
        elif remark := kinds.unchecked(document):
            warn(remark)
    checker = Checker(store.state, namespace)
    results = [checker.check(document) for document in documents]
    told = "\n".join(text for each in results for text in (each.message, *each.warnings))
    for document, claim in of_claims:
        # A pod that uses it has been told the same.
        if quote(claim.metadata.name) not in told:
            for warning in validate_claim(store.state, claim).warnings:
                warn(f"{document.where}: {warning}")
    # A snapshot of nodes alone is a way to ask what fits, and needs no warning.
    if known := {queue.name for queue in store.state.queues.by_id if queue.system == "Namespace"}:
        for name in sorted({result.namespace for result in results} - known):
            warn(f"the cluster has no namespace {name!r}, so it is taken to have no caps")
    return results
