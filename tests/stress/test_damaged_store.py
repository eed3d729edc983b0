"""A store that is damaged, missing or locked, under a running bot."""

import json
import os
import shutil
import sqlite3
from contextlib import closing, contextmanager
from random import Random

import pytest

from portside.store import Store
from tests.support.harness.state import entry
from tests.support.standins.service import wait_for
from tests.support.stress.sweep import (
    CHANGES,
    DESTROY,
    LOOKS,
    OTHERS,
    REPORTS,
    assert_answers,
    assert_refused,
    set_up_sandbox,
    some,
    sweeping,
)

# `runs` has tables of its own, and the rest of these name no sandbox that exists.
OF_ADA = [each for each in (*REPORTS, *CHANGES, DESTROY) if "ada" in each.split() and not each.startswith("runs")]


def execute(path, statement, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement, parameters).fetchall()


def zero_entries(path):
    ((page,),) = execute(path, "SELECT rootpage FROM sqlite_master WHERE name = 'sandboxes'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))


def column(name, value):
    return lambda path: execute(path, f"UPDATE sandboxes SET {name} = {value} WHERE name = 'ada'")


def in_record(key, value):
    return column("record", f"json_set(record, '$.{key}', json('{json.dumps(value)}'))")


FILES = {
    "cut off": lambda path: os.truncate(path, 10_000),
    "zeroed": zero_entries,
    "garbage": lambda path: path.write_bytes(Random(0).randbytes(50_000)),
    "bad schema": lambda path: path.write_bytes(path.read_bytes().replace(b"CREATE TABLE sa", b"CREATE \xffABLE sa")),
    "empty": lambda path: path.write_bytes(b""),
    "folder": lambda path: (path.unlink(), path.mkdir()),
    "pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}
ROWS = {
    "not JSON": column("record", "'{'"),
    "not UTF-8": column("plan", "CAST(x'ff' AS TEXT)"),
    "too deep": column("job", "replace(hex(zeroblob(50000)), '0', '[')"),
    "a list": column("record", "'[]'"),
    "a word for a number": column("revision", "'x'"),
    "a number for a list": in_record("allowed_hosts", 5),
    "a list for a word": in_record("model.provider", []),
    "no such state": in_record("state", "x"),
    "an empty record": column("record", "'{}'"),
}


@contextmanager
def restored_afterwards(path):
    """As the message says: move it away, then copy the last good one there."""
    yield
    aside = path.parent.parent / "aside"
    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir()
    for each in path.parent.glob("portside.db*"):
        if each.exists():
            each.rename(aside / each.name)
    shutil.copy(path.parent / "backups" / "last-good.db", path)


@pytest.mark.long
def test_damage_is_named_and_left_and_the_bot_goes_on(world, user, long):
    set_up_sandbox(world)
    world.save_only("cy", bot=world.new_bot())
    path, supervisors, before = user.state / "portside.db", user.supervisors(), entry(user)
    with sweeping(world) as sweeper:
        for name, damage in (FILES | ROWS).items():
            with restored_afterwards(path):
                damage(path)
                damaged = path.is_file() and path.read_bytes()
                for command, result in sweeper.each(*some(OF_ADA, long, 1, name)):
                    assert_refused((name, command), result, f"{path} is damaged")
                    assert "last-good.db" in result.err
                assert (path.is_file() and path.read_bytes()) == damaged, name
                if long:
                    rest = [each for each in (*REPORTS, *LOOKS, *CHANGES, *OTHERS) if each not in OF_ADA]
                    list(sweeper.each(*(each for each in rest if "--fix" not in each and "copy" not in each.split())))
                if name in ROWS and (long or name == "a number for a list"):
                    listed = sweeper.run("list")
                    assert "cy" in listed.out and "is damaged" in listed.err, listed.text
                    # Such a change must not make the damage the last good copy.
                    sweeper.must("network allow cy a.example")
            assert entry(user) == before, name
    assert_answers(world.bot)
    assert user.supervisors() == supervisors


def test_a_bot_outlasts_its_database_and_its_secret_files(world, user):
    world.onboard()
    path, store, sandbox = user.state / "portside.db", Store(user.state), entry(user)
    log = store.folder(sandbox.id) / "sandbox.log"
    path.rename(user.folder / "moved.db")
    wait_for(lambda: f"is missing. It belongs in {user.state}" in log.read_text(), what="the supervisor to notice")
    shutil.copy(user.folder / "moved.db", path)
    for digest in sandbox.secret_hashes():
        (user.state / "secrets" / sandbox.id / digest).unlink()
    user.run("network", "allow", "ada", "a.example")
    assert "echo: hello" in world.bot.ask(42, "model: hello", expect="hello")


@pytest.mark.long
def test_a_locked_database_is_waited_for_once_and_named(world, user, long):
    set_up_sandbox(world)
    path = user.state / "portside.db"
    patience = ["portside.store.database:_BUSY_SECONDS=0.1", "portside.store.database:_SLICE_SECONDS=0.05"]
    with sweeping(world, constants=patience) as sweeper:
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            for command, result in sweeper.each(*some(REPORTS, long, 2, 0)):
                assert result.code == 0, (command, result.text)
            for command, result in sweeper.each(*(each for each in some(CHANGES, long, 4, 0) if "start" not in each)):
                if result.code:
                    assert_refused(command, result, "Another program holds", "no snapshot", "nothing to")
            other.execute("ROLLBACK")
            other.execute("PRAGMA locking_mode = EXCLUSIVE")
            other.execute("BEGIN EXCLUSIVE")
            for command, result in sweeper.each(*some(OF_ADA, long, 3, 1)):
                assert_refused(command, result, f"Another program holds {path} locked")
            assert_answers(world.bot)
        sweeper.must("network allow ada a.example")
