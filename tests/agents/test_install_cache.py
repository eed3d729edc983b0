"""The cache builds each folder once, and keeps nothing of a failed or killed install."""

import subprocess
import sys

import pytest

from portside.agents.cache import AgentCache
from portside.errors import Failure

# This script builds half of a folder, prints that it has, and finishes when its input ends.
INSTALL = """
import pathlib, sys
from portside.agents.cache import AgentCache

def build(folder):
    (folder / "first").touch()
    print("building", flush=True)
    sys.stdin.read()
    (folder / "second").touch()

cache = AgentCache(pathlib.Path(sys.argv[1]), on_progress=lambda _: print("waiting", flush=True))
cache.ensure("agent", "Agent", build)
"""


def install(root, *said):
    command = [sys.executable, "-c", INSTALL, root]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert tuple(process.stdout.readline().strip() for _ in said) == said
    return process


def entries(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.suffix != ".lock")


def test_only_one_of_two_concurrent_installs_builds(tmp_path):
    first, second = install(tmp_path, "waiting", "building"), install(tmp_path, "waiting")
    assert not (tmp_path / "agent").exists()
    assert [(each.communicate()[0], each.returncode) for each in (first, second)] == [("", 0)] * 2
    assert entries(tmp_path) == ["agent", "agent/first", "agent/second"]


def test_a_killed_install_does_not_count_as_installed(tmp_path):
    with install(tmp_path, "waiting", "building") as killed:
        killed.kill()
    assert not (tmp_path / "agent").exists()
    install(tmp_path, "waiting", "building").communicate()
    assert entries(tmp_path) == ["agent", "agent/first", "agent/second"]


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("script", "words"),
    [('touch half; echo "no such version [$TELEGRAM_BOT_TOKEN]"; exit 1', r"version \[\]"), ("sleep 60", "timed out")],
)
def test_a_failed_install_says_why_and_leaves_nothing(tmp_path, monkeypatch, script, words):
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", "not for package managers")
    monkeypatch.setattr("portside.agents.cache._TIMEOUT_SECONDS", 1)
    cache = AgentCache(tmp_path)
    with pytest.raises(Failure, match=words):
        cache.ensure("agent", "Agent", lambda folder: cache.run("Agent", ["sh", "-c", script], folder))
    assert entries(tmp_path) == []
