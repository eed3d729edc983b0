"""`uninstall` among the user's own files. tests/contract has what it does to each engine."""

import os

import pytest

from portside.flows.cleanup import images, state, uninstall
from portside.flows.cleanup.in_use import StateFolder
from portside.services import Services
from portside.store import Store
from tests.support.harness.state import entry
from tests.support.harness.systemd import Manager
from tests.support.harness.terminal import Terminal
from tests.support.harness.user import User


def list_tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_file_of_the_users_is_told_from_one_of_portsides_with_a_like_name(tmp_path):
    theirs = ["runs/20270101", "runs/20270102/log", "secrets/202701011200/key", "reserve/1", "locks/backup"]
    theirs += ["backups/before-upgrade.db", "debug.log"]
    ours = ["runs/20270103", "secrets/0123456789ab/hash", "locks/database", "backups/before-0003_runs.db"]
    ours += ["backups/before-fresh-start-20270101-120000-2.db", "portside.db-wal"]
    for name in theirs + ours:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine" if name in theirs else "")
    state.remove(tmp_path)
    assert [name for name in theirs + ours if (tmp_path / name).exists()] == theirs


def test_a_podman_that_the_user_never_ran_is_not_started(tmp_path, monkeypatch):
    (podman := tmp_path / "podman").write_text(f"#!/bin/sh\necho >> {tmp_path}/ran\n")
    podman.chmod(0o755)
    for name in ("CONTAINER_HOST", "XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    own = StateFolder(Services(Store(tmp_path / "state")), ())
    own.services.store.restores.list_pending()
    monkeypatch.setattr(os, "getuid", lambda: 1000)

    def count_runs():
        images.find_unused(own, [own])
        uninstall._find_instances(own, [])
        return len(ran.read_text()) if (ran := tmp_path / "ran").exists() else 0

    assert count_runs() == 0
    (tmp_path / ".local/share/containers").mkdir(parents=True)
    assert count_runs() >= 2


def test_the_program_is_kept_for_another_state_folders_sandboxes(tmp_path):
    other = StateFolder(Services(Store(tmp_path / "other")), ())
    advice = uninstall._explain_program_removal([other])
    assert f"PORTSIDE_HOME={other.path} portside uninstall" in advice and "To remove the program" not in advice


def test_it_offers_backups_and_leaves_only_the_users_files(world, user):
    user.environment["PORTSIDE_CACHE"] = str(user.state)
    own = ["backups/tax.db", "secrets/bank", "runs/monday", "tiny-9/notes", "sandboxes/kids/toy", "notes.txt"]
    for name in own:
        (user.state / name).parent.mkdir(0o700, parents=True, exist_ok=True)
        (user.state / name).write_text("mine")
    before = list_tree(user.state)
    world.onboard()
    (shared := user.folder / "shared").mkdir()
    user.run("share", "ada", shared, "--write")
    user.inside("ada", "for folder in /shared/* ~/shared/*; do touch $folder/result; done; true")
    assert "--yes" in user.run("uninstall", code=2).err and user.states() == {"ada": "running"}

    with Terminal(user, "uninstall") as terminal:
        terminal.answer("Back the sandboxes up first?", "y")
        terminal.answer("Folder")
        terminal.answer("under a passphrase?", "n")
        terminal.answer("Uninstall?", "y")
        terminal.finish()
        assert "Sandboxes on bubblewrap: ada" in terminal.prose and "To remove the program itself" in terminal.prose
    assert (list_tree(user.state), list_tree(shared), user.processes()) == (before, ["result"], {})
    assert "no sandbox, state or cache" in user.run("uninstall", "--yes").out and list_tree(user.state) == before
    user.run("restore", *user.folder.glob("home/portside-backups-*/ada.backup"))
    assert entry(user).plan.channels


def test_another_state_folder_keeps_its_part_of_the_cache(world, user, cache, tmp_path):
    other = User(tmp_path / "other", user.secrets)
    other.environment["PORTSIDE_CACHE"] = str(cache)
    other.run(*world.onboarding("bob", "--no-verify", "--no-start"), **world.answers())
    other.run("agents", "install", "tiny")
    user.run("agents", "install", "tiny", "--agent-version", "2")
    assert str(other.state) in user.run("uninstall", "--yes").out
    assert [path.name for path in cache.glob("tiny-*")] == ["tiny-1.0"]
    other.run("uninstall", "--yes")
    assert not cache.exists() and not other.state.exists()


@pytest.mark.root
@pytest.mark.long_only
def test_no_unit_is_left_and_the_default_folders_are_gone(world, user):
    with Manager(user) as manager:
        del user.environment["PORTSIDE_HOME"], user.environment["PORTSIDE_CACHE"]
        user.state = user.folder / "home/.local/share/portside"
        world.onboard()
        user.run("autostart", "ada", "on")
        assert "systemd units: portside-ada-" in user.run("uninstall", "--yes").err
        assert "portside" not in manager.run("systemctl", "list-units", "--all").stdout
        assert not [name for name in list_tree(user.folder / "home") if "portside" in name] and not user.processes()
