"""Where a queue has `reclaim: evict`, may the releaser evict, here and in each member cluster?"""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

from gpugate import installed
from gpugate.inspection.doctor.findings import Finding, Installation, Json, fail, ok, skipped
from gpugate.inspection.reading import MEMBER_SECONDS
from webhook.errors import InputError
from webhook.kube.api import Api, ApiError, tolerating
from webhook.policy import query
from webhook.policy.messages.wording import some
from webhook.policy.model import keys
from webhook.policy.model.config import Member

# The name of both the ServiceAccount and its ClusterRole.
_WEBHOOK = "gpugate-webhook"
_GRANT = "the chart's reclaim.enabled=true, or add the kustomize component manifests/reclaim"


class Right(NamedTuple):
    verb: str
    group: str
    resource: str

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"

    def is_in(self, rule: Json) -> bool:
        lists = (rule.get(key, ()) for key in ("verbs", "apiGroups", "resources"))
        named = all(mine in each or "*" in each for mine, each in zip(self, lists, strict=True))
        return named and not rule.get("resourceNames")


RIGHTS = Right("create", "", "pods/eviction"), Right("list", "policy", "poddisruptionbudgets")


async def check(installation: Installation) -> AsyncIterator[Finding]:
    state = installation.view.state
    if not (queues := query.evicting_queues(state)):
        yield ok(f"no queue has {keys.RECLAIM}: evict")
        return
    asked = f"{keys.RECLAIM} is evict on {some(queue.name for queue in queues)}"
    if missing := await _webhook_lacks(installation):
        problem = f"{asked}, but the webhook may not {_either(missing)}, so claimants wait"
        yield fail(problem, f"Set {_GRANT}.")
    else:
        yield ok(f"{asked}, and the webhook may evict")
    for finding in await asyncio.gather(*map(_in_member, state.config.clusters)):
        yield finding


async def _webhook_lacks(installation: Installation) -> list[Right]:
    """The API server's word if the caller may ask for it. gpugate-view can only read the role."""
    api, account = installation.api, (installation.namespace, _WEBHOOK)
    with tolerating(403):
        return [each for each in RIGHTS if not await installed.account_may(api, *account, *each)]
    role = await installation.get(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{_WEBHOOK}")
    rules = (role or {}).get("rules") or []
    return [each for each in RIGHTS if not any(map(each.is_in, rules))]


async def _in_member(member: Member) -> Finding:
    """The member's kubeconfig is the releaser's own identity there."""
    where = f"in cluster {member.name}"
    try:
        async with await Api.connect(member.kubeconfig, None) as api:
            await api.request("GET", "/version", timeout=MEMBER_SECONDS)
            missing = [each for each in RIGHTS if not await installed.may(api, *each)]
    except (ApiError, InputError) as error:
        remedy = "Run `gpugate doctor` in that cluster, or in a webhook pod of this one."
        return skipped(f"did not check the right to evict {where}: {error}", remedy)
    if missing:
        problem = f"the releaser may not {_either(missing)} {where}, so borrowers there stay"
        return fail(problem, f"In that cluster, set {_GRANT}.")
    return ok(f"the releaser may evict {where}")


def _either(rights: list[Right]) -> str:
    return " or ".join(map(str, rights))
