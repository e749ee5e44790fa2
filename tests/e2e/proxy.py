"""A TCP proxy in front of the API server, which can fall silent or cut its connections."""

import asyncio
import json
import threading
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress

from webhook.kube.api import Api


class Proxy:
    def __init__(self, port):
        self.mode = "open"  # or "silent": bytes vanish; or "closed": connections are cut
        self.connections = 0
        self._port = port
        self._writers = []

    def cut(self):
        self.mode = "closed"
        while self._writers:
            self._loop.call_soon_threadsafe(self._writers.pop().transport.abort)

    async def accept(self, reader, writer):
        self._loop = asyncio.get_running_loop()
        self.connections += 1
        with suppress(OSError):
            if self.mode != "closed":
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
                self._writers += writer, far_writer
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        writer.close()

    async def _copy(self, reader, writer):
        lost = False
        with suppress(OSError):
            while self.mode != "closed" and (data := await reader.read(2**16)):
                if not (lost := lost or self.mode == "silent"):
                    writer.write(data)
        if not lost:
            writer.close()


@contextmanager
def in_thread(port):
    """A proxy for other processes, and the port that it listens on."""
    proxy, started = Proxy(port), Future()

    async def serve():
        async with await asyncio.start_server(proxy.accept, "127.0.0.1", 0) as server:
            started.set_result(server.sockets[0].getsockname()[1])
            await asyncio.wrap_future(stop)
            proxy.cut()

    stop = Future()
    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        yield proxy, started.result(60)
    finally:
        stop.set_result(None)
        thread.join(60)


@asynccontextmanager
async def proxied(plane):
    """The administrator's client, and the proxy that it goes through."""
    proxy = Proxy(plane.port)
    async with await asyncio.start_server(proxy.accept, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        config = json.loads(plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
        path = plane.folder / f"proxied-{port}"
        path.write_text(json.dumps(config))
        try:
            async with await Api.connect(str(path), None) as api:
                yield api, proxy
        finally:
            proxy.cut()
            await asyncio.sleep(0.01)
