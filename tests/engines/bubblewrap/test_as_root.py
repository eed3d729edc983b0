"""Portside run as root. The private files are on a tmpfs that only the test's own mount namespace has."""

import subprocess
from pathlib import Path

import pytest

from portside.agents.cache import AgentCache
from tests.support.harness.namespaces import run_apart
from tests.support.harness.world import OWNER, World

FIXTURE = Path("/usr/src")
READ = f"cd {FIXTURE}; cat public; cat owners groups closed/inner 2>/dev/null; true"


def with_private_files(folder, disk):
    folder = Path(folder)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", FIXTURE], check=True)
    (FIXTURE / "closed").mkdir(0o700)
    for name, mode in {"public": 0o644, "owners": 0o600, "groups": 0o640, "closed/inner": 0o644}.items():
        (FIXTURE / name).write_text(name)
        (FIXTURE / name).chmod(mode)
    subprocess.run(["mount", "--bind", FIXTURE / "owners", "/etc/protocols"], check=True)
    (share := folder / "share").mkdir(0o700)
    if disk:
        subprocess.run(["mount", "-t", disk, "-o", "mode=700", "none", share], check=True)
    (share / "note").write_text("shared")
    (share / "note").chmod(0o600)

    with World(folder) as world:
        user = world.user
        world.onboard()
        user.run("share", "ada", share, "--write")
        assert user.inside("ada", READ) == "public"
        assert user.inside("ada", "cat /etc/protocols /proc/vmallocinfo 2>/dev/null; true") == ""
        assert user.inside("ada", "cd /shared/share; cat note; echo mine > made; cp note ~/kept") == "shared"
        assert user.inside("ada", "echo through > /dev/stdout") == "through\n"
        assert [each.stat().st_uid for each in (share / "made", *user.state.glob("instances/*/home/kept"))] == [0, 0]
        user.run("cp", share / "note", "ada:copied")
        assert user.inside("ada", "echo ' again' >> copied; cat copied") == "shared again\n"
        assert "hello" in world.bot.ask(OWNER, "model: hello", expect="echo:")
        if not disk:
            (FIXTURE / "later").touch(0o600)
            user.inside("ada", f"test ! -r {FIXTURE}/later && test ! -O /dev/null")

    if not disk:
        (target := folder / "install").mkdir()
        AgentCache(folder / "cache").run("a build", ["sh", "-c", f"({READ}) > seen"], target)
        assert (target / "seen").read_text() == "public"


@pytest.mark.root
@pytest.mark.parametrize("disk", ["", "ramfs"], ids=["ID-mapped mounts", "a disk that has none"])
def test_the_agent_cannot_read_roots_private_files(tmp_path, disk):
    run_apart(with_private_files, tmp_path, disk)
