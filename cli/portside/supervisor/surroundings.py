"""What a sandbox takes from its host: the way out to the internet, the trusted CAs and the time zone."""

from pathlib import Path

from portside.net.uplink import Uplink, certificates_in
from portside.plan.sandbox import Sandbox
from portside.supervisor.site import Site


def uplink_of(site: Site, sandbox: Sandbox) -> Uplink:
    kept = sandbox.record.surroundings
    ca_pem = certificates_in(Path(kept.ca_file)) if kept.ca_file else ""
    return Uplink(site.secret(sandbox, kept.proxy) or "", kept.no_proxy, ca_pem)


def timezone_of(sandbox: Sandbox) -> str:
    # Imported late, since `status` needs no time zone.
    from portside.supervisor import timezones

    return sandbox.record.surroundings.timezone or timezones.host_zone()
