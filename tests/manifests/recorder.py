"""An admission server that allows everything, and notes which webhook each call came through."""

import base64
import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gpugate.demo.controlplane import ControlPlane
from tests.manifests.rendered import base


class Recorder(ThreadingHTTPServer):
    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.calls: list[str] = []
        self.broken = False
        """While set, every call fails, as when the webhook is down."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append(self.path.partition("?")[0])
        review["response"] = {"uid": review.pop("request")["uid"], "allowed": True}
        body = json.dumps(review).encode()
        self.send_response(500 if self.server.broken else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def recording(plane: ControlPlane) -> Iterator[Recorder]:
    """Install the shipped webhook configurations, each webhook led to /PATH/NAME on a recorder."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*plane.authority.issue(plane.folder / "recorder", "recorder"))
    with Recorder(context) as recorder:
        threading.Thread(target=recorder.serve_forever, args=(0.05,), daemon=True).start()
        for configuration in base("admission"):
            for hook in configuration["webhooks"]:
                name = hook["name"].removesuffix(".gpugate.io")
                path = f"{hook['clientConfig']['service']['path']}/{name}"
                hook["timeoutSeconds"] = 30
                hook["clientConfig"] = {
                    "url": f"https://127.0.0.1:{recorder.server_port}{path}",
                    "caBundle": base64.b64encode(plane.authority.file.read_bytes()).decode(),
                }
            plane.api.create(configuration)
        try:
            yield recorder
        finally:
            recorder.shutdown()
