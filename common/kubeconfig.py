"""Credentials from kubeconfigs. The official client runs their plugins and auth-providers.

Its `load_kube_config` is not called. That writes private keys to temporary files, only logs a
credential plugin's failure, ignores impersonation, and lets the last file of a KUBECONFIG list
choose the context, where kubectl lets the first.

Importing `kubernetes` costs about 16 MiB, so it is imported only where it is needed.
"""

import base64
import os
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import yaml

from common import credentials
from common.credentials import Certificates, Credentials, explained


class _Entry:
    """A kubeconfig, or a cluster, user or context in it. Relative paths start from `folder`."""

    def __init__(self, fields: dict[str, Any], folder: Path) -> None:
        self.fields = {key: value for key, value in fields.items() if value not in (None, "")}
        self.folder = folder

    def get(self, key: str, kind: Any = str) -> Any:
        """A field of the given type, or that type's empty value."""
        try:
            return msgspec.convert(self.fields.get(key, kind()), kind)
        except msgspec.ValidationError as error:
            raise ValueError(f"not a kubeconfig: {key}: {error}") from None

    def pem(self, key: str) -> str:
        """A certificate or key, from the field `key`-data or from the file that `key` names."""
        data, file = self.get(f"{key}-data"), self.get(key)
        try:
            if file and not data:
                return Path(self.folder, file).read_text()
            return base64.b64decode(data).decode()
        except ValueError:
            raise ValueError(f"{key} is not PEM, or {key}-data is not PEM in base64") from None


def load(
    paths: Sequence[str], context: str | None, old: Credentials | None, *, refresh: bool = False
) -> Credentials:
    """Read everything afresh. This blocks for as long as a credential plugin runs.

    `refresh` renews an auth-provider's expired token. That can use up the refresh token, and we
    do not write the new one back, so a command that people run beside kubectl must not ask for it.
    """
    files = [_read(Path(os.path.expanduser(path))) for path in paths]
    with explained(os.pathsep.join(paths)):
        context = context or next(filter(None, (f.get("current-context") for f in files)), None)
        if context is None:
            raise ValueError("there is no current-context. Give --context NAME.")
        chosen = _find(files, "context", context)
        cluster = _find(files, "cluster", chosen.get("cluster"))
        user = _find(files, "user", name) if (name := chosen.get("user")) else _Entry({}, Path())
        server = _server(cluster)

        token = (refresh and _provider_token(user)) or _stored_token(user)
        renew_at = time.time() + credentials.REREAD_SECONDS
        certificate, key = user.pem("client-certificate"), user.pem("client-key")
        if user.get("exec", dict) and not token:
            status = _run_plugin(user, cluster)
            token = status.get("token") or ""
            certificate = status.get("clientCertificateData") or certificate
            key = status.get("clientKeyData") or key
            expiry = status.get("expirationTimestamp")
            renew_at = datetime.fromisoformat(expiry).timestamp() - 10 if expiry else float("inf")

        insecure = cluster.get("insecure-skip-tls-verify", bool)
        certificates = Certificates(
            cluster.pem("certificate-authority"), certificate, key, insecure
        )
        return Credentials(
            server=server,
            tls=credentials.tls_context(certificates, old),
            headers=_headers(token, user),
            certificates=certificates,
            renew_at=renew_at,
            namespace=chosen.get("namespace") or "default",
            context=context,
            server_name=cluster.get("tls-server-name") or None,
            proxy=cluster.get("proxy-url") or None,
            compress=not cluster.get("disable-compression", bool),
        )


def _read(path: Path) -> _Entry:
    with explained(path):
        try:
            # PyYAML refuses tabs, with which JSON may be indented. kubectl reads one document.
            documents = yaml.safe_load_all(path.read_bytes().replace(b"\t", b" "))
            found: object = next(filter(None, documents), {})
        except yaml.MarkedYAMLError as error:  # Its whole text quotes a line: maybe a token.
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            cause = ", ".join(filter(None, [error.context, error.problem]))
            raise ValueError(f"not valid YAML at line {line}: {cause}") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(f"not valid YAML: {str(error).splitlines()[0]}") from None
        if not isinstance(found, dict):
            raise ValueError("not a kubeconfig: it has no keys, such as clusters")
        return _Entry(found, path.absolute().parent)


def _find(files: list[_Entry], kind: str, name: str) -> _Entry:
    """The first cluster, user or context of that name."""
    entries = [_Entry(e, f.folder) for f in files for e in f.get(f"{kind}s", list[dict[str, Any]])]
    for entry in entries:
        if entry.get("name") == name:
            return _Entry(entry.get(kind, dict), entry.folder)
    known = ", ".join(sorted({repr(entry.get("name")) for entry in entries})) or "none"
    raise ValueError(f"there is no {kind} {name!r}; it has {known}")


def _server(cluster: _Entry) -> str:
    given: str = cluster.get("server")
    server = given if "://" in given else f"https://{given}"
    url = urlsplit(server)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError(f"the cluster has no usable server: {given!r}")
    return server.rstrip("/")


def _stored_token(user: _Entry) -> str:
    if file := user.get("tokenFile"):
        return Path(user.folder, file).read_text().strip()
    token: str = user.get("token")
    if not token and (fields := user.get("auth-provider", dict)):
        provider = _Entry(fields, user.folder)
        token = provider.get("config", dict[str, str]).get("id-token", "")
        if not token:
            raise ValueError(f"auth-provider {provider.get('name')!r} needs an exec plugin instead")
    return token.strip()


def _provider_token(user: _Entry) -> str:
    """The token of an `oidc` or `gcp` auth-provider, renewed by the official loader."""
    if not (provider := user.get("auth-provider", dict)):
        return ""
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    parts = {
        "context": {"cluster": "_", "user": "_"},
        "cluster": {},
        "user": {"auth-provider": provider},
    }
    config = {f"{kind}s": [{"name": "_", kind: fields}] for kind, fields in parts.items()}
    try:
        loader = KubeConfigLoader(config, active_context="_")
        loader.load_and_set(Configuration())
    except Exception as error:
        raise ValueError(f"auth-provider {provider.get('name')!r} failed: {error}") from None
    return str(getattr(loader, "token", "")).removeprefix("Bearer ")


def _run_plugin(user: _Entry, cluster: _Entry) -> dict[str, str | None]:
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    plugin = user.get("exec", dict)
    try:
        about = ConfigNode("cluster", cluster.fields)
        status = ExecProvider(ConfigNode("exec", plugin), user.folder, about).run()
        return msgspec.convert(status, dict[str, str | None])
    except Exception as error:
        hint = plugin.get("installHint", "") if isinstance(error, FileNotFoundError) else ""
        message = f"credential plugin {plugin.get('command')!r} failed: {error} {hint}"
        raise ValueError(" ".join(message.split())) from None


def _headers(token: str, user: _Entry) -> tuple[tuple[str, str], ...]:
    name = user.get("username")
    basic = base64.b64encode(f"{name}:{user.get('password')}".encode()).decode()
    return credentials.checked_headers(
        ("Authorization", f"Bearer {token}" if token else name and f"Basic {basic}"),
        ("Impersonate-User", user.get("as")),
        ("Impersonate-Uid", user.get("as-uid")),
        *(("Impersonate-Group", group) for group in user.get("as-groups", list[str])),
    )
