"""Lifting our gates by hand. It needs the API server alone, so it works with the webhook down."""

import asyncio
import time

from certs.store import CONFIGURATIONS
from gpugate import installed
from gpugate.inspection.screen import Line, line
from webhook.errors import InputError
from webhook.kube.api import Api, ApiError
from webhook.policy.messages.wording import plural
from webhook.policy.model.objects import Pod
from webhook.policy.query import Report
from webhook.policy.request import podfacts
from webhook.release import lifts

# API servers go on calling a deleted webhook for a moment, and a create can be under way.
QUIET_SECONDS = 2.0
NEEDS_LIFT = (
    "lifting a gate needs the verb lift on gates.gpugate.io, granted for the whole cluster. "
    "Ask an administrator for a ClusterRoleBinding to gpugate-ungate."
)
_WORDS = {
    "lifted": ("lifted", "green"),
    "would_lift": ("would lift", "yellow"),
    "not_gated": ("not gated", "dim"),
    "gone": ("gone", "dim"),
    "failed": ("failed", "red"),
}


class Outcome(Report):
    namespace: str
    name: str
    outcome: str
    error: str | None = None


class UngateReport(Report):
    dry_run: bool
    configurations: list[str]
    pods: list[Outcome]

    @property
    def failed(self) -> bool:
        return any(pod.outcome == "failed" for pod in self.pods)


async def lift(api: Api, namespace: str | None, names: list[str], *, dry_run: bool) -> UngateReport:
    """Lift the named pods' gates, or else all. Names are looked up first, so a typo lifts none."""
    pods = [await installed.pod(api, namespace or api.namespace, name) for name in names]
    outcomes = await _lift_all(api, pods or await _gated(api, namespace), dry_run=dry_run)
    return UngateReport(dry_run, [], outcomes)


async def uninstall(api: Api, *, dry_run: bool) -> UngateReport:
    """Stop new pods from being gated, then lift gates until a list shows no untried pod."""
    if not await installed.may(api, "lift", "gpugate.io", "gates"):
        raise InputError(f"nothing was changed: {NEEDS_LIFT}")
    if not await installed.may(api, "patch", "", "pods"):
        raise InputError("nothing was changed: you may not patch pods in every namespace")
    pods = await _gated(api, None)
    present = await _delete_configurations(api, dry_run=True)
    if dry_run:
        return UngateReport(dry_run, present, await _lift_all(api, pods, dry_run=True))
    await _delete_configurations(api, dry_run=False)
    outcomes: dict[str, Outcome] = {}
    quiet_at = time.monotonic() + (QUIET_SECONDS if present else 0)
    while pods or time.monotonic() < quiet_at:
        lifted = await _lift_all(api, pods, dry_run=False)
        outcomes |= zip((pod.metadata.uid for pod in pods), lifted, strict=True)
        await asyncio.sleep(0 if pods else max(0, quiet_at - time.monotonic()))
        pods = [pod for pod in await _gated(api, None) if pod.metadata.uid not in outcomes]
    return UngateReport(dry_run, present, list(outcomes.values()))


async def _delete_configurations(api: Api, *, dry_run: bool) -> list[str]:
    """Delete the validating one first: alone, it would refuse capped pods for lacking a gate."""
    deleted = []
    for path in reversed(CONFIGURATIONS):
        try:
            await api.request("DELETE", path, params={"dryRun": "All"} if dry_run else None)
            deleted.append(path.split("/v1/")[1])
        except ApiError as error:
            if error.status != 404:
                raise InputError(f"cannot delete a webhook configuration: {error}") from None
    return deleted


async def _gated(api: Api, namespace: str | None) -> list[Pod]:
    pods = await lifts.gated_pods(api, namespace)
    return sorted(pods, key=lambda pod: pod.metadata.creation_timestamp or "")


async def _lift_all(api: Api, pods: list[Pod], *, dry_run: bool) -> list[Outcome]:
    slots = asyncio.Semaphore(lifts.PARALLEL)

    async def attempt(pod: Pod) -> tuple[str, str | None]:
        if not podfacts.gated(pod):
            return "not_gated", None
        if dry_run:
            return "would_lift", None
        try:
            async with slots:
                await lifts.lift(api, pod.metadata.namespace, pod.metadata.name, None)
        except ApiError as error:
            if error.status == 404:
                return "gone", None
            return "failed", NEEDS_LIFT if "gates.gpugate.io" in str(error) else str(error)
        return "lifted", None

    results = zip(pods, await asyncio.gather(*map(attempt, pods)), strict=True)
    return [Outcome(pod.metadata.namespace, pod.metadata.name, *result) for pod, result in results]


def render(found: UngateReport) -> list[Line]:
    verb = "would delete" if found.dry_run else "deleted"
    lines = [line(f"{verb} {name}") for name in found.configurations]
    for pod in found.pods:
        cause = f": {pod.error}" if pod.error not in (None, NEEDS_LIFT) else ""
        lines.append(line(_WORDS[pod.outcome], f" {pod.namespace}/{pod.name}{cause}"))
    if any(pod.error == NEEDS_LIFT for pod in found.pods):
        lines.append(line(NEEDS_LIFT))
    if not found.pods:
        lines.append(line("no pod has gpugate's gate"))
    elif lifted := sum(pod.outcome == "lifted" for pod in found.pods):
        lines.append(line(f"{plural(lifted, 'gate')} lifted, whatever the caps say"))
    return lines
