"""A git repository in a writable share, on every engine that shares folders."""

import os
import subprocess

from portside.engines.image_layout import UID
from tests.support.standins.service import wait_for


def test_the_agent_commits_and_cannot_change_hooks_or_config(user, platform, bot):
    subprocess.run(["git", "init", "-q", folder := user.folder / "repository"], check=True)
    if platform.is_cluster:
        assert "cluster" in user.run("share", "ada", folder, "--write", code=2).err
        return
    if platform.keeps_running and os.getuid() == 0:
        subprocess.run(["chown", "-R", f"{UID}:{UID}", folder], check=True)
    user.run("share", "ada", folder, "--write")

    script = """cd /shared/repository && ! touch .git/hooks/pre-commit && ! git config a.b c && ! mv .git old &&
        git -c user.name=ada -c user.email=ada@example.com commit -q --allow-empty -m mine && git log --format=%s"""
    assert user.inside("ada", script) == "mine\n"

    subprocess.run(["git", "config", "--file", folder / ".git/config", "user.name", "changed"], check=True)
    (folder / ".git/config").chmod(0o666)
    look = "cd /shared/repository && test ! -w .git/config && git config user.name"
    wait_for(lambda: user.inside("ada", look, code=None) == "changed\n", 120, "the new config to be read-only")
    user.run("share", "ada", folder, "--remove")
