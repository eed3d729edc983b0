import json
import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from portside.domain.sandbox import Snapshot
from portside.flows.deploy import snapshots
from portside.services import Services
from portside.store import Store
from tests.support.harness.namespaces import run_apart
from tests.support.harness.state import boots, entry
from tests.support.harness.world import OWNER, World
from tests.support.standins.service import wait_for


@pytest.fixture
def state(world, user, monkeypatch):
    """The folder that OpenClaw's snapshots hold, and one snapshot of it."""
    monkeypatch.setattr(snapshots, "_CLOCK_MARGIN", 0)
    world.save_only(agent="openclaw")
    sandbox = entry(user)
    folder = user.state / "instances" / sandbox.instance / "home" / ".openclaw" / "state"
    (folder / "old").mkdir(parents=True)
    for name in ("kept", "changed", "deleted", "old/deep"):
        (folder / name).write_text(f"first {name}")
    return folder, snapshots.SnapshotFiles(Services(Store(user.state)), sandbox, Snapshot(1, "1", "now"))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("moves", [False, True])
def test_what_changes_between_the_early_copy_and_the_stop_is_restored(user, state, moves):
    folder, snapshot = state
    snapshot.begin()
    # File times are coarser than the clock.
    time.sleep(0.05)
    (folder / "changed").write_text("second")
    (folder / "deleted").unlink()
    (folder / "made").write_text("new")
    if moves:
        (folder / "old").rename(folder / "moved")
    at_the_stop = contents(folder)
    snapshot.finish()
    (folder / "kept").write_text("spoilt")
    (folder / "later").write_text("later")

    snapshot.restore()

    assert contents(folder) == at_the_stop
    (final,) = user.state.rglob("final.tar")
    assert (b"first kept" in final.read_bytes()) == moves


class Home:
    """An agent's home, with snapshots of it taken and restored as a rollback does."""

    def __init__(self, world, agent):
        world.save_only(agent=agent)
        self.user, self.services, self.sandbox = world.user, Services(Store(world.user.state)), entry(world.user)
        self.folder = world.user.state / "instances" / self.sandbox.instance / "home"

    def write(self, text, *names):
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def change(self, name, script):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.folder / name)) as database:
            database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF; {script}")

    def read(self, name, query):
        with closing(sqlite3.connect(self.folder / name)) as database:
            return [value for row in database.execute(query) for value in row]

    def take(self, **changes):
        files = snapshots.SnapshotFiles(
            self.services, self.sandbox, replace(snapshots.plan_snapshot(self.services, self.sandbox), **changes)
        )
        files.begin()
        return files.finish()

    def roll_back(self, snapshot):
        self.take(number=99)
        snapshots.SnapshotFiles(self.services, self.sandbox, snapshot).restore()

    def held(self):
        return b"".join(path.read_bytes() for path in self.user.state.glob("sandboxes/*/snapshots/*/*"))


def test_hermes_gets_its_databases_back_and_keeps_todays_secrets_and_approvals(world):
    home = Home(world, "hermes")
    first = [".hermes/state.db"]
    further = [
        f".hermes/{name}"
        for name in ("kanban/boards/b/kanban.db", "gateway/discord_message_recovery.db", "profiles/p/state.db")
    ]
    todays = [
        f".hermes/{name}"
        for name in ("config.yaml", ".env", "auth.json", "profiles/p/.env", "kanban/boards/b/workspaces/t/notes")
    ]
    home.write("then", *first, *further)
    home.write("canary", *todays)
    # As 0.3.0 took and recorded it.
    unlisted = replace(home.take(paths=()), checksum="")
    whole = home.take(number=2)
    home.write("now", *first, *further, *todays)

    home.roll_back(unlisted)
    assert contents(home.folder) == dict.fromkeys(first, "then") | dict.fromkeys(further + todays, "now")
    home.roll_back(whole)
    assert contents(home.folder) == dict.fromkeys(first + further, "then") | dict.fromkeys(todays, "now")
    assert b"canary" not in home.held()


SHARED = ".openclaw/state/openclaw.sqlite"
MATRIX = ".openclaw/matrix/accounts/default/server__bot/{}/state/openclaw.sqlite"
POLICY = {
    "defaults": {"security": "allowlist"},
    "agents": {"main": {"ask": "always", "allowlist": [{"pattern": "rm"}]}},
}


def test_openclaw_gets_its_databases_back_and_keeps_todays_secrets_and_approvals(world):
    home = Home(world, "openclaw")
    overrides = json.dumps({"agents": {"entries": {"work": {"agentDir": "~/work[1]"}}}})
    home.sandbox = home.sandbox.with_record(overrides_hash=home.services.store.secrets.put(home.sandbox.id, overrides))
    own, board = "work[1]/openclaw-agent.sqlite", ".openclaw/plugins/workboard/workboard.sqlite"
    home.write("then", board)
    home.change(own, "CREATE TABLE auth_profile_store AS SELECT 'canary' AS a; CREATE TABLE talk AS SELECT 1 AS a")
    home.change(
        SHARED,
        f"""CREATE TABLE exec_approvals_config AS SELECT '{json.dumps(POLICY)}' AS raw_json, 1 AS allowlist_count;
        CREATE TABLE config_machine_state (state_key, value_json);
        INSERT INTO config_machine_state VALUES ('authProfiles.store', 'canary'), ('other', 'then');
        INSERT INTO config_machine_state VALUES ('authProfiles.old', printf('%-999s', 'canary'));
        DELETE FROM config_machine_state WHERE state_key = 'authProfiles.old';
        CREATE TABLE newer (a CHECK (length(a)));
        CREATE TABLE freed AS SELECT replace(printf('%9999s', ''), ' ', 'canary'); DROP TABLE freed;
        PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = replace(sql, 'length', 'of_a_newer_sqlite')""",
    )
    for name in ("kept", "removed"):
        home.change(MATRIX.format(name), "CREATE TABLE plugin_state_entries AS SELECT 'canary' AS keys")
    snapshot = home.take()
    home.write("now", board)
    home.change(own, "DELETE FROM auth_profile_store; UPDATE talk SET a = 2")
    home.change(
        SHARED,
        """UPDATE exec_approvals_config SET raw_json = '{}'; ALTER TABLE exec_approvals_config ADD newer;
        UPDATE config_machine_state SET value_json = 'now';
        CREATE TABLE secret_store_entries AS SELECT 'canary two' AS value""",
    )
    home.change(MATRIX.format("kept"), "UPDATE plugin_state_entries SET keys = 'now'; PRAGMA user_version = 2")
    home.change(MATRIX.format("added"), "CREATE TABLE plugin_state_entries AS SELECT 'now' AS keys")
    (home.folder / MATRIX.format("removed")).unlink()

    home.roll_back(snapshot)

    assert b"canary" not in home.held()
    assert (home.folder / board).read_text() == "then"
    assert (home.read(own, "SELECT * FROM talk"), home.read(own, "SELECT * FROM auth_profile_store")) == ([1], [])
    assert home.read(SHARED, "SELECT * FROM exec_approvals_config") == ["{}", 1]
    assert home.read(SHARED, "SELECT value_json FROM config_machine_state ORDER BY state_key") == ["now", "then"]
    assert home.read(SHARED, "SELECT * FROM secret_store_entries") == ["canary two"]
    for name in ("kept", "added"):
        assert home.read(MATRIX.format(name), "SELECT * FROM plugin_state_entries, pragma_user_version") == ["now", 0]
    assert not (home.folder / MATRIX.format("removed")).exists()

    # Nobody can tell what a damaged database had withdrawn, so the policy comes back with nothing allowed.
    home.write("junk" * 1000, SHARED)
    home.roll_back(snapshot)
    (policy,) = home.read(SHARED, "SELECT raw_json FROM exec_approvals_config")
    assert json.loads(policy) == POLICY | {"agents": {"main": {"ask": "always"}}}


@pytest.mark.sandbox
def test_a_full_disk_fails_a_rebuild_or_rollback_and_keeps_the_conversations(tmp_path):
    run_apart(on_a_small_disk, tmp_path)


def fill(disk, leaving):
    with (disk / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - leaving)


def on_a_small_disk(folder):
    (disk := Path(folder, "state")).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=700m,mode=700", "tmpfs", disk], check=True)
    with World(Path(folder)) as world:
        user = world.user
        world.onboard()
        world.bot.ask(OWNER, "plum", expect="tiny ")
        fill(disk, leaving=205 << 20)
        user.inside("ada", "truncate -s 1T .tiny/state/sparse")
        assert "no room for a snapshot" in user.run("rebuild", "ada", code=1).err
        assert list(disk.glob("sandboxes/*/snapshots/*")) == []

        (disk / "filler").unlink()
        user.inside("ada", "truncate -s 210M .tiny/state/sparse")
        user.run("rebuild", "ada", "--agent-version", "2.0")
        user.inside("ada", "rm .tiny/state/sparse")
        fill(disk, leaving=205 << 20)
        refusal = user.run("rollback", "ada", "--yes", code=1).err
        assert "needs 210 MB of free disk" in refusal, refusal
        assert boots(user) == 2

        # The disk fills once the checks have passed, and what the rollback has half written must make way for the undo.
        (disk / "filler").unlink()
        user.inside("ada", "kill -STOP $(cat /tmp/pid)")
        with user.spawn("rollback", "ada", "--yes") as rollback:
            wait_for(lambda: entry(user).job, 60)
            fill(disk, leaving=20 << 20)
            user.inside("ada", "kill -CONT $(cat /tmp/pid)", code=None)
            assert "No space left" in user.finish(rollback, code=1).err
        # The supervisor may have seen the full disk, and then its alert comes to the same chat.
        assert world.bot.ask(OWNER, "recall: plum", expect="recalled") == "recalled plum: yes"
        assert world.bot.ask(OWNER, "hi", expect="tiny ") == "tiny 2.0: hi"
        assert entry(user).job is None
