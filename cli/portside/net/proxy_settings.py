"""How this host reaches a server: directly or through the user's proxy, and with which CAs."""

import contextlib
import ipaddress
import os
import re
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from portside.files import MAX_FILE_BYTES
from portside.parsing.hosts import LOOPBACK_NAME, parse_ip

# `status` imports this module, and ssl is slow to load.
if TYPE_CHECKING:
    import ssl

# Every SOCKS proxy is stored under this scheme, which leaves name look-ups to the proxy.
SOCKS_SCHEME = "socks5h://"
# Not .corp or .internal: a company's proxy is often the only way to those.
_LAN_DOMAINS = (".local", ".lan", ".home", ".home.arpa", ".localdomain", ".docker.internal", ".containers.internal")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
# Loading the CAs is slow, so calls that start together share one load.
_CA_LOCK = threading.Lock()


@dataclass(frozen=True)
class Route:
    """A server, and the proxy through which this host reaches it."""

    host: str
    port: int
    # The URL of the proxy to go through. Empty for a direct connection.
    proxy: str = field(default="", repr=False)
    # Why a proxy that the user has set is not used: "lan", "no_proxy", or "private" for a private service.
    bypass: str = ""

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def socks_proxy(self) -> str:
        return self.proxy if self.proxy.startswith(SOCKS_SCHEME) else ""

    @property
    def http_proxy(self) -> str:
        return "" if self.socks_proxy else self.proxy


@dataclass(frozen=True)
class ProxySettings:
    """The user's proxy (HTTPS_PROXY or ALL_PROXY), NO_PROXY and the text of SSL_CERT_FILE."""

    proxy: str = field(default="", repr=False)
    no_proxy: str = ""
    ca_pem: str = field(default="", repr=False)

    def find_route(self, host: str, port: int, *, allow_lan: bool = True) -> Route:
        """Choose the route to a server. The LAN is reached directly, unless NO_PROXY lists the host as `!HOST`."""
        if not self.proxy or is_loopback(host):
            return Route(host, port)
        entries = self.no_proxy.lower().replace(",", " ").split()
        if not any(_matches_entry(entry[1:], host.lower(), port) for entry in entries if entry.startswith("!")):
            if any(_matches_entry(entry, host.lower(), port) for entry in entries):
                return Route(host, port, bypass="no_proxy")
            if allow_lan and is_lan(host):
                return Route(host, port, bypass="lan")
        return Route(host, port, self.proxy)

    def find_url_route(self, url: str) -> Route:
        parts = urlsplit(url)
        return self.find_route(parts.hostname or "", parts.port or (443 if parts.scheme in ("https", "wss") else 80))

    def get_tls_context(self) -> "ssl.SSLContext":
        with _CA_LOCK:
            return _build_tls_context(self.ca_pem)


def is_loopback(host: str) -> bool:
    address = parse_ip(host)
    return address.is_loopback if address else host in ("localhost", LOOPBACK_NAME) or host.endswith(".localhost")


def is_lan(host: str) -> bool:
    """Return True for an address that is not global, and for a name such as `nas` or `nas.local`."""
    address, name = parse_ip(host), host.lower().removesuffix(".")
    return not address.is_global if address else "." not in name or name.endswith(_LAN_DOMAINS)


def _matches_entry(entry: str, host: str, port: int) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
    return entry == "*" or host == name or host.endswith(f".{name}")


@lru_cache(maxsize=2)
def _build_tls_context(ca_pem: str) -> "ssl.SSLContext":
    import ssl

    # OpenSSL lets SSL_CERT_FILE replace the system's roots. Here it adds to them.
    roots, folder = read_system_cas(), Path(ssl.get_default_verify_paths().openssl_capath)
    # Parsing every root is slow. From a folder that lists them all by hash, OpenSSL reads only the one that it needs.
    if 0 < roots.count("BEGIN CERTIFICATE") <= len([*folder.glob("????????.[0-9]")]):
        context = ssl.create_default_context(capath=folder, cadata=ca_pem or None)
    else:
        context = ssl.create_default_context(cadata=roots + ca_pem or None)
    # Python 3.13 turns this on, and many company CAs lack the extensions that it asks for.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def read_certificates(path: Path) -> str:
    """Return a file's certificates without any key beside them, or an empty string if it is unreadable."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES)
    except OSError:
        return ""
    # PEM is ASCII, which UTF-16 only pads with zeros. `read_text` would add 30 MB to every supervisor.
    lines = content.replace(b"\0", b"").decode("ascii", "ignore").splitlines()
    return "".join(f"{certificate}\n" for certificate in _CERTIFICATE.findall("\n".join(lines)))


def read_system_cas() -> str:
    """Return the system's root certificates, from OpenSSL's bundle or else its folder. SSL_CERT_FILE is ignored."""
    import ssl

    paths = ssl.get_default_verify_paths()
    if bundle := read_certificates(Path(paths.openssl_cafile)):
        return bundle
    # The folder holds each certificate under several names.
    files = sorted({os.path.realpath(path) for path in Path(paths.openssl_capath).glob("*")})
    found = _CERTIFICATE.findall("".join(read_certificates(Path(file)) for file in files))
    return "".join(f"{certificate}\n" for certificate in dict.fromkeys(found))
