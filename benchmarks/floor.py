"""The least that a webhook in Python can do: decode the review's uid, and allow it.

Run as `floor.py PORT CERTIFICATE KEY`.
"""

import ssl
import sys

import msgspec
import uvloop
from aiohttp import web


class Request(msgspec.Struct):
    uid: str


class Review(msgspec.Struct):
    request: Request


_decode = msgspec.json.Decoder(Review).decode


async def allow(request: web.Request) -> web.Response:
    response = {"uid": _decode(await request.read()).request.uid, "allowed": True}
    answer = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


def main(port: str, certificate: str, key: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    app = web.Application()
    app.add_routes([web.post("/mutate", allow), web.post("/validate", allow)])
    web.run_app(
        app,
        host="127.0.0.1",
        port=int(port),
        ssl_context=context,
        access_log=None,
        loop=uvloop.new_event_loop(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
