"""JSON lines on stderr, written by a thread so that a slow reader never holds up a request."""

import atexit
import logging
import os
import re
import select
import threading

from common.logs import JsonFormatter

FLUSH_SECONDS = 0.1
EXIT_SECONDS = 2.0
MAX_WAITING_BYTES = 4 * 2**20

_formatter = JsonFormatter()
# Legal in a JSON string, but a terminal or a line splitter would act on them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class _Writer(threading.Thread):
    """It writes in batches, so that a review does not have to wake it."""

    def __init__(self) -> None:
        super().__init__(name="logs", daemon=True)
        self._lock = threading.RLock()
        self._waiting, self._ending = threading.Event(), threading.Event()
        self._lines: list[bytes] = []
        self._size = self._dropped = 0

    def add(self, line: bytes) -> None:
        """Queue one encoded JSON object. Past a limit, lines are dropped and counted."""
        with self._lock:
            if self._size > MAX_WAITING_BYTES:
                self._dropped += 1
                return
            if not self._lines:
                self._waiting.set()
            self._lines.append(line)
            self._size += len(line)

    def write(self, line: str) -> None:
        self.add(line.encode())

    def end(self) -> None:
        with self._lock:
            self._ending.set()
            self._waiting.set()
        self.join(EXIT_SECONDS)

    def run(self) -> None:
        while self._waiting.wait() and not self._ending.wait(FLUSH_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        with self._lock:
            lines, dropped = self._lines, self._dropped
            self._lines, self._size, self._dropped = [], 0, 0
            if not self._ending.is_set():
                self._waiting.clear()
        if dropped:
            message = f"stderr was not read: {dropped} lines were dropped"
            facts = {"name": __name__, "levelname": "WARNING", "msg": message, "dropped": dropped}
            lines.append(_formatter.format(logging.makeLogRecord(facts)).encode())
        text = b"".join(line.rstrip() + b"\n" for line in lines).decode(errors="replace")
        if not text.isascii() or "\x7f" in text:
            text = _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        rest = memoryview(text.encode())
        while rest:
            try:
                rest = rest[os.write(2, rest) :]
            except BlockingIOError:
                select.select([], [2], [])
            except OSError:
                return  # stderr is closed, so there is nowhere to say so


_writer = _Writer()
record = _writer.add


def setup() -> None:
    """Send all of `logging`, and Python's warnings, the same way as `record`."""
    handler = logging.StreamHandler(_writer)
    handler.setFormatter(_formatter)
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _writer.start()
    atexit.register(_writer.end)
