"""Makes a sandbox's CA, and the certificates that it signs for hosts whose traffic is decrypted."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from portside.parsing.hosts import parse_ip

_PEM = serialization.Encoding.PEM
# The dates are fixed, since the clock may be wrong when the CA is made. Only its own sandbox trusts it.
_VALID_FROM, _VALID_UNTIL = datetime(2000, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)
_MAX_COMMON_NAME = 64


def create_ca(name: str) -> str:
    """Make a CA, and return its certificate and private key as one PEM text."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = _build_name("Portside sandbox CA", name)
    builder = _build_certificate(subject, key, is_ca=True).issuer_name(subject)
    certificate = builder.not_valid_before(_VALID_FROM).not_valid_after(_VALID_UNTIL).sign(key, hashes.SHA256())
    return (certificate.public_bytes(_PEM) + _dump_key(key)).decode()


@lru_cache(maxsize=64)
def build_server_context(ca_pem: str, host: str) -> ssl.SSLContext:
    """Build a TLS context that serves as `host`. Its certificate lasts as long as the CA, so it needs no renewal."""
    issuer = x509.load_pem_x509_certificate(ca_pem.encode())
    issuer_key = serialization.load_pem_private_key(ca_pem.encode(), password=None)
    if not isinstance(issuer_key, ec.EllipticCurvePrivateKey):
        raise ValueError("The sandbox's CA does not have an EC key.")
    key = ec.generate_private_key(ec.SECP256R1())
    address = parse_ip(host)
    names = x509.SubjectAlternativeName([x509.IPAddress(address) if address else x509.DNSName(host)])
    certificate = (
        _build_certificate(_build_name("Portside egress proxy", host), key, is_ca=False)
        .issuer_name(issuer.subject)
        .not_valid_before(issuer.not_valid_before_utc)
        .not_valid_after(issuer.not_valid_after_utc)
        .add_extension(names, critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
        .sign(issuer_key, hashes.SHA256())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with _open_pipe(certificate.public_bytes(_PEM)) as certificate_path, _open_pipe(_dump_key(key)) as key_path:
        context.load_cert_chain(certificate_path, key_path)
    return context


def _build_name(organisation: str, common_name: str) -> x509.Name:
    shortened = common_name.encode()[:_MAX_COMMON_NAME].decode(errors="ignore") or organisation
    parts = {NameOID.ORGANIZATION_NAME: organisation, NameOID.COMMON_NAME: shortened}
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items()])


def _build_certificate(subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, is_ca: bool) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _dump_key(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


@contextmanager
def _open_pipe(content: bytes) -> Iterator[str]:
    """Yield the path of a pipe that holds `content`. ssl loads keys only from paths, and keys must stay off disk."""
    reading, writing = os.pipe()
    try:
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
