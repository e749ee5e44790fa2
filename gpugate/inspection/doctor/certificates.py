"""Does the API server trust the webhook's certificate, and for how long yet?"""

import base64
from collections.abc import AsyncIterator

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from certs import CertError, pem
from certs.store import CONFIGURATIONS, SECRET
from gpugate.inspection.doctor.findings import Finding, Installation, fail, ok, warn
from gpugate.terminal import duration
from webhook.kube.api import ApiError
from webhook.policy.messages.wording import some

_REMEDY = (
    "A running webhook puts its own certificates right within a minute, so read its log. "
    "With cert-manager, look at the Certificate; with your own Secret, at tls.caBundle."
)


async def check(installation: Installation) -> AsyncIterator[Finding]:
    bundles: dict[str, list[str]] = {}
    for path in CONFIGURATIONS:
        for hook in (await installation.get(path) or {}).get("webhooks", []):
            bundles.setdefault(hook["clientConfig"].get("caBundle", ""), []).append(hook["name"])
    chain = await _serving_chain(installation) if bundles else []
    for bundle, hooks in bundles.items():
        name = "caBundle" + (f" of {some(set(hooks), 2)}" if len(bundles) > 1 else "")
        yield bundle_finding(name, base64.b64decode(bundle), chain, installation.now)


def bundle_finding(name: str, bundle: bytes, chain: list[x509.Certificate], now: float) -> Finding:
    """Check a caBundle against `chain`, which the webhook serves; it is empty if unknown."""
    try:
        authorities = pem.certificates(bundle, name)
    except CertError as error:
        return fail(str(error) if bundle else f"{name} is empty", _REMEDY)
    if chain:
        authorities = [ca for ca in authorities if any(_signed(ca, each) for each in chain)]
        if not authorities:
            return fail(f"{name} holds no CA that signed the serving certificate", _REMEDY)
    authority = max(authorities, key=lambda ca: ca.not_valid_after_utc)
    first = min([*chain[:1], authority], key=lambda each: each.not_valid_after_utc)
    what = f"the CA in {name}" if first is authority else "the serving certificate"
    left = first.not_valid_after_utc.timestamp() - now
    life = (first.not_valid_after_utc - first.not_valid_before_utc).total_seconds()
    if left <= 0:
        return fail(f"{what} expired {duration(-left)} ago", _REMEDY)
    # gpugate and cert-manager both renew with a third of the life left.
    if left < min(life / 4, 30 * 86400):
        return warn(f"{what} expires in {duration(left)}, and is not renewed yet", _REMEDY)
    unread = "" if chain else "; the serving certificate's Secret was not read"
    return ok(f"{what} is valid for {duration(left)}{unread}")


def _signed(authority: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return authority == certificate
    return True


async def _serving_chain(installation: Installation) -> list[x509.Certificate]:
    """Read from the Secret that the Deployment mounts for TLS, or else the webhook's own."""
    try:
        found = await installation.workload("deployments", "gpugate-webhook")
        volumes = found["spec"]["template"]["spec"].get("volumes", []) if found else []
        mounted = (
            v["secret"]["secretName"] for v in volumes if v["name"] == "tls" and "secret" in v
        )
        path = f"/api/v1/namespaces/{installation.namespace}/secrets/{next(mounted, SECRET)}"
        secret = await installation.get(path) or {}
        return pem.certificates(base64.b64decode(secret.get("data", {}).get("tls.crt", "")), path)
    except (ApiError, CertError):
        return []
