"""The files that go into the agent's new home."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from portside.legacy.importers.base import ImportNote
from portside.legacy.importers.home_archive import HomePacker
from portside.legacy.importers.openclaw.access import ChannelAccount
from portside.legacy.importers.openclaw.channels import WECHAT, find_whatsapp_keys
from portside.legacy.importers.openclaw.config import OpenClawConfig, exists
from portside.legacy.importers.openclaw.db_cleanup import DatabaseCleaner
from portside.legacy.importers.openclaw.layout import AgentProfile, InstallLayout
from portside.legacy.importers.openclaw.model import ImportedModel
from portside.legacy.importers.openclaw.state_db import AGENT_DATABASE, SHARED_DATABASE

_STATE_DIR = ".openclaw"
# OpenClaw does not start while it finds sessions in their older form.
_LEGACY_DIR = "openclaw-older"
_COPIED_FOLDERS = ("skills", "memory", "media", "hooks", "canvas", "wiki")
# Read by the import, or made again by OpenClaw.
_HANDLED_NAMES = re.compile(
    r"\..*|.*\.(json5?|bak|env|key|lock|log|pid)(\..*)?|agents|state|workspace.*|credentials|matrix|openclaw-weixin|cron"
    r"|sessions|cache|tmp|logs|locks|plugin-skills|completions|identity|devices|telegram|npm|bin|tools|delivery-queue"
)
_LOGINS_AND_BACKUPS = re.compile(r"(auth|auth-profiles|auth-state|models)\.json.*|openclaw-agent\.sqlite.*|\.env")
_OLDER_WORKSPACE_STATE = ("openclaw-workspace-state.json", ".openclaw/workspace-state.json")
_WHATSAPP_KEY = re.compile(r"creds\.json.*|(app-state-sync|session|sender-key|pre-key|lid-mapping|device-list)-.*")


@dataclass(frozen=True)
class OpenClawHome:
    config: OpenClawConfig
    layout: InstallLayout
    model: ImportedModel
    accounts: dict[str, ChannelAccount]
    known_secrets: set[str] = field(repr=False)

    def summarize(self) -> str:
        state, personas = self.config.state_dir, self.layout.agents
        parts = {
            "conversations": any((each.folder / AGENT_DATABASE).is_file() for each in personas),
            "workspace and memory": bool(self._find_workspaces()),
            "skills": (state / "skills").is_dir(),
            "reminders": (state / SHARED_DATABASE).is_file(),
            "pairings": bool({"whatsapp", WECHAT} & self.accounts.keys()),
        }
        return ", ".join(name for name, there in parts.items() if there)

    def list_notes(self) -> list[ImportNote]:
        """What can be said before anything is packed."""
        state, found = self.config.state_dir, []
        if older := self._find_legacy_dirs():
            text = (
                f"These are in an older form that OpenClaw no longer reads: {', '.join(map(str, older))}. They are "
                f"kept in ~/{_LEGACY_DIR}. To have them in use, run `openclaw doctor --fix` on the old install first."
            )
            found.append(ImportNote("skipped", text))
        for workspace in dict.fromkeys(each.workspace for each in self.layout.agents):
            if self._is_too_broad(workspace):
                text = f"The workspace {workspace} holds the whole install or home, so it is not copied."
                found.append(ImportNote("skipped", text))
        if not exists(missing := self.layout.agents[0].workspace) and missing != state / "workspace":
            found.append(ImportNote("skipped", f"The workspace {missing} is not there."))
        used = {*self.config.private_files, *(each.workspace for each in self.layout.agents)}
        others = [
            path.name
            for path in sorted(state.glob("*"))
            if not (path.name in _COPIED_FOLDERS or _HANDLED_NAMES.fullmatch(path.name))
            if not any(each.is_relative_to(path) for each in used)
        ]
        return [*found, *([ImportNote("skipped", f"Not copied from {state}: {', '.join(others)}.")] if others else [])]

    def pack(self, sink: IO[bytes]) -> list[ImportNote]:
        state = self.config.state_dir
        with HomePacker(sink, self.known_secrets) as packer:
            records = DatabaseCleaner(self.layout, self.model, packer.redact_cell)
            packer.add_database(state / SHARED_DATABASE, f"{_STATE_DIR}/{SHARED_DATABASE}", records.clean_shared)
            for persona in self.layout.agents:
                self._pack_agent(packer, persona, records)
            for name, workspace in self._find_workspaces().items():
                self._pack_workspace(packer, workspace, name)
            for name in (*_COPIED_FOLDERS, *({"matrix"} & self.accounts.keys())):
                packer.add_tree(state / name, f"{_STATE_DIR}/{name}", self._is_private)
            for folder in self._find_legacy_dirs():
                packer.add_tree(folder, f"{_LEGACY_DIR}/{folder.relative_to(state)}", self._is_private)
            self._pack_pairings(packer)
        return packer.notes + records.notes

    def _pack_agent(self, packer: HomePacker, profile: AgentProfile, cleaner: DatabaseCleaner) -> None:
        def skip(path: Path) -> bool:
            return bool(_LOGINS_AND_BACKUPS.fullmatch(path.name)) or self._is_private(path)

        target, sessions = (
            f"{_STATE_DIR}/agents/{profile.id}",
            self.config.state_dir / "agents" / profile.id / "sessions",
        )
        packer.add_tree(profile.folder, f"{target}/agent", skip)
        packer.add_database(profile.folder / AGENT_DATABASE, f"{target}/agent/{AGENT_DATABASE}", cleaner.clean_agent)
        if sessions not in self._find_legacy_dirs():
            packer.add_tree(sessions, f"{target}/sessions", skip)

    def _pack_workspace(self, packer: HomePacker, workspace: Path, name: str) -> None:
        outdated = {workspace / each for each in _OLDER_WORKSPACE_STATE}
        packer.add_tree(workspace, f"{_STATE_DIR}/{name}", lambda path: path in outdated or self._is_private(path))

    def _pack_pairings(self, packer: HomePacker) -> None:
        if account := self.accounts.get("whatsapp"):
            keys = find_whatsapp_keys(account)
            mixed = keys == self.config.state_dir / "credentials"
            if (keys / "creds.json").is_file():
                target = f"{_STATE_DIR}/credentials/whatsapp/default"
                packer.add_tree(keys, target, lambda path: mixed and not _WHATSAPP_KEY.fullmatch(path.name))
        if account := self.accounts.get(WECHAT):
            for kind in ("sync", "context-tokens"):
                name = f"{WECHAT}/accounts/{account.name}.{kind}.json"
                packer.add_file(self.config.state_dir / name, f"{_STATE_DIR}/{name}")

    def _find_workspaces(self) -> dict[str, Path]:
        found = {each.new_workspace: each.workspace for each in self.layout.agents}
        return {name: path for name, path in found.items() if exists(path) and not self._is_too_broad(path)}

    def _is_too_broad(self, workspace: Path) -> bool:
        wholes = (self.config.state_dir, self.config.home)
        return exists(workspace) and any(each.resolve().is_relative_to(workspace.resolve()) for each in wholes)

    def _find_legacy_dirs(self) -> list[Path]:
        patterns = ("agents/*/sessions/sessions.json", "sessions/sessions.json", "cron/jobs.json")
        return sorted(path.parent for pattern in patterns for path in self.config.state_dir.glob(pattern))

    def _is_private(self, path: Path) -> bool:
        return path.parent.resolve() / path.name in self.config.private_files
