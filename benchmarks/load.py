"""A client that costs little: reviews over kept-alive TLS connections, in a rush or at a pace."""

import asyncio
import gc
import re
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from benchmarks.results import Invalid

CONNECTIONS = 8
# As the API server does, it opens one more when all are busy, and keeps no more than this idle.
MAX_IDLE = 25
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
# The servers are our own children on 127.0.0.1, and gpugate's certificate names its Service.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname, _TLS.verify_mode = False, ssl.CERT_NONE


class Timing(NamedTuple):
    sent_at: float
    seconds: float


class Client:
    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def __aenter__(self) -> Self:
        self._idle = [await self._connect() for _ in range(CONNECTIONS)]
        return self

    async def __aexit__(self, *_: object) -> None:
        for _, writer in self._idle:
            writer.close()

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await asyncio.open_connection("127.0.0.1", self._port, ssl=_TLS)

    async def post(self, path: str, body: bytes) -> bytes:
        while self._idle:
            # A server may have hung up on a connection that stayed unused for long.
            with suppress(EOFError, ConnectionError):
                return await self._exchange(*self._idle.pop(), path, body)
        try:
            return await self._exchange(*await self._connect(), path, body)
        except (EOFError, OSError) as error:
            raise Invalid(f"no answer to {path} on port {self._port}: {error}") from None

    async def _exchange(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, path: str, body: bytes
    ) -> bytes:
        if writer.is_closing():
            raise ConnectionResetError
        writer.write(
            b"POST %s HTTP/1.1\r\nHost: localhost\r\nUser-Agent: kube-apiserver-admission\r\n"
            b"Accept: application/json, */*\r\nContent-Type: application/json\r\n"
            b"Content-Length: %d\r\n\r\n%s" % (path.encode(), len(body), body)
        )
        head = await reader.readuntil(b"\r\n\r\n")
        length = _LENGTH.search(head)
        answer = await reader.readexactly(int(length[1])) if length else b""
        if len(self._idle) < MAX_IDLE:
            self._idle.append((reader, writer))
        else:
            writer.close()
        if not length or not head.startswith(b"HTTP/1.1 200"):
            raise Invalid(f"{path} answered {head.splitlines()[0]!r}: {answer[:300]!r}")
        return answer

    async def rush(self, path: str, bodies: Sequence[bytes]) -> list[bytes]:
        """Each connection sends its next review as soon as it has an answer."""
        answers, work = [b""] * len(bodies), enumerate(bodies)

        async def send() -> None:
            for i, body in work:
                answers[i] = await self.post(path, body)

        await asyncio.gather(*(send() for _ in range(CONNECTIONS)))
        return answers

    async def pace(
        self, requests: Iterator[tuple[str, bytes]], rate: float, done: Callable[[], bool]
    ) -> list[Timing]:
        """Send on a schedule, answered or not, so that a stall delays all that it really would."""
        timings: list[Timing] = []

        async def send(path: str, body: bytes) -> None:
            sent_at, started = time.time(), time.perf_counter()
            await self.post(path, body)
            timings.append(Timing(sent_at, time.perf_counter() - started))

        gc.freeze()  # Or our own collector's pauses would be taken for the server's.
        due = time.monotonic()
        try:
            async with asyncio.TaskGroup() as tasks:
                # Our own work comes just before a send, so that no answer waits for it.
                while not done():
                    tasks.create_task(send(*next(requests)))
                    due = max(due + 1 / rate, time.monotonic())
                    await asyncio.sleep(due - time.monotonic())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return timings
