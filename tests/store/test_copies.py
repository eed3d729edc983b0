import os
import sqlite3
from contextlib import closing

import pytest

from portside.errors import Failure
from portside.store import Store, backups, database
from tests.support.harness.state import draft
from tests.support.standins.service import wait_for


def names_in(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
        return [name for (name,) in connection.execute("SELECT name FROM sandboxes ORDER BY name")]


@pytest.fixture
def last_good(store):
    return store.home / "backups" / "last-good.db"


def test_a_worker_copies_a_large_store_hourly_and_after_a_destroy(store, last_good, monkeypatch):
    monkeypatch.setattr(backups, "_MAX_INLINE_BYTES", 0)
    monkeypatch.setattr(backups, "write_copy", lambda *_: pytest.fail("the command itself made the copy"))
    begun, write_apart = [], backups._write_in_background
    monkeypatch.setattr(backups, "_write_in_background", lambda home: begun.append(write_apart(home)))
    bob = store.save(draft("bob"), [])
    store.collect_garbage(bob)
    assert not begun
    os.utime(last_good, (0, 0))
    store.collect_garbage(bob)
    store.collect_garbage(bob)
    assert len(begun) == 1
    wait_for(lambda: names_in(last_good) == ["ada", "bob"], 60)
    store.delete(bob)
    wait_for(lambda: names_in(last_good) == ["ada"], 60)


def test_a_fresh_start_keeps_the_last_copy_and_plays_no_old_log(store, last_good):
    path, log = store.home / "portside.db", store.home / "portside.db-wal"
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("UPDATE sandboxes SET name = 'ghost'")
        stale = log.read_bytes()
    path.unlink()
    log.write_bytes(stale)
    store.collect_garbage(store.save(draft("bob"), []))
    assert list(store.get_names().values()) == ["bob"]
    assert names_in(next(last_good.parent.glob("before-fresh-start-*.db"))) == ["ada"]


def test_a_committed_change_survives_a_damaged_wal(store):
    path = store.home / "portside.db"
    # SQLite folds its log in only as the last connection closes.
    with closing(sqlite3.connect(path)) as supervisor:
        supervisor.execute("SELECT count(*) FROM sandboxes").fetchall()
        store.save(draft("bob"), [])
        assert (store.home / "portside.db-wal").stat().st_size == 0
    (store.home / "portside.db-wal").write_bytes(b"garbage" * 9999)
    store.save(draft("cy"), [])
    assert sorted(store.get_names().values()) == ["ada", "bob", "cy"]


def test_a_copy_that_fails_fails_no_change_and_leaves_nothing(store, last_good, monkeypatch):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(backups, "_is_safe_replacement", no_room)
    store.notices.subscribe("id-ada", ["telegram"], 1.0)
    assert store.notices.get_subscription("id-ada") == ("telegram",)
    assert list(last_good.parent.iterdir()) == [last_good]


def test_a_checkpoint_and_a_commit_take_turns(store, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0)
    fold_log = database._checkpoint

    def with_a_rival(*arguments):
        monkeypatch.setattr(database, "_checkpoint", fold_log)
        with pytest.raises(Failure, match=r"holds .* locked"):
            Store(store.home).save(draft("cy"), [])

    monkeypatch.setattr(database, "_checkpoint", with_a_rival)
    store.save(draft("bob"), [])
    assert database._checkpoint is fold_log
