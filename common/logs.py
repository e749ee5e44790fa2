"""Logging that the webhook and the labeler share."""

from collections.abc import Callable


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
