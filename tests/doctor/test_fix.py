"""`doctor --fix`."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from portside.domain.lifecycle import State
from portside.domain.sandbox import Snapshot, UpgradeJob
from portside.store import Store, StoreInspector
from tests.support.harness.findings import diagnose, faults, only, save
from tests.support.harness.state import entry, stored_secrets
from tests.support.harness.terminal import Terminal
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for


def test_permissions_and_orphans(world, user):
    world.save_only()
    store = Store(user.state)
    store.secrets.put("killed", "never-committed")
    with store.change_lock("new", 0):
        assert faults(diagnose(user, "--offline")) == []
    store.secrets.put("lost", "once-used")
    notes = user.state / "instances" / "portside-lost" / "notes"
    notes.parent.parent.mkdir(0o700)
    notes.parent.mkdir()
    notes.write_text("memories")
    only(user, "store.orphans", "--offline", severity="warning")
    for path in (user.state, user.state / "portside.db"):
        path.chmod(0o755)
    assert faults(diagnose(user, "--offline", code=1)) == ["store.permissions", "store.orphans"]
    assert faults(diagnose(user, "--fix")) == []
    assert (user.state.stat().st_mode & 0o777, (user.state / "portside.db").stat().st_mode & 0o777) == (0o700, 0o600)
    assert {"never-committed", "once-used"} & stored_secrets(user) == {"once-used"}
    assert [path.read_text() for path in (user.state / "backups").rglob("notes")] == ["memories"]
    (backup,) = (user.state / "backups").glob("before-fix-*.db")
    with closing(sqlite3.connect(f"{backup.as_uri()}?immutable=1", uri=True)) as connection:
        assert connection.execute("SELECT name FROM sandboxes").fetchall() == [("ada",)]
    assert user.leaks() == []


def test_the_last_good_database_is_restored_only_after_asking(world, user):
    world.save_only()
    path = user.state / "portside.db"
    damaged = path.read_bytes()[:5000]
    path.write_bytes(damaged)
    before = user.files()
    only(user, "store.damaged", "--fix")
    assert user.files() == before
    assert faults(diagnose(user, "--fix", "--yes")) == []
    assert user.states() == {"ada": "unbuilt"}
    assert [kept.read_bytes() for kept in user.state.glob("backups/damaged-*/portside.db")] == [damaged]
    # Without it, every secret would look like an orphan.
    path.unlink()
    only(user, "store.damaged", "--fix")
    assert faults(diagnose(user, "--fix", "--yes")) == []


def test_a_restore_that_is_cut_off_leaves_the_file_whole_and_can_be_repeated(world, user, monkeypatch):
    world.save_only()
    path, move = user.state / "portside.db", Path.replace
    path.write_bytes(damaged := path.read_bytes()[:5000])

    def cut_off(source, target):
        if target == path:
            raise KeyboardInterrupt
        return move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", cut_off)
        StoreInspector(user.state).restore()
    assert path.read_bytes() == damaged
    StoreInspector(user.state).restore()
    assert entry(user).name == "ada"


def test_a_lost_agent_comes_back_but_deletes_no_webhook_unasked(world, user):
    user.environment["PORTSIDE_CACHE"] = str(user.folder / "cache")
    world.onboard()
    (supervisor,) = user.supervisors()
    os.kill(supervisor, signal.SIGKILL)
    wait_for(lambda: user.states() == {"ada": "stopped"})
    only(user, "sandbox.supervisor-gone")
    shutil.rmtree(user.folder / "cache" / "tiny-1.0")
    only(user, "agent.not-installed", "--fix", "--offline")
    world.bot.webhook = "https://hooks.example.org/x"
    assert faults(diagnose(user, "--fix", code=1)) == ["sandbox.supervisor-gone", "channel.webhook-set"]
    assert world.bot.webhook
    with Terminal(user, "doctor", "--fix") as terminal:
        terminal.answer("Delete the webhook?", "y")
        terminal.shows("No fault found")
    assert world.bot.ask(OWNER, "back") == "tiny 1.0: back"


def test_a_running_agent_is_connected_by_the_time_its_webhook_is_reported_deleted(world, user):
    world.onboard()
    world.bot.webhook = "https://hooks.example.org/x"
    wait_for(lambda: not user.json("status", "ada")["healthy"])
    said = user.run("doctor", "ada", "--fix", "--yes").text
    assert f"Deleted the webhook of @{world.bot.username}. Restarted the agent." in said and "No fault found" in said
    assert not world.bot.webhook and world.bot.ask(OWNER, "back") == "tiny 1.0: back"


def test_a_repair_that_failed_is_not_advised_again(world, user):
    world.save_only()
    built = entry(user).with_record(state=State.BUILT, agent_version="1.0-missing")
    save(user, built.with_record(ca_hash=Store(user.state).secrets.put(built.id, "a key")))
    assert "--fix" in only(user, "agent.not-installed", "--offline")["remedy"]
    remedy = only(user, "agent.not-installed", "--fix")["remedy"]
    assert "--fix" not in remedy
    assert "Installing Tiny 1.0-missing failed. Check the version." in remedy


def test_a_job_that_was_cut_off(world, user):
    world.onboard()
    user.run("stop", "ada")
    ada = entry(user)
    save(user, replace(ada, job=UpgradeJob("rebuild", "stopping", Snapshot(1, "1.0", "today"), ada.plan, ada.record)))
    with Store(user.state).change_lock("ada", 0):
        assert faults(diagnose(user)) == []
    only(user, "sandbox.cut-off")
    findings = diagnose(user, "--fix")
    assert (faults(findings), entry(user).job) == ([], None)
    assert "sandbox.stopped" in [each["id"] for each in findings]
