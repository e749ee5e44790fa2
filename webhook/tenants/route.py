"""`/view`: takes a question out of an AdmissionReview, and patches its answer in."""

import asyncio
import base64
import logging
from collections.abc import Callable
from typing import cast, get_args

import msgspec
from aiohttp import web

from webhook.admission import review
from webhook.admission.review import Malformed, Request
from webhook.cache.clusters import Clusters
from webhook.cache.store import Store
from webhook.policy.admit.verdict import Admit
from webhook.release.lease import Election
from webhook.tenants import forked, protocol
from webhook.tenants.answers import Answers
from webhook.tenants.protocol import Conditions, Topic, failure
from webhook.tenants.turns import Asked, Turns

log = logging.getLogger(__name__)

# A question in base64, with room for the rest of the review.
MAX_BODY = 2 * protocol.MAX_QUESTION_BYTES
# The time for one child's work, and for all of a request. The API server waits 10 s.
WORK_SECONDS, REQUEST_SECONDS = 7.0, 9.0
# The pause between two children. After each fork, the parent has to copy the pages it writes to.
REST_SECONDS = 0.2
_BUSY = "the webhook has too many questions to answer. Try again"


def conditions(store: Store, clusters: Clusters | None, election: Election | None) -> Conditions:
    """A webhook that decides from snapshots has no `clusters` and no `election`."""
    config, homed = store.state.config, store.queue_cache.homed
    members = clusters.members if clusters else {}
    return Conditions(
        stale=clusters.home.problem() if clusters else None,
        unread=[m.name for m in config.clusters if m not in members or members[m].problem()],
        homed=homed,
        warns_only=config.enforcement == "warn",
        leaderless=bool(election and election.vacant and not homed),
    )


class TenantView:
    def __init__(
        self,
        store: Store,
        conditions: Callable[[], Conditions],
        synced: Callable[[], bool],
        *,
        enabled: bool,
        client_certs: bool,
    ) -> None:
        self._store, self._conditions, self._synced = store, conditions, synced
        self._enabled, self._client_certs = enabled, client_certs
        self._turns = Turns()

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/view", self._handle)]

    async def run(self) -> None:
        """One child at a time, which bounds what tenants can take of the CPU and of memory."""
        while True:
            batch = await self._turns.next()
            for asked, answer in zip(batch, await self._work_out(batch), strict=True):
                if not asked.answer.done():
                    asked.answer.set_result(answer)
            await asyncio.sleep(REST_SECONDS)
            self._turns.served(batch)

    async def _work_out(self, batch: list[Asked]) -> list[bytes]:
        conditions = self._conditions()

        def work() -> list[bytes]:
            answers = Answers(self._store, conditions)
            return [answers.to(each.topic, each.namespace, each.data) for each in batch]

        try:
            return await forked.run(work, WORK_SECONDS)
        except TimeoutError:
            cause = f"the answer takes more than {WORK_SECONDS:g} s. Ask for less at a time"
        except (forked.ChildFailed, OSError) as error:
            facts = {"topic": batch[0].topic, "namespace": batch[0].namespace, "cause": str(error)}
            log.error("cannot answer a tenant", extra=facts)
            cause = "the webhook cannot answer this; its log says why"
        return [failure(cause)] * len(batch)

    async def _handle(self, http: web.Request) -> web.Response:
        if self._client_certs and not http.get_extra_info("peercert"):
            return _bad(403, "a client certificate from the configured CA is required")
        try:
            request = review.read(await http.clone(client_max_size=MAX_BODY).read())
            answer = await self._answer(_asked(request))
        except Malformed as error:
            return _bad(400, str(error))
        data = {protocol.ANSWER: base64.b64encode(answer).decode()}
        verdict = Admit(patch=[{"op": "replace", "path": "/binaryData", "value": data}])
        return web.Response(body=review.respond(request, verdict), content_type="application/json")

    async def _answer(self, asked: Asked) -> bytes:
        if not self._enabled:
            return failure("the tenant's view is turned off (the chart's tenantView.enabled)")
        if not self._synced():
            return failure("the webhook has not read the cluster yet. Try again")
        if not self._turns.join(asked):
            return failure(_BUSY)
        try:
            return await asyncio.wait_for(asked.answer, REQUEST_SECONDS)
        except TimeoutError:
            return failure(_BUSY)
        finally:
            self._turns.leave(asked)


def _asked(request: Request) -> Asked:
    try:
        carrier = msgspec.json.decode(request.object, type=protocol.Carrier)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"request.object is not a ConfigMap: {error}") from None
    topic = carrier.metadata.labels.get(protocol.LABEL)
    if topic not in get_args(Topic):
        raise Malformed(f"the label {protocol.LABEL} names nothing that this release answers")
    if not (request.dry_run and request.namespace and protocol.QUESTION in carrier.binary_data):
        raise Malformed("not a dry run of a question in a namespace")
    return Asked(cast("Topic", topic), request.namespace, carrier.binary_data[protocol.QUESTION])


def _bad(status: int, cause: str) -> web.Response:
    return web.Response(status=status, text=f"{cause}\n")
