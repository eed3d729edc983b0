"""What a sandbox takes from its host: the way out to the internet, the trusted CAs and the time zone."""

from pathlib import Path

from portside.domain.sandbox import Sandbox
from portside.net.proxy_settings import ProxySettings, read_certificates
from portside.services import Services


def get_proxy_settings(services: Services, sandbox: Sandbox) -> ProxySettings:
    kept = sandbox.record.host_env
    ca_pem = read_certificates(Path(kept.ca_file)) if kept.ca_file else ""
    return ProxySettings(services.get_secret(sandbox, kept.proxy_hash) or "", kept.no_proxy, ca_pem)


def get_timezone(sandbox: Sandbox) -> str:
    # Imported late, since `status` needs no time zone.
    from portside.launch import timezones

    return sandbox.record.host_env.timezone or timezones.find_host_zone()
