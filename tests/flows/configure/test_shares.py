"""`share`, with the real sandbox."""

import sys
from pathlib import Path

import pytest

from portside import paths
from portside.commands.ui.prompter import TerminalPrompter
from portside.domain.sandbox import Share
from portside.engines.bubblewrap.engine import BubblewrapEngine
from portside.errors import UsageError
from portside.flows.configure import shares
from portside.flows.core.context import Context
from portside.launch.shares import build_mounts, find_mount_error
from portside.services import Services
from tests.support.standins.service import wait_for


def folder(path, note="hello"):
    path.mkdir(parents=True)
    (path / "note").write_text(note)
    return path


def test_a_share_is_read_only_unless_asked_and_can_be_taken_away(world, user):
    first, second = folder(user.folder / "a" / "my notes", "one"), folder(user.folder / "b" / "my notes", "two")
    world.save_only()
    told = user.run("share", "ada", "a/my notes/")
    assert "at /shared/my notes, read-only" in told.out
    assert "socket" not in told.err
    user.run("start", "ada", **world.internet.environment)
    assert "/shared/my notes-2, writable" in user.run("share", "ada", second, "--write").out
    assert user.inside("ada", "cd /shared; cat my*s/note my*2/note") == "onetwo"
    user.inside("ada", "cd /shared/*-2 && echo new > made")
    assert (second / "made").read_text() == "new\n"
    assert "Read-only" in user.inside("ada", "touch '/shared/my notes/made' 2>&1", code=1)
    assert "my notes" not in user.inside("ada", "ls -l /proc/[0-9]*/fd 2>&1; true")
    assert not user.json("share", "ada", first)["changed"]

    user.run("share", "ada", second)
    user.run("share", "ada", first, "--remove")
    assert user.inside("ada", "ls /shared; test ! -w /shared/my*2") == "my notes-2\n"
    assert (first / "note").read_text() == "one"
    assert user.run("share", "ada").out == f"{second} at /shared/my notes-2, read-only\n"


def test_a_folder_that_is_gone_or_swapped_for_a_link_is_left_out_and_the_bot_runs(world, user):
    outer, gone = folder(user.folder / "outer"), folder(user.folder / "gone")
    world.save_only()
    user.run("share", "ada", outer, "--write")
    assert "can write to it through /shared/outer" in user.run("share", "ada", folder(outer / "inner")).err
    user.run("share", "ada", gone)
    user.run("start", "ada", **world.internet.environment)
    gone.rename(user.folder / "elsewhere")
    (outer / "inner").rename(outer / "moved")
    (outer / "inner").symlink_to(user.state)

    # A restart after a crash reuses the launch that was checked before.
    user.inside("ada", "kill -9 $(cat /tmp/pid)", code=None)
    wait_for(lambda: user.run("exec", "ada", "--", "ls", "/shared", code=None).out == "outer\n")

    user.run("stop", "ada")
    warned = user.run("start", "ada").err
    assert "leads through a link" in warned
    assert "does not exist" in warned
    assert user.inside("ada", "ls /shared") == "outer\n"
    assert user.json("share", "ada", outer / "inner", "--remove")["changed"]


def test_portsides_own_folders_are_refused(world, user, monkeypatch):
    world.save_only()
    (user.folder / "link").symlink_to(user.state / "secrets")
    before = user.json("share", "ada")
    assert "lies within Portside's state" in user.run("share", "ada", "link", code=2).err
    assert "holds Portside's state" in user.run("share", "ada", ".", code=2).err
    assert "does not exist" in user.run("share", "ada", "nowhere", code=2).err
    assert user.json("share", "ada") == before

    services = Services.from_env()
    sandbox = services.store.get("ada")

    def refusal(path, writable):
        return find_mount_error(services, sandbox, Share(str(Path(path).resolve()), "name", writable))

    assert "cache" in refusal(folder(services.cache / "part"), False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder(user.folder / "config")))
    (folder(user.folder / "links") / "state").symlink_to(user.state)
    monkeypatch.setenv("PORTSIDE_HOME", str(user.folder / "links" / "state"))
    for path, words in (
        (Path(paths.__file__).parent / "flows", "installed code"),
        (sys.prefix, "installed code"),
        (user.folder / "config", "systemd"),
        (user.folder / "links", "a link on the way"),
    ):
        assert words in refusal(path, True)
        assert not refusal(path, False)

    notes = folder(user.folder / "notes")
    sharing = sandbox.with_record(shares=(Share(str(notes), "notes"),))
    assert list(build_mounts(services, sharing)) == ["/shared/notes"]
    monkeypatch.setattr(BubblewrapEngine, "explain_no_shares", lambda _: "it runs in a cluster")
    assert not build_mounts(services, sharing)
    with pytest.raises(UsageError, match="it runs in a cluster"):
        shares.add(Context(services, TerminalPrompter(False, None), {}), "ada", str(notes), writable=False)
