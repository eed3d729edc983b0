"""What a sandbox takes from its host: the way out to the internet, the trusted CAs and the time zone."""

import re
from pathlib import Path

from portside.errors import BadInput
from portside.files import read_text
from portside.net import Uplink
from portside.plan.sandbox import Sandbox
from portside.supervisor.site import Site

SYSTEM_BUNDLES = tuple(map(Path, ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem", "/etc/ssl/cert.pem")))
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_ZONE = re.compile(r"[A-Za-z]+(/[A-Za-z0-9_+-]+)+|UTC")


def certificates_in(path: Path) -> str:
    """Only the certificates, since such a file may hold a key too. Empty when it cannot be read."""
    try:
        return "".join(f"{certificate}\n" for certificate in _CERTIFICATE.findall(read_text(path)))
    except BadInput:
        return ""


def system_certificates() -> str:
    return next(filter(None, map(certificates_in, SYSTEM_BUNDLES)), "")


def uplink_of(site: Site, sandbox: Sandbox) -> Uplink:
    kept = sandbox.record.surroundings
    ca_pem = certificates_in(Path(kept.ca_file)) if kept.ca_file else ""
    return Uplink(site.secret(sandbox, kept.proxy) or "", kept.no_proxy, ca_pem)


def zone_name(text: str) -> str:
    """`Europe/Oslo` from TZ or from a path to that zone's file. Empty for anything else."""
    name = re.sub(r"^:?(.*zoneinfo[^/]*/(posix/)?)?", "", text.strip())
    return name if _ZONE.fullmatch(name) else ""


def timezone_of(sandbox: Sandbox) -> str:
    link, note = Path("/etc/localtime"), Path("/etc/timezone")
    return (
        sandbox.record.surroundings.timezone
        or zone_name(str(link.readlink()) if link.is_symlink() else "")
        or zone_name(note.read_text() if note.is_file() else "")
        or "UTC"
    )
