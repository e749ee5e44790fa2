"""Requests to a Kubernetes API server, as bytes. Every failure becomes an `ApiError`."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Self, TypeVar

import aiohttp
import msgspec

from common import retry
from webhook.errors import InputError
from webhook.kube import credentials
from webhook.kube.credentials import Credentials

log = logging.getLogger(__name__)

T = TypeVar("T")

# However often we are refused, credentials are read again at most once in this time.
RENEW_GAP_SECONDS = 1.0
# A connection's TLS buffers keep the largest size that they ever had, and pooled connections take
# turns. So one that carries a watch or a large body is not used again, and idle ones soon go.
LARGE_BYTES = 64 * 1024
IDLE_SECONDS = 5.0
_LAST_USE = {"Connection": "close"}


class ApiError(Exception):
    """`status` is the HTTP status, or 0 if no answer came: then a write may still take effect."""

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for answers with one of these statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class Api:
    def __init__(self, kubeconfig: str | None, found: Credentials) -> None:
        self.server = found.server
        self.namespace = found.namespace
        self._kubeconfig = kubeconfig
        self._credentials = found
        self._renewal: asyncio.Task[None] | None = None
        self._renewed = float("-inf")
        self._session = aiohttp.ClientSession(
            # No limit: a burst of writes must not keep a watch or the Lease from a connection.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            # Compressing a large list costs the API server more than sending it.
            headers={
                "Accept": "application/json",
                "Accept-Encoding": "identity",
                "User-Agent": "gpugate",
            },
            read_bufsize=2**20,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )

    @classmethod
    async def connect(cls, kubeconfig: str | None, context: str | None) -> Self:
        """Find the cluster as kubectl does, without making a request."""
        return cls(kubeconfig, await asyncio.to_thread(credentials.load, kubeconfig, context, None))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._renewal:
            self._renewal.cancel()
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
        timeout: float = 10,
    ) -> bytes:
        """`timeout` is for each try. The pauses that the server asks for come on top of it."""
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": content_type} if data else {}
        if data and len(data) > LARGE_BYTES:
            headers |= _LAST_USE

        async def read() -> bytes:
            async with await self._open(method, path, params, headers, data) as response:
                return await response.read()

        return await self._with_retries(method, path, read, timeout)

    @asynccontextmanager
    async def stream(
        self, path: str, params: Mapping[str, str], *, silence: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """A long GET, as it arrives. It fails once nothing has come for `silence` seconds."""

        async def chunks() -> AsyncIterator[bytes]:
            while True:
                with self._translated("GET", path):
                    async with asyncio.timeout(silence):
                        chunk = await response.content.readany()
                if not chunk:
                    return
                yield chunk

        response = await self._with_retries(
            "GET", path, lambda: self._open("GET", path, params, _LAST_USE, None), min(silence, 10)
        )
        async with response:
            yield chunks()

    async def _with_retries(
        self, method: str, path: str, attempt: Callable[[], Awaitable[T]], timeout: float
    ) -> T:
        """Wait for every Retry-After, also before giving up, since the caller may try again."""
        retries = 0
        while True:
            try:
                with self._translated(method, path):
                    async with asyncio.timeout(timeout):
                        return await attempt()
            except ApiError as error:
                if error.retry_after is None:
                    raise
                if error.retry_after > retry.ROUTINE_SECONDS:
                    log.warning("waiting %gs, as the API server asks: %s", error.retry_after, error)
                await asyncio.sleep(error.retry_after)
                if not retry.may_resend(method, error.status, retries):
                    raise
                retries += 1

    async def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        headers: Mapping[str, str],
        data: bytes | None,
    ) -> aiohttp.ClientResponse:
        """Send, and send once more if the credentials are refused and there are newer ones."""
        if time.time() >= self._credentials.renew_at:
            await self._renew()
        may_renew = True
        while True:
            used = self._credentials
            response = await self._session.request(
                method,
                self.server + path,
                params=params,
                data=data,
                headers=(*used.headers, *headers.items()),
                ssl=used.tls,
                server_hostname=used.server_name,
                proxy=used.proxy,
                allow_redirects=False,
            )
            if response.status < 300:
                return response
            async with response:
                answer = await response.read()
            if response.status == 401 and may_renew:
                may_renew = False
                if used is self._credentials:
                    await self._renew()
                if (used.headers, used.tls) != (self._credentials.headers, self._credentials.tls):
                    continue
            message = f"{method} {path}: {response.status} {_cause(answer) or response.reason}"
            pause = retry.asked_pause(response.status, response.headers.get("Retry-After", ""))
            raise ApiError(response.status, message, pause)

    async def _renew(self) -> None:
        """One reading serves all who ask, and goes on if the one who began it gives up."""
        if self._renewal is None or self._renewal.done():
            if time.monotonic() < self._renewed + RENEW_GAP_SECONDS:
                return
            self._renewal = asyncio.create_task(self._read_credentials())
        await asyncio.shield(self._renewal)

    async def _read_credentials(self) -> None:
        old = self._credentials
        try:
            new = await asyncio.to_thread(credentials.load, self._kubeconfig, old.context, old)
            if new.server != self.server:
                raise InputError(f"the server is now {new.server}: restart to use it")
            self._credentials = new
        except InputError as error:
            log.warning("keeping the old credentials: %s", error)
        self._renewed = time.monotonic()

    @contextmanager
    def _translated(self, method: str, path: str) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", error)
            if isinstance(cause, ConnectionRefusedError):
                cause = "connection refused"
            elif isinstance(cause, TimeoutError):
                cause = "timed out"
            message = f"{method} {path}: no answer from {self.server}: {cause}"
            raise ApiError(0, message) from None


def _cause(answer: bytes) -> str:
    try:
        text = msgspec.json.decode(answer, type=Status).message
    except ValueError:
        text = answer[:200].decode(errors="replace")
    return "".join(c if c.isprintable() else " " for c in text).strip()
