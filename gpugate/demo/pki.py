"""A throwaway certificate authority for the local API server and its users."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

_LOOPBACK = [x509.DNSName("localhost"), x509.IPAddress(IPv4Address("127.0.0.1"))]
_SIGNS_CERTIFICATES = x509.KeyUsage(True, False, False, False, False, True, False, False, False)


class Authority:
    def __init__(self, folder: Path) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name("gpugate demo", ())
        builder = self._builder(self._name, self._key)
        builder = builder.add_extension(x509.BasicConstraints(True, None), critical=True)
        self.file = folder / "ca.crt"
        self._write(builder.add_extension(_SIGNS_CERTIFICATES, critical=True), self.file)

    def issue(self, stem: Path, user: str, groups: Sequence[str] = ()) -> tuple[Path, Path]:
        """Write a certificate and its key, good for a client and for a server on this machine."""
        key = ec.generate_private_key(ec.SECP256R1())
        builder = self._builder(_name(user, groups), key)
        builder = builder.add_extension(x509.SubjectAlternativeName(_LOOPBACK), critical=False)
        certificate_file, key_file = stem.with_suffix(".crt"), stem.with_suffix(".key")
        self._write(builder, certificate_file)
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        key_file.write_bytes(pem)
        return certificate_file, key_file

    def _builder(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder(self._name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=365))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(issuer, False)
        )

    def _write(self, builder: x509.CertificateBuilder, file: Path) -> None:
        certificate = builder.sign(self._key, hashes.SHA256())
        file.write_bytes(certificate.public_bytes(Encoding.PEM))


def _name(user: str, groups: Sequence[str]) -> x509.Name:
    memberships = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*memberships, x509.NameAttribute(NameOID.COMMON_NAME, user)])
