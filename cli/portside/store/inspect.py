"""What `doctor` asks of the store. Only `make_private`, `clear`, `back_up` and `restore` write."""

import fcntl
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
from portside.store.database import Database, _migrate
from portside.store.imports import ImportStore
from portside.store.locks import file_lock
from portside.store.notices import NoticeStore
from portside.store.runs import RunStore
from portside.store.sandboxes import Store

# Each folder that has one child for each sandbox, and what comes before the id in that child's name.
_SANDBOX_DIRS = {"secrets": "", "sandboxes": "", "instances": "portside-"}
_SET_ASIDE = "set-aside"


class StoreFault(Failure):
    def __init__(self, kind: Literal["damaged", "newer", "foreign", "unusable"], failure: Failure) -> None:
        super().__init__(failure.message, failure.remedy)
        self.kind = kind


class _ReadOnlyDatabase(Database):
    """Tells its faults apart, and migrates an older database in memory alone."""

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        # By thread, since a connection serves only the one that made it.
        self._connections: dict[int, sqlite3.Connection] = {}

    @contextmanager
    def keep_open(self) -> Iterator[None]:
        with ExitStack() as stack:
            # Each read then meets the fault for itself.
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
            failure_here = Failure(f"You may not open {self.home}.", "Check its owner and its mode.")
            raise StoreFault("unusable", failure_here) from None

    def explain_newer(self, evidence: str) -> Failure:
        return StoreFault("newer", super().explain_newer(evidence))

    def explain_damage(self, reason: str) -> Failure:
        return StoreFault("damaged", super().explain_damage(reason))

    def _open(self, *, write: bool) -> sqlite3.Connection:
        assert not write
        if self.path.stat().st_size == 0:
            raise self.explain_damage("the file is empty")
        with closing(self._connect_to_read(self._choose_open_mode())) as connection:
            if self._list_pending(connection):
                copy = sqlite3.connect(":memory:", isolation_level=None)
                connection.backup(copy)
                _migrate(copy)
                return copy
        return self._connect_to_read(self._choose_open_mode())

    def verify(self) -> None:
        with self.reading() as connection:
            if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise self.explain_damage("it fails SQLite's own check")


class StoreInspector(Store):
    """A store that cannot be saved to."""

    _database: _ReadOnlyDatabase

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self._database = _ReadOnlyDatabase(home)
        self.imports = ImportStore(self._database)
        self.notices = NoticeStore(self._database)
        self.runs = RunStore(self._database)

    def keep_open(self) -> AbstractContextManager[None]:
        """For a read of each sandbox. Otherwise each would open the database, and copy the whole of an older one."""
        return self._database.keep_open()

    def scan(self) -> tuple[list[Sandbox], StoreFault | None]:
        """Every entry that can be read, and what is wrong with the database."""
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
                remedy = f"Copy the last good one there: {self._database.last_good}"
                fault = StoreFault("damaged", Failure(f"{self._database.path} is missing.", remedy))
        except Failure as failure:
            fault = failure if isinstance(failure, StoreFault) else StoreFault("unusable", failure)
        return sandboxes, fault

    def has_secret(self, sandbox_id: str, digest: str | None) -> bool:
        """It is not remembered for redaction, which would make each of thousands of lines slower."""
        try:
            path = self.home.joinpath("secrets", sandbox_id, digest or "")
            return bool(digest) and hash_text(path.read_bytes().decode(errors="replace")) == digest
        except FileNotFoundError:
            return False
        except PermissionError:
            return True

    def is_changing(self, name: str) -> bool:
        return _is_locked(self.home / "locks" / f"change-{hash_text(name)[:24]}")

    def find_wrong_modes(self) -> dict[Path, int]:
        """The mode of each private thing that others may open, or that its owner may not."""
        inside = [*self.home.glob("portside.db*"), *(self.home / name for name in (*_SANDBOX_DIRS, "backups"))]
        if not os.access(self.home, os.R_OK | os.X_OK):
            inside = []
        elif not any(path.exists() for path in inside):
            return {}
        waiting, wrong = [self.home, *inside], {}
        secrets, backups = str(self.home / "secrets"), self.home / "backups"
        while waiting:
            path = waiting.pop()
            with suppress(FileNotFoundError, PermissionError):
                mode = path.lstat().st_mode
                needed = 0o500 if stat.S_ISDIR(mode) else 0o400
                if not stat.S_ISLNK(mode) and (mode & 0o077 or mode & needed != needed):
                    wrong[path] = stat.S_IMODE(mode)
                if stat.S_ISDIR(mode) and (path == backups or str(path).startswith(secrets)):
                    waiting += path.iterdir()
        return wrong

    def make_private(self) -> None:
        # A folder that could not be opened may hide more.
        mended: set[Path] = set()
        while paths := self.find_wrong_modes().keys() - mended:
            for path in paths:
                path.chmod(0o700 if path.is_dir() else 0o600)
            mended |= paths

    def _list_folders(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for parent, prefix in _SANDBOX_DIRS.items():
            for path in _list_children(self.home / parent):
                if path.name != _SET_ASIDE and path.is_dir() and not path.is_symlink():
                    found.setdefault(path.name.removeprefix(prefix), []).append(path)
        return found

    def _read_ids(self) -> set[str]:
        if not self._database.exists():
            return set()
        with self._database.reading() as connection:
            return {sandbox_id for (sandbox_id,) in connection.execute("SELECT id FROM sandboxes")}

    def find_orphans(self) -> dict[str, list[Path]]:
        """The folders of ids that have no entry. None count while a command runs, since it may yet commit one."""
        folders = self._list_folders()
        if not folders.keys() - self._read_ids() or any(map(_is_locked, _list_children(self.home / "locks"))):
            return {}
        unknown = sorted(folders.keys() - self._read_ids())
        return {each: folders[each] for each in unknown if not _is_locked(self.folder(each) / "serve.lock")}

    def clear_orphans(self) -> Path | None:
        """Delete the secrets that no entry ever had. What a sandbox may have used is set aside: return where."""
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
        """None where there is no sound database to copy."""
        if self.scan()[1] or not self._database.exists():
            return None
        return backups.save_permanent(self._database, "fix")

    def get_last_good_time(self) -> float | None:
        """None unless there is such a copy, and it is sound."""
        path = self._database.last_good
        with suppress(OSError, sqlite3.Error):
            with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
                connection.execute("SELECT count(*) FROM sandboxes")
                sound = connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
            return path.stat().st_mtime if sound else None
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
            # The old log would be played into the restored file.
            for file in set(files) - {path}:
                file.unlink(missing_ok=True)
            write_private(path, self._database.last_good.read_bytes())
        return kept


def _list_children(folder: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        yield from folder.iterdir()


def _is_locked(lock: Path) -> bool:
    """Taking it the usual way would make the file."""
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
