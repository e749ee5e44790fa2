"""What the reports have in common."""

from msgspec import Struct

from webhook.policy.model.quantity import Number
from webhook.policy.quota.podinfo import PodInfo


class Report(Struct, rename="camel"):
    """A part of a command's JSON."""


class PodName(Report):
    namespace: str
    name: str
    cluster: str | None

    @classmethod
    def of(cls, pod: PodInfo) -> "PodName":
        return cls(pod.namespace, pod.name, pod.account.cluster.name or None)

    def __str__(self) -> str:
        where = f" in cluster {self.cluster}" if self.cluster else ""
        return f"{self.namespace}/{self.name}{where}"


def number(value: Number) -> float:
    """JSON has no fractions. A whole number stays one."""
    return value.numerator if value.denominator == 1 else float(value)
