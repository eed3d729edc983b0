"""What Portside needs to know of an agent.

`status` imports an agent to read its health, so an agent imports its installer and its config only when it uses them.
"""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from portside.agents.protected_rows import ProtectedDatabase
from portside.agents.web_ui import WebUi
from portside.errors import UsageError
from portside.spec import AgentInputs, ChannelHealth, CommandResult, LaunchSpec, ModelInputs

if TYPE_CHECKING:
    from portside.agents.cache import AgentCache


class Agent(ABC):
    id: str
    name: str
    pinned_version: str
    memory_mb: int
    disk_mb: int
    # The smallest context window, in tokens, that holds its system prompt, its tools and a short conversation.
    min_context_window: int = 0
    # The window that it asks an Ollama server for in each request. 0 if it cannot ask, so the server's own applies.
    ollama_context_window: int = 0
    # Whether it fails on a model that cannot call tools.
    needs_tools: bool = False
    # The channels that it has a mapping for.
    channels: Collection[str]
    overrides_file: str
    # What a snapshot holds, as patterns in its home: its own databases, and no workspace, secret or approval.
    snapshot_paths: tuple[str, ...]
    # What was held by the snapshots of 0.3.0, which list no paths. Empty if that is the same.
    legacy_snapshot_paths: tuple[str, ...] = ()
    # The secrets and approvals that it keeps inside those databases.
    protected_databases: tuple[ProtectedDatabase, ...] = ()
    # Patterns in its home that it makes again by itself, so a backup leaves them out.
    disposable_paths: tuple[str, ...] = ()
    # Patterns of keys that open a chat account. Like the `channel_paths` of a channel that pairs inside the sandbox,
    # they go only into a backup with secrets.
    key_paths: tuple[str, ...] = ()
    # The empty files that it leaves when it exits cleanly. A backup gets them, though it is taken while the agent runs.
    clean_exit_files: tuple[str, ...] = ()
    # SQL for a backup's copies of its databases, by pattern. It removes what only the running agent may act on.
    backup_statements: Mapping[str, tuple[str, ...]] = {}
    web_ui: WebUi | None = None
    # Checks the rendered config, inside a sandbox with no network.
    validate_command: tuple[str, ...]

    @abstractmethod
    def is_installed(self, cache: "AgentCache", version: str, channels: Collection[str]) -> bool: ...

    @abstractmethod
    def install(self, cache: "AgentCache", version: str, channels: Collection[str]) -> None:
        """Fill the cache with what is missing of this version and of these channels' plugins."""

    def can_run(self, cache: "AgentCache", version: str, channels: Collection[str]) -> bool:
        """Whether all that `installed` misses is what it can do without."""
        return self.is_installed(cache, version, channels)

    def get_mounts(self, root: Path, version: str, channels: Collection[str]) -> Mapping[str, Path]:
        """`Launch.mounts`, once all this is installed in the cache at `root`. An image has them built in."""
        values: dict[str, Mapping[str, str]] = {channel_id: defaultdict(str) for channel_id in channels}
        return self.render(
            AgentInputs("", version, root, ModelInputs("", "openai-chat", "", "", ""), values, {}, "", "")
        ).mounts

    def list_plugin_channels(self, version: str, channels: Collection[str]) -> list[str]:
        """Leaves out those that a cache with the bare agent would already serve, so that they need no new image."""
        import tempfile

        from portside.agents.cache import AgentCache

        with tempfile.TemporaryDirectory() as scratch:
            cache = AgentCache(Path(scratch))
            for folder in self.get_mounts(cache.root, version, ()).values():
                if folder.is_relative_to(cache.root):
                    folder.mkdir(parents=True, exist_ok=True)
            return [channel_id for channel_id in channels if not self.is_installed(cache, version, [channel_id])]

    def list_imported_builds(self, root: Path, version: str) -> tuple[Path, ...]:
        """The folders of the cache that `adopt` made for this version, which no registry can supply."""
        return ()

    def parse_version(self, raw: str) -> str:
        """Refuse anything that is not a version, since it goes into a path and a package manager's command."""
        if not re.fullmatch(r"[0-9][0-9A-Za-z.+-]{0,39}", raw.strip()):
            raise UsageError(
                "That is not a version.", "Give an exact one. `portside agents list` shows the pinned ones."
            )
        return raw.strip()

    def import_build(self, cache: "AgentCache", path: Path) -> str:
        """Take a build that the user names into the cache. Return the version that stands for it from then on."""
        raise UsageError(
            f"{self.name} cannot be installed from a path.", f"Give a version, such as {self.pinned_version}."
        )

    @abstractmethod
    def read_overrides(self, text: str) -> Mapping[str, Any]:
        """Parse the overrides file, or raise ValueError saying where it is wrong."""

    def list_ignored_overrides(self, overrides: Mapping[str, Any]) -> list[str]:
        """The dotted paths that `render` drops or overrules, because the plan decides them."""
        return []

    def list_configured_paths(self, overrides: Mapping[str, Any]) -> list[str]:
        """Return patterns of the databases that the overrides put outside `snapshot_paths`."""
        return []

    @abstractmethod
    def render(self, setup: AgentInputs) -> LaunchSpec: ...

    @abstractmethod
    def health_command(self, timeout: int) -> tuple[str, ...]:
        """Runs beside the agent. It may wait this many seconds for one that is still starting."""

    @abstractmethod
    def parse_health(self, outcome: CommandResult) -> Mapping[str, ChannelHealth] | None:
        """Read `health_command`'s outcome, by channel id. None while the agent itself is not up."""

    @abstractmethod
    def parse_config_errors(self, outcome: CommandResult) -> list[str]:
        """Read `validate_command`'s outcome. Empty when the config is valid."""

    def pairing_command(self, channel_id: str, step: str) -> tuple[str, ...]:
        """For an `in-sandbox-qr` channel. It runs beside the agent, and prints lines of `pairing WORD TEXT`.

        check: `scanned ACCOUNT` if a finished scan is waiting, else `paired ACCOUNT` or `unpaired`.
        scan: `code TEXT` for each code, then `scanned ACCOUNT`. It spares the keys in use, and ends with its input.
        adopt: puts the waiting scan in place of the keys in use, then `paired ACCOUNT`.

        Any step may end in `failed REASON`. The agent must keep the channel off while its value `account` is empty.
        """
        raise NotImplementedError(channel_id)

    def channel_paths(self, channel_id: str) -> tuple[str, ...]:
        """Patterns, relative to its home, of the pairing keys and cursors that belong to one bot."""
        return ()


def deep_merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Objects merge key by key. Anything else in `over` replaces what `base` has."""
    both = {key for key in over if isinstance(over[key], Mapping) and isinstance(base.get(key), Mapping)}
    return {**base, **over, **{key: deep_merge(base[key], over[key]) for key in both}}
