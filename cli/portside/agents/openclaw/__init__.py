"""OpenClaw: a Node gateway with one JSON config, which it reloads while it runs."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from portside.agents.base import Agent
from portside.agents.mcp_client import McpClient
from portside.agents.openclaw import runtime, state, web_ui
from portside.agents.openclaw.channels import FIRST_ACCOUNT, get_mappings
from portside.plan.accounts import list_channel_ids
from portside.plan.types import join_account, split_account
from portside.spec import SETTINGS_DIR, AgentInputs, ChannelHealth, CommandResult, LaunchSpec, ModelInputs

if TYPE_CHECKING:
    from portside.agents.cache import AgentCache
    from portside.agents.migration import Migration
    from portside.agents.pending_plugins import PluginInstaller


class OpenClaw(Agent):
    id = "openclaw"
    name = "OpenClaw"
    pinned_version = runtime.PINNED_VERSION
    memory_mb = 1500
    disk_mb = 1500
    min_context_window = 24_000
    ollama_context_window = 32_768
    channels = get_mappings().keys()
    background_hosts = ("clawhub.ai", "ollama.com", "openclaw.ai", "*.openclaw.ai")
    overrides_file = "overrides.json"
    snapshot_paths = state.PATHS
    legacy_snapshot_paths = state.LEGACY_PATHS
    protected_databases = state.PROTECTED_DATABASES
    disposable_paths = (
        ".cache",
        ".npm/_cacache",
        ".npm/_logs",
        ".openclaw/browser/*/user-data/Singleton*",
        ".openclaw/browser/*/user-data/*/*Cache",
        ".openclaw/cache",
        ".openclaw/plugin-skills",
        ".openclaw/tmp",
    )
    # Matrix's store can hold the recovery key of an imported account, in one database with its cursor.
    key_paths = (".openclaw/credentials/matrix*", ".openclaw/matrix", ".openclaw/openclaw-weixin/accounts/*im?bot.json")
    backup_statements = state.BACKUP_STATEMENTS
    web_ui = web_ui.WEB_UI
    chat_command = (runtime.NODE, f"{SETTINGS_DIR}/chat.mjs")
    has_browser_tool = True
    mcp_client = McpClient(("mcp", "servers"), (runtime.NODE, f"{SETTINGS_DIR}/mcp_probe.mjs"))
    validate_command = (*runtime.CHECKED_NODE, runtime.ENTRY, "config", "validate", "--json")
    skills_command = (runtime.NODE, f"{SETTINGS_DIR}/skills.mjs", runtime.ENTRY)

    def is_installed(self, cache: "AgentCache", version: str, channels: Collection[str]) -> bool:
        from portside.agents.openclaw import plugins

        core = all(folder.is_dir() for folder in runtime.get_mounts(cache.root, version).values())
        needed = self.list_plugin_channels(version, channels)
        return core and all(plugins.is_installed(cache.root, version, channel_id) for channel_id in needed)

    def needs_install(self, cache: "AgentCache", version: str, channels: Collection[str]) -> bool:
        from portside.agents.openclaw import compile_cache

        needed = self.list_plugin_channels(version, channels)
        return super().needs_install(cache, version, channels) or compile_cache.needs_install(
            cache.root, version, needed
        )

    def install(self, cache: "AgentCache", version: str, channels: Collection[str]) -> None:
        from portside.agents.openclaw import compile_cache, installer, plugins

        installer.install(cache, version)
        needed = self.list_plugin_channels(version, channels)
        for channel_id in needed:
            plugins.install(cache, version, channel_id)
        compile_cache.install(cache, version, needed)

    def get_mounts(self, root: Path, version: str, channels: Collection[str]) -> Mapping[str, Path]:
        from portside.agents.openclaw import plugins

        mounts = runtime.get_mounts(root, version)
        if (compiled := runtime.get_compile_cache(root, version)).is_dir():
            mounts[runtime.COMPILE_CACHE] = compiled
        for channel_id in sorted(self.list_plugin_channels(version, channels)):
            mounts |= plugins.get_mounts(root, version, channel_id)
        return mounts

    def list_plugin_channels(self, version: str, channels: Collection[str]) -> list[str]:
        from portside.agents.openclaw import plugins

        return list(filter(plugins.is_needed, list_channel_ids(channels)))

    def get_plugin_installer(self) -> "PluginInstaller":
        from portside.agents.openclaw.pending_plugins import INSTALLER

        return INSTALLER

    def read_overrides(self, text: str) -> Mapping[str, Any]:
        from portside.agents.migration import OLDER_KEY
        from portside.parsing.documents import parse_json5

        overrides = parse_json5(text)
        if not isinstance(overrides, dict):
            raise ValueError("it is not an object in { }")
        return {key: value for key, value in overrides.items() if key != OLDER_KEY}

    def get_migration(self) -> "Migration":
        from portside.agents.openclaw.migration import OpenClawMigration

        return OpenClawMigration()

    def format_model_switch(self, model: ModelInputs) -> str:
        from portside.agents.openclaw.model import format_switch

        return format_switch(model)

    def list_ignored_overrides(self, overrides: Mapping[str, Any]) -> list[str]:
        from portside.agents.openclaw import config

        return config.list_ignored(overrides)

    def list_configured_paths(self, overrides: Mapping[str, Any]) -> list[str]:
        return state.list_configured_paths(overrides)

    def render(self, inputs: AgentInputs) -> LaunchSpec:
        from portside.agents.openclaw import launch, plugins

        # A stopped channel's plugin stays mounted, so that stopping and starting it restart nothing.
        channels = list_channel_ids([*inputs.channels, *inputs.idle_channels])
        cached = [name for name in channels if plugins.is_installed(inputs.cache, inputs.version, name)]
        return launch.render(inputs, self.get_mounts(inputs.cache, inputs.version, cached))

    def health_command(self, timeout: int) -> tuple[str, ...]:
        return (runtime.NODE, f"{SETTINGS_DIR}/health.mjs", str(timeout))

    def parse_health(self, result: CommandResult) -> Mapping[str, ChannelHealth] | None:
        try:
            report = json.loads(result.stdout)
            accounts, busy = report["channelAccounts"], bool(report.get("turns"))
            return {
                join_account(channel_id, mapping.parse_account_id(each)): replace(mapping.parse_health(each), busy=busy)
                for channel_id, mapping in get_mappings().items()
                for each in accounts.get(mapping.key) or ()
            }
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    def parse_config_errors(self, result: CommandResult) -> list[str]:
        if result.exit_code == 0:
            return []
        try:
            errors = [f"{issue['path']}: {issue['message']}" for issue in json.loads(result.stdout)["issues"]]
            # The check has an empty home, so it cannot see a memory plugin that is installed there.
            return [error for error in errors if not error.startswith("plugins.slots.memory: plugin not found")]
        except (ValueError, LookupError, TypeError):
            return (result.stderr or result.stdout).strip().splitlines()[-3:] or [f"exit code {result.exit_code}"]

    def pairing_command(self, channel_id: str, step: str) -> tuple[str, ...]:
        from portside.agents.openclaw import plugins

        channel_id, account_id = split_account(channel_id)
        # Outside the gateway, nothing else sends a library's plain `fetch` through the proxy.
        script = f"{SETTINGS_DIR}/pair-{channel_id}.mjs"
        arguments = (plugins.get_extension_dir(channel_id), step, account_id or FIRST_ACCOUNT)
        return (runtime.NODE, "--use-env-proxy", script, *arguments)

    def channel_paths(self, channel_id: str) -> tuple[str, ...]:
        if split_account(channel_id)[1]:
            return self.account_paths(channel_id)
        return get_mappings()[channel_id].paths if channel_id in self.channels else ()

    def account_paths(self, channel_id: str) -> tuple[str, ...]:
        patterns = get_mappings()[channel_id].account_paths if channel_id in self.channels else ()
        return tuple(pattern.format(account=split_account(channel_id)[1] or FIRST_ACCOUNT) for pattern in patterns)


AGENT = OpenClaw()
