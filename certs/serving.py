"""A TLS context whose certificate and client CA can be replaced under a running server."""

import asyncio
import logging
import ssl
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from certs import CertError, pem
from common.logs import LogOnce

log = logging.getLogger(__name__)


class Serving:
    """What both sources share.

    A loaded context cannot forget a CA, or a key of another type, and a failed load spoils it.
    So each change builds a new one, and `context` hands every handshake over to the latest.
    """

    def __init__(self, client_ca: Path | None) -> None:
        self.ready = asyncio.Event()
        self.expires_at: float | None = None
        self._client_ca_file = client_ca
        self._client_ca = self._read_client_ca()
        self._chain_and_key = b""
        self._problems = defaultdict[str, LogOnce](lambda: LogOnce(log.warning))
        self._latest = self._new_context(self._chain_and_key, self._client_ca)
        self.context = self._new_context(self._chain_and_key, self._client_ca)
        self.context.sni_callback = self._hand_over

    def _hand_over(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._latest

    def _serve(self, leaf: x509.Certificate, cert: bytes, key: bytes) -> None:
        chain_and_key = cert + b"\n" + key
        self._latest = self._new_context(chain_and_key, self._client_ca)
        self._chain_and_key = chain_and_key
        self.expires_at = leaf.not_valid_after_utc.timestamp()
        self.ready.set()
        log.info("serving certificate %x until %s", leaf.serial_number, leaf.not_valid_after_utc)

    def _read_client_ca(self) -> str | None:
        if self._client_ca_file is None:
            return None
        found = pem.certificates(pem.read(self._client_ca_file), self._client_ca_file)
        return "".join(ca.public_bytes(Encoding.PEM).decode() for ca in found)

    def _reload_client_ca(self) -> None:
        with self._attempt("reload the client CA"):
            client_ca = self._read_client_ca()
            if client_ca != self._client_ca:
                self._latest = self._new_context(self._chain_and_key, client_ca)
                self._client_ca = client_ca
                log.info("reloaded the client CA from %s", self._client_ca_file)

    @contextmanager
    def _attempt(self, task: str) -> Iterator[None]:
        """Outlive any failure, since the certificate in use still works. Log each cause once."""
        try:
            yield
        except Exception as error:
            cause = str(error) or type(error).__name__
            self._problems[task].log(f"cannot {task}, will try again: {cause}")
        else:
            self._problems[task].reset()

    @staticmethod
    def _new_context(chain_and_key: bytes, client_ca: str | None) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            if client_ca:
                # Optional, because the scheduler's routes share the port: each route decides.
                context.verify_mode = ssl.CERT_OPTIONAL
                context.load_verify_locations(cadata=client_ca)
                # A resumed session would outlast the CA that vouched for its client.
                context.options |= ssl.OP_NO_TICKET
                context.num_tickets = 0
            if chain_and_key:
                with tempfile.NamedTemporaryFile() as file:  # ssl reads keys only from files.
                    file.write(chain_and_key)
                    file.flush()
                    context.load_cert_chain(file.name)
        except OSError as error:
            raise CertError(f"cannot load the certificate: {error}") from None
        return context
