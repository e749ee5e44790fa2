"""Where an API server is and who we are to it, and how a pod finds that out."""

import os
import ssl
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REREAD_SECONDS = 60.0


class CredentialsError(Exception):
    """The message is one line, which names the file and the cause."""


class Certificates(NamedTuple):
    """What a TLS context is built from, as PEM."""

    authority: str
    certificate: str = ""
    key: str = ""
    insecure: bool = False


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    certificates: Certificates | None = field(default=None, repr=False)
    renew_at: float = float("inf")  # when to read them again, because tokens rotate
    namespace: str = "default"
    context: str | None = None
    server_name: str | None = None
    proxy: str | None = None
    compress: bool = False


def in_cluster(account: Path, old: Credentials | None) -> Credentials:
    """The pod's service account, which is mounted at `account`."""
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    with explained("in-cluster credentials"):
        token = (account / "token").read_text().strip()
        certificates = Certificates((account / "ca.crt").read_text())
        namespace = account / "namespace"
        return Credentials(
            server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            tls=tls_context(certificates, old),
            headers=checked_headers(("Authorization", token and f"Bearer {token}")),
            certificates=certificates,
            renew_at=time.time() + REREAD_SECONDS,
            namespace=namespace.read_text().strip() if namespace.exists() else "default",
        )


@contextmanager
def explained(source: object) -> Iterator[None]:
    """Turn a failure to read credentials into a `CredentialsError` that names their source."""
    try:
        yield
    except ssl.SSLError as error:
        raise CredentialsError(f"{source}: a certificate or key cannot be used: {error}") from None
    except OSError as error:
        what = "it" if error.filename == str(source) else error.filename
        raise CredentialsError(f"{source}: cannot read {what}: {error.strerror}") from None
    except ValueError as error:
        raise CredentialsError(f"{source}: {error}") from None


def checked_headers(*headers: tuple[str, str]) -> tuple[tuple[str, str], ...]:
    """The headers that have a value."""
    if not all(value.isprintable() for _, value in headers):
        raise ValueError("the token or user name has a line break or control character in it")
    return tuple((name, value) for name, value in headers if value)


def tls_context(wanted: Certificates, old: Credentials | None) -> ssl.SSLContext:
    """The old context while its certificates are the same, so that its connections are kept."""
    if old and old.certificates == wanted:
        return old.tls
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if wanted.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif wanted.authority:
        context.load_verify_locations(cadata=wanted.authority.encode("ascii", "ignore").decode())
    else:
        context.load_default_certs()
    if wanted.certificate:
        with _as_file(f"{wanted.certificate}\n{wanted.key}") as path:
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
