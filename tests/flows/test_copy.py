"""`cp`, with the real sandbox."""

import os
import signal
import stat

import pytest

from portside.store import Store
from tests.support.harness.world import World
from tests.support.standins.service import wait_for

ODD_NAMES = ("*", "[a]", "-rf", "a:b", "!not", "two\nlines", os.fsdecode(b"caf\xe9"))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("copy")) as world:
        world.save_only()
        yield world


@pytest.fixture
def home(user):
    return user.state / "instances" / Store(user.state).get("ada").instance / "home"


def described(top):
    found = {}
    for path in (top, *top.rglob("*")):
        content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        found[path.relative_to(top)] = (path.lstat().st_mode, path.lstat().st_mtime_ns, content)
    return found


def test_a_folder_goes_in_and_comes_back_the_same(user):
    tree = user.folder / "tree [1]"
    (tree / "empty").mkdir(parents=True, mode=0o750)
    for name in ODD_NAMES:
        (tree / name).write_bytes(os.fsencode(name))
    (tree / "large").write_bytes(bytes(range(256)) * 10_000)
    (tree / "large").chmod(0o755)
    os.utime(tree / "large", (1e9, 1e9))
    (tree / "link").symlink_to("large")

    copied = user.json("cp", tree, "ada:")
    assert (copied["path"], copied["files"], copied["bytes"]) == ("/home/agent/tree [1]", 9, 2_560_027)
    assert "Copied 9 files (2.6 MB) to back" in user.run("cp", "ada:~/tree [1]", "back").out
    assert described(user.folder / "back") == described(tree)

    user.run("cp", "ada:/home/agent/tree [1]/*", "a:star")
    assert (user.folder / "a:star").read_text() == "*"
    user.run("cp", f"ada:tree [1]/{ODD_NAMES[-1]}", "back/empty/")
    assert [path.name for path in (user.folder / "back" / "empty").iterdir()] == [ODD_NAMES[-1]]


def test_a_running_agent_sees_what_goes_in_and_what_it_plants_stays_in(world, user):
    (user.folder / "gift").write_text("for you")
    user.run("start", "ada", **world.internet.environment)
    user.run("cp", "gift", "ada:present")
    planted = (
        "mkdir out; cd out; mkfifo pipe; ln -s /etc/passwd \"$(printf 'a\\033[2J')\"; echo x > tool; chmod 6755 tool"
    )
    assert user.inside("ada", f"cat present; {planted}; ln -s /etc ../away") == "for you"
    warned = user.run("cp", "ada:out", ".").err
    assert "Left out a?[2J: it is a link that leads out" in warned
    assert "Left out pipe" in warned
    assert {each.name: stat.S_IMODE(each.stat().st_mode) for each in (user.folder / "out").iterdir()} == {"tool": 0o755}
    assert "portside exec ada -- cp -r /etc/hosts" in user.run("cp", "ada:away/hosts", ".", code=2).err

    user.inside("ada", "touch out/closed; chmod 0 out/closed")
    assert "1 of the files and folders could not be read" in user.run("cp", "ada:out", "again", code=1).err
    assert (user.folder / "again" / "tool").exists()


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        ("here", "there", "Neither path names a sandbox"),
        ("ada:a", "ada:b", "Both paths"),
        ("nowhere", "ada:", "nowhere: No such file"),
        ("ada:nowhere", ".", "/home/agent/nowhere: No such file"),
        ("home", "ada:../elsewhere", "outside the agent's home"),
        ("state/secrets", "ada:", "Portside's own state"),
    ],
)
def test_a_wrong_path_is_explained(user, source, target, words):
    assert words in user.json("cp", source, target, code=2)["error"]["message"]


def test_a_killed_copy_leaves_the_earlier_file(user, home):
    (user.folder / "small").write_text("good")
    user.run("cp", "small", "ada:precious")
    with (user.folder / "endless").open("wb") as file:
        file.truncate(1 << 36)
    before = sorted(home.iterdir())
    process = user.spawn("cp", "endless", "ada:precious")

    def written():
        with open(f"/proc/{process.pid}/io") as counts:  # noqa: PTH123
            return int(counts.readlines()[1].split()[1])

    try:
        wait_for(lambda: written() > 20 << 20)
    finally:
        process.kill()
    user.finish(process, -signal.SIGKILL)
    assert (home / "precious").read_text() == "good"
    assert sorted(home.iterdir()) == before
