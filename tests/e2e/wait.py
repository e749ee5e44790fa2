"""Waiting by polling, for things that a cluster does in its own time."""

import time
from collections.abc import Callable
from typing import TypeVar
from urllib.error import HTTPError

from gpugate.demo.api import UNREACHABLE, ApiError

T = TypeVar("T")


def eventually(
    check: Callable[[], T], timeout: float = 60, interval: float = 0.05, *, outage: bool = False
) -> T:
    """Return what `check` returns, once that is true.

    A failed assertion, a 4xx answer or a missing file counts as "not yet", and is raised when time
    is up. A 5xx answer or a server that cannot be reached is raised at once, unless the caller
    expects an `outage`. A check made of assertions must end with `return True`.
    """
    deadline = time.monotonic() + timeout
    while True:
        last_try = time.monotonic() > deadline
        try:
            if result := check():
                return result
            assert not last_try, f"still {result!r} after {timeout} s"
        except (AssertionError, ApiError, OSError, *UNREACHABLE) as error:
            if last_try or (_is_outage(error) and not outage):
                raise
        time.sleep(interval)


def _is_outage(error: Exception) -> bool:
    if isinstance(error, ApiError | HTTPError):
        return error.status >= 500
    return not isinstance(error, AssertionError | FileNotFoundError)


def consistently(check: Callable[[], object], seconds: float = 1, interval: float = 0.05) -> None:
    """Fail unless `check` stays true. It costs the whole time, so use it sparingly."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        result = check()
        assert result, f"became {result!r}"
        time.sleep(interval)
