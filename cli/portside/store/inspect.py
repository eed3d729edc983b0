"""Inspects the store for `doctor`. Only `make_private`, `clear_orphans`, `back_up` and `restore` write."""

import os
import sqlite3
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.files import make_private_dir, remove_tree, write_private
from portside.plan.types import hash_text
from portside.store import backups
from portside.store.database import Database, _migrate, _refuse
from portside.store.locks import file_lock, is_locked
from portside.store.sandboxes import Store

# Each folder that has one child for each sandbox, and what comes before the id in that child's name.
_SANDBOX_DIRS = {"secrets": "", "sandboxes": "", "instances": "portside-"}
_SET_ASIDE = "set-aside"


class StoreFault(Failure):
    def __init__(self, kind: Literal["damaged", "newer", "foreign", "unusable"], failure: Failure) -> None:
        super().__init__(failure.summary, failure.remedy, detail=failure.detail)
        self.kind = kind


class _ReadOnlyDatabase(Database):
    """Raises a StoreFault for each kind of fault, and migrates an older database only in memory."""

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        # By thread, since a connection works only in the thread that opened it.
        self._connections: dict[int, sqlite3.Connection] = {}

    @contextmanager
    def keep_open(self) -> Iterator[None]:
        with ExitStack() as stack:
            # If it cannot be opened, each read raises the fault itself.
            with suppress(Failure, OSError):
                if self.exists():
                    self._connections[threading.get_ident()] = stack.enter_context(self.reading())
                    stack.callback(self._connections.clear)
            yield

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        if kept := self._connections.get(threading.get_ident()):
            with self._translate_errors():
                yield kept
        else:
            with super().reading() as connection:
                yield connection

    def exists(self) -> bool:
        try:
            return super().exists()
        except Failure as failure:
            raise StoreFault("foreign" if self.home.is_dir() else "unusable", failure) from None
        except PermissionError:
            denied = _refuse(f"You may not open {self.home}.", "Check its owner and its mode.")
            raise StoreFault("unusable", denied) from None

    def explain_newer(self, evidence: str) -> Failure:
        return StoreFault("newer", super().explain_newer(evidence))

    def explain_damage(self, reason: str) -> Failure:
        return StoreFault("damaged", super().explain_damage(reason))

    def _open(self, *, write: bool) -> sqlite3.Connection:
        assert not write
        with closing(self._connect_to_read()) as connection:
            if self._list_pending(connection):
                copy = sqlite3.connect(":memory:", isolation_level=None)
                connection.backup(copy)
                _migrate(copy)
                return copy
        return self._connect_to_read()

    def verify(self) -> None:
        with self.reading() as connection:
            if not backups.is_sound(connection):
                raise self.explain_damage("it fails SQLite's own check")


class StoreInspector(Store):
    """A store that cannot be saved to."""

    _database: _ReadOnlyDatabase

    def __init__(self, home: Path) -> None:
        super().__init__(home, _ReadOnlyDatabase(home))

    def keep_open(self) -> AbstractContextManager[None]:
        """Share one connection between reads. Otherwise each would open the database, and copy all of an older one."""
        return self._database.keep_open()

    def scan(self) -> tuple[list[Sandbox], StoreFault | None]:
        """Return the sandboxes that can be read, and what is wrong with the database."""
        sandboxes: list[Sandbox] = []
        unreadable: list[Failure] = []
        fault = None
        try:
            sandboxes.extend(self.list_all(unreadable.append))
            if unreadable:
                raise unreadable[-1]
            if self._database.exists():
                self._database.verify()
            elif self._database.last_good.exists() and self._list_folders():
                detail = f"It belongs at {self._database.path}."
                remedy = f"Copy the last good one there: {self._database.last_good}"
                fault = StoreFault("damaged", Failure("The database is missing.", remedy, detail=detail))
        except Failure as failure:
            fault = failure if isinstance(failure, StoreFault) else StoreFault("unusable", failure)
        return sandboxes, fault

    def has_secret(self, sandbox_id: str, digest: str | None) -> bool:
        """Check a secret without registering it for redaction, which would slow each of thousands of lines."""
        try:
            path = self.home.joinpath("secrets", sandbox_id, digest or "")
            return bool(digest) and hash_text(path.read_bytes().decode(errors="replace")) == digest
        except FileNotFoundError:
            return False
        except PermissionError:
            return True

    def find_wrong_modes(self) -> dict[Path, int]:
        """Return the mode of each private path that others may open, or that its owner may not."""
        inside = [*self.home.glob("portside.db*"), *(self.home / name for name in (*_SANDBOX_DIRS, "backups"))]
        if not os.access(self.home, os.R_OK | os.X_OK):
            inside = []
        elif not any(path.exists() for path in inside):
            return {}
        waiting, wrong = [self.home, *inside], {}
        secrets, copies = str(self.home / "secrets"), self.home / "backups"
        while waiting:
            path = waiting.pop()
            with suppress(FileNotFoundError, PermissionError):
                mode = path.lstat().st_mode
                needed = 0o500 if stat.S_ISDIR(mode) else 0o400
                if not stat.S_ISLNK(mode) and (mode & 0o077 or mode & needed != needed):
                    wrong[path] = stat.S_IMODE(mode)
                if stat.S_ISDIR(mode) and (path == copies or str(path).startswith(secrets)):
                    waiting += path.iterdir()
        return wrong

    def make_private(self) -> None:
        # A folder that could not be opened may hide more.
        fixed: set[Path] = set()
        while paths := self.find_wrong_modes().keys() - fixed:
            for path in paths:
                path.chmod(0o700 if path.is_dir() else 0o600)
            fixed |= paths

    def _list_folders(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for parent, prefix in _SANDBOX_DIRS.items():
            for path in _list_children(self.home / parent):
                if path.name != _SET_ASIDE and path.is_dir() and not path.is_symlink():
                    found.setdefault(path.name.removeprefix(prefix), []).append(path)
        return found

    def find_orphans(self) -> dict[str, list[Path]]:
        """Return the folders of ids that have no entry, or none while a command runs, since it may yet commit one."""
        folders = self._list_folders()
        if not folders.keys() - self.get_names().keys() or any(map(is_locked, _list_children(self.home / "locks"))):
            return {}
        unknown = sorted(folders.keys() - self.get_names().keys())
        return {each: folders[each] for each in unknown if not is_locked(self.folder(each) / "serve.lock")}

    def clear_orphans(self) -> Path | None:
        """Delete orphaned secrets that no sandbox ever used. Move other orphans aside, and return that folder."""
        # The entry may have been lost with a damaged database.
        restored = any((self.home / "backups").glob("damaged-*"))
        aside = None
        for paths in self.find_orphans().values():
            if not restored and [path.parent.name for path in paths] == ["secrets"]:
                remove_tree(paths[0])
                continue
            aside = aside or self._make_backup_dir(_SET_ASIDE)
            for path in paths:
                secret = path.parent.name == "secrets"
                target = path.parent / _SET_ASIDE / aside.name if secret else aside / path.parent.name
                path.rename(make_private_dir(target) / path.name)
        return aside

    def _make_backup_dir(self, purpose: str) -> Path:
        prefix = time.strftime(f"{purpose}-%Y%m%d-%H%M%S-")
        return Path(tempfile.mkdtemp(prefix=prefix, dir=make_private_dir(self.home / "backups")))

    def back_up(self) -> Path | None:
        """Copy the database, if it is sound, and return the copy's path."""
        if self.scan()[1] or not self._database.exists():
            return None
        return backups.save_permanent(self._database, "fix")

    def get_last_good_time(self) -> float | None:
        """Return when the last good copy was made, or None if it is missing or damaged."""
        path = self._database.last_good
        with suppress(OSError, sqlite3.Error), closing(backups.open_copy(path)) as connection:
            connection.execute("SELECT count(*) FROM sandboxes")
            return path.stat().st_mtime if backups.is_sound(connection) else None
        return None

    def restore(self) -> Path:
        """Put the last good database in place. Return the folder that keeps the damaged one."""
        path = self._database.path
        with file_lock(self.home / "locks" / "database", -1), file_lock(self.home / "locks" / "backup", -1):
            fault = self.scan()[1]
            if fault is None or fault.kind != "damaged":
                raise Failure("The database has changed meanwhile.", "Run `portside doctor` again.")
            kept, files = self._make_backup_dir("damaged"), sorted(self.home.glob(f"{path.name}*"))
            for file in files:
                write_private(kept / file.name, file.read_bytes())
            # The old WAL would be replayed into the restored file.
            for file in set(files) - {path}:
                file.unlink(missing_ok=True)
            write_private(path, self._database.last_good.read_bytes())
        return kept


def _list_children(folder: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        yield from folder.iterdir()
