"""The files that go into the agent's new home."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from portside.doctor.importers.base import Remark
from portside.doctor.importers.openclaw.access import Account
from portside.doctor.importers.openclaw.channels import WECHAT, whatsapp_keys
from portside.doctor.importers.openclaw.config import Config, exists
from portside.doctor.importers.openclaw.layout import Layout, Persona
from portside.doctor.importers.openclaw.model import Model
from portside.doctor.importers.openclaw.records import Records
from portside.doctor.importers.openclaw.stored import AGENT_DATABASE, SHARED_DATABASE
from portside.doctor.importers.packing import Packer

_STATE = ".openclaw"
# OpenClaw does not start while it finds sessions in their older form.
_ASIDE = "openclaw-older"
_WHOLE = ("skills", "memory", "media", "hooks", "canvas", "wiki")
# Read by the import, or made again by OpenClaw.
_ACCOUNTED_FOR = re.compile(
    r"\..*|.*\.(json5?|bak|env|key|lock|log|pid)(\..*)?|agents|state|workspace.*|credentials|matrix|openclaw-weixin|cron"
    r"|sessions|cache|tmp|logs|locks|plugin-skills|completions|identity|devices|telegram|npm|bin|tools|delivery-queue"
)
_LOGINS_AND_BACKUPS = re.compile(r"(auth|auth-profiles|auth-state|models)\.json.*|openclaw-agent\.sqlite.*|\.env")
_OLDER_WORKSPACE_STATE = ("openclaw-workspace-state.json", ".openclaw/workspace-state.json")
_WHATSAPP_KEY = re.compile(r"creds\.json.*|(app-state-sync|session|sender-key|pre-key|lid-mapping|device-list)-.*")


@dataclass(frozen=True)
class Home:
    config: Config
    layout: Layout
    model: Model
    accounts: dict[str, Account]
    hidden: set[str] = field(repr=False)

    def brings(self) -> str:
        state, personas = self.config.state, self.layout.personas
        parts = {
            "conversations": any((each.folder / AGENT_DATABASE).is_file() for each in personas),
            "workspace and memory": bool(self._workspaces()),
            "skills": (state / "skills").is_dir(),
            "reminders": (state / SHARED_DATABASE).is_file(),
            "pairings": bool({"whatsapp", WECHAT} & self.accounts.keys()),
        }
        return ", ".join(name for name, there in parts.items() if there)

    def remarks(self) -> list[Remark]:
        """What can be said before anything is packed."""
        state, found = self.config.state, []
        if older := self._older():
            text = (
                f"These are in an older form that OpenClaw no longer reads: {', '.join(map(str, older))}. They are "
                f"kept in ~/{_ASIDE}. To have them in use, run `openclaw doctor --fix` on the old install first."
            )
            found.append(Remark("skipped", text))
        for workspace in dict.fromkeys(each.workspace for each in self.layout.personas):
            if self._too_wide(workspace):
                text = f"The workspace {workspace} holds the whole install or home, so it is not copied."
                found.append(Remark("skipped", text))
        if not exists(missing := self.layout.personas[0].workspace) and missing != state / "workspace":
            found.append(Remark("skipped", f"The workspace {missing} is not there."))
        used = {*self.config.private_files, *(each.workspace for each in self.layout.personas)}
        others = [
            path.name
            for path in sorted(state.glob("*"))
            if not (path.name in _WHOLE or _ACCOUNTED_FOR.fullmatch(path.name))
            if not any(each.is_relative_to(path) for each in used)
        ]
        return [*found, *([Remark("skipped", f"Not copied from {state}: {', '.join(others)}.")] if others else [])]

    def pack(self, sink: IO[bytes]) -> list[Remark]:
        state = self.config.state
        with Packer(sink, self.hidden) as packer:
            records = Records(self.layout, self.model, packer.blanked)
            packer.add_database(state / SHARED_DATABASE, f"{_STATE}/{SHARED_DATABASE}", records.clean_shared)
            for persona in self.layout.personas:
                self._pack_agent(packer, persona, records)
            for name, workspace in self._workspaces().items():
                self._pack_workspace(packer, workspace, name)
            for name in (*_WHOLE, *({"matrix"} & self.accounts.keys())):
                packer.add_tree(state / name, f"{_STATE}/{name}", self._private)
            for folder in self._older():
                packer.add_tree(folder, f"{_ASIDE}/{folder.relative_to(state)}", self._private)
            self._pack_pairings(packer)
        return packer.remarks + records.remarks

    def _pack_agent(self, packer: Packer, persona: Persona, records: Records) -> None:
        def skip(path: Path) -> bool:
            return bool(_LOGINS_AND_BACKUPS.fullmatch(path.name)) or self._private(path)

        target, sessions = f"{_STATE}/agents/{persona.id}", self.config.state / "agents" / persona.id / "sessions"
        packer.add_tree(persona.folder, f"{target}/agent", skip)
        packer.add_database(persona.folder / AGENT_DATABASE, f"{target}/agent/{AGENT_DATABASE}", records.clean_agent)
        if sessions not in self._older():
            packer.add_tree(sessions, f"{target}/sessions", skip)

    def _pack_workspace(self, packer: Packer, workspace: Path, name: str) -> None:
        outdated = {workspace / each for each in _OLDER_WORKSPACE_STATE}
        packer.add_tree(workspace, f"{_STATE}/{name}", lambda path: path in outdated or self._private(path))

    def _pack_pairings(self, packer: Packer) -> None:
        if account := self.accounts.get("whatsapp"):
            keys = whatsapp_keys(account)
            mixed = keys == self.config.state / "credentials"
            if (keys / "creds.json").is_file():
                target = f"{_STATE}/credentials/whatsapp/default"
                packer.add_tree(keys, target, lambda path: mixed and not _WHATSAPP_KEY.fullmatch(path.name))
        if account := self.accounts.get(WECHAT):
            for kind in ("sync", "context-tokens"):
                name = f"{WECHAT}/accounts/{account.name}.{kind}.json"
                packer.add_file(self.config.state / name, f"{_STATE}/{name}")

    def _workspaces(self) -> dict[str, Path]:
        found = {each.new_workspace: each.workspace for each in self.layout.personas}
        return {name: path for name, path in found.items() if exists(path) and not self._too_wide(path)}

    def _too_wide(self, workspace: Path) -> bool:
        wholes = (self.config.state, self.config.home)
        return exists(workspace) and any(each.resolve().is_relative_to(workspace.resolve()) for each in wholes)

    def _older(self) -> list[Path]:
        patterns = ("agents/*/sessions/sessions.json", "sessions/sessions.json", "cron/jobs.json")
        return sorted(path.parent for pattern in patterns for path in self.config.state.glob(pattern))

    def _private(self, path: Path) -> bool:
        return path.parent.resolve() / path.name in self.config.private_files
