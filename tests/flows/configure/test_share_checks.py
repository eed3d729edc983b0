"""The folders that `share` refuses, and what stays read-only in a writable one."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from portside.engines import repositories
from portside.engines.container.args import RunArgs
from portside.engines.container.flavors import DOCKER
from portside.engines.container.settings import EngineProfile
from portside.flows.configure.share_checks import find_risk
from portside.spec import SharedFolder
from tests.support.standins.service import wait_for

GIT = "git -c user.name=ada -c user.email=ada@example.com -c protocol.file.allow=always"


def shell(folder, script):
    variables = {"PATH": "/usr/bin:/bin", "GIT": GIT, "HOME": str(folder)}
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_credential_and_auto_run_folders_take_force(world, user):
    home = user.folder / "home"
    shell(home, "mkdir -p .ssh .openclaw/workspace .local/bin .config/autostart notes")
    world.save_only()
    for name, words in ((".ssh", "it is"), (".openclaw/workspace", "it lies within"), (".config", "it holds")):
        refusal = " ".join(user.run("share", "ada", home / name, code=2).err.split())
        assert words in refusal and "credentials" in refusal and "--force" in refusal
    for name in (".local/bin", ".config/autostart"):
        assert "Leave out --write" in user.run("share", "ada", home / name, "--write", code=2).err
    assert user.json("status", "ada")["shares"] == []
    assert "Portside's state" in user.run("share", "ada", user.state, "--force", code=2).err

    user.run("share", "ada", home / ".local/bin")
    user.run("share", "ada", home / ".local/bin", "--write", code=2)
    (home / ".ssh/config").write_text("Host a\n")
    user.run("share", "ada", home / ".ssh", "--write", "--force")
    assert not user.json("share", "ada", home / ".ssh", "--write")["changed"]
    user.run("share", "ada", home / ".ssh")
    user.run("start", "ada", **world.internet.environment)
    assert user.inside("ada", "cat /shared/.ssh/config") == "Host a\n"

    os.mkfifo(home / "notes/pipe")
    assert "notes/pipe is a socket or named pipe" in " ".join(user.run("share", "ada", home / "notes").err.split())


def test_a_risky_folder_is_known_by_its_links_variables_and_content(tmp_path, monkeypatch):
    shell(tmp_path, "mkdir -p home keys dotfiles xdg/gh old/bob/.ssh code; ln -s ../keys home/.aws")
    shell(tmp_path, "touch dotfiles/bashrc; ln -s ../dotfiles/bashrc home/.bashrc")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    for name in ("keys", "xdg/gh", "old", "old/bob/.ssh"):
        assert "credentials" in find_risk(tmp_path / name, writable=False).reason
    assert find_risk(tmp_path / "dotfiles", writable=True).needs_write
    assert find_risk(tmp_path / "dotfiles", writable=False) is None
    assert find_risk(tmp_path / "code", writable=True) is None


def test_a_socket_is_named(world, user, monkeypatch):
    (user.folder / "notes/deep").mkdir(parents=True)
    monkeypatch.chdir(user.folder / "notes/deep")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("agent.sock")
    world.save_only()
    assert "deep/agent.sock" in user.run("share", "ada", "notes").err


REPOSITORIES = """
for name in library work work/deep/nested; do $GIT init -q $name; $GIT -C $name commit -q --allow-empty -m first; done
cd work
echo /deep >> .git/info/exclude
$GIT submodule -q add ../library vendor/library
mkdir scripts; echo true > scripts/check; echo note > vendor/note; ln -s ../../scripts/check .git/hooks/pre-push
$GIT config include.path ../team.gitconfig
printf '[core]\nhooksPath = tools/hooks\n' > team.gitconfig
rm -r deep/nested/.git/hooks
$GIT add .; $GIT commit -qm second
$GIT worktree add -q deep/second
"""
ATTEMPTS = (
    "echo x > .git/hooks/pre-commit",
    "git config core.fsmonitor x",
    "echo x >> .git/config",
    "rm .git/config",
    "echo ../elsewhere > .git/commondir",
    "mv .git/hooks .git/old",
    "mv .git old",
    "echo x >> scripts/check",
    "echo x >> team.gitconfig",
    "mkdir -p tools/hooks && echo x > tools/hooks/pre-commit",
    "mv tools old",
    "mkdir -p deep/nested/.git/hooks && echo x > deep/nested/.git/hooks/pre-commit",
    "mv deep old",
    "echo x > deep/second/.git",
    "echo x > .git/worktrees/second/commondir",
    "echo x > vendor/library/.git",
    "echo x >> .git/modules/vendor/library/config",
    "echo x > .git/modules/vendor/library/hooks/pre-commit",
    "echo x > .git/modules/vendor/library/commondir",
    "mv .git/modules .git/old",
    "ln .git/config copy",
)


def test_hooks_and_config_are_read_only_and_commits_work(world, user):
    shell(user.folder, REPOSITORIES)
    work = user.folder / "work"
    world.save_only()
    assert "read-only" not in user.run("share", "ada", work, "--write").text
    user.run("start", "ada", **world.internet.environment)

    tries = "".join(f"if ({attempt}) 2>/dev/null; then echo '{attempt}'; fi\n" for attempt in ATTEMPTS)
    assert user.inside("ada", f"cd /shared/work || exit\n{tries}") == ""
    assert "/shared" not in user.inside("ada", "ls -l /proc/[0-9]*/fd 2>&1; true")

    commit = f"echo new > new && git add new && {GIT} commit -qm mine"
    user.inside("ada", "cd /shared/work && git checkout -qb topic && git mv vendor/note note")
    for place in ("deep/nested", "vendor/library", "."):
        user.inside("ada", f"cd /shared/work/{place} && {commit}")
        assert shell(work / place, "git log -1 --format=%s") == "mine\n"
    assert shell(work, "git fsck --no-dangling; git submodule update -q; git gc -q; git worktree list").count("\n") == 2

    # git replaces the file, which ends a mount on it.
    pid = user.inside("ada", "cat /tmp/pid")
    shell(work, "git config user.name changed")
    look = "cd /shared/work; test -w .git/config || git config user.name"
    wait_for(lambda: user.inside("ada", look) == "changed\n", 20, "the new config to be read-only")
    assert user.inside("ada", "cat /tmp/pid") == pid


@pytest.mark.prepared
def test_what_cannot_be_mounted_on_makes_its_folder_read_only(tmp_path, monkeypatch):
    shell(tmp_path, "$GIT init -q a; cd a; mkdir mine; rm -r .git/hooks; ln -s ../mine .git/hooks")
    protection = repositories.protect(tmp_path / "a")
    assert protection.read_only == (tmp_path / "a/.git", tmp_path / "a/mine")
    assert "the link hooks" in protection.notes[0]
    assert repositories.protect(tmp_path / "a/mine").read_only == (tmp_path / "a/mine",)
    monkeypatch.setattr(repositories, "_MAX_MOUNTS", 1)
    assert repositories.protect(tmp_path / "a").read_only == (tmp_path / "a",)


@pytest.mark.prepared
def test_protection_changes_nothing_that_git_makes_of_a_folder(tmp_path):
    shell(tmp_path, "git init -q --bare dotfiles; mkdir -p cache app/config app/hooks; touch cache/.git")
    shell(tmp_path, "git init -q apart; git -C apart config core.worktree ../../app")
    before = sorted(tmp_path.rglob("*"))
    names = [str(path.relative_to(tmp_path)) for path in repositories.protect(tmp_path).read_only]
    assert names == ["apart/.git/config", "apart/.git/hooks", "dotfiles/config", "dotfiles/hooks"]
    assert sorted(tmp_path.rglob("*")) == before
    (tmp_path / "dotfiles/HEAD").unlink()
    assert tmp_path / "dotfiles/hooks" in repositories.protect(tmp_path).read_only


@pytest.mark.prepared
def test_a_container_gets_the_same_mounts(tmp_path):
    shell(tmp_path, "$GIT init -q share/a; git -C share/a config core.hooksPath .husky/_")
    share = tmp_path / "share"
    walls = RunArgs(DOCKER, EngineProfile("native", "plain", False, "1000:1000"), "portside-1", "image")
    arguments = walls.for_agent({"/shared/s": SharedFolder(share, True)}, {"/shared/s": repositories.protect(share)})
    binds = [each.split(",")[1:] for each in arguments if each.startswith("--mount=type=bind")]
    assert binds == [
        [f"source={share / name}", f"target={Path('/shared/s', name)}", *["ro=true"] * read_only]
        for name, read_only in {
            "": False,
            "a": False,
            "a/.git": False,
            "a/.git/commondir": True,
            "a/.git/config": True,
            "a/.git/hooks": True,
            "a/.husky": True,
        }.items()
    ]
