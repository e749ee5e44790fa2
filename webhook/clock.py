"""The time, as an object that is passed in, so that a simulation can bring its own."""

import time
from datetime import datetime

# Unlike CLOCK_MONOTONIC on Linux, this runs on while the machine is suspended. A leader that was
# suspended must find its Lease expired. macOS lacks it, and counts sleep in CLOCK_MONOTONIC.
_NEVER_STOPS = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    def now(self) -> float:
        """Unix time, to compare with the timestamps of objects."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds from an arbitrary start, to measure durations."""
        return time.clock_gettime(_NEVER_STOPS)

    def ago(self, seconds: float) -> str:
        return timestamp(self.now() - seconds)


def timestamp(unix: float) -> str:
    """A time as Kubernetes writes it. Such texts sort by time."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix))


def age(stamp: str | None, now: float) -> float | None:
    """The seconds from a Kubernetes timestamp until `now`, or None if it cannot be read."""
    try:
        return max(0.0, now - datetime.fromisoformat(stamp or "").timestamp())
    except (ValueError, OverflowError, OSError):
        return None
