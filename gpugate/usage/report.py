"""What `gpugate usage` finds, which is also its JSON."""

from msgspec import field

from gpugate.usage.spans import Span
from webhook.clock import timestamp
from webhook.policy.query import Report


class Period(Report):
    start: str = field(name="from")
    end: str = field(name="to")

    @classmethod
    def of(cls, span: Span) -> "Period":
        return cls(timestamp(span.start), timestamp(span.end))

    def __str__(self) -> str:
        return f"from {self.start} to {self.end}"


class Row(Report, kw_only=True, omit_defaults=True):
    """It has the names that it is grouped by. A figure that is not known is None."""

    queue: str | None = None
    namespace: str | None = None
    type: str | None = None
    asked_gpu_hours: float
    charged_gpu_hours: float
    idle_gpu_hours: float | None
    pods_started: int
    wait_mean_seconds: float | None
    # The upper bounds of the histogram's buckets. None beyond the last one.
    wait_median_at_most_seconds: float | None
    wait_p95_at_most_seconds: float | None


class UsageReport(Report):
    period: Period
    by: list[str]
    rows: list[Row]
    total: Row
    gaps: list[Period]
    notes: list[str]


class IdlePod(Report):
    """Its GPUs are counted as devices: a partition or a shared card is one."""

    namespace: str
    pod: str
    type: str
    gpus: int
    idle_gpus: int
    idle_seconds: int


class IdleReport(Report):
    period: Period
    pods: list[IdlePod]
    gaps: list[Period]
    notes: list[str]
