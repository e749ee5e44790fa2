"""What a check has found, and the cluster that it looks at."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gpugate.inspection.reading import View
from webhook.kube.api import Api
from webhook.policy.query import Report

Status = Literal["ok", "warn", "fail", "skipped"]
APPLY = "Apply the manifests again (kubectl apply -k manifests, or helm upgrade)."


class Finding(Report, kw_only=True):
    check: str = ""
    status: Status
    message: str
    remedy: str | None = None


@dataclass
class Installation:
    api: Api
    namespace: str
    now: float
    # Why the nodes, namespaces and pods could not be read, if they could not.
    state: View | Exception

    @property
    def view(self) -> View:
        if isinstance(self.state, Exception):
            raise self.state
        return self.state


def ok(message: str) -> Finding:
    return Finding(status="ok", message=message)


def warn(message: str, remedy: str) -> Finding:
    return Finding(status="warn", message=message, remedy=remedy)


def fail(message: str, remedy: str) -> Finding:
    return Finding(status="fail", message=message, remedy=remedy)


def skipped(message: str, remedy: str) -> Finding:
    return Finding(status="skipped", message=message, remedy=remedy)


def some(names: Iterable[str], most: int = 5) -> str:
    listed = sorted(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if listed[most:] else "")
