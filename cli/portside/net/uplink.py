"""How this host reaches a server: directly or through the user's proxy, and with which CAs."""

import contextlib
import ipaddress
import os
import re
import ssl
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from portside.errors import BadInput
from portside.files import read_text
from portside.plan.hosts import address_in

# Every SOCKS proxy is stored under this scheme, which leaves name look-ups to the proxy.
SOCKS = "socks5h://"
# Not .corp or .internal: a company's proxy is often the only way to those.
_LAN_DOMAINS = (".local", ".lan", ".home", ".home.arpa", ".localdomain", ".docker.internal", ".containers.internal")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
# Loading the CAs is slow, so calls that start together share one load.
_LOADING_CAS = threading.Lock()


@dataclass(frozen=True)
class Route:
    """The way to one server."""

    host: str
    port: int
    # The URL of the proxy to go through. Empty for a direct connection.
    proxy: str = field(default="", repr=False)
    # Why a proxy that the user has set is not used: "lan" or "no_proxy".
    bypass: str = ""

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def socks_proxy(self) -> str:
        return self.proxy if self.proxy.startswith(SOCKS) else ""

    @property
    def http_proxy(self) -> str:
        return "" if self.socks_proxy else self.proxy


@dataclass(frozen=True)
class Uplink:
    """The user's proxy (HTTPS_PROXY or ALL_PROXY), NO_PROXY and the text of SSL_CERT_FILE."""

    proxy: str = field(default="", repr=False)
    no_proxy: str = ""
    ca_pem: str = field(default="", repr=False)

    def route(self, host: str, port: int, *, allow_lan: bool = True) -> Route:
        """Choose the way to a server. The LAN is reached directly, unless NO_PROXY lists the host as `!HOST`."""
        if not self.proxy or is_loopback(host):
            return Route(host, port)
        entries = self.no_proxy.lower().replace(",", " ").split()
        if not _matches((entry[1:] for entry in entries if entry.startswith("!")), host, port):
            if _matches(entries, host, port):
                return Route(host, port, bypass="no_proxy")
            if allow_lan and is_lan(host):
                return Route(host, port, bypass="lan")
        return Route(host, port, self.proxy)

    def route_to(self, url: str) -> Route:
        parts = urlsplit(url)
        return self.route(parts.hostname or "", parts.port or (443 if parts.scheme in ("https", "wss") else 80))

    def tls(self) -> ssl.SSLContext:
        with _LOADING_CAS:
            return _tls_context(self.ca_pem)


def is_loopback(host: str) -> bool:
    address = address_in(host)
    return address.is_loopback if address else host == "localhost" or host.endswith(".localhost")


def is_lan(host: str) -> bool:
    """Return True for an address that is not global, and for a name such as `nas` or `nas.local`."""
    address, name = address_in(host), host.lower().removesuffix(".")
    return not address.is_global if address else "." not in name or name.endswith(_LAN_DOMAINS)


def _matches(entries: Iterable[str], host: str, port: int) -> bool:
    return any(_covers(entry, host.lower(), port) for entry in entries)


def _covers(entry: str, host: str, port: int) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
    return entry == "*" or host == name or host.endswith(f".{name}")


@lru_cache(maxsize=2)
def _tls_context(ca_pem: str) -> ssl.SSLContext:
    # OpenSSL lets SSL_CERT_FILE replace the system's bundle. Here it adds to it.
    context = ssl.create_default_context(cadata=system_certificates() + ca_pem or None)
    # Python 3.13 turns this on, and many company CAs lack the extensions that it asks for.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def certificates_in(path: Path) -> str:
    """Return only the certificates, since such a file may hold a key too. Empty when it cannot be read."""
    try:
        return "".join(f"{certificate}\n" for certificate in _CERTIFICATE.findall(read_text(path)))
    except BadInput:
        return ""


def system_certificates() -> str:
    """Return the system's root certificates, from OpenSSL's own bundle or else its folder, whatever the shell says."""
    paths = ssl.get_default_verify_paths()
    if bundle := certificates_in(Path(paths.openssl_cafile)):
        return bundle
    # The folder holds each certificate under several names.
    files = sorted({os.path.realpath(path) for path in Path(paths.openssl_capath).glob("*")})
    found = _CERTIFICATE.findall("".join(certificates_in(Path(file)) for file in files))
    return "".join(f"{certificate}\n" for certificate in dict.fromkeys(found))
