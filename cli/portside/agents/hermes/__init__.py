"""Hermes: a Python gateway with a YAML config and a .env, which it reads when it starts."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from portside.agents.base import Agent
from portside.agents.hermes import health, runtime, web_ui
from portside.agents.hermes.channels import get_mappings
from portside.spec import AgentInputs, ChannelHealth, CommandResult, LaunchSpec

if TYPE_CHECKING:
    from portside.agents.cache import AgentCache

# Without the mark of a clean shutdown, Hermes takes up the last conversation unprompted.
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
    return sorted({get_mappings()[channel_id].extra for channel_id in channels} - {""})


class Hermes(Agent):
    id = "hermes"
    name = "Hermes"
    pinned_version = runtime.PINNED_VERSION
    memory_mb = 500
    disk_mb = 500
    min_context_window = 64_000
    needs_tools = True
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
    # Each comes from an import, or from a login that the agent ran itself.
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
    validate_command = runtime.build_command("validate")

    def __init__(self) -> None:
        self.channels = get_mappings().keys()

    def is_installed(self, cache: "AgentCache", version: str, channels: Collection[str]) -> bool:
        return runtime.is_installed(cache.root, version, [runtime.TOOLS_EXTRA, *_list_extras(channels)])

    def can_run(self, cache: "AgentCache", version: str, channels: Collection[str]) -> bool:
        return runtime.is_installed(cache.root, version, _list_extras(channels))

    def install(self, cache: "AgentCache", version: str, channels: Collection[str]) -> None:
        from portside.agents.hermes import installer

        installer.install(cache, version, _list_extras(channels))

    def get_mounts(self, root: Path, version: str, channels: Collection[str]) -> Mapping[str, Path]:
        return runtime.get_mounts(root, version, _list_extras(channels))

    def list_plugin_channels(self, version: str, channels: Collection[str]) -> list[str]:
        return [channel_id for channel_id in channels if get_mappings()[channel_id].extra]

    def list_imported_builds(self, root: Path, version: str) -> tuple[Path, ...]:
        from portside.agents.hermes import source

        return source.list_folders(root, version)

    def import_build(self, cache: "AgentCache", path: Path) -> str:
        from portside.agents.hermes import source

        return source.import_build(cache, path)

    def read_overrides(self, text: str) -> Mapping[str, Any]:
        from portside.parsing.documents import parse_yaml

        overrides = parse_yaml(text, aliases=False)
        if overrides is None:
            return {}
        if not isinstance(overrides, dict) or not all(isinstance(key, str) for key in overrides):
            raise ValueError("it is not a mapping of `name: value`")
        return overrides

    def list_ignored_overrides(self, overrides: Mapping[str, Any]) -> list[str]:
        from portside.agents.hermes import config

        return config.list_ignored(overrides)

    def render(self, setup: AgentInputs) -> LaunchSpec:
        from portside.agents.hermes import launch

        return launch.render(setup, self.get_mounts(setup.cache, setup.version, setup.channels))

    def health_command(self, timeout: int) -> tuple[str, ...]:
        return (*runtime.build_command("health"), str(timeout))

    def parse_health(self, outcome: CommandResult) -> Mapping[str, ChannelHealth] | None:
        return health.read_channels(outcome)

    def parse_config_errors(self, outcome: CommandResult) -> list[str]:
        if outcome.exit_code == 0:
            return []
        said = outcome.stdout.strip().splitlines() or outcome.stderr.strip().splitlines()[-3:]
        return said or [f"exit code {outcome.exit_code}"]

    def channel_paths(self, channel_id: str) -> tuple[str, ...]:
        return get_mappings()[channel_id].paths if channel_id in self.channels else ()


AGENT = Hermes()
