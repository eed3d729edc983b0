import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from portside.domain.conflicts import Claim
from portside.errors import Failure
from portside.paths import get_data_dir
from portside.store import complete_names, database
from tests.support.harness.namespaces import with_mounts
from tests.support.harness.state import draft

NEWER = "INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('portside', '9999_later');"
NEWER += "INSERT INTO migrated_by VALUES ('99.0');"


@pytest.fixture
def path(store):
    return store.home / "portside.db"


def query(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def commit_and_die(path, script):
    program = "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2]); os._exit(0)"
    subprocess.run([sys.executable, "-c", program, path, script], check=True)


def contents(user):
    """Without SQLite's index of its log, which every reader builds."""
    return {path: content for path, content in user.files().items() if not path.name.endswith("-shm")}


def test_everything_is_private_whatever_the_umask(world, user):
    user.program[:0] = ["sh", "-c", 'umask 0; exec "$@"', "sh"]
    world.onboard()
    ours = [user.state, *(path for path in user.state.rglob("*") if "home" not in path.relative_to(user.state).parts)]
    modes = {path: path.stat().st_mode & 0o777 for path in ours if not path.is_socket()}
    assert {path: oct(mode) for path, mode in modes.items() if mode != (0o700 if path.is_dir() else 0o600)} == {}
    assert query(user.state / "portside.db", "PRAGMA journal_mode") == [("wal",)]


def test_a_name_and_an_instance_belong_to_one_sandbox(store, path):
    with pytest.raises(Failure, match="already a sandbox named ada"):
        store.save(draft("ada", "another"), [])
    with pytest.raises(Failure, match="refused the change"):
        store.save(draft("bob", "id-ada"), [])
    for name, instance in (("name", "'new'"), ("'new'", "instance")):
        with pytest.raises(sqlite3.IntegrityError):
            query(
                path,
                f"INSERT INTO sandboxes SELECT 'new', {name}, agent, engine, {instance}, 1, '', 0, 0 FROM sandboxes",
            )
    assert store.get_names() == {"id-ada": "ada"}


def test_a_stale_revision_is_refused(store):
    read = store.get(" Ada ")
    saved = store.save(read.with_record(autostart=True), [])
    with pytest.raises(Failure, match="changed by another command"):
        store.save(replace(read, agent="other"), [])
    assert store.get("ada") == saved


def test_only_a_listing_scans_a_whole_table(store, path, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(statements.append)
        return connection

    claims = [Claim("telegram", "TELEGRAM_BOT_TOKEN", "hash")]
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", traced)
        store.save(store.get("ada"), claims, exclusive=["telegram"])
        store.find_by_id("id-ada"), complete_names(store.home, "a"), store.find_conflicts("other", claims)
    keyed = {each for each in statements if each.split()[0].upper() in ("SELECT", "UPDATE", "DELETE")}
    steps = [row[3] for each in keyed if "sqlite_" not in each for row in query(path, f"EXPLAIN QUERY PLAN {each}")]
    assert len(steps) >= 8
    assert [step for step in steps if step.startswith("SCAN")] == []


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(b"not a database" * 999), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: os.truncate(path, 10_000), "is damaged"),
        (lambda path: commit_and_die(path, "UPDATE sandboxes SET record = '{'"), "is damaged"),
        (lambda path: commit_and_die(path, NEWER), "newer Portside (99.0)"),
    ],
    ids=["garbage", "empty", "truncated", "entry", "newer"],
)
def test_a_damaged_or_newer_store_is_reported_and_left_untouched(user, path, spoil, words):
    spoil(path)
    before = contents(user)
    for command in (["list"], ["destroy", "ada", "--yes"], ["stop", "ada"]):
        error = user.json(*command, code=1)["error"]
        assert str(path) in error["message"]
        assert words in error["message"]
    assert contents(user) == before
    if words == "is damaged":
        path.with_name("portside.db-wal").unlink(missing_ok=True)
        shutil.copy(error["remedy"].rpartition(": ")[2], path)
        user.run("stop", "ada")
        assert user.states() == {"ada": "unfinished"}
        assert query(path, "PRAGMA journal_mode") == [("wal",)]


def test_another_users_store_is_reported_and_left_untouched(user, store, monkeypatch):
    before, owner = user.files(), os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    for use in (store.list_all, lambda: store.save(draft("bob"), []), lambda: store.change_lock("ada", 0)):
        with pytest.raises(Failure, match=rf"{store.home} belongs to another user \(uid {owner}\)"):
            use()
    assert user.files() == before


def test_a_report_reads_a_killed_writers_commit_and_leaves_it(user, path):
    commit_and_die(path, "UPDATE sandboxes SET name = 'bob'")
    before = contents(user)
    assert user.states() == {"bob": "unfinished"}
    assert contents(user) == before


def test_deleting_leaves_no_bytes_while_another_program_has_it_open(user, store, path):
    with closing(sqlite3.connect(path)) as other:
        other.execute("SELECT count(*) FROM sandboxes").fetchall()
        store.delete(store.save(draft("doomed-one"), []))
        assert not [path for path, content in user.files().items() if b"doomed-one" in content]


def test_a_read_only_home_can_be_read_and_refuses_changes(user, store):
    user.program[:0] = with_mounts("--ro-bind", store.home, store.home)
    assert user.states() == {"ada": "unfinished"}
    assert "Read-only" in user.run("stop", "ada", code=1).err


def test_an_older_store_is_copied_and_then_migrated(store, path, tmp_path, monkeypatch):
    later = shutil.copytree(get_data_dir("migrations"), tmp_path / "migrations")
    (later / "9998_notes.py").write_text("def migrate(db):\n    db.execute('CREATE TABLE notes (text TEXT)')\n")
    monkeypatch.setattr(database, "get_data_dir", lambda _: later)
    store.collect_garbage(store.save(store.get("ada"), []))
    backup = store.home / "backups" / "before-9998_notes.db"
    assert query(path, "SELECT * FROM notes") == []
    assert query(backup, "SELECT name, revision FROM sandboxes") == [("ada", 1)]
    assert query(backup, "SELECT name FROM sqlite_master WHERE name = 'notes'") == []


def test_a_secret_comes_back_exactly_or_not_at_all(store):
    digest = store.secrets.put("id-ada", "first line\r\nsecond line")
    assert store.secrets.get("id-ada", digest) == "first line\r\nsecond line"
    (store.home / "secrets" / "id-ada" / digest).write_text("first li")
    assert store.secrets.get("id-ada", digest) is None
