"""Opens, migrates and backs up the database. One that cannot be trusted is named and left as it is."""

import itertools
import os
import runpy
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from portside import __version__
from portside.errors import Failure
from portside.files import private_folder, sync_folder
from portside.places import shipped
from portside.store.locks import locked

if TYPE_CHECKING:
    import sqlite_utils

_BUSY_SECONDS = 60
_CHEAP_TO_COPY = 1 << 20
_COPY_INTERVAL = 3600


class Database:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.path = home / "portside.db"
        self.last_good = home / "backups" / "last-good.db"

    def exists(self) -> bool:
        for path in (self.home, self.path):
            try:
                owner = path.stat().st_uid
            except FileNotFoundError:
                return False
            except NotADirectoryError:
                raise Failure(f"{self.home} is not a folder.", "Set PORTSIDE_HOME to a folder.") from None
            if owner != os.geteuid():
                raise Failure(
                    f"{path} belongs to another user (uid {owner}), so it was left untouched.",
                    "Run Portside as that user, or set PORTSIDE_HOME to a folder of your own.",
                )
        return True

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Reads use plain sqlite3, since importing sqlite-utils would double the time that a report takes."""
        with self._explained(), closing(self._open(write=False)) as connection:
            connection.execute("PRAGMA query_only = ON")
            yield connection

    @contextmanager
    def writing(self) -> Iterator["sqlite_utils.Database"]:
        with self._explained():
            self.create()
            with closing(self._open(write=True)) as connection:
                connection.execute("PRAGMA foreign_keys = ON")
                connection.execute("PRAGMA secure_delete = ON")
                with _transaction(connection) as db:
                    yield db

    def create(self) -> None:
        """The file appears whole, so an empty or cut-off one can only be damage."""
        if self.exists():
            return
        private_folder(self.home).chmod(0o700)
        with locked(self.home / "locks" / "database", -1):
            if self.exists():
                return
            partial = self.path.with_suffix(".partial")
            for stale in self.home.glob(f"{partial.name}*"):
                stale.unlink()
            partial.touch(0o600)
            with closing(sqlite3.connect(partial, isolation_level=None)) as connection:
                _migrate(connection)
                connection.execute("PRAGMA journal_mode = WAL")
            partial.replace(self.path)
            sync_folder(self.home)

    def _open(self, *, write: bool) -> sqlite3.Connection:
        if self.path.stat().st_size == 0:
            raise self.damaged("the file is empty")
        connection = self._connect(self._gentlest_mode())
        try:
            pending = self._pending_migrations(connection)
            if write or pending:
                connection.close()
                connection = self._connect("mode=rw")
            if pending:
                self._copy(connection, self.last_good.with_name(f"before-{min(pending)}.db"), once=True)
                _migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect(self, mode: str) -> sqlite3.Connection:
        return sqlite3.connect(f"{self.path.as_uri()}?{mode}", uri=True, timeout=_BUSY_SECONDS, isolation_level=None)

    def _gentlest_mode(self) -> str:
        with suppress(FileNotFoundError):
            if Path(f"{self.path}-wal").stat().st_size:
                # A connection that may write would, as it closed, fold a killed writer's log into the file.
                return "mode=ro"
        # A read-only connection would leave an empty log behind. On a read-only disk, nobody can be writing.
        return "mode=rw" if os.access(self.home, os.W_OK) else "immutable=1"

    def _pending_migrations(self, connection: sqlite3.Connection) -> set[str]:
        applied = {name for (name,) in connection.execute("SELECT name FROM _sqlite_migrations")}
        known = {path.stem for path in _migration_files()}
        if applied - known:
            (release,) = connection.execute("SELECT release FROM migrated_by ORDER BY rowid DESC").fetchone()
            raise Failure(
                f"{self.path} was written by a newer Portside ({release}), so it was left untouched.",
                "Upgrade Portside.",
            )
        return known - applied

    def empty_log(self) -> None:
        """While another connection is open, the log keeps the pages of rows that were deleted."""
        with self._explained(), closing(self._open(write=True)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def fingerprint(self) -> list[tuple[int, int]]:
        marks = []
        for path in (self.path, Path(f"{self.path}-wal")):
            with suppress(OSError):
                status = path.stat()
                # A mere reader makes an empty log.
                marks += [(status.st_size, status.st_mtime_ns)] if status.st_size else []
        return marks

    def keep_good_copy(self, *, now: bool = False) -> None:
        """A small store is copied after every change, and a large one hourly, so that changes stay quick."""
        if not self.exists():
            return
        recent = self.last_good.exists() and time.time() - self.last_good.stat().st_mtime < _COPY_INTERVAL
        if now or not recent or self.path.stat().st_size < _CHEAP_TO_COPY:
            with self.reading() as connection:
                if connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                    self._copy(connection, self.last_good)

    def keep_for_good(self, occasion: str) -> Path:
        """A copy that no later one replaces."""
        stem = f"before-{occasion}-{time.strftime('%Y%m%d-%H%M%S')}"
        names = (self.last_good.with_name(f"{stem}{f'-{n}' if n > 1 else ''}.db") for n in itertools.count(1))
        target = next(path for path in names if not path.exists())
        with self.reading() as connection:
            self._copy(connection, target)
        return target

    def _copy(self, connection: sqlite3.Connection, target: Path, *, once: bool = False) -> None:
        partial = private_folder(target.parent) / "partial"
        with locked(self.home / "locks" / "backup", -1):
            # Another command may have migrated meanwhile, and its copy is then the only one from before.
            if once and target.exists() and not self._pending_migrations(connection):
                return
            partial.unlink(missing_ok=True)
            partial.touch(0o600)
            with closing(sqlite3.connect(partial)) as copy:
                copy.execute("PRAGMA journal_mode = OFF")
                connection.backup(copy)
            partial.replace(target)

    def damaged(self, reason: str) -> Failure:
        remedy = "Restore it from a backup, or move it away to start afresh."
        if self.last_good.exists():
            taken = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.last_good.stat().st_mtime))
            remedy = f"Move it and its -wal file away, then copy the last good one ({taken}) there: {self.last_good}"
        return Failure(f"{self.path} is damaged ({reason}), so it was left untouched.", remedy)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError as error:
            raise Failure(f"The store refused the change ({error}).", "Run the command again.") from None
        except sqlite3.DatabaseError as error:
            cause = getattr(error, "sqlite_errorname", "")
            if cause.startswith("SQLITE_BUSY"):
                raise Failure(f"Another program holds {self.path} locked.", "Close it, then try again.") from None
            if cause.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")):
                raise Failure(
                    f"Cannot use {self.path}: {error}. Nothing was changed.",
                    "Check that its disk has room and that you may write there.",
                ) from None
            raise self.damaged(str(error)) from None


@contextmanager
def _transaction(connection: sqlite3.Connection) -> Iterator["sqlite_utils.Database"]:
    import sqlite_utils

    db = sqlite_utils.Database(connection, execute_plugins=False)
    # A deferred transaction that meets another writer fails at once, whatever the timeout.
    db.execute("BEGIN IMMEDIATE")
    try:
        yield db
        db.commit()
    finally:
        db.rollback()


def _migration_files() -> list[Path]:
    return sorted(shipped("migrations").glob("[0-9]*.py"))


def _migrate(connection: sqlite3.Connection) -> None:
    from sqlite_utils import Migrations

    migrations = Migrations("portside")
    for path in _migration_files():
        migrations(name=path.stem)(runpy.run_path(str(path))["migrate"])
    with _transaction(connection) as db:
        migrations.apply(db)
        db.table("migrated_by").insert({"release": __version__}, replace=True)
