"""Finding an agent, and the names of what it installs."""

import hashlib
import os
import subprocess
import sys

import pytest

from portside import agents
from portside.agents.cache import AgentCache
from portside.agents.openclaw import AGENT, plugins, runtime
from tests.support.harness.user import CACHE

WITH_PLUGINS = AGENT.list_plugin_channels(runtime.PINNED_VERSION, AGENT.channels)


@pytest.mark.parametrize("agent_id", ["openclaw", "hermes"])
def test_reading_health_loads_no_installer_config_or_heavy_library(agent_id):
    script = f"""
import sys
from portside import agents, spec
agent = agents.get({agent_id!r})
agent.health_command(0), agent.parse_health(spec.CommandResult(0, "{{}}", ""))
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
        channel: plugins.get_mounts(CACHE, runtime.PINNED_VERSION, channel)[f"/opt/plugins/{channel}"]
        for channel in WITH_PLUGINS
    }


# For each plugin: the suffix of its folder in the cache, and a digest of its lock and its patch.
PLUGIN_BUILDS = {
    "discord": ("", "80c8237b"),
    "feishu": ("", "0c05247d"),
    "googlechat": ("", "bab49165"),
    "matrix": ("-r2", "a1902c27"),
    "qq": ("-r1", "13e65612"),
    "slack": ("-r1", "17402d1b"),
    "teams": ("", "c90491e3"),
    "wechat": ("-r2", "9b512c00"),
    "wecom": ("-r3", "e7a17d16"),
    "whatsapp": ("-r1", "94a9a9a1"),
}


@pytest.mark.parametrize("channel", WITH_PLUGINS)
def test_a_plugin_keeps_its_folder_until_its_lock_or_patch_changes(channel):
    """If the digest differs and the installed files would too, raise the mapping's `plugin_revision`."""
    files, patch = [runtime.LOCKS / channel / "package-lock.json"], plugins._PATCHES / f"{channel}.py"
    files += [patch, patch.with_name("_editing.py")] if patch.exists() else []
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
    suffix = folders()[channel].name.removeprefix(f"openclaw-{runtime.PINNED_VERSION}-{channel}")
    assert (suffix, digest) == PLUGIN_BUILDS[channel]


@pytest.mark.prepared
def test_a_new_revision_reinstalls_only_that_plugin(monkeypatch):
    monkeypatch.setattr(plugins.get_mappings()["matrix"], "plugin_revision", 99)
    cache = AgentCache(CACHE)
    missing = [each for each in WITH_PLUGINS if not AGENT.is_installed(cache, runtime.PINNED_VERSION, [each])]
    assert missing == ["matrix"]
