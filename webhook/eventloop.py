"""The webhook's event loop: uvloop, with a guard for TLS connections cancelled as they open."""

import asyncio
from typing import Any

import uvloop


class Loop(uvloop.Loop):
    async def create_connection(self, *args: Any, **kwargs: Any) -> Any:
        """Let a cancelled connection finish its handshake, and close it then.

        If it is cancelled in the turn of the loop in which it sent its ClientHello, uvloop closes
        the socket without telling its TLS layer. When that turn is slow, the server has answered
        by then, and the TLS layer writes the end of the handshake to the closed socket.
        """
        opening = self.create_task(super().create_connection(*args, **kwargs))
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:
            opening.add_done_callback(_abort)
            raise


def _abort(opening: asyncio.Task[Any]) -> None:
    if not opening.cancelled() and opening.exception() is None:
        transport, _ = opening.result()
        transport.abort()
