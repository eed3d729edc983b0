"""A backup of a home that changes while it is read, through the real sandbox and the real SQLite."""

import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from portside import agents
from portside.commands import run
from portside.engines.guest import backup_protocol, databases
from portside.flows.deploy.home_capture import SpaceCheckedWriter
from tests.flows.backup.homes import home_of, tree
from tests.support.engines.bubblewrap_containers import Boxes
from tests.support.harness.archives import unpacked

# Far more than the pipe from the sandbox holds, so the reader is still inside the file when its first bytes arrive.
LARGE = 8 << 20
BANK = """
import random, sqlite3, sys
bank = sqlite3.connect(sys.argv[1], timeout=30, isolation_level=None)
bank.executescript(f'''
    PRAGMA journal_mode = {sys.argv[2]}; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 20;
    CREATE TABLE accounts (balance, padding);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 2000)
    INSERT INTO accounts SELECT 10, zeroblob(3000) FROM n''')
print(flush=True)
while True:
    giver, taker = random.sample(range(1, 2001), 2)
    bank.executescript(f'''
        BEGIN; UPDATE accounts SET balance = balance - 1 WHERE rowid = {giver};
        UPDATE accounts SET balance = balance + 1 WHERE rowid = {taker}; COMMIT''')
    __import__("time").sleep(0.001)
"""


def restored(user):
    assert run(["backup", "ada", "ada.backup"]) == run(["restore", "ada.backup", "--name", "bob"]) == 0
    return home_of(user, "bob")


def query(path, statement):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()


def notes(path, *pragmas):
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript(";".join([*pragmas, "CREATE TABLE notes (text); INSERT INTO notes VALUES ('plum')"]))
    return database


def meanwhile(monkeypatch, name, action, times=1):
    """Run the action as the header of this file arrives."""
    write, left = SpaceCheckedWriter.write, [action] * times

    def watching(self, data):
        if left and backup_protocol.pack_record(backup_protocol.FILE, name.encode())[-len(name) - 4 :] in data:
            left.pop()()
        write(self, data)

    monkeypatch.setattr(SpaceCheckedWriter, "write", watching)


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_database_in_use_is_whole_in_one_file(user, home, journal):
    name = "odd ?#%.db"
    with subprocess.Popen([sys.executable, "-c", BANK, home / name, journal], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            copy = restored(user)
            assert writer.poll() is None
        finally:
            writer.kill()

    assert list(tree(copy)) == [name]
    assert query(copy / name, "PRAGMA integrity_check") == [("ok",)]
    assert query(copy / name, "SELECT sum(balance), max(balance) > 10 FROM accounts") == [(20000, 1)]


def test_odd_databases_come_back_and_the_originals_are_untouched(user, home, tmp_path, monkeypatch):
    notes(home / "closed", "PRAGMA journal_mode = WAL").close()
    (home / "fake").write_bytes(databases.HEADER + b"no database" * 100)
    (home / "fake-wal").write_text("no log")
    (home / "lone-wal").write_text("mine")
    for name in ("piped", "linked", "n" * 255):
        notes(tmp_path / "made").close()
        (tmp_path / "made").rename(home / name)
    os.mkfifo(home / "piped-journal")
    (home / "linked-wal").symlink_to("lone-wal")
    before = tree(home)
    monkeypatch.setattr(agents.get("tiny"), "backup_statements", {"leased": ("DELETE FROM none", "DELETE FROM notes")})

    with (
        closing(notes(home / "locked", "PRAGMA locking_mode = EXCLUSIVE", "PRAGMA journal_mode = WAL")),
        closing(notes(home / "leased", "PRAGMA journal_mode = WAL")) as leased,
    ):
        copy = restored(user)
        assert leased.execute("SELECT * FROM notes").fetchall() == [("plum",)]

    assert query(copy / "locked", "SELECT * FROM notes") == [("plum",)]
    assert query(copy / "leased", "SELECT * FROM notes") == []
    for folder in (home, copy):
        (folder / "locked").unlink()
        (folder / "leased").unlink()
    assert tree(home) == before
    assert tree(copy) == {name: kept for name, kept in before.items() if name != "piped-journal"}


def test_small_files_of_long_ago_are_treated_as_new_ones_are(user, home, monkeypatch):
    """They take a shorter way through the guest, and there are more of them than one buffer holds."""
    names = ["é", "\udc80", "\ue000", "a\nb", "a", "a.b/c", "a b/" + "n" * 255, "lone-wal", "keys/kept"]
    names += [f"many/{number}" for number in range(400)]
    for size, name in enumerate([*names, "keys/secret.key", "keys/deep/er/secret.pem"]):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(os.urandom(7 * size))
    (home / "link").symlink_to("keys/secret.key")
    monkeypatch.setattr(agents.get("tiny"), "key_paths", ("keys/*.key", "keys/**/*.pem"))
    with closing(notes(home / "open.db", "PRAGMA journal_mode = WAL")):
        for path in home.rglob("*"):
            os.utime(path, (1e9, 1e9), follow_symlinks=False)
        copy = restored(user)
        assert [path.name for path in copy.glob("open.db*")] == ["open.db"]

    assert query(copy / "open.db", "SELECT * FROM notes") == [("plum",)]
    assert not list(copy.rglob("secret.*"))
    assert (copy / "link").is_symlink()
    for name in names:
        assert ((copy / name).read_bytes(), (copy / name).stat().st_mtime) == ((home / name).read_bytes(), 1e9)


def test_a_large_database_is_staged_on_the_agents_disk_and_needs_room_there(user, home, capsys):
    (home / databases.STAGING).mkdir()
    (home / databases.STAGING / "copy").write_text("what a killed backup left")
    with closing(notes(home / "large", "PRAGMA journal_mode = WAL")):
        size = (home / "large").stat().st_size
        os.truncate(home / "large", 1 << 42)
        assert run(["backup", "ada", "ada.backup"]) == 1
        assert "~/large: the agent's disk has no room" in capsys.readouterr().err
        assert not list(user.folder.glob("*backup*"))
        os.truncate(home / "large", size + (70 << 20))
        copy = restored(user)

    assert list(tree(copy)) == [path.name for path in home.iterdir()] == ["large"]
    assert query(copy / "large", "SELECT * FROM notes") == [("plum",)]


@pytest.mark.parametrize("new", [b"short", b"n" * LARGE, b"n" * 2 * LARGE], ids=["shorter", "same", "longer"])
def test_a_file_that_is_rewritten_during_the_copy_is_read_again(user, home, monkeypatch, new):
    (home / "file").write_bytes(b"o" * LARGE)
    meanwhile(monkeypatch, "file", lambda: (home / "file").write_bytes(new))
    assert (restored(user) / "file").read_bytes() == new


def test_a_log_is_taken_as_far_as_it_was_written(user, home, monkeypatch):
    (home / "log").write_bytes(b"o" * LARGE)
    with (home / "log").open("ab", buffering=0) as log:
        meanwhile(monkeypatch, "log", lambda: log.write(b"more"), databases.MAX_ATTEMPTS)
        assert (restored(user) / "log").read_bytes() == b"o" * LARGE


def test_a_file_that_never_settles_is_named(user, home, monkeypatch, capsys):
    file = home / "busy"
    file.write_bytes(b"o" * LARGE)
    with monkeypatch.context() as patch:
        meanwhile(patch, "busy", file.touch, databases.MAX_ATTEMPTS)
        assert run(["backup", "ada", "ada.backup"]) == 0
    assert "may mix two versions. The file is ~/busy" in capsys.readouterr().err

    meanwhile(monkeypatch, "busy", lambda: os.truncate(file, file.stat().st_size - 1), databases.MAX_ATTEMPTS)
    assert run(["backup", "ada", "other.backup"]) == 1
    assert "~/busy: a program keeps cutting it short" in capsys.readouterr().err


def test_a_folder_moved_to_an_already_copied_place_is_in_the_backup(user, home, monkeypatch):
    for name in ("a/old", "y/deep/file", "z"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(name)
    (home / "m").write_bytes(bytes(LARGE))

    def rearrange():
        (home / "y").rename(home / "a/moved")
        (home / "z").unlink()

    meanwhile(monkeypatch, "m", rearrange)
    assert tree(restored(user)) == tree(home)
    assert (home / "a/moved/deep/file").exists()


@pytest.mark.parametrize(
    ("agent", "keys", "kept"),
    [
        (
            "openclaw",
            "credentials/whatsapp/default/creds.json credentials/whatsapp-scanned/creds.json "
            "credentials/whatsapp-scanned.part/creds.json matrix/accounts/default/state/openclaw.sqlite "
            "openclaw-weixin/accounts/a1-im-bot.json",
            "openclaw-weixin/accounts/a1-im-bot.sync.json openclaw-weixin/accounts/a1-im-bot.context-tokens.json",
        ),
        (
            "hermes",
            "google_chat_user_tokens/ada.json platforms/matrix/store/crypto.db weixin/accounts/a1@im.bot.json",
            "google_chat_thread_counts.json weixin/accounts/a1@im.bot.sync.json",
        ),
    ],
)
def test_each_agents_keys_stay_out_and_its_cursors_go_in(world, user, agent, keys, kept):
    world.onboard("ada", "--no-start", agent=agent)
    for word, names in (("SECRET", keys), ("CURSOR", kept)):
        for path in (home_of(user) / f".{agent}" / name for name in names.split()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(word)

    user.run("backup", "ada", "ada.backup")

    held = unpacked(user.folder / "ada.backup")
    assert (held.count(b"SECRET"), held.count(b"CURSOR")) == (0, 2)


@pytest.mark.sandbox
def test_a_container_is_sent_the_program_since_its_image_may_be_older(tmp_path):
    with closing(Boxes(tmp_path, sidecar=True)) as engine, closing(notes(engine.volume("home") / "notes.db")):
        engine.export_home("ada-1", json.dumps({}), sink := io.BytesIO())
    assert sink.getvalue()[backup_protocol.HEADER.size :].startswith(b"notes.dbSQLite format 3")
    assert sink.getvalue().endswith(backup_protocol.pack_record(backup_protocol.END))
