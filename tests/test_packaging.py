"""Portside as a user installs it, far from the checkout."""

import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.harness.namespaces import run_apart
from tests.support.harness.user import PLUGINS, ROOT
from tests.support.harness.world import OWNER, World

pytestmark = pytest.mark.registry
UNUSED_UID = 54321
SOURCES = ("pyproject.toml", "README.md", ".gitignore", "cli", "migrations", "schemas", "tests")


def run(*command):
    subprocess.run(command, check=True, umask=0o022, env=os.environ | {"UV_SYSTEM_CERTS": "1"})


@pytest.fixture
def folder():
    """Another user can enter it, which is not so of pytest's own."""
    with tempfile.TemporaryDirectory() as path:
        Path(path).chmod(0o755)
        yield Path(path)


def install(folder, requirement):
    run(find_uv_bin(), "venv", "--python", "/usr/bin/python3", folder / "venv")
    run(find_uv_bin(), "pip", "install", "--link-mode=copy", "--python", folder / "venv", requirement)


def onboard_to_a_reply(folder, uid):
    folder, uid = Path(folder), int(uid)
    with World(folder / "user") as world:
        user = world.user
        user.program = [str(folder / "venv/bin/portside")]
        user.environment["PYTHONPATH"] = str(shutil.copytree(PLUGINS, user.folder / "plugins"))
        user.environment["PORTSIDE_CACHE"] = str(user.folder / "cache")
        if uid:
            run("chown", "-R", f"{uid}:{uid}", user.folder)
            user.program[:0] = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        world.onboard()
        assert "installed" in world.bot.ask(OWNER, "model: installed", expect="echo:")
        assert (user.state / "portside.db").stat().st_uid == uid
        # Permissions bind this user, as they do not bind root.
        user.inside("ada", "mkdir -p .tiny/state/shut/in && chmod 500 .tiny/state/shut")
        user.run("rebuild", "ada", "--yes")
        user.run("rollback", "ada", "--yes")
        user.run("destroy", "ada", "--yes")
        assert not list((user.state / "instances").iterdir())


def test_from_a_wheel_as_a_user_who_is_not_root(folder):
    run(find_uv_bin(), "build", "--wheel", "--out-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"portside/schemas/plan.json", "portside/agents/openclaw/lock/package-lock.json"} <= set(names)
    assert not [name for name in names if any(word in name for word in ("test_", "tests/", "standins", "tiny"))]
    install(folder, wheel)
    run_apart(onboard_to_a_reply, folder, 0 if os.geteuid() else UNUSED_UID)


def test_from_a_git_url(folder):
    git = ["git", f"--git-dir={folder}/portside.git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "init", "--quiet", "--bare")
    run(*git, "-C", ROOT, "--work-tree=.", "add", *SOURCES)
    run(*git, "-C", ROOT, "--work-tree=.", "commit", "--quiet", "--message=The working tree")
    install(folder, f"git+file://{folder}/portside.git")
    run_apart(onboard_to_a_reply, folder, 0)
