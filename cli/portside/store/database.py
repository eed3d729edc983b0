"""Opens and migrates the database. A damaged, newer or foreign one is reported, and left as it is."""

import itertools
import os
import runpy
import sqlite3
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from portside import __version__, debug
from portside.errors import Failure
from portside.files import DISK_FULL_REMEDY, DiskFull, is_low_on_space, make_private_dir, reserve_space, sync_folder
from portside.paths import get_data_dir
from portside.store.locks import file_lock

if TYPE_CHECKING:
    import sqlite_utils

_BUSY_SECONDS = 30
# SQLite's own wait cannot be interrupted, so it is done in short slices.
_SLICE_SECONDS = 1
# SQLite's errors when it cannot create or grow a file, for whatever reason.
_CANNOT_WRITE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")


class _LocklessConnection(sqlite3.Connection):
    """Reads without locks, where lock files cannot be created. Its result is valid only if nobody wrote meanwhile."""

    fingerprint: object


class Database:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.path = home / "portside.db"
        self.last_good = home / "backups" / "last-good.db"
        self._wal = Path(f"{self.path}-wal")
        self._locked_out_until = 0.0

    def exists(self) -> bool:
        for path in (self.home, self.path):
            try:
                status = path.stat()
            except FileNotFoundError:
                return False
            except NotADirectoryError:
                raise _refuse(f"{self.home} is not a folder.", "Set PORTSIDE_HOME to a folder.") from None
            if status.st_uid != os.geteuid():
                remedy = "Run Portside as that user, or set PORTSIDE_HOME to a folder of your own."
                raise _refuse(f"{path} belongs to another user (uid {status.st_uid}).", remedy)
        if not stat.S_ISREG(status.st_mode):
            raise self.explain_damage("it is not a file")
        return True

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Open a plain sqlite3 connection, since importing sqlite-utils would double the time that a report takes."""
        with self._translate_errors(), closing(self._open(write=False)) as connection:
            connection.execute("PRAGMA query_only = ON")
            try:
                yield connection
            finally:
                if isinstance(connection, _LocklessConnection) and connection.fingerprint != self.fingerprint():
                    raise _refuse(f"{self.path} changed while it was being read.", "Run the command again.")

    def query(self, statement: str, *parameters: object) -> list[Any]:
        """Return the rows of a SELECT. A database that does not exist has none."""
        if not self.exists():
            return []
        with self.reading() as connection:
            return connection.execute(statement, parameters).fetchall()

    @contextmanager
    def writing(self) -> Iterator["sqlite_utils.Database"]:
        with self._translate_errors():
            self.create()
            with closing(self._open(write=True)) as connection, self._write_lock():
                connection.execute("PRAGMA foreign_keys = ON")
                connection.execute("PRAGMA secure_delete = ON")
                with _transaction(connection, lambda statement: self._retry_busy(connection, statement)) as db:
                    yield db
                if connection.total_changes:
                    debug.log_change(f"Committed {connection.total_changes} row changes")
                # SQLite silently ignores a damaged WAL, so a commit must not stay only there.
                with suppress(sqlite3.OperationalError):
                    _checkpoint(connection, 0.1)

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        """Serialize writers. Before SQLite 3.51.3, a checkpoint during another connection's commit can lose pages."""
        with file_lock(self.home / "locks" / "database", self._get_timeout()) as held:
            if not held:
                raise self._build_lock_error()
            yield

    def create(self) -> None:
        """Create the database atomically, so that an empty or truncated file can only mean damage."""
        if self.exists():
            return
        make_private_dir(self.home).chmod(0o700)
        with file_lock(self.home / "locks" / "database", -1):
            if self.exists():
                return
            partial = self.path.with_suffix(".partial")
            for stale in self.home.glob(f"{partial.name}*"):
                stale.unlink()
            partial.touch(0o600)
            with closing(sqlite3.connect(partial, isolation_level=None)) as connection:
                _migrate(connection)
                connection.execute("PRAGMA journal_mode = WAL")
            self._move_stale_files()
            partial.replace(self.path)
            sync_folder(self.home)
        reserve_space(self.home)

    def _move_stale_files(self) -> None:
        """Set aside a lost database's WAL and last copy, which the new database would replay and overwrite."""
        kept = self.pick_backup_path("fresh-start")
        for stale, target in ((self.last_good, kept), (self._wal, kept.with_suffix(".old-wal"))):
            if stale.exists():
                stale.rename(make_private_dir(target.parent) / target.name)
        Path(f"{self.path}-shm").unlink(missing_ok=True)

    def _open(self, *, write: bool) -> sqlite3.Connection:
        connection = self._connect_to_read()
        try:
            pending = self._list_pending(connection)
            if write or pending:
                connection.close()
                if not self._is_writable():
                    raise self._explain_unwritable("it is read-only")
                connection = self._connect_uri("mode=rw")
            if pending:
                self._back_up_once(connection, self.last_good.with_name(f"before-{min(pending)}.db"))
                connection.execute(f"PRAGMA busy_timeout = {int(_BUSY_SECONDS * 1000)}")
                _migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect_to_read(self) -> sqlite3.Connection:
        """Connect, even on a full disk, where SQLite cannot create the WAL and index that reading needs."""
        if self.path.stat().st_size == 0:
            raise self.explain_damage("the file is empty")
        try:
            if self._has_wal():
                # A writable connection would checkpoint a killed writer's WAL as it closed.
                return self._connect_uri("mode=ro")
            # A read-only one would leave an empty WAL with the file's own mode, which then blocks every writer.
            return self._connect_uri("mode=rw" if self._is_writable() else "mode=ro&immutable=1")
        except sqlite3.OperationalError as error:
            if not _get_error_name(error).startswith(_CANNOT_WRITE):
                raise
        return self._connect_uri("mode=ro&readonly_shm=1" if self._has_wal() else "mode=ro&immutable=1")

    def _connect_uri(self, mode: str) -> sqlite3.Connection:
        # From Python 3.14, `Path.as_uri` loads an HTTP client and TLS, which would slow every command.
        address, before = f"file://{quote(bytes(self.path))}?{mode}", self.fingerprint()
        kind = _LocklessConnection if "immutable" in mode else sqlite3.Connection
        connection = sqlite3.connect(address, uri=True, timeout=_SLICE_SECONDS, isolation_level=None, factory=kind)
        if isinstance(connection, _LocklessConnection):
            connection.fingerprint = before
        # One row of bad UTF-8 would otherwise fail every query that meets it.
        connection.text_factory = lambda stored: stored.decode(errors="replace")
        try:
            self._retry_busy(connection, "PRAGMA schema_version")
        except BaseException:
            connection.close()
            raise
        return connection

    def _retry_busy(self, connection: sqlite3.Connection, statement: str) -> None:
        deadline = time.monotonic() + self._get_timeout()
        while True:
            try:
                connection.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                if not _get_error_name(error).startswith("SQLITE_BUSY") or time.monotonic() >= deadline:
                    raise
                time.sleep(0.01)

    def _get_timeout(self) -> float:
        """Return how long to wait for a lock. After one timeout, the command's later steps wait only briefly."""
        return _SLICE_SECONDS if time.monotonic() < self._locked_out_until else _BUSY_SECONDS

    def _build_lock_error(self) -> Failure:
        self._locked_out_until = time.monotonic() + _BUSY_SECONDS
        remedy = f"Let it finish, or end it, then try again. `fuser -v {self.path}` names it."
        return Failure("The database is busy.", remedy, detail=f"Another program holds {self.path} locked.")

    def _has_wal(self) -> bool:
        with suppress(FileNotFoundError):
            return self._wal.stat().st_size > 0
        return False

    def _is_writable(self) -> bool:
        return all(os.access(path, os.W_OK) for path in (self.home, self.path) if path.exists())

    def _list_pending(self, connection: sqlite3.Connection) -> set[str]:
        applied = {name for (name,) in connection.execute("SELECT name FROM _sqlite_migrations")}
        known = {path.stem for path in _list_migrations()}
        if applied - known:
            (release,) = connection.execute("SELECT release FROM migrated_by ORDER BY rowid DESC").fetchone() or "?"
            raise self.explain_newer(release)
        return known - applied

    def truncate_wal(self) -> None:
        """Empty the WAL, which keeps the pages of deleted rows while another connection is open."""
        with self._translate_errors(), closing(self._open(write=True)) as connection, self._write_lock():
            _checkpoint(connection, 5)

    def fingerprint(self) -> list[tuple[int, int]]:
        stamps = []
        for path in (self.path, self._wal):
            with suppress(OSError):
                status = path.stat()
                # A reader alone creates an empty WAL.
                stamps += [(status.st_size, status.st_mtime_ns)] if status.st_size else []
        return stamps

    def pick_backup_path(self, reason: str) -> Path:
        stem = f"before-{reason}-{time.strftime('%Y%m%d-%H%M%S')}"
        names = (self.last_good.with_name(f"{stem}{f'-{n}' if n > 1 else ''}.db") for n in itertools.count(1))
        return next(path for path in names if not path.exists())

    def _back_up_once(self, connection: sqlite3.Connection, target: Path) -> None:
        from portside.store import backups

        with file_lock(self.home / "locks" / "backup", -1):
            # Another command may have migrated meanwhile, and its copy is then the only one from before.
            if not target.exists() or self._list_pending(connection):
                backups.write_copy(connection, target)

    def explain_newer(self, evidence: str) -> Failure:
        return _refuse(f"{self.path} was written by a newer Portside ({evidence}).", "Upgrade Portside.")

    def explain_damage(self, reason: str) -> Failure:
        remedy = "Restore it from a backup, or move it away to start afresh."
        if self.last_good.exists():
            taken = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.last_good.stat().st_mtime))
            remedy = f"Move it and its -wal file away, then copy the last good one ({taken}) there: {self.last_good}"
        return _refuse(f"{self.path} is damaged ({reason}).", remedy)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError as error:
            raise Failure("The store refused the change.", "Run the command again.", detail=f"{error}.") from None
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if _get_error_name(error).startswith("SQLITE_BUSY"):
                raise self._build_lock_error() from None
            if _get_error_name(error).startswith(_CANNOT_WRITE):
                raise self._explain_unwritable(str(error), full=_get_error_name(error) == "SQLITE_FULL") from None
            raise self.explain_damage(str(error)) from None

    def _explain_unwritable(self, message: str, *, full: bool = False) -> Failure:
        """Find out why the database is unwritable, since SQLite's message is the same for every cause."""
        if os.statvfs(self.home).f_flag & os.ST_RDONLY:
            return _refuse(f"Read-only file system: {self.path}", "Mount that disk for writing, then try again.")
        if not (self._is_writable() and all(os.access(path, os.R_OK | os.W_OK) for path in self.home.glob("*.db*"))):
            return _refuse(f"Permission denied: {self.path}", f"Restore your access: chmod -R u+rwX {self.home}")
        if full or is_low_on_space(self.home):
            return DiskFull("The disk is full.", DISK_FULL_REMEDY, detail=f"No space left on device: {self.path}")
        remedy = "Check its disk, and your quota there."
        return Failure("Cannot use the database.", remedy, detail=f"{self.path}: {message}.")


def find_folder(home: Path, name: str) -> Path | None:
    """Return the folder of the sandbox with exactly this name, before the rest of the store is loaded."""
    rows = Database(home).query("SELECT id FROM sandboxes WHERE name = ?", name)
    return home / "sandboxes" / str(rows[0][0]) if rows else None


def complete_names(home: Path, prefix: str) -> list[str]:
    """Return sandbox names for shell completion, which cannot afford to load the rest of the store."""
    query = "SELECT name FROM sandboxes WHERE name >= ? AND name < ? ORDER BY name LIMIT 200"
    return [name for (name,) in Database(home).query(query, prefix, f"{prefix}~")]


def complete_accounts(home: Path, name: str) -> list[str]:
    """Return the ids of a sandbox's further accounts, for shell completion."""
    query = """
        SELECT json_extract(value, '$.channelId') || ':' || json_extract(value, '$.accountId')
        FROM sandboxes JOIN sessions ON sandboxes.id = sandbox_id, json_each(sessions.plan, '$.channels')
        WHERE name = ?
    """
    return [account for (account,) in Database(home).query(query, name) if account]


def complete_network_rules(home: Path, name: str) -> list[str]:
    """Return the hosts and presets that the user has allowed or denied, for shell completion."""
    query = """
        SELECT rule.value FROM sandboxes, json_each(record) AS field, json_each(field.value) AS rule
        WHERE name = ? AND field.key IN ('allowed_hosts', 'private_hosts', 'denied_hosts') ORDER BY 1
    """
    return [str(rule) for (rule,) in Database(home).query(query, name)]


def _refuse(detail: str, remedy: str) -> Failure:
    return Failure("Cannot use the database, so it was left untouched.", remedy, detail=detail)


def _get_error_name(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "")


def _checkpoint(connection: sqlite3.Connection, timeout: float) -> None:
    """Move the WAL's commits into the file, unless a reader is in the way."""
    connection.execute(f"PRAGMA busy_timeout = {int(timeout * 1000)}")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


@contextmanager
def _transaction(connection: sqlite3.Connection, begin: Callable[[str], object]) -> Iterator["sqlite_utils.Database"]:
    import sqlite_utils

    db = sqlite_utils.Database(connection, execute_plugins=False)
    # A deferred transaction that meets another writer fails at once, whatever the timeout.
    begin("BEGIN IMMEDIATE")
    try:
        yield db
        db.commit()
    finally:
        db.rollback()


def _list_migrations() -> list[Path]:
    return sorted(get_data_dir("migrations").glob("[0-9]*.py"))


def _migrate(connection: sqlite3.Connection) -> None:
    from sqlite_utils import Migrations

    migrations = Migrations("portside")
    for path in _list_migrations():
        migrations(name=path.stem)(runpy.run_path(str(path))["migrate"])
    with _transaction(connection, connection.execute) as db:
        migrations.apply(db)
        db.table("migrated_by").insert({"release": __version__}, replace=True)
