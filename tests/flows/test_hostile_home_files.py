"""What an agent leaves in its home makes no command hang, or touch anything outside it."""

import pytest

from tests.support.harness.state import entry
from tests.support.harness.world import OWNER

CANARY = "the user's own"
NEST = "import os, sys\nfor _ in range(int(sys.argv[1])): os.mkdir('d' * 9); os.chdir('d' * 9)"
ODDITIES = r"""
mkdir -p "$1"; cd "$1"
ln -s "$2" folder; ln -s "$2/state/history" file; ln -s loop loop; ln -s /dev/zero endless; ln -s ../.. up
mkfifo pipe; python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
echo twin > one; ln one two; mkdir frozen; echo ice > frozen/in; chmod 500 frozen
for name in '*' -rf ' ' "$(printf 'two\nlines')" "$(printf 'caf\351')"; do echo odd > "./$name"; done
"""


def described(top):
    paths = (top, *top.rglob("*"))
    return {path: (path.stat().st_mode, path.stat().st_ctime_ns, path.is_file() and path.read_text()) for path in paths}


@pytest.fixture
def outside(world, user, tmp_path):
    """Laid out as the agent's own folder is, and seen to be untouched once the sandbox is destroyed."""
    top = tmp_path / "outside"
    for name in ("state/history", "telegram/offset"):
        (top / name).parent.mkdir(parents=True)
        (top / name).write_text(CANARY)
    before = described(top)
    user.patience = 120
    world.onboard()
    yield top
    for name in user.states():
        user.run("destroy", name, "--yes")
    assert described(top) == before
    assert list((user.state / "instances").iterdir()) == []


@pytest.fixture
def home(user, outside):
    return user.state / "instances" / entry(user).instance / "home"


def test_links_and_special_files_pass_through_every_command(world, user, outside):
    for place in (".tiny/state/left", ".tiny/telegram/left"):
        user.run("exec", "ada", "--", "sh", "-ec", ODDITIES, "sh", place, outside)
    world.bot.ask(OWNER, "plum", expect="tiny ")
    listing = "cd .tiny/state/left; find . ! -type p ! -type s -printf '%p %y %l\\n' | sort | od -c; cat two frozen/in"
    planted = user.inside("ada", listing)

    user.run("rebuild", "ada")
    user.run("rollback", "ada", "--yes")
    assert user.inside("ada", listing) == planted
    assert world.bot.ask(OWNER, "recall: plum", expect="recalled") == "recalled plum: yes"

    user.run("cp", "ada:.tiny", "copied")
    assert not {"folder", "file", "endless", "pipe", "socket"} & {
        path.name for path in user.folder.glob("copied/state/left/*")
    }
    assert "outside the agent's home" in user.run("cp", "copied", "ada:.tiny/state/left/folder/", code=2).err
    user.run("backup", "ada", "ada.backup")
    user.run("channels", "remove", "ada", "telegram", "--yes")
    assert user.inside("ada", "ls .tiny") == "state\n"
    user.run("restore", "ada.backup", "--name", "eve", "--no-verify", **world.answers())
    assert "eve is not running" in user.run("exec", "eve", "--", "true", code=1).err
    user.run("cp", "eve:.tiny/state/left/two", "two")
    assert (user.folder / "two").read_text() == "twin\n"


def test_a_rollback_works_whatever_has_replaced_the_databases_parent(world, user, outside):
    world.bot.ask(OWNER, "plum", expect="tiny ")
    user.run("rebuild", "ada")
    # The sandbox has a /tmp of its own, where a restore would be lost.
    for planting in (f"ln -s {outside}", "ln -s /tmp", "mkfifo"):
        user.inside("ada", f"mv .tiny $(mktemp -up .); {planting} .tiny")
        user.run("rollback", "ada", "--to", "1", "--yes")
        assert "plum" in user.inside("ada", "test ! -L .tiny && cat .tiny/state/history"), planting


def test_a_parent_that_is_a_link_is_followed_only_within_the_home(user, home):
    user.inside("ada", "mv .tiny moved; ln -s /home/agent/moved .tiny; echo then > .tiny/state/note")
    user.run("rebuild", "ada")
    user.inside("ada", "echo now > .tiny/state/note; chmod 0 moved/state moved ~")
    assert "Permission denied" in user.run("rollback", "ada", "--yes", code=1).err
    user.inside("ada", "chmod 700 moved/ moved/state; chmod 500 moved")
    user.run("rollback", "ada", "--yes")
    assert user.inside("ada", "readlink .tiny; cat moved/state/note") == "/home/agent/moved\nthen\n"


def test_what_cannot_be_packed_is_named_and_can_still_be_deleted(world, user, home):
    user.inside("ada", "mkdir .tiny/state/$(printf 'shut\\033'); chmod 0 .tiny/state/shut*")
    refusal = user.run("rebuild", "ada", code=1).err
    assert "~/.tiny/state/shut?: Permission denied" in refusal
    assert "chmod" in refusal

    user.inside("ada", "rmdir .tiny/state/shut*")
    for place in ("state", "telegram"):
        user.run("exec", "ada", "--", "sh", "-ec", f'cd .tiny/{place}; python3 -c "$0" 1500', NEST)
    for command in (["rebuild", "ada"], ["backup", "ada", "ada.backup"], ["cp", "ada:.tiny", "copied"]):
        assert "limit of 200 levels" in user.run(*command, code=1).err
    assert world.bot.ask(OWNER, "hi", expect="tiny ") == "tiny 1.0: hi"

    user.inside("ada", "chmod 0 .tiny/telegram/d*; chmod 500 .tiny")
    user.run("channels", "remove", "ada", "telegram", "--yes")
    assert [path.name for path in (home / ".tiny").iterdir()] == ["state"]
