"""What a check has found, and the cluster that it looks at."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from gpugate import installed
from gpugate.inspection.reading import View
from webhook.kube.api import Api
from webhook.policy.query import Report

Status = Literal["ok", "warn", "fail", "skipped"]
Json = dict[str, Any]


class Finding(Report):
    # The name of the check, which is filled in by whoever runs it.
    check: str
    status: Status
    message: str
    remedy: str | None = None


ok = partial(Finding, "", "ok")
warn = partial(Finding, "", "warn")
fail = partial(Finding, "", "fail")
skipped = partial(Finding, "", "skipped")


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
