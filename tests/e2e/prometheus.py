"""A real Prometheus on 127.0.0.1, which scrapes or is handed a history."""

import json
import struct
from contextlib import closing
from functools import cache
from http.client import HTTPConnection
from urllib.parse import urlencode

from gpugate.demo import tools
from gpugate.demo.processes import free_port

# With these it takes samples up to 50 days old, one series after another.
FOR_HISTORY = (
    "--web.enable-remote-write-receiver",
    "--storage.tsdb.min-block-duration=100d",
    "--storage.tsdb.max-block-duration=100d",
    "--storage.tsdb.retention.time=1y",
)
# What Prometheus stores when a series leaves a scrape, or a scrape fails.
STALE = struct.pack("<Q", 0x7FF0000000000002)


class Prometheus:
    def __init__(self, processes, config, *flags):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        file = processes.folder / f"prometheus-{self.port}.yaml"
        file.write_text(json.dumps(config))
        argv = [
            tools.fetch("prometheus") / "prometheus",
            f"--config.file={file}",
            f"--storage.tsdb.path={file.with_suffix('')}",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        self.process = processes.start(file.stem, [*argv, *flags])

    def wait_ready(self):
        self.process.wait_until(lambda: "ready to receive web requests" in self.process.log())

    def request(self, method, path, body=None):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, response.read()

    def ask(self, path, **query):
        answer = json.loads(self.request("GET", f"/api/v1/{path}?{urlencode(query)}")[1])
        assert answer["status"] == "success", answer
        return answer["data"]

    def values(self, expr):
        return [float(each["value"][1]) for each in self.ask("query", query=expr)["result"]]

    def write(self, metric, labels, samples):
        """Store one series, which then ends. `samples` are pairs of Unix time and value."""
        pairs = sorted({"__name__": metric, **labels}.items())
        parts = [_field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in pairs]
        parts += [_sample(time, struct.pack("<d", value)) for time, value in samples]
        parts.append(_sample(2 * samples[-1][0] - samples[-2][0], STALE))
        message = _field(1, b"".join(parts))
        # Remote write wants Snappy, which allows one literal with a length of four bytes.
        body = _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
        status, text = self.request("POST", "/api/v1/write", body)
        assert status == 204, text


def _sample(time, value):
    return b"\x12\x10\x09" + value + _timestamp(time)


@cache
def _timestamp(time):
    """In our century, it takes six bytes, and so a whole sample sixteen."""
    return b"\x10" + _varint(round(time * 1000))


def _field(number, data):
    """A field of a protocol buffer that has a length."""
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
