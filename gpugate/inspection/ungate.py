"""Lifting our gates by hand. It needs the API server alone, so it works with the webhook down."""

import asyncio
import time

from certs.store import CONFIGURATIONS
from gpugate import installed
from gpugate.inspection.screen import Line, line
from webhook.errors import InputError
from webhook.kube.api import Api, ApiError, tolerating
from webhook.policy.dra import entries
from webhook.policy.messages.wording import plural
from webhook.policy.model.objects import Metadata, Pod
from webhook.policy.query import Report
from webhook.policy.request import podfacts
from webhook.release import claim_writes, lifts, parallel

# API servers go on calling a deleted webhook for a moment, and a create can be under way.
QUIET_SECONDS = 2.0
NEEDS_LIFT = (
    "lifting a gate needs the verb lift on gates.gpugate.io, granted for the whole cluster. "
    "Ask an administrator for a ClusterRoleBinding to gpugate-ungate."
)
_WORDS = {
    "lifted": ("lifted", "green"),
    "would_lift": ("would lift", "yellow"),
    "freed": ("freed", "green"),
    "would_free": ("would free", "yellow"),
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
    # The resource claims that had our finalizer.
    claims: list[Outcome] = []

    @property
    def failed(self) -> bool:
        return any(each.outcome == "failed" for each in (*self.pods, *self.claims))


async def lift(api: Api, namespace: str | None, names: list[str], *, dry_run: bool) -> UngateReport:
    """Lift the named pods' gates, or else all. Names are looked up first, so a typo lifts none."""
    pods = [await installed.pod(api, namespace or api.namespace, name) for name in names]
    outcomes = await _lift_all(api, pods or await _gated(api, namespace), dry_run=dry_run)
    scope = (namespace or api.namespace) if names else namespace
    return UngateReport(
        dry_run, [], outcomes, await _free_claims(api, scope, pods, dry_run=dry_run)
    )


async def uninstall(api: Api, *, dry_run: bool) -> UngateReport:
    """Stop new pods from being gated, then lift gates until a list shows no untried pod."""
    if not await installed.may(api, "lift", "gpugate.io", "gates"):
        raise InputError(f"nothing was changed: {NEEDS_LIFT}")
    if not await installed.may(api, "patch", "", "pods"):
        raise InputError("nothing was changed: you may not patch pods in every namespace")
    pods = await _gated(api, None)
    present = await _delete_configurations(api, dry_run=True)
    if dry_run:
        claims = await _free_claims(api, None, [], dry_run=True)
        return UngateReport(dry_run, present, await _lift_all(api, pods, dry_run=True), claims)
    await _delete_configurations(api, dry_run=False)
    outcomes: dict[str, Outcome] = {}
    quiet_at = time.monotonic() + (QUIET_SECONDS if present else 0)
    while pods or time.monotonic() < quiet_at:
        lifted = await _lift_all(api, pods, dry_run=False)
        outcomes |= zip((pod.metadata.uid for pod in pods), lifted, strict=True)
        await asyncio.sleep(0 if pods else max(0, quiet_at - time.monotonic()))
        pods = [pod for pod in await _gated(api, None) if pod.metadata.uid not in outcomes]
    claims = await _free_claims(api, None, [], dry_run=False)
    return UngateReport(dry_run, present, list(outcomes.values()), claims)


async def _free_claims(
    api: Api, namespace: str | None, pods: list[Pod], *, dry_run: bool
) -> list[Outcome]:
    """Take our finalizer off the claims of these pods, or else off all, so they can be deleted."""
    names = {entry.claim for pod in pods for entry in entries.of_claims(pod)}
    outcomes = []

    async def free(claim: Metadata) -> None:
        outcome = Outcome(claim.namespace, claim.name, "would_free" if dry_run else "freed")
        try:
            if not dry_run:
                await claim_writes.unguard(api, claim.namespace, claim.name, None)
        except ApiError as error:
            outcome.outcome, outcome.error = "failed", str(error)
        outcomes.append(outcome)

    # A role of release 0.1 may not read claims. Nor could that release put a finalizer on one.
    with tolerating(403):
        guarded = [each async for each in claim_writes.guarded(api, namespace)]
        wanted = (each for each in guarded if each.name in names or not pods)
        await parallel.for_each(wanted, free, at_once=lifts.PARALLEL)
    return sorted(outcomes, key=lambda each: (each.namespace, each.name))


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
    for claim in found.claims:
        cause = f": {claim.error}" if claim.error else ""
        lines.append(line(_WORDS[claim.outcome], f" claim {claim.namespace}/{claim.name}{cause}"))
    if any(pod.error == NEEDS_LIFT for pod in found.pods):
        lines.append(line(NEEDS_LIFT))
    if not found.pods:
        lines.append(line("no pod has gpugate's gate"))
    elif lifted := sum(pod.outcome == "lifted" for pod in found.pods):
        lines.append(line(f"{plural(lifted, 'gate')} lifted, whatever the caps say"))
    return lines
