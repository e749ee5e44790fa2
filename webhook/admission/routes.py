"""`/mutate` and `/validate`. Nothing is awaited between deciding and reserving."""

import logging
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from webhook import logs
from webhook.admission import review
from webhook.admission.counts import Counts
from webhook.admission.review import Malformed, Request
from webhook.clock import Clock, timestamp
from webhook.policy.admit.verdict import Verdict
from webhook.policy.messages import words
from webhook.policy.state import State

log = logging.getLogger(__name__)

# The API server takes 3 MiB in a request, and an update's review holds two objects.
MAX_BODY = 16 * 2**20

Decide = Callable[[State, Request, float], Verdict]
_encode = msgspec.json.Encoder().encode


class Admission:
    def __init__(
        self,
        state: State,
        clock: Clock,
        counts: Counts,
        synced: Callable[[], bool],
        *,
        client_certs: bool,
    ) -> None:
        self._state = state
        self._clock = clock
        self._counts = counts
        self._synced = synced
        self._client_certs = client_certs

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/mutate", self._handler("mutate", review.on_mutate)),
            web.post("/validate", self._handler("validate", review.on_validate)),
        ]

    def _handler(
        self, route: str, decide: Decide
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        state, counts = self._state, self._counts
        seconds = counts.seconds.labels(route)
        counts.decisions.labels(route, "admit", "")  # So that the series starts at 0.

        async def handle(http: web.Request) -> web.Response:
            if self._client_certs and not http.get_extra_info("peercert"):
                return self._bad(403, "a client certificate from the configured CA is required")
            if (http.content_length or 0) > MAX_BODY:
                return self._bad(413, f"the review is larger than {MAX_BODY // 2**20} MiB")
            body = await http.read()
            if not self._synced():
                return web.Response(status=503, text="gpugate has not read the cluster yet\n")
            started = self._clock.monotonic()
            try:
                request = review.read(body)
                verdict = decide(state, request, started)
                answer = review.respond(request, verdict)
            except Malformed as error:
                return self._bad(400, str(error))
            except Exception:
                # Any status but 200 leaves it to the failure policy, which spares non-GPU pods.
                log.exception("cannot decide a review")
                counts.internal_errors.inc()
                return web.Response(status=422, text="gpugate cannot decide this; see its log\n")
            reason = verdict.refusal.code if verdict.refusal else ""
            counts.decisions.labels(route, verdict.outcome, reason).inc()
            seconds.observe(self._clock.monotonic() - started)
            logs.record(_log_line(route, request, verdict, self._clock.now()))
            return web.Response(body=answer, content_type="application/json")

        return handle

    def _bad(self, status: int, cause: str) -> web.Response:
        self._counts.bad_requests.inc()
        return web.Response(status=status, text=f"{cause}\n")


class _Line(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Names and outcomes only: no value of a container's environment is ever logged."""

    time: str
    level: str
    message: str
    route: str
    operation: str
    kind: str
    namespace: str
    name: str
    user: str
    verdict: str
    queue: str = ""
    reason: str = ""
    detail: str = ""
    patched: bool = False
    dry_run: bool = False
    warnings: tuple[str, ...] = ()


def _log_line(route: str, request: Request, verdict: Verdict, now: float) -> bytes:
    refusal = verdict.refusal
    return _encode(
        _Line(
            timestamp(now),
            "info",
            "decision",
            route,
            request.operation[:16],
            request.kind.kind[:63],
            request.namespace[:63],
            request.name[:253],
            request.user_info.username[:253],
            verdict.outcome,
            verdict.queue,
            refusal.code if refusal else "",
            words.say(refusal) if refusal else "",
            bool(verdict.patch),
            bool(request.dry_run),
            verdict.warnings[: review.MAX_WARNINGS],
        )
    )
