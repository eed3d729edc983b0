"""Packs the files for the agent's new home. Only listed files are copied: the rest is keys, caches and the program."""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

from portside.agents.hermes import config
from portside.legacy.importers.base import ImportNote
from portside.legacy.importers.hermes.install import HermesInstall, to_env_text
from portside.legacy.importers.home_archive import HomePacker
from portside.legacy.importers.reading import expand_home
from portside.parsing.json_fields import get_dict, get_list
from portside.paths import state_home
from portside.store import ForeignDatabase

_STATE_DIR = ".hermes"
_CHAT_DB = "state.db"
_FILES = ("SOUL.md", "channel_directory.json")
_FOLDERS = ("sessions", "memories", "skills", "cron", "scripts", "plans", "kanban", "hooks", "plugins", "skins")
# These are useless in a sandbox or are read elsewhere, so the report does not list them as left out.
_UNWANTED = re.compile(
    r"\..*|.*\.(lock|pid|log|bak.*|db|db-\w+)|(.*_)?cache(\.json)?|gateway[._-].*|config\.yaml.*|auth\.json|active_profile"
    r"|logs|bin|node|hermes-agent|profiles|pairing|platforms|weixin|matrix|state|sandboxes|processes\.json"
)
_TRANSIENT = re.compile(r"\..*\.lock|ticker_\w+|request_dump_.*")
_SUMMARY = {_CHAT_DB: "conversations", "memories": "memories", "skills": "skills", "cron/jobs.json": "reminders"}
_HOME_CHAT = re.compile(r"[A-Z_]+_HOME_(CHANNEL|ROOM)(_NAME|_THREAD_ID)?")
_SYSTEM_DIRS = ("/bin", "/dev", "/etc", "/proc", "/run", "/sys", "/usr")
_SHARED_DIRS = ("/tmp", "/var", "/var/tmp", "/var/lib", "/opt", "/srv", "/mnt", "/media", "/home", "/root")


class HermesHome:
    def __init__(self, install: HermesInstall, platforms: Collection[str], agent_owned: dict[str, Any]) -> None:
        self._install, self._platforms, self._agent_owned = install, platforms, agent_owned
        self._workspace = self._find_workspace()
        documents = {"cron/jobs.json": self._read_jobs(), "sessions/sessions.json": self._read_chats()}
        self._rewritten = {name: document for name, document in documents.items() if document}
        prefixes = tuple(f"{key.upper()}_" for key in platforms)
        names = [name for name in install.dotenv if name.startswith(prefixes) and _HOME_CHAT.fullmatch(name)]
        self._home_chats = {name: install.get_variable(name) for name in names}
        self._report_skipped()

    @property
    def summary(self) -> str:
        places = {self._install.path / name: words for name, words in _SUMMARY.items()}
        places |= {self._workspace: "workspace"} if self._workspace else {}
        return ", ".join(words for path, words in places.items() if _has_content(path))

    def pack(self, sink: IO[bytes]) -> list[ImportNote]:
        import yaml

        home = self._install.path
        with HomePacker(sink, self._install.secrets) as packer:
            packer.add_database(_resolve(home / _CHAT_DB), f"{_STATE_DIR}/{_CHAT_DB}", _clear_model_overrides)
            for name in (*_FILES, *sorted(path.name for path in home.glob("*.db") if path.name != _CHAT_DB)):
                packer.add_file(_resolve(home / name), f"{_STATE_DIR}/{name}")
            for name in _FOLDERS:
                if self._is_agent_folder(home / name):
                    packer.add_tree(home / name, f"{_STATE_DIR}/{name}", self._should_skip)
            if self._workspace:
                packer.add_tree(self._workspace, f"{_STATE_DIR}/workspace")
            self._pack_pairings(packer)
            for name, document in self._rewritten.items():
                packer.add_text(f"{_STATE_DIR}/{name}", json.dumps(document, indent=2))
            if self._agent_owned:
                packer.add_text(f"{_STATE_DIR}/config.yaml", yaml.safe_dump(self._agent_owned))
            lines = (f"{name}={json.dumps(value, ensure_ascii=False)}\n" for name, value in self._home_chats.items())
            packer.add_text(f"{_STATE_DIR}/.env", "".join(lines))
            # A running source has no such marker, and without it Hermes answers its last message again.
            packer.add_text(f"{_STATE_DIR}/.clean_shutdown", "")
        return packer.notes

    def _should_skip(self, path: Path) -> bool:
        if str(path.relative_to(self._install.path)) in self._rewritten:
            return True
        own = path.parent.parent == self._install.path and path.parent.name in ("cron", "sessions", "kanban")
        return (own and bool(_TRANSIENT.fullmatch(path.name))) or path.name == "__pycache__"

    def _pack_pairings(self, packer: HomePacker) -> None:
        home = self._install.path
        if "weixin" in self._platforms:
            # The account's own file holds its token.
            for suffix in ("sync", "context-tokens"):
                for file in sorted(home.glob(f"weixin/accounts/*.{suffix}.json")):
                    packer.add_file(file, f"{_STATE_DIR}/weixin/accounts/{file.name}")
        if "matrix" in self._platforms:
            for folder in ("platforms/matrix", "matrix"):
                if self._is_agent_folder(home / folder):
                    packer.add_tree(home / folder, f"{_STATE_DIR}/{folder}")

    def _is_agent_folder(self, folder: Path) -> bool:
        """Return True if the folder, with links resolved, is narrow enough to hold only the agent's own files."""
        place, user_home = _resolve(folder), _resolve(self._install.user_home)
        if any(root.is_relative_to(place) for root in (user_home, self._install.path, state_home())):
            return False
        if place.is_relative_to(self._install.path):
            return True
        if place.is_relative_to(user_home):
            return not place.relative_to(user_home).parts[0].startswith(".")
        return str(place) not in _SHARED_DIRS and not any(map(place.is_relative_to, _SYSTEM_DIRS))

    def _find_workspace(self) -> Path | None:
        install = self._install
        terminal = get_dict(install.config.get("terminal"))
        if (to_env_text(terminal.get("backend")) or install.dotenv.get("TERMINAL_ENV") or "local") != "local":
            install.warn("Commands ran on another terminal backend, whose files are not imported.")
        else:
            names = [to_env_text(terminal.get("cwd")), *map(install.get_variable, ("TERMINAL_CWD", "MESSAGING_CWD"))]
            paths = (expand_home(name, install.user_home) for name in names)
            folder = next((path for path in paths if path.is_absolute()), None)
            if folder and folder.is_dir() and self._is_agent_folder(folder):
                return folder
            if folder:
                install.skip(f"{folder} is not copied, since it is not one of the agent's own folders.")
        usual = install.path / "workspace"
        return usual if usual.is_dir() and self._is_agent_folder(usual) else None

    def _read_jobs(self) -> dict[Any, Any]:
        document = self._install.read_document(self._install.path / "cron/jobs.json")
        for job in map(get_dict, get_list(document.get("jobs"))):
            # Hermes skips a job whose provider has changed, and the provider has another name in the sandbox.
            job |= {"provider_snapshot": None, "model_snapshot": None}
            if job.get("provider") or job.get("base_url"):
                job |= {"provider": None, "base_url": None, "model": None}
                self._install.warn("Reminders that named a provider now use the sandbox's model.")
            for field in ("workdir", "script"):
                if (path := expand_home(to_env_text(job.get(field)), self._install.user_home)).is_absolute():
                    job[field] = self._to_guest_path(path) or (job[field] if field == "script" else None)
        return document

    def _read_chats(self) -> dict[Any, Any]:
        document = self._install.read_document(self._install.path / "sessions/sessions.json")
        for chat in map(get_dict, document.values()):
            if chat.pop("model_override", None):
                self._install.warn("Chats that chose a model with /model now use the sandbox's.")
        return document

    def _to_guest_path(self, path: Path) -> str:
        for outside, inside in ((self._workspace, config.WORKSPACE), (self._install.path, config.STATE_DIR)):
            if outside and path.is_relative_to(outside):
                return str(inside / path.relative_to(outside))
        self._install.warn("A reminder uses a folder or a script on the host, which the sandbox lacks.")
        return ""

    def _report_skipped(self) -> None:
        left = [
            path.name
            for path in sorted(self._install.path.iterdir())
            if path != self._workspace and path.name not in _FILES and not _UNWANTED.fullmatch(path.name)
            if _has_content(path) and not (path.name in _FOLDERS and self._is_agent_folder(path))
        ]
        if left:
            self._install.skip(f"Not copied from the Hermes home: {', '.join(left)}.")


def _clear_model_overrides(database: ForeignDatabase) -> None:
    """Clear each chat's own model, since the key for its provider is not imported."""
    if "gateway_routing" in database.list_tables():
        database.execute(
            "update gateway_routing set entry_json = json_remove(entry_json, '$.model_override')"
            " where json_valid(entry_json)"
        )


def _resolve(path: Path) -> Path:
    """Resolve links. Unlike `Path.resolve`, this does not raise for a link that points to itself."""
    return Path(os.path.realpath(path))


def _has_content(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and os.access(path, os.R_OK) and any(path.iterdir()))
