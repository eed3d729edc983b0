"""A sandbox's own CA, as one PEM text. Reading it loads no cryptography, which a container's supervisor can spare."""

import re

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----\n[A-Za-z0-9+/=\n]+-----END CERTIFICATE-----\n")


def new_authority(name: str) -> str:
    from portside.egress import signing

    return signing.new_authority(name)


def is_in_date(authority: str) -> bool:
    from portside.egress import signing

    return signing.is_in_date(authority)


def certificate_of(authority: str) -> str:
    if found := _CERTIFICATE.search(authority):
        return found[0]
    raise ValueError("The sandbox's CA has no certificate.")
