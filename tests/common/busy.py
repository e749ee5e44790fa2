"""An API server that gives a list of refusals first, as an overloaded one does."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The answers before the server relents: status and Retry-After. Then the method, the pauses that
# a client must make, and the status that its caller gets.
CASES = {
    "each pause is waited for": ([(429, "1"), (429, "8"), (429, "32")], "GET", [1, 8, 32], 200),
    "a dropped write is sent again": ([(429, "32")], "PATCH", [32], 200),
    "a read outlives a shutdown": ([(503, "8")], "GET", [8], 200),
    "a write in doubt is not sent again": ([(503, "8")], "PATCH", [8], 503),
    "ten retries, and a pause for the caller's": ([(429, "8")] * 11, "GET", [8] * 11, 429),
    "a pause of hours is cut": ([(429, "9" * 400)], "GET", [60], 200),
    "a pause of nothing is no busy loop": ([(429, "0")], "GET", [0.1], 200),
    "no header": ([(429, None)], "GET", [], 429),
    "a date": ([(429, "Fri, 31 Dec 2027 23:59:59 GMT")], "GET", [], 429),
    "a refusal that waiting does not mend": ([(403, "8")], "GET", [], 403),
}


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.paths.append(self.path)
        status, retry_after = self.server.refusals.pop(0) if self.server.refusals else (200, None)
        self.send_response(status)
        if retry_after is not None:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        body = {"metadata": {}} if status == 200 else {"message": "Too many requests"}
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_PATCH = answer

    def log_message(self, *_):
        pass


@contextmanager
def busy_server(folder, refusals):
    """Gives a kubeconfig for it, and the paths that it is asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.refusals, server.paths = list(refusals), []
        cluster = {"server": f"http://127.0.0.1:{server.server_port}"}
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield str(folder / "kubeconfig"), server.paths
        finally:
            server.shutdown()
