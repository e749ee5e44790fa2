import asyncio
import select
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from gpugate.demo.pki import Authority
from webhook.eventloop import Loop


@pytest.mark.parametrize("turns", range(1, 7))
def test_a_tls_connection_that_is_cancelled_on_a_slow_loop_closes_quietly(tmp_path, caplog, turns):
    authority = Authority(tmp_path)
    trust = ssl.create_default_context(cafile=authority.file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue(tmp_path / "server", "server"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = socket.create_connection(listener.getsockname())
        far, _ = listener.accept()
    far.settimeout(30)

    def serve_until_closed():
        with suppress(ssl.SSLError, ConnectionError), context.wrap_socket(far, True) as tls:
            tls.recv(1)

    async def cancel(threads):
        loop = asyncio.get_running_loop()
        served = loop.run_in_executor(threads, serve_until_closed)
        opening = loop.create_task(
            loop.create_connection(
                asyncio.Protocol, sock=near, ssl=trust, server_hostname="127.0.0.1"
            )
        )
        for _ in range(turns):
            await asyncio.sleep(0)
        # The loop stands still, as a frozen process does, and the server answers meanwhile.
        select.select([near], [], [], 0.1)
        opening.cancel()
        with suppress(asyncio.CancelledError):
            transport, _ = await opening
            transport.abort()
        await served

    with ThreadPoolExecutor() as threads, asyncio.Runner(loop_factory=Loop) as runner:
        runner.run(cancel(threads))
    assert not caplog.text
