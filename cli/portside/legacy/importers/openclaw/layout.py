"""Finds where the install's agents keep their files, and maps those paths into the sandbox."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from portside.agents.openclaw.config import STATE_DIR
from portside.legacy.importers.moved_paths import replace_paths
from portside.legacy.importers.openclaw.config import STATE_FOLDER, OpenClawConfig, exists, iter_leaves
from portside.legacy.importers.values import omit, to_list, to_text
from portside.parsing.json_fields import get_dict

_AGENT_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:[\\/]")
_STATE_PATH = re.compile(rf"(?:~|(?:/[^/\0]+)*?)/({STATE_FOLDER.pattern})(?=/|$)")


@dataclass(frozen=True)
class AgentProfile:
    """One of the agents of an install."""

    id: str
    workspace: Path
    # The folder with the agent's database and auth profiles.
    folder: Path
    # The workspace's new name under the state folder.
    new_workspace: str


def read_agent_entries(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the agents by id, the default agent first. Older configs have a list."""
    older = {to_text(get_dict(entry).get("id")): entry for entry in to_list(get_dict(document, "agents").get("list"))}
    entries = {
        name.lower(): omit(get_dict(entry), "id")
        for name, entry in (older | get_dict(document, "agents", "entries")).items()
        if _AGENT_ID.fullmatch(name.lower())
    }
    return dict(sorted(entries.items(), key=lambda item: item[1].get("default") is not True))


class InstallLayout:
    def __init__(self, config: OpenClawConfig) -> None:
        self._config = config
        # Maps each old path, both as written and as resolved, to its path in the sandbox.
        self.moves = {str(config.state_dir): STATE_DIR}
        self._add_other_state_dirs()
        entries = read_agent_entries(config.document) or {"main": {}}
        # An agent that was removed from the config still has its conversations.
        on_disk = sorted(folder.name for folder in config.state_dir.glob("agents/*/"))
        entries |= {name: {} for name in on_disk if name not in entries and _AGENT_ID.fullmatch(name)}
        self.agents = [self._build_profile(name, entries[name], first=i == 0) for i, name in enumerate(entries)]

    @property
    def old_paths(self) -> list[str]:
        return sorted(self.moves, key=len, reverse=True)

    def add_old_state_dir(self, path: str) -> None:
        """Add a path that the install had before it was moved or copied, since its records still use that path."""
        self.moves.setdefault(path, STATE_DIR)

    def rewrite_paths(self, text: str) -> str:
        """Replace each path into the old install with its path in the sandbox."""
        return replace_paths(text, self.moves)

    def move_path(self, text: str, *, is_path: bool = False) -> str | None:
        """Rewrite the paths in a setting. Return None if it is a path that the sandbox lacks."""
        moved = self.rewrite_paths(text)
        # `/new` is a command, not a path.
        is_absolute = _ABSOLUTE.match(moved) and (is_path or re.match(r"\S+[/\\]", moved))
        return None if is_absolute and not moved.startswith((STATE_DIR, "/usr/bin/", "/bin/")) else moved

    def _add_other_state_dirs(self) -> None:
        """Add the state folder as the config names it elsewhere, such as a container's /home/node/.openclaw."""
        texts = (leaf for leaf in iter_leaves(self._config.document) if isinstance(leaf, str))
        for found in filter(None, map(_STATE_PATH.match, texts)):
            # Another profile's folder is not this install's.
            if "-" not in found[1] or found[1] == self._config.state_dir.name:
                self.add_old_state_dir(found[0])

    def _build_profile(self, name: str, entry: dict[str, Any], *, first: bool) -> AgentProfile:
        config, state = self._config, self._config.state_dir
        shared = to_text(get_dict(config.document, "agents", "defaults").get("workspace"))
        shared = shared or to_text(get_dict(config.document, "agent").get("workspace"))
        profile = state.name.partition("-")[2]
        if own := to_text(entry.get("workspace")):
            choices = [own]
        elif not first:
            choices = [f"{state}/workspace-{name}", *([f"{shared}/{name}"] if shared else [])]
        elif named := shared or config.get_variable("OPENCLAW_WORKSPACE_DIR"):
            choices = [named]
        else:
            choices = [f"{state}/workspace", f"~/.openclaw/workspace-{profile}"]
            choices += [] if state.name.startswith(".openclaw") else ["~/clawd"]
        # A container mounts the usual folder at a path of its own.
        mounted, usual = choices[0], f"{state}/workspace" if first else f"{state}/workspace-{name}"
        is_absent = _ABSOLUTE.match(mounted) and not any(exists(config.resolve_path(each)) for each in choices)
        if is_absent and exists(Path(usual)):
            config.warn(f"The workspace {mounted} is not on this machine, so {usual} is taken for it.")
            choices.append(usual)
        written = next((choice for choice in choices if exists(config.resolve_path(choice))), choices[0])
        workspace = config.resolve_path(written)
        new = "workspace" if first else f"workspace-{name}"
        if sharing := [path for path in (written, str(workspace)) if path in self.moves and workspace != state]:
            new = self.moves[sharing[0]].removeprefix(f"{STATE_DIR}/")
        folder_written = to_text(entry.get("agentDir")) or f"{state}/agents/{name}/agent"
        if not state.is_relative_to(workspace):
            self._add_move(written, new)
            self._add_move(mounted if written == usual else written, new)
        self._add_move(folder_written, f"agents/{name}/agent")
        return AgentProfile(name, workspace, config.resolve_path(folder_written), new)

    def _add_move(self, written: str, new: str) -> None:
        path = self._config.resolve_path(written)
        for old in (written.rstrip("/"), str(path), str(path.resolve()) if exists(path) else ""):
            if old.startswith(("/", "~/")):
                self.moves.setdefault(old, f"{STATE_DIR}/{new}")
