"""Converts one Hermes home into a candidate, and reports what it leaves out."""

from functools import partial

from portside.domain.model import ModelChoice
from portside.legacy.importers.base import NAME_SLOT, ImportCandidate, redact_notes
from portside.legacy.importers.hermes.channels import read_channels
from portside.legacy.importers.hermes.groups import mark_discord_channels
from portside.legacy.importers.hermes.install import AGENT, HermesInstall, is_stand_in, to_env_text
from portside.legacy.importers.hermes.model import HermesModels
from portside.legacy.importers.hermes.overrides import HermesOverrides
from portside.legacy.importers.hermes.platform import OFF_VALUES
from portside.legacy.importers.hermes.providers import CODEX, KEY_VARIABLES
from portside.legacy.importers.hermes.readers import READERS
from portside.legacy.importers.hermes.state import HermesHome
from portside.legacy.importers.hermes.tools import HermesTools
from portside.legacy.importers.tool_keys import format_bind_command
from portside.models import get_provider
from portside.parsing.json_fields import get_dict

# What each of Hermes's own memory providers needs, beyond what comes with Hermes.
_MEMORY_NEEDS = {
    "byterover": "the program brv",
    "hindsight": "the library hindsight-client",
    "honcho": "the library honcho-ai",
    "mem0": "the library mem0ai",
    "supermemory": "the library supermemory",
}


def build_candidate(install: HermesInstall, name: str) -> ImportCandidate:
    import yaml

    found, models = read_channels(install), HermesModels(install)
    platforms = [item.key for item in found if item.channel.id in READERS]
    state = HermesHome(install, platforms, models)
    tools = HermesTools(install, models.listed.choices, state.to_guest_path)
    settings = models.settings | tools.voice_settings | {"mcp_servers": tools.mcp_settings}
    settings = mark_discord_channels(settings, [item.channel for item in found])
    variables = [key.variable for key in tools.binder.keys]
    overrides = HermesOverrides(install, settings, platforms, tools.hosts, state.to_guest_path, variables)
    secrets = (*(secret for item in found for secret in item.secrets), *models.listed.secrets, *tools.binder.secrets)
    _report_unused(install, secrets)
    _report_missing_programs(install)
    _report_voice(install, models.listed.primary)
    _report_logins(install, secrets, models.list_native_names())
    return ImportCandidate(
        key=AGENT,
        name=name,
        agent=AGENT,
        channels=tuple(item.channel for item in found),
        model=models.listed.primary,
        further_models=models.listed.further,
        tool_keys=tuple(tools.binder.keys),
        unbound_keys=tools.binder.unbound,
        mcp_servers=tuple(sorted(tools.mcp.servers, key=lambda server: server.name)),
        public_hosts=tools.hosts.public,
        private_hosts=tools.hosts.private,
        had_web=True,
        secrets=secrets,
        overrides=yaml.safe_dump(overrides.settings, sort_keys=False, allow_unicode=True) if overrides.settings else "",
        pack_home=partial(state.pack, overrides.agent_owned),
        home_summary=state.summary,
        notes=redact_notes(install.notes, install.secrets, "***"),
        source=install.path,
    )


def _report_unused(install: HermesInstall, bound: tuple[str, ...]) -> None:
    unbound = {
        name: value
        for name, value in install.dotenv.items()
        if value.strip() not in bound and value.lower() not in OFF_VALUES and not is_stand_in(value)
    }
    keys = [name for name, value in unbound.items() if install.contains_secret(value)]
    # A key file is bound in its canonical form, so its text differs from the variable's.
    keys = [name for name in keys if not (name in install.used_variables and unbound[name].startswith("{"))]
    if names := ", ".join(name for name in keys if name in KEY_VARIABLES):
        install.skip(f"Keys of model providers left out: {names}. Add each with `portside model add {NAME_SLOT}`.")
    if names := ", ".join(name for name in keys if name not in KEY_VARIABLES):
        command = format_bind_command("VARIABLE")
        install.skip(f"Keys left out, so what used them stops working: {names}. Bind a tool's key with `{command}`.")
    if names := ", ".join(name for name in unbound if name not in (*keys, *install.used_variables)):
        remedy = f"`portside config edit {NAME_SLOT}` takes the settings that they stand for."
        install.skip(f"Variables left out: {names}. {remedy}")
    if any(get_dict(manager).get("enabled") for manager in get_dict(install.config, "secrets").values()):
        install.skip("Portside does not run the password manager. Export its secrets, or give them when asked.")


def _report_missing_programs(install: HermesInstall) -> None:
    """Report the features that rest on a program or a library which the user installed beside Hermes."""
    provider = to_env_text(get_dict(install.config, "memory").get("provider"))
    if provider in _MEMORY_NEEDS:
        install.skip(
            f"The memory provider {provider} needs {_MEMORY_NEEDS[provider]}, which the sandbox lacks. The agent has "
            "its built-in memory, but not what that provider stored."
        )
    security = get_dict(install.config, "security")
    is_on = to_env_text(security.get("tirith_enabled")).lower() not in ("false", "0", "no", "off")
    if is_on and security.get("tirith_fail_open") is False:
        install.skip(
            "Commands now run without the tirith scanner, which this install required. The sandbox confines them, and "
            "Hermes's own approvals still apply."
        )


def _report_voice(install: HermesInstall, primary: ModelChoice | None) -> None:
    """Say who serves voice in place of Hermes's free defaults, which need libraries that a sandbox lacks."""
    from portside.agents.hermes.model import VOICE_PROVIDERS

    uses = {"stt": "voice notes", "tts": "spoken replies"}
    chosen = {section: get_dict(install.config, section).get("provider") for section in uses}
    free = [use for section, use in uses.items() if chosen[section] in (None, "local", "edge")]
    if free and primary and primary.provider in VOICE_PROVIDERS:
        provider = get_provider(primary.provider).name
        install.warn(f"A sandbox lacks Hermes's free voice, so {provider} serves and bills {' and '.join(free)}.")


def _report_logins(install: HermesInstall, bound: tuple[str, ...], providers: list[str]) -> None:
    saved = {*get_dict(install.auth, "providers")}
    saved |= {name for name, entry in install.list_pooled() if entry.get("access_token") not in ("", None, *bound)}
    if names := ", ".join(sorted(saved - {CODEX} if CODEX in providers else saved)):
        install.skip(
            f"Logins and spare keys in auth.json are left out: {names}. `portside model add {NAME_SLOT}` adds a "
            "provider by an API key, or by a ChatGPT login."
        )
