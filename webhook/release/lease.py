"""Elects the one replica that lifts gates, over a Lease.

No two clocks are compared. The leader counts from before it sent a renewal, and stops after two
thirds of the duration; a rival counts the whole duration from after it saw that renewal.
"""

import asyncio
import logging
import random
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from math import ceil
from typing import Any

import msgspec

from common.logs import LogOnce
from webhook.clock import Clock
from webhook.kube.api import Api, ApiError, tolerating

log = logging.getLogger(__name__)

NAME = "gpugate-releaser"
# Tells apart two processes with one identity, such as a container and its restart.
TERM = "gpugate.io/term"
RELEASE_SECONDS = 2.0

Lease = dict[str, Any]


class Election:
    def __init__(
        self, api: Api, clock: Clock, namespace: str, identity: str, seconds: float = 15.0
    ) -> None:
        self._api = api
        self._clock = clock
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._leases}/{NAME}"
        self._identity = identity
        self._seconds = seconds
        self._tenure = seconds * 2 / 3
        self._poll = min(1.0, seconds / 10)
        self._term = ""  # the last term that we tried to write
        self._held_until = 0.0
        self._seen: object = None
        self._free_at = 0.0
        self._problem = LogOnce(log.warning)

    @property
    def held(self) -> bool:
        """Once false, it stays false for the rest of that term."""
        return self._clock.monotonic() < self._held_until

    @property
    def vacant(self) -> bool:
        """Whether no replica leads, as far as this one can tell."""
        return not self.held and self._clock.monotonic() >= self._free_at

    async def run(self, lead: Callable[[str], Awaitable[None]]) -> None:
        while True:
            try:
                await self._serve_term(await self._campaign(), lead)
            finally:
                self._held_until = 0.0
                await self._release()
            await asyncio.sleep(2 * self._poll)  # gives the others the first chance

    async def _campaign(self) -> Lease:
        while True:
            try:
                lease = await self._get(self._tenure / 2)
                if self._is_free(lease):
                    return await self._take(lease or {"metadata": {"name": NAME}})
            except ApiError as error:
                self._note(error)
            await asyncio.sleep(self._poll * random.uniform(0.5, 1))

    def _is_free(self, lease: Lease | None) -> bool:
        if lease is not None:  # Deleting a Lease does not stop its holder at once.
            spec = lease.get("spec", {})
            record = (spec, _term_of(lease))
            if not spec.get("holderIdentity") or self._is_ours(lease):
                self._free_at = 0.0
            elif record != self._seen:
                self._free_at = self._clock.monotonic() + (
                    spec.get("leaseDurationSeconds") or self._seconds
                )
            self._seen = record
        return self._clock.monotonic() >= self._free_at

    def _is_ours(self, lease: Lease) -> bool:
        holder = lease.get("spec", {}).get("holderIdentity")
        return holder == self._identity and _term_of(lease) == self._term

    async def _take(self, lease: Lease) -> Lease:
        transitions = lease.get("spec", {}).get("leaseTransitions", -1) + 1
        self._term = f"{transitions}-{secrets.token_hex(6)}"
        lease["metadata"].setdefault("annotations", {})[TERM] = self._term
        sent = self._clock.monotonic()
        lease = await self._write(
            lease,
            self._tenure / 2,
            holderIdentity=self._identity,
            leaseDurationSeconds=ceil(self._seconds),
            leaseTransitions=transitions,
            acquireTime=self._timestamp(),
        )
        self._held_until = sent + self._tenure
        return lease

    async def _serve_term(self, lease: Lease, lead: Callable[[str], Awaitable[None]]) -> None:
        async def leading() -> None:
            try:
                await lead(self._term)
            except Exception:
                log.exception("the leader's work failed; a new term will start")

        log.info("leading", extra={"term": self._term})
        tasks = [asyncio.create_task(leading()), asyncio.create_task(self._keep(lease))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._held_until = 0.0
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            log.info("no longer leading", extra={"term": self._term})

    async def _keep(self, lease: Lease | None) -> None:
        """Renew, and return when the Lease is lost. `lease` is None when it must be read again."""

        def left() -> float:
            return min(self._held_until - self._clock.monotonic(), self._tenure / 3)

        while True:
            await asyncio.sleep(min(left(), self._seconds / 5 if lease else self._poll / 2))
            if not self.held:
                return
            try:
                # A request waits for as long as a busy API server asks, but the term does not.
                async with asyncio.timeout(self._held_until - self._clock.monotonic()):
                    lease = lease or await self._get(left())
                    if lease is None or not self._is_ours(lease):
                        return
                    sent = self._clock.monotonic()
                    lease = await self._write(lease, left())
                if not self.held:
                    return
                self._held_until = sent + self._tenure
            except TimeoutError:
                return
            except ApiError as error:
                self._note(error)
                lease = None

    async def _release(self) -> None:
        if not self._term:
            return
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(RELEASE_SECONDS):
                # A renewal that was cancelled may still land, between the read and the write.
                while (lease := await self._get(RELEASE_SECONDS)) and self._is_ours(lease):
                    with tolerating(409):
                        await self._write(lease, RELEASE_SECONDS, holderIdentity="")
                        return

    async def _get(self, timeout: float) -> Lease | None:
        with tolerating(404):
            return _decode(await self._api.request("GET", self._path, timeout=timeout))
        return None

    async def _write(self, lease: Lease, timeout: float, **changes: object) -> Lease:
        """The resourceVersion in `lease` makes this fail if anyone else wrote in between."""
        body = {
            **lease,
            "spec": {**lease.get("spec", {}), **changes, "renewTime": self._timestamp()},
        }
        exists = "resourceVersion" in lease["metadata"]
        method, path = ("PUT", self._path) if exists else ("POST", self._leases)
        written = _decode(await self._api.request(method, path, body=body, timeout=timeout))
        self._problem.reset()
        return written

    def _timestamp(self) -> str:
        return datetime.fromtimestamp(self._clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    def _note(self, error: ApiError) -> None:
        if error.status != 409:  # A conflict only means that another replica wrote first.
            self._problem.log(f"election: {error}")


def _decode(answer: bytes) -> Lease:
    try:
        return msgspec.json.decode(answer, type=Lease)
    except ValueError as error:
        raise ApiError(0, f"the answer is not a Lease: {error}") from None


def _term_of(lease: Lease) -> object:
    return lease["metadata"].get("annotations", {}).get(TERM)
