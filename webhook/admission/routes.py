"""`/mutate` and `/validate`. Nothing is awaited between deciding and reserving."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import msgspec
from aiohttp import web

from webhook import logs
from webhook.admission import review
from webhook.admission.counts import Counts
from webhook.admission.review import Malformed, Request
from webhook.clock import Clock
from webhook.policy.admit.verdict import Verdict
from webhook.policy.messages import words
from webhook.policy.state import State

log = logging.getLogger(__name__)

# The API server takes 3 MiB in a request, and an update's review holds two objects.
MAX_BODY = 16 * 2**20

ROUTES = {"mutate": review.on_mutate, "validate": review.on_validate}


@dataclass
class Admission:
    state: State
    clock: Clock
    counts: Counts
    # Whether the cluster has been read.
    synced: Callable[[], bool]
    client_certs: bool

    def routes(self) -> list[web.RouteDef]:
        for route in ROUTES:  # So that these series start at 0.
            self.counts.decisions(route, "admit", "")
            self.counts.seconds(route)
        return [web.post(f"/{route}", partial(self._handle, route)) for route in ROUTES]

    async def _handle(self, route: str, http: web.Request) -> web.Response:
        if self.client_certs and not http.get_extra_info("peercert"):
            return self._bad(403, "a client certificate from the configured CA is required")
        if (http.content_length or 0) > MAX_BODY:
            return self._bad(413, f"the review is larger than {MAX_BODY // 2**20} MiB")
        body = await http.read()
        if not self.synced():
            return web.Response(status=503, text="gpugate has not read the cluster yet\n")
        started = self.clock.monotonic()
        try:
            request = review.read(body)
            verdict = ROUTES[route](self.state, request, started)
            answer = review.respond(request, verdict)
        except Malformed as error:
            return self._bad(400, str(error))
        except Exception:
            # Any status but 200 leaves it to the failure policy, which spares non-GPU pods.
            log.exception("cannot decide a review")
            self.counts.internal_errors.inc()
            return web.Response(status=422, text="gpugate cannot decide this; see its log\n")
        reason = verdict.refusal.code if verdict.refusal else ""
        self.counts.decisions(route, verdict.outcome, reason).inc()
        self.counts.seconds(route).observe(self.clock.monotonic() - started)
        logs.record(_log_line(route, request, verdict, self.clock.now()))
        return web.Response(body=answer, content_type="application/json")

    def _bad(self, status: int, cause: str) -> web.Response:
        self.counts.bad_requests.inc()
        return web.Response(status=status, text=f"{cause}\n")


def _log_line(route: str, request: Request, verdict: Verdict, now: float) -> bytes:
    """Names and outcomes only: no value of a container's environment is ever logged."""
    line: dict[str, object] = {
        "time": datetime.fromtimestamp(int(now), UTC),
        "level": "info",
        "message": "decision",
        "route": route,
        "operation": request.operation[:16],
        "kind": request.kind.kind[:63],
        "namespace": request.namespace[:63],
        "name": request.name[:253],
        "user": request.user_info.username[:253],
        "verdict": verdict.outcome,
    }
    if verdict.queue:
        line["queue"] = verdict.queue
    if verdict.refusal:
        line |= {"reason": verdict.refusal.code, "detail": words.say(verdict.refusal)}
    if verdict.patch:
        line["patched"] = True
    if request.dry_run:
        line["dryRun"] = True
    if verdict.warnings:
        line["warnings"] = verdict.warnings[: review.MAX_WARNINGS]
    return msgspec.json.encode(line)
