"""Runs every check. One that cannot read what it needs is reported as skipped."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable

from gpugate import installed
from gpugate.inspection import reading, screen
from gpugate.inspection.doctor import (
    certificates,
    dra,
    eviction,
    hardware,
    installation,
    tenants,
    unbound,
    volcano,
)
from gpugate.inspection.doctor.findings import Finding, Installation, skipped
from gpugate.inspection.reading import View
from gpugate.inspection.screen import Line, line
from gpugate.options import Origin
from webhook.errors import InputError
from webhook.kube.api import Api, ApiError
from webhook.policy.messages.wording import plural
from webhook.policy.query import Report

Check = Callable[[Installation], AsyncIterator[Finding]]

CHECKS: dict[str, Check] = {
    "admission": installation.registration,
    "webhook": installation.replicas,
    "connection": installation.reachable,
    "releaser": installation.releaser,
    "labeler": installation.labeler,
    "configuration": installation.configuration,
    "certificates": certificates.check,
    "labels": hardware.labels,
    "mode": hardware.mode,
    "dra": dra.check,
    "volcano": volcano.check,
    "runtime": hardware.runtime,
    "queues": tenants.queues,
    "reclaim": eviction.check,
    "unbound": unbound.check,
    "gangs": unbound.gangs,
    "quotas": tenants.quotas,
    "replicas": tenants.failed_pods,
}
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "bold red", "skipped": "cyan"}


class DoctorReport(Report):
    healthy: bool
    findings: list[Finding]
    notes: list[str]


async def examine(origin: Origin, api: Api) -> DoctorReport:
    notes = []
    view: View | ApiError
    try:
        view = await reading.read_live(origin, api, members=False)
        notes += view.gaps
    except ApiError as error:
        if error.status != 403:
            raise
        view = error
    namespace = installed.checked_name("namespace", origin.own_namespace)
    subject = Installation(api, namespace, time.time(), view)
    results = await asyncio.gather(*(_run(name, each, subject) for name, each in CHECKS.items()))
    findings = [finding for result in results for finding in result]
    if all(finding.status == "skipped" for finding in findings):
        raise InputError("you may read nothing that is checked; ask for ClusterRole gpugate-view")
    healthy = all(finding.status != "fail" for finding in findings)
    return DoctorReport(healthy=healthy, findings=findings, notes=notes)


async def _run(name: str, check: Check, subject: Installation) -> list[Finding]:
    found = []
    try:
        async for finding in check(subject):
            found.append(finding)
    except ApiError as error:
        remedy = "Ask for the ClusterRole gpugate-view." if error.status == 403 else "Try again."
        found.append(skipped(str(error), remedy))
    for finding in found:
        finding.check = name
    return found


def render(found: DoctorReport) -> list[Line]:
    rows: list[list[str | Line]] = []
    for each in found.findings:
        rows.append([line((each.status, _COLOURS[each.status])), each.check, each.message])
        if each.remedy:
            rows.append(["", "", line(("-> ", "dim"), each.remedy)])
    counts = Counter(finding.status for finding in found.findings)
    summary = f"{plural(counts['fail'], 'failure')}, {plural(counts['warn'], 'warning')}"
    summary += f", {counts['skipped']} skipped" if counts["skipped"] else ""
    return [*screen.table(rows, wrap=True), line(), *screen.notes(found.notes), line(summary)]
