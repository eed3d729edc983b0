"""A sandbox's CA, as one PEM text. cryptography loads only on demand, so a container's supervisor does without it."""

import re

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----\n[A-Za-z0-9+/=\n]+-----END CERTIFICATE-----\n")


def create_ca(name: str) -> str:
    from portside.egress import certificates

    return certificates.create_ca(name)


def is_ca_current(ca_pem: str) -> bool:
    from portside.egress import certificates

    return certificates.is_ca_current(ca_pem)


def get_certificate(ca_pem: str) -> str:
    if found := _CERTIFICATE.search(ca_pem):
        return found[0]
    raise ValueError("The sandbox's CA has no certificate.")
