"""From a stored sandbox to what its engine runs and what its proxy enforces."""

import hmac
import re
from dataclasses import replace

from portside import agents, channels
from portside.egress.authority import certificate_of
from portside.egress.policy import Policy, Rule, Sighting
from portside.errors import Failure
from portside.net.uplink import system_certificates
from portside.plan.manifest import WEBHOOK_PORT
from portside.plan.sandbox import Record, Sandbox
from portside.spec import CA_BUNDLE, HOME, PROXY_URL, SETTINGS, Launch, Setup
from portside.supervisor import control, guards, invites, shares, surroundings, tool_keys, wiring
from portside.supervisor.inbound import Opening
from portside.supervisor.site import Site

USER = "user"
# Not every port: this machine's own public address may serve others that only a firewall outside it guards.
_WEB_PORTS = (80, 443)
_OPEN_WEB = Rule("web", "*", _WEB_PORTS)
_SYSTEM_PATH = f"{HOME}/.local/bin:/usr/local/bin:/usr/bin:/bin"
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")


def local_token(authority: str) -> str:
    return hmac.new(authority.encode(), b"local token", "sha256").hexdigest()


def assemble(site: Site, sandbox: Sandbox) -> tuple[Launch, Policy]:
    record = sandbox.record
    authority = site.secret(sandbox, record.authority)
    if authority is None:
        raise Failure(f"The CA of {sandbox.name} is missing.", f"`portside rebuild {sandbox.name}` makes a new one.")
    model, model_wiring = wiring.wire_model(site, sandbox)
    wired = {
        channel_id: wiring.wire_channel(sandbox, channels.manifest(channel_id), values)
        for channel_id, values in wiring.live_channels(site, sandbox).items()
    }
    held_keys, keys_wiring = tool_keys.wire(site, sandbox)
    parts = [model_wiring, keys_wiring, *(part for _, part in wired.values())]
    guarded = [guard for part in parts for guard in part.guards]
    guarded += [guard for credential in keys_wiring.credentials for guard in guards.of_tool_key(credential)]
    earlier = (Sighting(**each) for each in control.sightings(site.folder(sandbox), None))
    policy = Policy(
        authority=authority,
        rules=(*(rule for part in parts for rule in part.rules), *_chosen_rules(record)),
        credentials=tuple(credential for part in parts for credential in part.credentials),
        denied=(*record.denied_hosts, *_closed_for_stops(sandbox)),
        aliases={name: origin for part in parts for name, origin in part.aliases.items()},
        uplink=surroundings.uplink_of(site, sandbox),
        sandbox=sandbox.name,
        model_servers=model_wiring.model_servers,
        watches=invites.watches(sandbox, wired.keys()),
        inboxes=tuple(inbox for part in parts for inbox in part.inboxes),
        guards=tuple(guards.for_open_network(guarded) if record.network == "open" else guarded),
        audiences=tuple(audience for part in parts for audience in part.audiences),
        learned=tuple(each for each in earlier if each.is_learned),
    )
    agent = agents.get(sandbox.agent)
    overrides = site.secret(sandbox, record.overrides)
    setup = Setup(
        name=sandbox.name,
        version=record.agent_version,
        cache=site.cache,
        model=model,
        channels={channel_id: held for channel_id, (held, _) in wired.items()},
        overrides=agent.read_overrides(overrides) if overrides else {},
        timezone=surroundings.timezone_of(sandbox),
        local_token=local_token(authority),
        idle=tuple(each.id for each in sandbox.plan.channels if each.id in agent.channels and each.id not in wired),
        tool_keys=held_keys,
        open_network=record.network == "open",
    )
    launch = replace(agent.render(setup), memory_mb=agent.memory_mb)
    launch = replace(launch, environment={**held_keys, **launch.environment}, shares=shares.mounted(site, sandbox))
    return _surrounded(launch, setup.timezone, certificate_of(authority) + policy.uplink.ca_pem), policy


def openings(sandbox: Sandbox, launch: Launch) -> list[Opening]:
    """The host's ports that lead to this launch's webhooks."""
    found = []
    for channel in sandbox.plan.active:
        if (target := launch.webhooks.get(channel.id)) and (manifest := channels.manifest(channel.id)).webhook_path:
            port = manifest.with_defaults(channel.values)[WEBHOOK_PORT]
            # A staged or imported plan may hold anything. Port 0 is then reported as one that cannot be opened.
            number = int(port) if re.fullmatch(r"[0-9]{1,5}", port) and int(port) < 65536 else 0
            found.append(Opening(channel.id, number, manifest.webhook_path, target))
    return found


def _chosen_rules(record: Record) -> list[Rule]:
    return [*map(_user_rule, record.allowed_hosts), *([_OPEN_WEB] if record.network == "open" else [])]


def _closed_for_stops(sandbox: Sandbox) -> list[str]:
    """A channel whose keys live inside has no swap to withhold, so an open sandbox loses the domains that it owns."""
    if sandbox.record.network != "open":
        return []
    manifests = [channels.manifests().get(channel.id) for channel in sandbox.plan.channels if channel.disabled]
    wildcards = [host for each in manifests if each and each.pairs_inside for host in each.hosts if "*" in host]
    patterns = (pattern for host in wildcards for pattern in (host, host.removeprefix("*.")))
    return [pattern for pattern in patterns if pattern not in sandbox.record.allowed_hosts]


def _user_rule(entry: str) -> Rule:
    host, _, port = entry.partition(":")
    return Rule(USER, host, (int(port),) if port else _WEB_PORTS)


def _surrounded(launch: Launch, timezone: str, extra_cas: str) -> Launch:
    """Add what every agent gets. The company's CA is there for hosts that are tunnelled and not decrypted."""
    environment = {
        "HOME": HOME,
        "USER": "agent",
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "TZ": timezone,
        "DO_NOT_TRACK": "1",
        **dict.fromkeys(_PROXY_VARIABLES, PROXY_URL),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1"),
        **dict.fromkeys(_BUNDLE_VARIABLES, CA_BUNDLE),
        "NODE_EXTRA_CA_CERTS": f"{SETTINGS}/ca.pem",
        # /usr is read-only, so packages go to ~/.local, where they can break nothing of the system's.
        "PIP_BREAK_SYSTEM_PACKAGES": "1",
        "NPM_CONFIG_PREFIX": f"{HOME}/.local",
        **launch.environment,
        "PATH": ":".join(filter(None, [launch.environment.get("PATH"), _SYSTEM_PATH])),
    }
    cas = {"ca.pem": extra_cas, "ca-bundle.pem": system_certificates() + extra_cas}
    return replace(launch, environment=environment, settings={**launch.settings, **cas})
