"""A sandbox's own CA, as one PEM text. Reading it loads no cryptography, which a container's supervisor can spare."""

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
