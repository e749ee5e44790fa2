"""Logging that the webhook and the labeler share."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


class JsonFormatter(logging.Formatter):
    """One JSON object for each record, with a field for each key of its `extra`."""

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": moment.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        fields |= {k: v for k, v in vars(record).items() if k not in _STANDARD and k not in fields}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        try:
            return json.dumps(fields, default=str, allow_nan=False, separators=(",", ":"))
        except (TypeError, ValueError):
            return json.dumps({key: str(value) for key, value in fields.items()})


class LogOnce:
    """Logs a problem when it appears or changes, so that a retry loop does not fill the log."""

    def __init__(self, write: Callable[..., None]) -> None:
        """`write` is a logger's method, such as `log.warning`."""
        self._write = write
        self.message: str | None = None  # the problem that was last logged, until a reset

    def log(self, message: str, exc_info: BaseException | None = None) -> None:
        if message != self.message:
            self._write("%s", message, exc_info=exc_info)
        self.message = message

    def reset(self) -> None:
        """Call this after a success, so that the same problem is logged if it comes back."""
        self.message = None
