"""The interface that every agent implements.

`status` imports an agent to read its health, so an agent imports its installer and its config only when it uses them.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from portside.agents.mcp_client import McpClient
from portside.agents.protected_rows import ProtectedDatabase
from portside.agents.web_ui import WebUi
from portside.errors import UsageError
from portside.spec import AgentInputs, ChannelHealth, CommandResult, LaunchSpec, ModelInputs

if TYPE_CHECKING:
    from portside.agents.cache import AgentCache
    from portside.agents.migration import Migration
    from portside.agents.pending_plugins import PluginInstaller


class Agent(ABC):
    id: str
    name: str
    pinned_version: str
    memory_mb: int
    disk_mb: int
    # The smallest context window, in tokens, that holds its system prompt, its tools and a short conversation.
    min_context_window: int = 0
    # The window that the agent requests from an Ollama server. 0 if it cannot, and the server's default applies.
    ollama_context_window: int = 0
    # Whether the agent fails on a model that cannot call tools.
    needs_tools: bool = False
    # The channels that the agent has a mapping for. It contains an id such as `telegram:work` if it can run that too.
    channels: Collection[str]
    # The channels on which it receives only the group messages that mention the bot, though the provider offers all.
    mention_only_channels: tuple[str, ...] = ()
    # The hosts that some version or setting of it calls unasked. The owner is never asked to allow them.
    background_hosts: tuple[str, ...] = ()
    overrides_file: str
    # Patterns, relative to the home, of what a snapshot holds: databases, but no workspace, secret or approval.
    snapshot_paths: tuple[str, ...]
    # What the snapshots of 0.3.0 hold, since they list no paths. Empty if that is `snapshot_paths`.
    legacy_snapshot_paths: tuple[str, ...] = ()
    # The rows of those databases that are secrets or approvals.
    protected_databases: tuple[ProtectedDatabase, ...] = ()
    # Patterns of files that the agent recreates by itself. A backup leaves them out.
    disposable_paths: tuple[str, ...] = ()
    # Patterns of keys that open a chat account. Like the `channel_paths` of a channel that pairs inside the sandbox,
    # they go only into a backup with secrets.
    key_paths: tuple[str, ...] = ()
    # The empty files that mark a clean exit. A backup adds them, because it is taken while the agent runs.
    clean_exit_files: tuple[str, ...] = ()
    # SQL to run on a backup's copy of each database, by pattern. It removes what only the running agent may act on.
    backup_statements: Mapping[str, tuple[str, ...]] = {}
    web_ui: WebUi | None = None
    # Starts the bridge that `flows/terminal_chat` describes. Empty if the agent has none.
    chat_command: tuple[str, ...] = ()
    # Whether it has a tool that can use `AgentInputs.browser`.
    has_browser_tool: bool = False
    mcp_client: McpClient | None = None
    # Checks the rendered config, inside a sandbox with no network.
    validate_command: tuple[str, ...]
    # Prints the programs that the skills which the user chose lack, as JSON: see `MissingProgram` in doctor's checks.
    skills_command: tuple[str, ...] = ()

    @abstractmethod
    def is_installed(self, cache: "AgentCache", version: str, channels: Collection[str]) -> bool: ...

    def needs_install(self, cache: "AgentCache", version: str, channels: Collection[str]) -> bool:
        """Return True if `install` has something to add, even if it is a part that the agent can run without."""
        return not self.is_installed(cache, version, channels)

    @abstractmethod
    def install(self, cache: "AgentCache", version: str, channels: Collection[str]) -> None:
        """Add this version and these channels' plugins to the cache, if they are missing."""

    @abstractmethod
    def get_mounts(self, root: Path, version: str, channels: Collection[str]) -> Mapping[str, Path]:
        """Return `LaunchSpec.mounts` for an install in the cache at `root`. An image has these folders built in."""

    @abstractmethod
    def list_plugin_channels(self, version: str, channels: Collection[str]) -> list[str]:
        """Return the channels that need an install of their own. Adding any other channel needs no new image."""

    def is_browser_driver_installed(self, root: Path) -> bool:
        """Return True if the cache at `root` has all that the browser tool needs besides Chromium."""
        return True

    def install_browser_driver(self, cache: "AgentCache") -> None:  # noqa: B027
        """Add that to the cache, if it is missing."""

    def get_plugin_installer(self) -> "PluginInstaller | None":
        """Return what installs an import's plugins. None if the agent's plugins are plain folders of its home."""
        return None

    def list_imported_builds(self, root: Path, version: str) -> tuple[Path, ...]:
        """Return the cache folders that `import_build` made for this version. No registry can supply them."""
        return ()

    def parse_version(self, raw: str) -> str:
        """Refuse anything that is not a version, since it goes into a path and a package manager's command."""
        if not re.fullmatch(r"[0-9][0-9A-Za-z.+-]{0,39}", raw.strip()):
            remedy = "Give an exact version. `portside agents list` shows the pinned ones."
            raise UsageError("That is not a version.", remedy)
        return raw.strip()

    def import_build(self, cache: "AgentCache", path: Path) -> str:
        """Copy a local build into the cache, and return the version that identifies it."""
        remedy = f"Give a version, such as {self.pinned_version}."
        raise UsageError(f"{self.name} cannot be installed from a path.", remedy)

    @abstractmethod
    def read_overrides(self, text: str) -> Mapping[str, Any]:
        """Parse the overrides file, or raise ValueError saying where it is wrong."""

    def get_migration(self) -> "Migration | None":
        """Return how the agent converts an imported install of an older version. None if it needs no such step."""
        return None

    def list_ignored_overrides(self, overrides: Mapping[str, Any]) -> list[str]:
        """Return the dotted paths that `render` drops or overrules, because the plan decides them."""
        return []

    def list_configured_paths(self, overrides: Mapping[str, Any]) -> list[str]:
        """Return patterns of the databases that the overrides put outside `snapshot_paths`."""
        return []

    def format_model_switch(self, model: ModelInputs) -> str:
        """Return the chat message that switches a conversation to the model. Empty if the agent has none."""
        return ""

    def explain_no_fallback(self, model: ModelInputs) -> str:
        """Return why the agent cannot use the model as a fallback. Empty if it can."""
        return ""

    @abstractmethod
    def render(self, inputs: AgentInputs) -> LaunchSpec: ...

    @abstractmethod
    def health_command(self, timeout: int) -> tuple[str, ...]:
        """Return the sandbox command that reports health. It may wait `timeout` seconds for the agent to start."""

    @abstractmethod
    def parse_health(self, result: CommandResult) -> Mapping[str, ChannelHealth] | None:
        """Return each channel's health by id, or None if the agent itself is not up."""

    @abstractmethod
    def parse_config_errors(self, result: CommandResult) -> list[str]:
        """Return the errors that `validate_command` reported, or an empty list if the config is valid."""

    def pairing_command(self, channel_id: str, step: str) -> tuple[str, ...]:
        """Return the sandbox command that pairs an `in-sandbox-qr` channel. It prints lines of `pairing WORD TEXT`.

        check: `scanned ACCOUNT` if a finished scan is waiting, else `paired ACCOUNT` or `unpaired`.
        scan: `code TEXT` for each code, then `scanned ACCOUNT`. It keeps the keys in use, and ends with stdin.
        adopt: puts the waiting scan in place of the keys in use, then `paired ACCOUNT`.

        Any step may end in `failed REASON`. The agent must keep the channel off while `ChannelInputs.account` is empty.
        """
        raise NotImplementedError(channel_id)

    def channel_paths(self, channel_id: str) -> tuple[str, ...]:
        """Return patterns, relative to the home, of the pairing keys and cursors that belong to one bot."""
        return ()

    def backfill_paths(self, channel_id: str) -> tuple[str, ...]:
        """Return the part of `channel_paths` without which the agent does not fetch the messages that it missed."""
        return ()

    def account_paths(self, channel_id: str) -> tuple[str, ...]:
        """Return the part of `channel_paths` that holds no file of another account on the channel."""
        return self.channel_paths(channel_id)
