"""Packs the conversations and reminders that an older OpenClaw kept in JSON files. The first start converts them."""

import json
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from portside.agents.nested import map_strings
from portside.agents.openclaw.migration import ASIDE_DIR, MARKER
from portside.errors import Failure
from portside.legacy.importers.home_archive import HomePacker
from portside.legacy.importers.openclaw.config import OpenClawConfig, exists
from portside.legacy.importers.openclaw.db_cleanup import DatabaseCleaner
from portside.legacy.importers.openclaw.layout import InstallLayout
from portside.legacy.importers.reading import read_json, read_json5
from portside.legacy.importers.values import to_text
from portside.parsing.json_fields import get_dict, get_list
from portside.spec import HOME

_STATE_DIR = ".openclaw"
_INDEX, _JOBS = "sessions.json", "cron/jobs.json"
# OpenClaw no longer reads these in a workspace. It moves the first into a reminder, and the second into AGENTS.md.
_WORKSPACE_FILES = ("HEARTBEAT.md", "TOOLS.md")


class OlderFiles:
    def __init__(self, config: OpenClawConfig, layout: InstallLayout) -> None:
        self._config, self._layout = config, layout
        state = config.state_dir
        folders = [state / "sessions", *(state / "agents" / agent.id / "sessions" for agent in layout.agents)]
        self.session_folders = [folder for folder in folders if (folder / _INDEX).is_file()]
        store = to_text(get_dict(config.document, "cron").get("store"))
        self.jobs_file = config.resolve_path(store) if store and exists(config.resolve_path(store)) else state / _JOBS
        self._documents: dict[Path, Any] = {}

    def report(self) -> None:
        files = {folder / _INDEX: "conversations" for folder in self.session_folders}
        files |= {self.jobs_file: "reminders"} if self.jobs_file.is_file() else {}
        for path, kind in files.items():
            try:
                self._documents[path] = read_json5(path) if path == self.jobs_file else read_json(path)
            except Failure as failure:
                self._config.fail(f"The bot starts without the {kind} in {path}. {failure.text}")
        if kinds := " and ".join(dict.fromkeys(files[path] for path in self._documents)):
            self._config.warn(f"Its {kinds} are in an older form, which OpenClaw converts at the first start.")

    def pack(self, packer: HomePacker, cleaner: DatabaseCleaner, is_private: Callable[[Path], bool]) -> None:
        """Add the files, and mark the home if they or the databases that `cleaner` has seen need converting."""

        def skip(path: Path) -> bool:
            # The index's backups hold the same model pins and paths, and a lock names a process of the old machine.
            return path.name.startswith(_INDEX) or path.suffix == ".lock" or is_private(path)

        for folder in self.session_folders:
            inside = folder.relative_to(self._config.state_dir)
            if folder / _INDEX in self._documents:
                packer.add_tree(folder, f"{_STATE_DIR}/{inside}", skip)
                self._pack_index(packer, cleaner, folder / _INDEX, f"{_STATE_DIR}/{inside}")
            else:
                packer.add_tree(folder, f"{ASIDE_DIR}/{inside}", is_private)
        if self.jobs_file in self._documents:
            self._pack_jobs(packer, cleaner)
        has_notes = any(exists(agent.workspace / name) for agent in self._layout.agents for name in _WORKSPACE_FILES)
        if self._documents or cleaner.has_older_schema or has_notes:
            packer.add_text(MARKER, "")

    def _pack_index(self, packer: HomePacker, cleaner: DatabaseCleaner, index: Path, target: str) -> None:
        sessions = get_dict(map_strings(self._documents[index], self._layout.rewrite_paths))
        for entry in map(get_dict, sessions.values()):
            cleaner.clean_session(entry)
            if transcript := to_text(entry.get("sessionFile")):
                # The path may be one of a container or of another machine, with either kind of slash.
                entry["sessionFile"] = f"{HOME}/{target}/{PureWindowsPath(transcript).name}"
        packer.add_text(f"{target}/{_INDEX}", json.dumps(sessions, ensure_ascii=False))

    def _pack_jobs(self, packer: HomePacker, cleaner: DatabaseCleaner) -> None:
        document = map_strings(self._documents[self.jobs_file], self._layout.rewrite_paths)
        jobs = document if isinstance(document, list) else get_list(document, "jobs")
        for job in jobs:
            cleaner.clean_job(get_dict(job))
        packer.add_text(f"{_STATE_DIR}/{_JOBS}", json.dumps({"version": 1, "jobs": jobs}, ensure_ascii=False))
        # This file has when each reminder last ran.
        last_runs = self.jobs_file.with_name(f"{self.jobs_file.stem}-state.json")
        packer.add_file(last_runs, f"{_STATE_DIR}/cron/jobs-state.json")
