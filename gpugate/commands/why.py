"""`gpugate why`: what keeps a pod, or a workload's pods, from running."""

import asyncio
import time

import click

from gpugate import options
from gpugate.inspection import gather, screen, why, why_workload
from gpugate.inspection.scores import node_scores
from gpugate.inspection.why import Facts, WhyReport
from gpugate.inspection.why_workload import WorkloadReport
from gpugate.inspection.workloads import KINDS, POD, Target, kind_named
from gpugate.options import Origin
from webhook.errors import InputError
from webhook.kube.api import Api


@click.command("why")
@click.argument("pod", metavar="POD|KIND/NAME")
@click.option("-n", "--namespace", help="Default: the context's.")
@click.option("--scores", is_flag=True, help="Add each node's placement score, term by term.")
@options.live_or_snapshot
def command(pod: str, namespace: str | None, scores: bool, output: str, origin: Origin) -> None:
    """Explain why POD waits or is pending, its place in line, and who holds the cap.

    POD is a name, pod/NAME, or NAMESPACE/NAME as `gpugate queues` prints it. A workload, such as
    job/NAME or deploy/NAME, has its pods explained, and those that its controller cannot create.
    """

    async def answer(api: Api | None) -> WhyReport | WorkloadReport:
        target = await _target(origin, api, pod, namespace)
        found: WhyReport | WorkloadReport
        if target.kind is POD:
            facts = await gather.of_pod(origin, api, target.namespace, target.name)
            found = why.report(facts)
            explained = [(facts, found)]
        else:
            workload = await gather.of_workload(origin, api, target)
            found = why_workload.report(workload)
            pairs = zip(workload.groups, found.groups, strict=True)
            explained = [(pods[0], group.oldest) for pods, group in pairs]
        for each in explained if scores else ():
            await _add_scores(api, *each)
        return found

    found = origin.with_api(answer) if origin.live else asyncio.run(answer(None))
    if isinstance(found, WhyReport):
        screen.show(output, found, why.render(found, time.time()))
    else:
        screen.show(output, found, why_workload.render(found, time.time()))


async def _target(origin: Origin, api: Api | None, typed: str, namespace: str | None) -> Target:
    prefix, _, name = typed.rpartition("/")
    default = namespace or (api.namespace if api else "default")
    if prefix in ("", "pod", "pods"):
        return Target(POD, default, name)
    kind, may_be_namespace = kind_named(prefix), namespace in (None, prefix)
    if kind is None and not may_be_namespace:
        kinds = ", ".join(each.name.lower() for each in KINDS)
        raise click.UsageError(
            f"POD names one namespace and -n another. If {prefix!r} is a kind, name one of its "
            f"pods instead; the known kinds are {kinds}."
        )
    if kind is None:
        return Target(POD, prefix, name)
    # A namespace can be called `jobs` or `ds`, and `gpugate queues` prints its pods in this form.
    legal = prefix.islower() and "." not in prefix
    if may_be_namespace and legal and await gather.has_pod(origin, api, prefix, name):
        return Target(POD, prefix, name)
    return Target(kind, default, name)


async def _add_scores(api: Api | None, facts: Facts, found: WhyReport) -> None:
    if facts.view is None:
        raise InputError("--scores needs to list nodes and pods (ClusterRole gpugate-view)")
    found.scores = await node_scores(api, facts.view.store, facts.pod)
