"""Is every part installed, does it run, and does the API server reach it?"""

import re
from collections.abc import AsyncIterator

from certs.store import CONFIGURATIONS
from gpugate import installed
from gpugate.inspection.doctor.findings import Finding, Installation, Json, fail, ok, skipped, warn
from webhook.errors import InputError
from webhook.kube.api import ApiError
from webhook.policy.messages.wording import some
from webhook.policy.model import keys
from webhook.policy.model.caps import PRIORITIES

APPLY = "Apply the manifests again (kubectl apply -k manifests, or helm upgrade)."

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_POLICIES = {
    "gpugate-queues": "raise their own caps",
    "gpugate-gates": "lift their own gates",
    "gpugate-claims": "replace a resource claim after its check",
    "gpugate-namespaces": "keep their pods without GPUs from the webhook",
}
_PROBE = {
    "metadata": {"generateName": "gpugate-doctor-"},
    "spec": {
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "probe",
                "image": "none",
                "resources": {"limits": {keys.GPU: "1"}},
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                },
            }
        ],
    },
}


async def registration(installation: Installation) -> AsyncIterator[Finding]:
    faults = []
    for path in CONFIGURATIONS:
        if await installation.get(path) is None:
            name = path.removeprefix(f"{_ADMISSION}/")
            faults.append(fail(f"{name} does not exist, so pods go unchecked", APPLY))
    for name, abuse in _POLICIES.items():
        for plural in "validatingadmissionpolicies", "validatingadmissionpolicybindings":
            if await installation.get(f"{_ADMISSION}/{plural}/{name}") is None:
                problem = f"{plural}/{name} does not exist, so tenants can {abuse}"
                faults.append(fail(problem, APPLY))
    for finding in faults or [ok("both webhook configurations and the policies are in place")]:
        yield finding


async def replicas(installation: Installation) -> AsyncIterator[Finding]:
    namespace = installation.namespace
    service = f"/api/v1/namespaces/{namespace}/services/gpugate-webhook"
    found = await installation.workload("deployments", "gpugate-webhook")
    if found is None or await installation.get(service) is None:
        what = f"the {'Service' if found else 'Deployment'} {namespace}/gpugate-webhook"
        elsewhere = "If gpugate is in another namespace, give --gpugate-namespace."
        yield fail(f"{what} does not exist", f"{APPLY} {elsewhere}")
        return
    wanted, ready = found["spec"]["replicas"], found["status"].get("readyReplicas", 0)
    summary = f"{ready} of {wanted} webhook replicas are ready"
    look = f"See kubectl -n {namespace} describe deploy/gpugate-webhook, and its pods' logs."
    if not ready:
        yield fail(summary, look)
    elif ready < wanted:
        yield warn(summary, look)
    elif wanted == 1:
        yield warn("the webhook has one replica", "Run two: GPU pods are refused while none is up.")
    else:
        yield ok(summary)


async def reachable(installation: Installation) -> AsyncIterator[Finding]:
    """Create a pod in a dry run, which tests the Service, network, certificate and replica."""
    api = installation.api
    first = await installation.get(CONFIGURATIONS[0])
    if first is None:
        return
    namespace = "default" if api.namespace in _unwatched(first) else api.namespace
    untried = "did not try a GPU pod against the webhook"
    exempt = namespace in _unwatched(first)
    if exempt or not await installed.may(api, "create", "", "pods", namespace):
        remedy = "Use a context whose namespace is not exempt, with the right to create pods there."
        yield skipped(f"{untried}: a dry run in namespace {namespace} is not open to you", remedy)
        return
    try:
        path = f"/api/v1/namespaces/{namespace}/pods"
        await api.request("POST", path, params={"dryRun": "All"}, body=_PROBE, timeout=40)
    except ApiError as error:
        cause = str(error).partition(": ")[2]
        if re.search(r'failed calling webhook "[a-z.]*gpu-pods\.gpugate\.io"', cause):
            remedy = (
                "See the findings on certificates."
                if "x509" in cause
                else "See that a replica is ready, and that no firewall or NetworkPolicy keeps "
                "the API server from its port 8443."
            )
            yield fail(f"GPU pods are being refused: {cause}", remedy)
            return
        if 'gpugate.io" denied' not in cause:
            yield skipped(f"{untried}: {cause}", "Use a context with another namespace.")
            return
    yield ok("the API server reaches the webhook and trusts it (tried with a dry run)")


async def releaser(installation: Installation) -> AsyncIterator[Finding]:
    api, namespace = installation.api, installation.namespace
    if problem := await installed.lease_problem(api, namespace, installation.now):
        remedy = "Read the webhook's logs. In an emergency, `gpugate ungate` lifts the gates."
        yield fail(f"no replica lifts gates: {problem}", remedy)
    else:
        yield ok("a replica holds the releaser's Lease")


async def labeler(installation: Installation) -> AsyncIterator[Finding]:
    found = await installation.workload("daemonsets", "gpugate-labeler")
    if found is None:
        yield ok("gpugate's labeler is not installed; another source must label the nodes")
        return
    wanted, ready = found["status"]["desiredNumberScheduled"], found["status"]["numberReady"]
    summary = f"{ready} of {wanted} labelers are ready"
    look = f"Read the others' logs: kubectl -n {installation.namespace} get pods -o wide."
    yield ok(summary) if ready >= wanted else warn(summary, look)


async def configuration(installation: Installation) -> AsyncIterator[Finding]:
    name = f"the ConfigMap {installation.namespace}/{installed.CONFIG_MAP}"
    path = f"/api/v1/namespaces/{installation.namespace}/configmaps/{installed.CONFIG_MAP}"
    await installation.get(path)  # Raises on a 403, which installed_config would report as absent.
    try:
        config = await installed.installed_config(installation.api, installation.namespace)
    except InputError as error:
        remedy = "Correct it. Running replicas keep the last good one, and new ones cannot start."
        yield fail(str(error), remedy)
        return
    if config is None:
        yield fail(f"{name} does not exist", APPLY)
        return
    yield ok(f"{name} is valid")
    if config.enforcement == "warn":
        remedy = "Set enforcement: enforce once `gpugate check --existing` shows no surprise."
        yield warn("enforcement is warn, so no cap holds unless a namespace asks for it", remedy)
    first = await installation.get(CONFIGURATIONS[0])
    exempt = {*config.exempt_namespaces, installation.namespace}
    if first and (differing := _unwatched(first) ^ exempt):
        yield warn(
            f"exemptNamespaces and the webhooks' namespaceSelector differ on {some(differing)}",
            "Set config.exemptNamespaces in the chart's values, which writes both.",
        )
    if config.priority_classes:
        known = installation.view.state.cluster.priority_classes
        if missing := {f"gpugate-{each}" for each in PRIORITIES} - known.keys():
            yield fail(f"priorityClasses is on, but there is no {some(missing)}", APPLY)


def _unwatched(configuration: Json) -> set[str]:
    return {
        name
        for hook in configuration.get("webhooks", [])[:1]
        for rule in hook.get("namespaceSelector", {}).get("matchExpressions", [])
        if (rule["key"], rule["operator"]) == ("kubernetes.io/metadata.name", "NotIn")
        for name in rule["values"]
    }
