"""List and watch: keeps a sink equal to a collection on the server, and knows when it is not."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from math import ceil
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from common.logs import LogOnce
from webhook.clock import Clock
from webhook.kube import listing, wire
from webhook.kube.api import Api, ApiError, Status
from webhook.kube.budget import SLICE_SECONDS, TimeBudget
from webhook.runtime import until_one_ends

log = logging.getLogger(__name__)

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

# A page is split in one step, and once we are synced, reviews wait for that.
RELIST_PAGE_SIZE = 100
# No review waits for the first list, so its slices are longer.
FIRST_SLICE_SECONDS = 0.005
OVERDUE_SECONDS = 2.0  # how late the server may be in ending a watch
HEAL_SECONDS = 3.0  # how long a cache stays fresh after a failure
SETTLE_SECONDS = 0.25  # a watch that is refused says so within this time of its 200
MISSING_SECONDS = 3.0
MAX_BACKOFF_SECONDS = 2.0


class Sink(Protocol[T_contra]):
    def begin(self) -> None:
        """A list is about to be requested. If it fails, `begin` comes again with no `end`."""

    def put(self, obj: T_contra, /) -> None: ...

    def delete(self, obj: T_contra, /) -> None: ...

    def end(self) -> None:
        """The list is complete: drop what was not put since the last `begin`."""


class Watch(Generic[T]):
    def __init__(
        self,
        api: Api,
        path: str,
        type: type[T],
        sink: Sink[T],
        clock: Clock,
        *,
        params: Mapping[str, str] | None = None,
        missing_on: tuple[int, ...] = (),
        seconds: float = 30.0,
    ) -> None:
        """A list that fails with a status in `missing_on` counts as empty, and is tried again."""
        self.path = path
        self.missing = False
        self.synced = asyncio.Event()
        self._problem = LogOnce(log.warning)
        self._api = api
        self._clock = clock
        self._type = type
        self._sink = sink
        self._budget = TimeBudget()
        self._params = dict(params or {})
        self._missing_on = missing_on
        self._seconds = max(1, ceil(seconds))
        self._version: str | None = None  # where to resume; None when a list is needed
        self._heard_at = self._clock.monotonic()
        self._fresh_until = 0.0
        self._failures = 0
        self._relist_asked = asyncio.Event()
        self._next_list = asyncio.Event()  # set when the next list to start has been fed
        self._expected: dict[asyncio.Event, Callable[[T], bool]] = {}
        self._arrived: list[asyncio.Event] = []

    @property
    def error(self) -> str | None:
        """Why the last try failed, until the server is heard again."""
        return self._problem.message

    @property
    def age(self) -> float:
        """Seconds since the server last confirmed the cache: up to `seconds` when all is quiet."""
        return self._clock.monotonic() - self._heard_at

    @property
    def fresh(self) -> bool:
        return self.synced.is_set() and self._clock.monotonic() < self._fresh_until

    async def relist(self) -> None:
        """Return once a list that started after this call has been fed. `run` must be running."""
        self._relist_asked.set()
        await self._next_list.wait()

    @contextmanager
    def expecting(self, wanted: Callable[[T], bool]) -> Iterator[asyncio.Event]:
        """The event is set once the sink has such an object, and every change that came before."""
        shown = asyncio.Event()
        self._expected[shown] = wanted
        try:
            yield shown
        finally:
            del self._expected[shown]

    async def run(self) -> None:
        waiting: list[asyncio.Event] = []
        while True:
            try:
                if self._relist_asked.is_set():
                    self._relist_asked.clear()
                    waiting.append(self._next_list)
                    self._next_list = asyncio.Event()
                    self._version = None
                if self._version is None:
                    await self._list()
                    while waiting:
                        waiting.pop().set()
                else:
                    work = self._look() if self.missing else self._follow()
                    await until_one_ends(work, self._relist_asked.wait())
            except Exception as error:
                self._failed(error)
                pause = min(0.05 * 2 ** min(self._failures, 10), MAX_BACKOFF_SECONDS)
                await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _list(self) -> None:
        self._stay_fresh()
        self._sink.begin()
        version, missing = "", False
        params = self._params
        if self.synced.is_set():
            params = {"limit": str(RELIST_PAGE_SIZE), **params}
        try:
            async with aclosing(listing.raw_pages(self._api, self.path, params)) as pages:
                async for page in pages:
                    version = page.metadata.resource_version
                    self._stay_fresh()
                    await self._in_slices(self._put, page.items or [])
        except ApiError as error:
            if error.status not in self._missing_on or version:
                raise
            if error.status == 403:
                log.warning("going on without %s: %s", self.path, error)
            missing = True
        self._sink.end()
        self._announce()  # Only now, since a list is not in the order of the changes.
        self._version, self.missing = version, missing
        self._heard()
        self.synced.set()

    def _stay_fresh(self) -> None:
        """A long list, while it makes progress, must not make every replica unready at once."""
        if self.fresh and self.error is None:
            self._fresh_until = self._clock.monotonic() + self._seconds + OVERDUE_SECONDS

    async def _look(self) -> None:
        """Find out whether a missing resource has been installed, without troubling the sink."""
        if self.error is None:
            await asyncio.sleep(min(MISSING_SECONDS, self._seconds))
        try:
            await self._api.request("GET", self.path, params={**self._params, "limit": "1"})
            self._version = None
        except ApiError as error:
            if error.status not in self._missing_on:
                raise
            self._succeeded()

    async def _follow(self) -> None:
        query = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": str(self._seconds),
        }
        silence = self._seconds + OVERDUE_SECONDS
        started = self._clock.monotonic()
        try:
            async with self._api.stream(self.path, query, silence=silence) as chunks:
                await self._read(chunks)
        except ApiError as error:
            # Our place is too old, or ahead of a restored etcd; or the resource is gone.
            if error.status not in (404, 410) and "Too large resource version" not in str(error):
                raise
            self._version = None
            log.info("listing again: %s", error)
            if self._clock.monotonic() - started < SETTLE_SECONDS and self._failures:
                raise
            self._failures += 1
        else:
            if self._clock.monotonic() - started < 2 * SETTLE_SECONDS:
                raise ApiError(0, f"watch {self.path}: the server ended it at once")
            self._succeeded()

    async def _read(self, chunks: AsyncIterator[bytes]) -> None:
        timer = asyncio.get_running_loop().call_later(SETTLE_SECONDS, self._succeeded)
        partial: list[bytes] = []
        try:
            async for chunk in chunks:
                *lines, rest = chunk.split(b"\n")
                if lines:
                    lines[0] = b"".join([*partial, lines[0]])
                    partial.clear()
                    await self._in_slices(self._event, lines)
                    self._heard()
                partial.append(rest)
        finally:
            timer.cancel()

    async def _in_slices(self, handle: Callable[[Any], object], items: list[Any]) -> None:
        least = SLICE_SECONDS if self.synced.is_set() else FIRST_SLICE_SECONDS
        await self._budget.each(handle, items, least)

    def _event(self, line: bytes) -> None:
        try:
            event = wire.decode(line, wire.Event)
        except ValueError as error:
            if not line.strip():
                return
            self._version = None  # something was lost, and only a list can say what
            raise ApiError(0, f"watch {self.path}: unreadable event: {error}") from None
        obj: Any = None
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(status.code, f"watch {self.path}: {status.code} {status.message}")
        if event.type == "DELETED":
            obj = wire.decode_or_skip(event.object, self._type, self.path)
            self._feed(self._sink.delete, obj or wire.identity(event.object, self._type))
        elif event.type != "BOOKMARK":
            obj = self._put(event.object)
            self._announce()
        metadata = wire.header(event.object) if obj is None else obj.metadata
        self._version = metadata.resource_version or self._version

    def _put(self, data: msgspec.Raw) -> T | None:
        obj = wire.decode_or_skip(data, self._type, self.path)
        self._feed(self._sink.put, obj)
        if self._expected and obj is not None:
            self._arrived += (shown for shown, wanted in self._expected.items() if wanted(obj))
        return obj

    def _announce(self) -> None:
        while self._arrived:
            self._arrived.pop().set()

    def _feed(self, take: Callable[[T], None], obj: Any) -> None:
        try:
            if obj is not None:
                take(obj)
        except Exception:
            name = "/".join(getattr(obj.metadata, key, "") for key in ("namespace", "name"))
            log.exception("skipping %s of %s", name, self.path)

    def _succeeded(self) -> None:
        self._failures = 0
        self._heard()

    def _heard(self) -> None:
        self._heard_at = self._clock.monotonic()
        self._fresh_until = self._heard_at + self._seconds + OVERDUE_SECONDS
        if self.error is not None:
            log.info("%s is followed again", self.path)
            self._problem.reset()

    def _failed(self, error: Exception) -> None:
        self._failures += 1
        self._fresh_until = min(self._fresh_until, self._clock.monotonic() + HEAL_SECONDS)
        if isinstance(error, ApiError):
            self._problem.log(str(error))
        else:
            self._problem.log(f"{self.path}: {error!r}", exc_info=error)
