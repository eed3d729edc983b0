"""Reads the settings that a sandbox takes from its host: the upstream proxy, the trusted CAs and the time zone."""

from pathlib import Path

from portside.domain.sandbox import Sandbox
from portside.net.proxy_settings import ProxySettings, read_certificates
from portside.services import Services


def get_proxy_settings(services: Services, sandbox: Sandbox) -> ProxySettings:
    saved = sandbox.record.host_env
    ca_pem = read_certificates(Path(saved.ca_file)) if saved.ca_file else ""
    return ProxySettings(services.get_private_text(sandbox, saved.proxy_hash) or "", saved.no_proxy, ca_pem)


def get_timezone(sandbox: Sandbox) -> str:
    # Imported late, since `status` needs no time zone.
    from portside.launch import timezones

    return sandbox.record.host_env.timezone or timezones.find_host_zone()
