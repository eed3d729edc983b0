"""Hermes: a Python gateway with a YAML config and a .env, which it reads when it starts."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from portside.agents.base import Agent
from portside.agents.hermes import health, runtime, web_ui
from portside.agents.hermes.channels import mappings
from portside.spec import ChannelHealth, Launch, Outcome, Setup

if TYPE_CHECKING:
    from portside.agents.cache import Cache

# Without the mark of a clean shutdown, Hermes takes up the last conversation unprompted.
_FIRST_STATE = ("*.db", "*.db-*", "sessions", "cron", ".clean_shutdown")
# Never config.yaml, which has the approved commands, nor .env and auth.json, which have secrets.
_FURTHER_STATE = (
    "channel_aliases.json",
    "channel_directory.json",
    "gateway/*.db*",
    "kanban/boards/*/board.json",
    "kanban/boards/*/kanban.db*",
)


def _extras(channels: Collection[str]) -> list[str]:
    return sorted({mappings()[channel_id].extra for channel_id in channels} - {""})


class Hermes(Agent):
    id = "hermes"
    name = "Hermes"
    pinned_version = runtime.PINNED
    memory_mb = 500
    disk_mb = 500
    min_context_window = 64_000
    needs_tools = True
    overrides_file = "overrides.yaml"
    snapshot_paths = tuple(
        f"{home}/{path}" for home in (".hermes", ".hermes/profiles/*") for path in (*_FIRST_STATE, *_FURTHER_STATE)
    )
    unlisted_snapshot_paths = tuple(f".hermes/{path}" for path in _FIRST_STATE)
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
    validate_command = runtime.guest_command("validate")

    def __init__(self) -> None:
        self.channels = mappings().keys()

    def installed(self, cache: "Cache", version: str, channels: Collection[str]) -> bool:
        return runtime.installed(cache.root, version, [runtime.TOOLS, *_extras(channels)])

    def can_run(self, cache: "Cache", version: str, channels: Collection[str]) -> bool:
        return runtime.installed(cache.root, version, _extras(channels))

    def install(self, cache: "Cache", version: str, channels: Collection[str]) -> None:
        from portside.agents.hermes import installer

        installer.install(cache, version, _extras(channels))

    def mounts(self, root: Path, version: str, channels: Collection[str]) -> Mapping[str, Path]:
        return runtime.mounts(root, version, _extras(channels))

    def channels_with_plugins(self, version: str, channels: Collection[str]) -> list[str]:
        return [channel_id for channel_id in channels if mappings()[channel_id].extra]

    def adopted(self, root: Path, version: str) -> tuple[Path, ...]:
        from portside.agents.hermes import source

        return source.folders(root, version)

    def adopt(self, cache: "Cache", path: Path) -> str:
        from portside.agents.hermes import source

        return source.adopt(cache, path)

    def read_overrides(self, text: str) -> Mapping[str, Any]:
        from portside.plan.documents import parse_yaml

        overrides = parse_yaml(text, aliases=False)
        if overrides is None:
            return {}
        if not isinstance(overrides, dict) or not all(isinstance(key, str) for key in overrides):
            raise ValueError("it is not a mapping of `name: value`")
        return overrides

    def ignored_overrides(self, overrides: Mapping[str, Any]) -> list[str]:
        from portside.agents.hermes import config

        return config.ignored(overrides)

    def render(self, setup: Setup) -> Launch:
        from portside.agents.hermes import launch

        return launch.render(setup, self.mounts(setup.cache, setup.version, setup.channels))

    def health_command(self, patience: int) -> tuple[str, ...]:
        return (*runtime.guest_command("health"), str(patience))

    def health(self, outcome: Outcome) -> Mapping[str, ChannelHealth] | None:
        return health.read_channels(outcome)

    def objections(self, outcome: Outcome) -> list[str]:
        if outcome.exit_code == 0:
            return []
        said = outcome.output.strip().splitlines() or outcome.errors.strip().splitlines()[-3:]
        return said or [f"exit code {outcome.exit_code}"]

    def channel_paths(self, channel_id: str) -> tuple[str, ...]:
        return mappings()[channel_id].paths if channel_id in self.channels else ()


AGENT = Hermes()
