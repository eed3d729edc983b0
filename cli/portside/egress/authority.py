"""A sandbox's CA, as one PEM text. cryptography loads only on demand, so a container's supervisor does without it."""

import re
import time

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----\n[A-Za-z0-9+/=\n]+-----END CERTIFICATE-----\n")


def create_ca(name: str) -> str:
    from portside.egress import certificates

    return certificates.create_ca(name)


def is_ca_current(ca_pem: str) -> bool:
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=get_certificate(ca_pem))
    return any(
        ssl.cert_time_to_seconds(str(ca["notBefore"])) <= time.time() <= ssl.cert_time_to_seconds(str(ca["notAfter"]))
        for ca in context.get_ca_certs()
    )


def get_certificate(ca_pem: str) -> str:
    if found := _CERTIFICATE.search(ca_pem):
        return found[0]
    raise ValueError("The sandbox's CA has no certificate.")
