"""The PodDisruptionBudgets of the namespaces that victims are in, read as they are needed.

The API server enforces a budget one eviction at a time. But a claimant needs all of its victims or
none, so the plan must know beforehand how many each budget allows.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from webhook.cache.sources import Bare
from webhook.kube.api import Api
from webhook.kube.listing import list_objects
from webhook.policy.model.objects import ApiObject, Metadata, Requirement


class Selector(ApiObject, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def __str__(self) -> str:
        return ",".join(self._parts())

    def _parts(self) -> Iterator[str]:
        yield from (f"{key}={value}" for key, value in self.match_labels.items())
        for each in self.match_expressions:
            values = f"{each.key} {each.operator.lower()} ({','.join(each.values)})"
            yield {"Exists": each.key, "DoesNotExist": f"!{each.key}"}.get(each.operator, values)


class BudgetSpec(ApiObject, frozen=True):
    # None selects no pod, and an empty one all.
    selector: Selector | None = None


class BudgetStatus(ApiObject, frozen=True):
    disruptions_allowed: int = 0


class Budget(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class Budgets(NamedTuple):
    """Of one namespace: the budget of each pod by uid, and the evictions that each allows."""

    of_pod: dict[str, Hashable]
    allowed: dict[Hashable, int]


# The API server evicts no pod that has more than one budget.
_SEVERAL = "several"


async def read(api: Api, namespace: str) -> Budgets:
    found = Budgets({}, {_SEVERAL: 0})
    path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
    for budget in [each async for each in list_objects(api, path, Budget)]:
        if budget.spec.selector is None:
            continue
        found.allowed[budget.metadata.uid] = budget.status.disruptions_allowed
        selected = {"labelSelector": str(budget.spec.selector)}
        async for pod in list_objects(api, f"/api/v1/namespaces/{namespace}/pods", Bare, selected):
            uid = pod.metadata.uid
            found.of_pod[uid] = _SEVERAL if uid in found.of_pod else budget.metadata.uid
    return found
