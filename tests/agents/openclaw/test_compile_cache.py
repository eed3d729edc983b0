"""The shared compile cache, with the real Node and sandbox, and a few modules in OpenClaw's place."""

import re
import subprocess
from pathlib import Path

import pytest

from portside.agents import openclaw
from portside.agents.cache import AgentCache
from portside.agents.openclaw import AGENT, compile_cache, plugins, runtime
from portside.engines import image_layout
from portside.engines.bubblewrap import args
from tests.support.harness.user import CACHE

pytestmark = pytest.mark.sandbox
PLUGIN = plugins.get_extension_dir("discord")
IMPORTED = {
    f"{runtime.CORE}/a.js": "export const a = 1;",
    f"{runtime.CORE}/b.js": "exports.b = 1;",
    f"{PLUGIN}/c.mjs": "export const c = 1;",
    "/opt/plugins/discord/node_modules/d.cjs": "exports.d = 1;",
}
MODULES = {**IMPORTED, runtime.ENTRY: "".join(f'import "{path}";' for path in IMPORTED)}


@pytest.fixture
def cache(tmp_path):
    """An install with a plugin and no compile cache, as 0.3.0 left it."""
    cache = AgentCache(tmp_path / "cache")
    cache.root.mkdir()
    node = runtime.get_mounts(cache.root, "1")[runtime.NODE_FOLDER]
    node.symlink_to(CACHE / node.name)
    mounts = AGENT.get_mounts(cache.root, "1", ["discord"])
    for path, text in {**MODULES, f"{runtime.CORE}/template.js": "<% not code %>"}.items():
        inside = max((each for each in mounts if path.startswith(f"{each}/")), key=len)
        (file := mounts[inside] / Path(path).relative_to(inside)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    plugins.install(cache, "1", "discord")
    return cache


def start(cache, home):
    """Run the modules as the gateway is run, and return those that Node took from a cache."""
    home.mkdir(exist_ok=True)
    preload = Path(openclaw.__file__).with_name("compile_cache.mjs")
    mounts = {**AGENT.get_mounts(cache.root, "1", ["discord"]), "/opt/preload.mjs": preload}
    options = [word for inside, outside in mounts.items() for word in ("--ro-bind", outside, inside)]
    command = [runtime.NODE, "--import", "/opt/preload.mjs", runtime.ENTRY, "gateway"]
    env = args.GUEST_ENV | {"NODE_COMPILE_CACHE": runtime.COMPILE_CACHE, "NODE_DEBUG_NATIVE": "COMPILE_CACHE"}
    sandbox = [*args.build_base((), home), *options, *args.GUEST_OPTIONS]
    done = subprocess.run([*sandbox, *command], env=env, capture_output=True, text=True, check=True)
    # Node compiles a CommonJS file twice, and only the first time reads the disk.
    first = dict(reversed(re.findall(r"cache for \w+ (?:file://)?(\S+) was (\w+)", done.stderr)))
    return {path for path in MODULES if first[path] == "accepted"}


def test_an_old_install_works_with_a_private_cache_until_it_gains_the_shared_one(cache, tmp_path):
    home = tmp_path / "home"
    assert AGENT.is_installed(cache, "1", ["discord"]) and AGENT.needs_install(cache, "1", ["discord"])
    assert start(cache, home) == set()
    assert start(cache, home) == set(MODULES)

    AGENT.install(cache, "1", [])
    assert not AGENT.needs_install(cache, "1", []) and AGENT.needs_install(cache, "1", ["discord"])
    AGENT.install(cache, "1", ["discord"])

    assert not AGENT.needs_install(cache, "1", ["discord"])
    assert start(cache, home) == start(cache, tmp_path / "second") == set(MODULES)
    assert not (home / ".cache/node").exists() and not list((tmp_path / "second").iterdir())
    assert compile_cache.UID == image_layout.UID


def test_a_cache_for_another_user_or_processor_is_passed_over(cache, tmp_path):
    AGENT.install(cache, "1", [])
    (made,) = runtime.get_compile_cache(cache.root, "1").iterdir()
    made.rename(f"{made}1")
    assert start(cache, tmp_path / "home") == set()
    assert start(cache, tmp_path / "home") == set(MODULES)
