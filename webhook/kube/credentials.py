"""Chooses the credentials, and the proxy to go through, as kubectl does."""

import ipaddress
import os
import urllib.request
from dataclasses import replace
from urllib.parse import urlsplit

from common.credentials import SERVICE_ACCOUNT, CredentialsError, in_cluster
from common.credentials import Credentials as Credentials
from common.kubeconfig import load as load_kubeconfig
from webhook.errors import InputError


def load(kubeconfig: str | None, context: str | None, old: Credentials | None) -> Credentials:
    """Read everything afresh. This blocks for as long as a credential plugin runs."""
    try:
        found = _choose(kubeconfig, context, old)
    except CredentialsError as error:
        raise InputError(str(error)) from None
    url = urlsplit(found.server)
    host = url.hostname or ""
    encoding = "gzip" if found.compress and not _is_local(host) else "identity"
    headers = (("Accept-Encoding", encoding), *found.headers)
    return replace(found, headers=headers, proxy=found.proxy or _proxy(url.scheme, host))


def _choose(flag: str | None, context: str | None, old: Credentials | None) -> Credentials:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    existing = [p for p in listed.split(os.pathsep) if os.path.exists(os.path.expanduser(p))]
    if paths := [flag] if flag else existing:
        return load_kubeconfig(paths, context, old)
    if context is None and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return in_cluster(SERVICE_ACCOUNT, old)
    raise InputError(f"no cluster to talk to: {listed} does not exist. Give --kubeconfig FILE.")


def _is_local(host: str) -> bool:
    return host == "localhost" or _within(host, "127.0.0.0/8") or _within(host, "::1")


def _within(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False)
    except ValueError:
        return False


def _proxy(scheme: str, host: str) -> str | None:
    """HTTPS_PROXY and NO_PROXY as Go reads them: with networks, and never for this machine."""
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(scheme)
    if not proxy or _is_local(host) or urllib.request.proxy_bypass(host):
        return None
    if any(_within(host, network) for network in proxies.get("no", "").split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
