"""What a check has found, and the cluster that it looks at."""

from dataclasses import dataclass
from typing import Any, Literal

from gpugate import installed
from gpugate.inspection.reading import View
from webhook.kube.api import Api
from webhook.policy.query import Report

Status = Literal["ok", "warn", "fail", "skipped"]
Json = dict[str, Any]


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

    async def get(self, path: str) -> Json | None:
        return await installed.find(self.api, path, Json)

    async def workload(self, plural: str, name: str) -> Json | None:
        return await self.get(f"/apis/apps/v1/namespaces/{self.namespace}/{plural}/{name}")


def ok(message: str) -> Finding:
    return Finding(status="ok", message=message)


def warn(message: str, remedy: str) -> Finding:
    return Finding(status="warn", message=message, remedy=remedy)


def fail(message: str, remedy: str) -> Finding:
    return Finding(status="fail", message=message, remedy=remedy)


def skipped(message: str, remedy: str) -> Finding:
    return Finding(status="skipped", message=message, remedy=remedy)
