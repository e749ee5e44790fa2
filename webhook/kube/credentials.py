"""Where the API server is and who we are to it, found as kubectl finds them.

Importing `kubernetes` loads its whole client, so it is used only to run an exec plugin.
"""

import base64
import ipaddress
import os
import ssl
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from webhook.errors import InputError
from webhook.files import scalars, syntax

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REREAD_SECONDS = 60.0


@dataclass(frozen=True)
class Credentials:
    server: str
    namespace: str
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    # What `tls` was built from: while that stays the same, open connections can be kept.
    tls_source: object = field(repr=False)
    renew_at: float
    context: str | None


class _Entry(Struct, frozen=True, rename="kebab"):
    pass


class _Cluster(_Entry, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False


class _Provider(_Entry, frozen=True):
    name: str = ""
    config: dict[str, str] = {}


class _User(_Entry, frozen=True):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: dict[str, Any] | None = None
    auth_provider: _Provider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()


class _Context(_Entry, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(_Entry, frozen=True):
    name: str = ""
    cluster: dict[str, Any] = {}
    user: _User = _User()
    context: _Context = _Context()


class _Kubeconfig(_Entry, frozen=True):
    current_context: str = ""
    clusters: tuple[_Named, ...] = ()
    users: tuple[_Named, ...] = ()
    contexts: tuple[_Named, ...] = ()


def load(kubeconfig: str | None, context: str | None, old: Credentials | None) -> Credentials:
    """Read everything afresh. This blocks, for as long as an exec plugin runs."""
    wanted = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [os.path.expanduser(p) for p in ([wanted] if kubeconfig else wanted.split(os.pathsep))]
    files = [(Path(p), _read(p)) for p in paths if kubeconfig or os.path.exists(p)]
    try:
        if files:
            return _from_files(files, context, old)
        if context is None and os.environ.get("KUBERNETES_SERVICE_HOST"):
            wanted = "in-cluster credentials"
            return _in_cluster(old)
    except ssl.SSLError as error:
        raise InputError(f"{wanted}: a certificate or key cannot be used: {error}") from None
    except OSError as error:
        raise InputError(f"{wanted}: cannot read {error.filename}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{wanted}: {error}") from None
    raise InputError(f"no cluster to talk to: {wanted} does not exist. Give --kubeconfig FILE.")


def _read(path: str) -> _Kubeconfig:
    found = syntax.parse(syntax.read_text(path), path)
    try:
        return msgspec.convert(scalars.plain(found[0].value) if found else {}, _Kubeconfig)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not a kubeconfig: {syntax.mismatch(error)}") from None


def _from_files(
    files: list[tuple[Path, _Kubeconfig]], context: str | None, old: Credentials | None
) -> Credentials:
    def find(kind: str, name: str) -> tuple[_Named, Path]:
        entries = [(e, path) for path, config in files for e in getattr(config, f"{kind}s")]
        for entry, path in entries:
            if entry.name == name:
                return entry, path.absolute().parent
        known = ", ".join(sorted({repr(entry.name) for entry, _ in entries})) or "none"
        raise ValueError(f"there is no {kind} {name!r}; it has {known}")

    context = context or next((c.current_context for _, c in files if c.current_context), None)
    if context is None:
        raise ValueError("there is no current-context. Give --context NAME.")
    chosen = find("context", context)[0].context
    place, folder = find("cluster", chosen.cluster)
    person, user_folder = find("user", chosen.user) if chosen.user else (_Named(), folder)
    cluster, user = msgspec.convert(place.cluster, _Cluster), person.user
    server = cluster.server if "://" in cluster.server else f"https://{cluster.server}"
    url = urlsplit(server)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError(f"cluster {chosen.cluster!r} has no usable server: {cluster.server!r}")

    certificate = _pem(user.client_certificate_data, user.client_certificate, user_folder)
    key = _pem(user.client_key_data, user.client_key, user_folder)
    token, renew_at = _stored_token(user, user_folder), time.time() + REREAD_SECONDS
    if user.exec and not token:
        status = _run_plugin(user.exec, user_folder, place.cluster)
        token = status.get("token") or ""
        certificate = status.get("clientCertificateData") or certificate
        key = status.get("clientKeyData") or key
        expiry = status.get("expirationTimestamp")
        renew_at = datetime.fromisoformat(expiry).timestamp() - 10 if expiry else float("inf")

    authority = _pem(cluster.certificate_authority_data, cluster.certificate_authority, folder)
    source = (authority, certificate, key, cluster.insecure_skip_tls_verify)
    near = cluster.disable_compression or _is_local(url.hostname)
    return Credentials(
        server=server.rstrip("/"),
        namespace=chosen.namespace or "default",
        tls=old.tls if old and old.tls_source == source else _tls(*source),
        server_name=cluster.tls_server_name or None,
        proxy=cluster.proxy_url or _proxy(url.scheme, url.hostname),
        headers=_headers(token, user, compress=not near),
        tls_source=source,
        renew_at=renew_at,
        context=context,
    )


def _in_cluster(old: Credentials | None) -> Credentials:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    token = (SERVICE_ACCOUNT / "token").read_text().strip()
    source = ((SERVICE_ACCOUNT / "ca.crt").read_text(), "", "", False)
    namespace = SERVICE_ACCOUNT / "namespace"
    return Credentials(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
        tls=old.tls if old and old.tls_source == source else _tls(*source),
        server_name=None,
        proxy=_proxy("https", host),
        headers=_headers(token, _User(), compress=False),
        tls_source=source,
        renew_at=time.time() + REREAD_SECONDS,
        context=None,
    )


def _stored_token(user: _User, folder: Path) -> str:
    if user.token_file:
        return (folder / user.token_file).read_text().strip()
    if user.auth_provider and not user.token:
        if token := user.auth_provider.config.get("id-token"):
            return token
        raise ValueError(f"auth-provider {user.auth_provider.name!r} needs an exec plugin instead")
    return user.token.strip()


def _run_plugin(plugin: dict[str, Any], folder: Path, cluster: dict[str, Any]) -> dict[str, str]:
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    try:
        provider = ExecProvider(ConfigNode("exec", plugin), folder, ConfigNode("cluster", cluster))
        return msgspec.convert(scalars.plain(provider.run()), dict[str, str])
    except Exception as error:
        hint = plugin.get("installHint", "") if isinstance(error, FileNotFoundError) else ""
        message = f"credential plugin {plugin.get('command')!r} failed: {error} {hint}"
        raise ValueError(message.strip()) from None


def _headers(token: str, user: _User, *, compress: bool) -> tuple[tuple[str, str], ...]:
    basic = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    headers = [
        ("Accept-Encoding", "gzip" if compress else "identity"),
        ("Authorization", f"Bearer {token}" if token else user.username and f"Basic {basic}"),
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
    ]
    if not all(value.isprintable() for _, value in headers):
        raise ValueError("the token or user name has a line break or control character in it")
    return tuple((name, value) for name, value in headers if value)


def _pem(data: str, file: str, folder: Path) -> str:
    if not data:
        return (folder / file).read_text() if file else ""
    try:
        return base64.b64decode(data).decode()
    except ValueError:
        raise ValueError("a certificate's or key's -data field is not PEM in base64") from None


def _tls(authority: str, certificate: str, key: str, insecure: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        context.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
    else:
        context.load_default_certs()
    if certificate:
        with _as_file(f"{certificate}\n{key}") as path:
            context.load_cert_chain(path, password="")
    return context


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """`ssl` reads keys only from files, and a container may have nowhere to write."""
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("key"), "w") as file:
            print(text, file=file, flush=True)
            yield f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "key").write_text(text)
            yield str(Path(folder, "key"))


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
