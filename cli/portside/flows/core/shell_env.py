"""Reads the proxy, CA file and time zone from the user's shell, and saves them with a sandbox."""

import re
import ssl
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from portside.agents.cache import AgentCache
from portside.domain.sandbox import HostEnvironment, Sandbox
from portside.errors import Failure, UsageError
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.net.client import Http
from portside.net.proxy_settings import SOCKS_SCHEME, ProxySettings, read_certificates, read_system_cas
from portside.redact import register_secret

_PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy")


def _read_proxy(context: Context) -> str | None:
    """Return the URL in the first proxy variable that has one. Empty if they are only empty, None if none is set."""
    values = {name: context.env[name].strip() for name in _PROXY_VARIABLES if name in context.env}
    return next((_clean_proxy(name, raw) for name, raw in values.items() if raw), "" if values else None)


def _clean_proxy(variable: str, raw: str) -> str:
    # GNOME exports socks://. The proxy always looks names up, since the host's own DNS may be absent or blocked.
    url = re.sub(r"(?i)^socks(5h?)?://", SOCKS_SCHEME, raw) if "://" in raw else f"http://{raw}"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https", "socks5h") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isascii() or not url.isprintable() or " " in url:
        remedy = "Give it as http://HOST:PORT, with socks5h in place of http for a SOCKS proxy. Or unset it."
        raise UsageError(f"{variable} is not the address of an HTTP or SOCKS5 proxy.", remedy)
    return url


def _resolve_ca_file(context: Context, saved: str) -> str:
    if not (value := context.env.get("SSL_CERT_FILE")):
        return saved if value is None else ""
    path = Path(value).expanduser().absolute()
    # The system's bundle is always trusted, so a shell that names it takes nothing away.
    if (pem := read_certificates(path)) and set(pem.split()) == set(read_system_cas().split()):
        return saved
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        summary = "SSL_CERT_FILE is not a readable PEM certificate."
        raise UsageError(summary, "Correct it, or unset it.", detail=f"It names {path}.") from None
    return str(path)


def _resolve_host_env(context: Context, sandbox: Sandbox | None) -> tuple[str, HostEnvironment]:
    """Return the proxy's URL and the other settings. A variable overrides what is saved; an empty one clears it."""
    saved = sandbox.record.host_env if sandbox else HostEnvironment()
    if (proxy := _read_proxy(context)) is None:
        proxy = (context.services.get_private_text(sandbox, saved.proxy_hash) if sandbox else None) or ""
    register_secret(unquote(urlsplit(proxy).password or ""))
    ca_file = _resolve_ca_file(context, saved.ca_file)
    if not (ca_file or read_system_cas()):
        paths = ssl.get_default_verify_paths()
        summary = "This host has no root certificates, so no HTTPS server can be trusted."
        remedy = "Install the ca-certificates package, or set SSL_CERT_FILE to a bundle of them."
        raise Failure(summary, remedy, detail=f"Portside looked in {paths.openssl_cafile} and {paths.openssl_capath}.")
    if "TZ" in context.env:
        # Imported late, to keep start-up quick.
        from portside.launch import timezones

        saved = replace(saved, timezone=timezones.parse_tz(context.env["TZ"]))
    no_proxy = context.env.get("NO_PROXY", context.env.get("no_proxy", saved.no_proxy))
    return proxy, replace(saved, no_proxy=no_proxy.strip(), ca_file=ca_file)


def capture_env(change: SandboxTransaction, sandbox: Sandbox) -> Sandbox:
    """Return the sandbox with the shell's proxy, CA file and time zone saved in its record."""
    proxy, current = _resolve_host_env(change.context, sandbox)
    return sandbox.with_record(host_env=replace(current, proxy_hash=change.put_secret(proxy) if proxy else ""))


def make_http(context: Context, sandbox: Sandbox | None) -> Http:
    proxy, current = _resolve_host_env(context, sandbox)
    ca_pem = read_certificates(Path(current.ca_file)) if current.ca_file else ""
    return Http(ProxySettings(proxy, current.no_proxy, ca_pem))


def make_cache(context: Context, sandbox: Sandbox | None) -> AgentCache:
    """Return the agent cache, set up so that package managers use the same proxy and CA as `make_http`."""
    settings = make_http(context, sandbox).proxy_settings
    variables = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), settings.proxy)
    variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), settings.no_proxy)
    bundle = settings.ca_pem and read_system_cas() + settings.ca_pem
    return AgentCache(context.services.cache, {name: value for name, value in variables.items() if value}, bundle)
