"""Builds what a sandbox's engine runs and what its proxy enforces."""

import hmac
from dataclasses import replace

from portside import agents, channels
from portside.domain.sandbox import Sandbox
from portside.egress.authority import get_certificate
from portside.egress.policy import ProxyPolicy
from portside.errors import Failure
from portside.launch import (
    browser,
    channel_setup,
    channel_values,
    guards,
    host_env,
    invites,
    mcp,
    model_setup,
    saved_events,
    shares,
    tool_keys,
)
from portside.launch.limits import build_limits
from portside.launch.logins import build_logins
from portside.launch.network import build_user_rules, list_denied, list_key_origins
from portside.launch.packages import add_packages
from portside.launch.policy_part import PolicyPart
from portside.launch.shared_guards import share_field_rules
from portside.net.proxy_settings import read_system_cas
from portside.services import Services
from portside.spec import CA_BUNDLE, HOME, PROXY_URL, SETTINGS_DIR, AgentInputs, LaunchSpec

_SYSTEM_PATH = f"{HOME}/.local/bin:/usr/local/bin:/usr/bin:/bin"
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")


def derive_local_token(ca: str) -> str:
    return hmac.new(ca.encode(), b"local token", "sha256").hexdigest()


def build_launch(services: Services, sandbox: Sandbox) -> tuple[LaunchSpec, ProxyPolicy]:
    record = sandbox.record
    ca_pem = services.get_private_text(sandbox, record.ca_hash)
    if ca_pem is None:
        raise Failure(f"The CA of {sandbox.name} is missing.", f"`portside rebuild {sandbox.name}` makes a new one.")
    (model, *further_models), model_rules = model_setup.compile_models(services, sandbox)
    live = {
        channel_id: channel_setup.compile_channel(sandbox, channels.get_manifest(channel_id), values)
        for channel_id, values in channel_values.read_live_channels(services, sandbox).items()
    }
    key_env, key_rules = tool_keys.compile_keys(services, sandbox)
    key_rules = mcp.extend_policy(sandbox, key_rules)
    channel_rules = {channel_id: part for channel_id, (_, part) in live.items()}
    policy = _build_policy(services, sandbox, ca_pem, model_rules, key_rules, channel_rules)
    agent = agents.get(sandbox.agent)
    overrides = services.get_private_text(sandbox, record.overrides_hash)
    chromium = browser.find(services, sandbox) if record.browser else None
    inputs = AgentInputs(
        name=sandbox.name,
        version=record.agent_version,
        cache=services.cache,
        model=model,
        further_models=tuple(further_models),
        channels={channel_id: channel for channel_id, (channel, _) in live.items()},
        overrides=agent.read_overrides(overrides) if overrides else {},
        timezone=policy.timezone,
        local_token=derive_local_token(ca_pem),
        idle_channels=tuple(
            each.id for each in sandbox.plan.channels if each.id in agent.channels and each.id not in live
        ),
        tool_keys=key_env,
        key_origins=list_key_origins(record),
        mcp_servers=mcp.compile_servers(sandbox, key_env),
        open_network=record.network == "open",
        browser=chromium is not None,
        private_hosts=tuple(sorted({rule.host for rule in policy.rules if rule.direct})),
    )
    launch, mounts = agent.render(inputs), shares.build_mounts(services, sandbox)
    launch = replace(launch, environment={**key_env, **launch.environment}, shares=mounts, memory_mb=agent.memory_mb)
    launch = browser.add_to_launch(launch, chromium) if chromium else launch
    launch = replace(launch, limits=build_limits(sandbox))
    launch = _add_common_env(launch, inputs.timezone, get_certificate(ca_pem) + policy.proxy_settings.ca_pem)
    return add_packages(services, sandbox, launch), policy


def _build_policy(
    services: Services,
    sandbox: Sandbox,
    ca_pem: str,
    model_rules: PolicyPart,
    key_rules: PolicyPart,
    channel_rules: dict[str, PolicyPart],
) -> ProxyPolicy:
    record = sandbox.record
    parts = [model_rules, key_rules, *channel_rules.values()]
    guarded = [guard for part in (model_rules, key_rules) for guard in part.guards]
    guarded += share_field_rules([guard for part in channel_rules.values() for guard in part.guards])
    guarded += [guard for credential in key_rules.credentials for guard in guards.build_for_tool_key(credential)]
    return ProxyPolicy(
        ca_pem=ca_pem,
        rules=(*(rule for part in parts for rule in part.rules), *build_user_rules(record)),
        credentials=tuple(credential for part in parts for credential in part.credentials),
        denied=list_denied(sandbox),
        aliases={name: origin for part in parts for name, origin in part.aliases.items()},
        proxy_settings=host_env.get_proxy_settings(services, sandbox),
        sandbox=sandbox.name,
        model_servers=model_rules.model_servers,
        watches=invites.build_watches(sandbox, channel_rules.keys()),
        update_feeds=tuple(feed for part in parts for feed in part.update_feeds),
        guards=tuple(guards.relax_for_open_network(guarded) if record.network == "open" else guarded),
        chat_access=tuple(access for part in parts for access in part.chat_access),
        pinned_events=tuple(each for each in saved_events.read(services.folder(sandbox)) if each.is_pinned),
        logins=build_logins(sandbox),
        refresh_tokens=tool_keys.build_refresh_tokens(sandbox, key_rules),
        timezone=host_env.get_timezone(sandbox),
        budget=record.budget,
    )


def _add_common_env(launch: LaunchSpec, timezone: str, extra_cas: str) -> LaunchSpec:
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
        "NODE_EXTRA_CA_CERTS": f"{SETTINGS_DIR}/ca.pem",
        # /usr is read-only, so packages go to ~/.local, where they can break nothing of the system's.
        "PIP_BREAK_SYSTEM_PACKAGES": "1",
        "NPM_CONFIG_PREFIX": f"{HOME}/.local",
        **launch.environment,
        "PATH": ":".join(filter(None, [launch.environment.get("PATH"), _SYSTEM_PATH])),
    }
    cas = {"ca.pem": extra_cas, "ca-bundle.pem": read_system_cas() + extra_cas}
    return replace(launch, environment=environment, settings={**launch.settings, **cas})
