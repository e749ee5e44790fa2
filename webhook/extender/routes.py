"""`/scheduler/*` and `/volcano/*`, served while the configuration has `placement:`."""

import logging
from collections.abc import Callable
from functools import partial

import msgspec
from aiohttp import web

from webhook.cache.store import Store
from webhook.extender.loads import Loads
from webhook.extender.placement import settings
from webhook.extender.placement.occupancy import Occupancy
from webhook.extender.placement.settings import Placement, Source
from webhook.extender.verbs import Call
from webhook.extender.wire import Fields, Malformed
from webhook.kube.api import Api
from webhook.policy.model.requests import Invalid

log = logging.getLogger(__name__)

Verb = Callable[[Call, Fields], object]

_ENQUEUE = ("jobEnqueueable", "jobenqueueable", "job-enqueueable", "job_enqueueable", "enqueueable")
VERBS: dict[str, Verb] = {
    "/scheduler/filter": Call.filter,
    "/scheduler/prioritize": Call.prioritize,
    "/volcano/predicate": Call.predicate,
    "/volcano/prioritize": Call.order,
    **{f"/volcano/{spelling}": Call.enqueueable for spelling in _ENQUEUE},
}


class Extender:
    """With no `api` the cluster is a snapshot, in which no pod will be bound."""

    def __init__(
        self, store: Store, api: Api | None, synced: Callable[[], bool], *, client_certs: bool
    ) -> None:
        self._state, self._clock, self._synced = store.state, store.clock, synced
        self._live, self._client_certs = api is not None, client_certs
        self._loads = Loads(api, store.cluster.nodes, store.clock)
        self._occupancy = Occupancy(store.state)
        self._written: object = None
        self._placement: Placement | None = None

    def routes(self) -> list[web.RouteDef]:
        return [web.post(path, partial(self._handle, verb)) for path, verb in VERBS.items()]

    async def run(self) -> None:
        await self._loads.follow(self._source)

    def _source(self) -> Source | None:
        placement = self._current()
        return placement.usage.source if placement and placement.usage and self._synced() else None

    def _current(self) -> Placement | None:
        written = self._state.config.placement
        if written is not self._written:
            self._written, self._occupancy = written, Occupancy(self._state)
            self._placement = None if written is None else settings.read(written)
            for note in self._placement.idle if self._placement else ():
                log.warning("placement: %s", note)
        return self._placement

    async def _handle(self, verb: Verb, http: web.Request) -> web.Response:
        try:
            body = await http.read()
        except web.HTTPRequestEntityTooLarge:
            return _text(413, f"the body is larger than {http.client_max_size // 2**20} MiB")
        placement = self._current()
        if placement is None:
            return _text(404, "the extender is off: the configuration has no placement section")
        if not self._synced():
            return _text(503, "gpugate has not read the cluster yet")
        # Volcano cannot show a certificate. Such a caller is answered, but changes nothing.
        trusted = not self._client_certs or bool(http.get_extra_info("peercert"))
        loads, assuming = self._loads.by_node, self._live and trusted
        call = Call(self._state, self._clock, placement, self._occupancy, loads, assuming)
        try:
            answer = msgspec.json.encode(verb(call, Fields(body)))
        except (Malformed, Invalid) as error:
            return _text(400, str(error))
        except Exception:
            log.exception("cannot answer %s", http.path)
            return _text(422, "gpugate cannot answer this; see its log")
        return web.Response(body=answer, content_type="application/json")


def _text(status: int, cause: str) -> web.Response:
    return web.Response(status=status, text=f"{cause}\n")
