"""Works out answers, with the code that an administrator's commands run.

It walks every pod, and `check` changes the state. So it must be given a copy: see `forked`.
"""

from collections.abc import Callable
from functools import cached_property

from webhook.cache.sources import Bare
from webhook.cache.store import Store
from webhook.errors import InputError
from webhook.files.documents import Document, decode
from webhook.offline import claims, kinds, replay
from webhook.offline.checker import Result
from webhook.offline.files import check_documents
from webhook.policy import query
from webhook.policy.messages import words
from webhook.policy.model.refusals import Refusal
from webhook.policy.model.value import quote
from webhook.policy.query import Explained, PartlyBoundGang, QueueUse
from webhook.tenants import protocol
from webhook.tenants.protocol import Answer, Checked, Conditions, Nodes, Question, Queues, Topic
from webhook.tenants.tenant import Tenant

# These are worked out once for the whole cluster, however many ask. Their questions are short.
SHARED: tuple[Topic, ...] = ("nodes", "queues")
MAX_SHARED_BYTES = 16 * 1024


class Answers:
    def __init__(self, store: Store, conditions: Conditions) -> None:
        self._store, self._state, self._conditions = store, store.state, conditions
        self._long_ago = store.clock.ago(query.PARTLY_BOUND_SECONDS)
        store.on_change = lambda: None  # It would reach for the parent's event loop.
        self._state.refresh(store.cluster)

    def to(self, topic: Topic, namespace: str, data: bytes) -> bytes:
        """Both the question and the answer are packed."""
        topics: dict[Topic, Callable[[Tenant, Question], object]] = {
            "nodes": lambda *_: self._nodes,
            "queues": self._queues,
            "codes": self._codes,
            "why": self._why,
            "check": self._check,
            "existing": self._existing,
        }
        tenant = Tenant(self._state, namespace)
        most = MAX_SHARED_BYTES if topic in SHARED else protocol.MAX_JSON_BYTES
        try:
            question = protocol.unpack_question(data, most)
            if not tenant.is_proved_by(question.proof):
                cause = "the question names no pod that the namespace has now. Try again"
                return protocol.failure(cause, ask_again=True)
            found = topics[topic](tenant, question)
        except InputError as error:
            return protocol.pack_answer(Answer(protocol.VERSION, bad_input=str(error)))
        return protocol.pack_answer(Answer(protocol.VERSION, found, self._conditions))

    @cached_property
    def _nodes(self) -> Nodes:
        without_gpus = sum(not each.offers for each in query.node_flavors(self._state).values())
        return Nodes(query.flavor_uses(self._state, self._store.clock.now()), without_gpus)

    @cached_property
    def _all_queues(self) -> tuple[list[QueueUse], list[PartlyBoundGang]]:
        return query.queue_uses(self._state), query.partly_bound_gangs(self._state, self._long_ago)

    def _queues(self, tenant: Tenant, question: Question) -> Queues:
        if not (shown := tenant.queues(question.queue)):
            name = quote(question.queue or "")
            raise InputError(f"namespace {tenant.namespace} may use no queue named {name}")
        uses, gangs = self._all_queues
        return Queues(
            [tenant.queue_use(each) for each in uses if each.id in shown],
            [each for each in gangs if tenant.owns(each.pod) and each.queue in shown],
        )

    def _codes(self, tenant: Tenant, question: Question) -> dict[str, str]:
        return query.wait_codes(self._state, filter(tenant.pod, question.uids))

    def _why(self, tenant: Tenant, question: Question) -> list[Explained | None]:
        def say(refusal: Refusal) -> str:
            return tenant.words(words.detail(refusal), refusal)

        def explain(uid: str) -> Explained | None:
            found = tenant.pod(uid) and query.explain(self._state, uid, self._long_ago, say)
            return tenant.explained(found) if found else None

        return list(map(explain, question.uids))

    def _check(self, tenant: Tenant, question: Question) -> Checked:
        own, warnings = tenant.namespace, list[str]()
        for each in question.documents:
            if claims.is_claim(each) or kinds.is_checked(each, self._state.config):
                _refuse_if_elsewhere(each, own)
        results = check_documents(self._store, question.documents, own, warnings.append)
        return Checked(_shown(tenant, results), warnings)

    def _existing(self, tenant: Tenant, question: Question) -> Checked:
        """Its own pods are replayed, beside those of the others that are released."""
        for each in question.documents:
            _refuse_if_elsewhere(each, tenant.namespace)
        pods = [document.body for document in question.documents]
        # Replayed pods count as new, so even those that run would be behind any that waits.
        for uid in [*filter(tenant.pod, self._state.pods.by_uid), *self._state.pods.queued]:
            self._state.forget(uid)
        results = filter(replay.is_affected, replay.replay(self._store, pods))
        return Checked(_shown(tenant, list(results)), [])


def _refuse_if_elsewhere(document: Document, own: str) -> None:
    if (named := decode(document, Bare).metadata.namespace) not in ("", own):
        raise document.error(
            f"it is in namespace {quote(named)}, and this is the view of namespace {own}. "
            "Check one namespace at a time"
        )


def _shown(tenant: Tenant, results: list[Result]) -> list[dict[str, object]]:
    return [r.output() | {"message": tenant.words(r.message, r.refusal)} for r in results]
