"""Hermes: a Python gateway with a YAML config and a .env, which it reads when it starts."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from portside.agents.base import Agent
from portside.agents.hermes import runtime, web_ui
from portside.agents.hermes.channels import get_mappings
from portside.agents.mcp_client import McpClient
from portside.spec import AgentInputs, ChannelHealth, CommandResult, LaunchSpec, ModelInputs

if TYPE_CHECKING:
    from portside.agents.cache import AgentCache
    from portside.agents.migration import Migration

# Without `.clean_shutdown`, Hermes resumes the last conversation unprompted.
_LEGACY_STATE_PATHS = ("*.db", "*.db-*", "sessions", "cron", ".clean_shutdown")
# Never config.yaml, which has the approved commands, nor .env and auth.json, which have secrets.
_EXTRA_STATE_PATHS = (
    "channel_aliases.json",
    "channel_directory.json",
    "gateway/*.db*",
    "kanban/boards/*/board.json",
    "kanban/boards/*/kanban.db*",
)


def _list_extras(channels: Collection[str]) -> list[str]:
    return sorted({runtime.TOOLS_EXTRA, *(get_mappings()[channel_id].extra for channel_id in channels)} - {""})


class Hermes(Agent):
    id = "hermes"
    name = "Hermes"
    pinned_version = runtime.PINNED_VERSION
    memory_mb = 500
    disk_mb = 500
    min_context_window = 64_000
    needs_tools = True
    channels = get_mappings().keys()
    mention_only_channels = tuple(key for key, mapping in get_mappings().items() if mapping.mentions_only)
    background_hosts = ("models.dev", "openrouter.ai", "hermes-agent.nousresearch.com")
    overrides_file = "overrides.yaml"
    snapshot_paths = tuple(
        f"{home}/{path}"
        for home in (".hermes", ".hermes/profiles/*")
        for path in (*_LEGACY_STATE_PATHS, *_EXTRA_STATE_PATHS)
    )
    legacy_snapshot_paths = tuple(f".hermes/{path}" for path in _LEGACY_STATE_PATHS)
    # Attachments are in .hermes/cache too, and conversations refer to them.
    disposable_paths = (
        ".cache",
        ".npm/_cacache",
        ".npm/_logs",
        ".hermes/logs",
        ".hermes/cache/web",
        ".hermes/cache/vision",
        ".hermes/gateway.pid",
        ".hermes/gateway.lock",
        ".hermes/gateway_state.json",
        ".hermes/processes.json",
        ".hermes/*_cache.json",
        ".hermes/.skills_prompt_snapshot.json",
    )
    # These come from an import, or from a login that the agent ran itself.
    key_paths = (
        ".hermes/google_chat_user_*",
        ".hermes/matrix/store",
        ".hermes/platforms/matrix/store",
        ".hermes/platforms/whatsapp/session",
        ".hermes/weixin/accounts/*im?bot.json",
        ".hermes/whatsapp/session",
    )
    clean_exit_files = (".hermes/.clean_shutdown",)
    web_ui = web_ui.WEB_UI
    chat_command = runtime.build_command("chat")
    has_browser_tool = True
    mcp_client = McpClient(("mcp_servers",), runtime.build_command("mcp_probe"))
    validate_command = runtime.build_command("validate")
    skills_command = runtime.build_command("skills")

    def is_installed(self, cache: "AgentCache", version: str, channels: Collection[str]) -> bool:
        extras = ("", *_list_extras(channels))
        return all(runtime.get_install_dir(cache.root, version, extra).is_dir() for extra in extras)

    def install(self, cache: "AgentCache", version: str, channels: Collection[str]) -> None:
        from portside.agents.hermes import installer

        installer.install(cache, version, _list_extras(channels))

    def get_mounts(self, root: Path, version: str, channels: Collection[str]) -> Mapping[str, Path]:
        return runtime.get_mounts(root, version, _list_extras(channels))

    def list_plugin_channels(self, version: str, channels: Collection[str]) -> list[str]:
        return [channel_id for channel_id in channels if get_mappings()[channel_id].extra]

    def is_browser_driver_installed(self, root: Path) -> bool:
        return runtime.get_driver_dir(root).is_dir()

    def install_browser_driver(self, cache: "AgentCache") -> None:
        from portside.agents.hermes import browser_driver

        browser_driver.install(cache)

    def list_imported_builds(self, root: Path, version: str) -> tuple[Path, ...]:
        from portside.agents.hermes import source

        return source.list_folders(root, version)

    def import_build(self, cache: "AgentCache", path: Path) -> str:
        from portside.agents.hermes import source

        return source.import_build(cache, path)

    def read_overrides(self, text: str) -> Mapping[str, Any]:
        from portside.agents.migration import OLDER_KEY
        from portside.parsing.documents import parse_yaml

        overrides = parse_yaml(text, aliases=False)
        if overrides is None:
            return {}
        if not isinstance(overrides, dict) or not all(isinstance(key, str) for key in overrides):
            raise ValueError("it is not a mapping of `name: value`")
        return {key: value for key, value in overrides.items() if key != OLDER_KEY}

    def get_migration(self) -> "Migration":
        from portside.agents.hermes.migration import HermesMigration

        return HermesMigration()

    def format_model_switch(self, model: ModelInputs) -> str:
        from portside.agents.hermes.model import format_switch

        return format_switch(model)

    def explain_no_fallback(self, model: ModelInputs) -> str:
        from portside.agents.hermes.model import explain_no_fallback

        return explain_no_fallback(model)

    def list_ignored_overrides(self, overrides: Mapping[str, Any]) -> list[str]:
        from portside.agents.hermes import config

        return config.list_ignored(overrides)

    def render(self, inputs: AgentInputs) -> LaunchSpec:
        from portside.agents.hermes import launch

        return launch.render(inputs, self.get_mounts(inputs.cache, inputs.version, inputs.channels))

    def health_command(self, timeout: int) -> tuple[str, ...]:
        return (*runtime.build_command("health"), str(timeout))

    def parse_health(self, result: CommandResult) -> Mapping[str, ChannelHealth] | None:
        try:
            report = json.loads(result.stdout)
            platforms, busy = report["platforms"], bool(report.get("turns"))
            return {
                channel: ChannelHealth(state["state"] == "connected", str(state.get("error_message") or ""), busy=busy)
                for channel, mapping in get_mappings().items()
                if (state := platforms.get(mapping.key))
            }
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    def parse_config_errors(self, result: CommandResult) -> list[str]:
        errors = result.stdout.strip().splitlines() or result.stderr.strip().splitlines()[-3:]
        return (errors or [f"exit code {result.exit_code}"]) if result.exit_code else []

    def backfill_paths(self, channel_id: str) -> tuple[str, ...]:
        return get_mappings()[channel_id].backfill_paths if channel_id in self.channels else ()

    def channel_paths(self, channel_id: str) -> tuple[str, ...]:
        return get_mappings()[channel_id].paths if channel_id in self.channels else ()


AGENT = Hermes()
