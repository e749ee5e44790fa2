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


class _Writer:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._lines: list[bytes] = []
        self._size = 0
        self._dropped = 0
        self._waiting = threading.Event()
        self._ending = threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, line: bytes) -> None:
        """Queue one encoded JSON object. Past a limit, lines are dropped and counted."""
        with self._lock:
            if self._size > MAX_WAITING_BYTES:
                self._dropped += 1
                return
            if not self._lines:
                self._wake()
            self._lines.append(line)
            self._size += len(line)

    def _wake(self) -> None:
        self._waiting.set()
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="logs", daemon=True)
            self._thread.start()

    def end(self) -> None:
        with self._lock:
            self._ending.set()
            self._waiting.set()
        if self._thread:
            self._thread.join(EXIT_SECONDS)

    def _run(self) -> None:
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
        if not lines:
            return
        data = b"\n".join([*lines, b""]).replace(b"\n\n", b"\n")
        if not data.isascii() or b"\x7f" in data:
            text = data.decode(errors="replace")
            data = _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode()
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(2, rest) :]
            except BlockingIOError:
                select.select([], [2], [])
            except OSError:
                return  # stderr is closed, so there is nowhere to say so


_writer = _Writer()
atexit.register(_writer.end)
record = _writer.add


class _Handler(logging.Handler):
    def emit(self, entry: logging.LogRecord) -> None:
        try:
            record(_formatter.format(entry).encode())
        except Exception:
            self.handleError(entry)


def setup() -> None:
    """Send all of `logging`, and Python's warnings, the same way as `record`."""
    logging.basicConfig(level=logging.INFO, handlers=[_Handler()], force=True)
    logging.captureWarnings(True)
