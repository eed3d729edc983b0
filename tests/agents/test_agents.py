"""Finding an agent, and the names of what it installs."""

import os
import shutil
import subprocess
import sys

import pytest

from portside import agents
from portside.agents.cache import Cache
from portside.agents.openclaw import AGENT, plugins, runtime
from tests.harness.user import CACHE

WITH_PLUGINS = AGENT.channels_with_plugins(runtime.PINNED, AGENT.channels)


@pytest.mark.parametrize("agent_id", ["openclaw", "hermes"])
def test_reading_health_loads_no_installer_config_or_heavy_library(agent_id):
    script = f"""
import sys
from portside import agents, spec
agent = agents.get({agent_id!r})
agent.health_command(0), agent.health(spec.Outcome(0, "{{}}", ""))
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    own = {f"portside.agents.{agent_id}.{name}" for name in ("config", "installer", "plugins", "source")}
    assert f"portside.agents.{agent_id}" in loaded
    assert not loaded & {*own, "portside.agents.cache", "importlib.metadata", "subprocess", "tempfile", "yaml"}


def test_an_agent_that_is_installed_after_a_miss_is_found(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    assert agents.find("late") is None
    (tmp_path / "late-1.dist-info").mkdir()
    (tmp_path / "late-1.dist-info/METADATA").write_text("Name: late\nVersion: 1\n")
    (tmp_path / "late-1.dist-info/entry_points.txt").write_text("[portside.agents]\nlate = portside.agents.openclaw\n")
    # The file system's clock may not have ticked.
    os.utime(tmp_path, (1, 1))
    assert agents.find("late") is AGENT


def folders():
    return {
        channel: plugins.mounts(CACHE, runtime.PINNED, channel)[f"/opt/plugins/{channel}"] for channel in WITH_PLUGINS
    }


def test_the_plugins_that_earlier_releases_installed_keep_their_folders():
    """After a change to a lock or a mend, take its channel out of this test, and its digest out of `_UNMARKED`."""
    kept = ("discord", "googlechat", "matrix", "slack", "teams", "wechat", "whatsapp")
    assert [folders()[channel].name for channel in kept] == [f"openclaw-{runtime.PINNED}-{each}" for each in kept]


@pytest.mark.prepared
@pytest.mark.parametrize(
    ("edited", "moved"),
    [
        ("mends/matrix.py", {"matrix"}),
        ("mends/discord.py", {"discord"}),
        ("mends/_editing.py", {"matrix", "slack", "teams", "wechat"}),
        ("lock/wechat/package-lock.json", {"wechat"}),
    ],
)
def test_a_changed_mend_or_lock_reuses_no_folder(tmp_path, monkeypatch, edited, moved):
    before = folders()
    monkeypatch.setattr(plugins, "_MENDS", shutil.copytree(plugins._MENDS, tmp_path / "mends"))
    monkeypatch.setattr(runtime, "LOCKS", shutil.copytree(runtime.LOCKS, tmp_path / "lock"))
    with (tmp_path / edited).open("a") as file:
        file.write("\n")
    assert {channel for channel, folder in folders().items() if folder != before[channel]} == moved
    assert {each for each in WITH_PLUGINS if not AGENT.installed(Cache(CACHE), runtime.PINNED, [each])} == moved
