"""Stands where kube-proxy would: each new TCP connection goes to the next ready replica.

Like kube-proxy, it leaves open connections alone when a replica stops being ready, and does not
try a second replica when the first refuses.
"""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Coroutine
from typing import Any

from gpugate.demo.processes import Closing

PROBE_EVERY = 0.2
PROBE_TIMEOUT = 3


class Balancer(Closing):
    def __init__(self, port: int) -> None:
        self.port = port
        self.ready: frozenset[int] = frozenset()
        """The ports that get new connections."""
        self._turn = itertools.count()
        self._probes: dict[int, asyncio.Task[None]] = {}
        self._relays: dict[asyncio.Task[None], int] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="balancer", daemon=True)
        self._thread.start()
        listening = asyncio.start_server(self._accept, "127.0.0.1", port, backlog=1024)
        self._server = self._call(listening)

    def add(self, port: int, probe_port: int) -> None:
        """Send connections to `port` whenever /readyz on `probe_port` answers 200."""
        self._call(self._add(port, probe_port))

    def remove(self, port: int) -> None:
        self._call(self._remove(port))

    def cut(self, port: int) -> None:
        """Close the open connections to `port`."""
        self._call(_cancel([task for task, to in self._relays.copy().items() if to == port]))

    def close(self) -> None:
        self._call(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _add(self, port: int, probe_port: int) -> None:
        await self._remove(port)
        self._probes[port] = asyncio.create_task(self._probe(port, probe_port))

    async def _remove(self, port: int) -> None:
        if port in self._probes:
            await _cancel([self._probes.pop(port)])
        self.ready -= {port}

    async def _close(self) -> None:
        self._server.close()
        await _cancel([*self._probes.values(), *self._relays])

    async def _probe(self, port: int, probe_port: int) -> None:
        while True:
            passed = await _is_ready(probe_port)
            self.ready = self.ready | {port} if passed else self.ready - {port}
            await asyncio.sleep(PROBE_EVERY)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not self.ready:
            writer.close()
            return
        port = sorted(self.ready)[next(self._turn) % len(self.ready)]
        task = asyncio.create_task(_relay(reader, writer, port))
        self._relays[task] = port
        task.add_done_callback(self._relays.pop)


async def _is_ready(port: int) -> bool:
    with contextlib.suppress(OSError):
        async with asyncio.timeout(PROBE_TIMEOUT):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            with contextlib.closing(writer):
                writer.write(b"GET /readyz HTTP/1.0\r\nHost: localhost\r\n\r\n")
                return (await reader.read()).split()[1:2] == [b"200"]
    return False


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, port: int) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(far_writer):
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
