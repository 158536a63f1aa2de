"""A deployment's certificate authority, and the server certificates that it signs."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from spanwise.errors import BadInput

# A gateway whose clock has reset to 1970, or jumped ahead, must still be able to connect.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
_LIFE = timedelta(days=20 * 365)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

    @property
    def certificate_pem(self) -> str:
        return self.certificate.public_bytes(_PEM).decode()

    @property
    def key_pem(self) -> str:
        form = serialization.PrivateFormat.PKCS8
        return self.key.private_bytes(_PEM, form, serialization.NoEncryption()).decode()


def new_authority() -> Identity:
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("Spanwise authority")
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    builder = _builder(name, name, key).add_extension(x509.BasicConstraints(True, 0), critical=True)
    return Identity(builder.add_extension(usage, critical=True).sign(key, hashes.SHA256()), key)


def load_authority(certificate: Path, key: Path) -> Identity:
    try:
        public = x509.load_pem_x509_certificate(certificate.read_bytes())
        private = serialization.load_pem_private_key(key.read_bytes(), None)
    except (TypeError, ValueError) as error:
        raise BadInput(
            f"the authority needs a PEM certificate and a plain PEM key: {error}"
        ) from None
    if not isinstance(private, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise BadInput(f"{key} must be an RSA or elliptic-curve key")
    if private.public_key() != public.public_key():
        raise BadInput(f"{key} is not the key of {certificate}")
    return Identity(public, private)


def issue(authority: Identity, hosts: Sequence[str]) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    builder = _builder(_name(hosts[0][:64]), authority.certificate.subject, key)
    for extension in (
        x509.SubjectAlternativeName([_host(host) for host in dict.fromkeys(hosts)]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        signer,
    ):
        builder = builder.add_extension(extension, critical=False)
    return Identity(builder.sign(authority.key, hashes.SHA256()), key)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    public, until = key.public_key(), datetime.now(UTC) + _LIFE
    builder = x509.CertificateBuilder(
        issuer, subject, public, x509.random_serial_number(), _VALID_FROM, until
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
