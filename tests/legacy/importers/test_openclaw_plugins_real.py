"""The first start of an import installs its plugins into real OpenClaw, from a stand-in for npm's registry."""

import json
from pathlib import Path

import pytest

from portside.legacy.importers.openclaw.plugin_sources import OFFICIAL_PACKAGES
from tests.support.agents.bare_openclaw import openclaw
from tests.support.agents.openclaw_extensions import use_tool
from tests.support.harness.old_openclaw import Install
from tests.support.harness.world import OWNER
from tests.support.standins.packages import Npm

pytestmark = [pytest.mark.agent, pytest.mark.long_only]

# Its one tool reads the file that its settings name.
CODE = """
import { readFileSync } from "node:fs";
import word from "%s";
const parameters = { type: "object", properties: {} };
export default {
  id: "%s",
  register(api) {
    const execute = async () => ({ content: [{ type: "text", text: word + readFileSync(api.pluginConfig.file) }] });
    api.registerTool({ name: `${api.id}_read`, description: "Read the store", parameters, execute });
  },
};
"""


def build_plugin(name, imports, dependencies=None, **manifest):
    about = {"name": name, "version": "1.0.0", "type": "module", "openclaw": {"extensions": ["./index.js"]}}
    manifest |= {"id": name, "activation": {"onStartup": True}, "contracts": {"tools": [f"{name}_read"]}}
    return {
        "package.json": json.dumps(about | {"dependencies": dependencies or {}}),
        "openclaw.plugin.json": json.dumps(manifest | {"configSchema": {"type": "object", "required": ["file"]}}),
        "index.js": CODE % (imports, name),
        "word.js": 'export default "local ";',
    }


def write_install(world, plugins):
    old = Install(world.user.folder / "home")
    old.write("stores/facts.txt", "parrot")
    config = {
        "agents": {"defaults": {"model": "openai/gpt-5-mini"}},
        "env": {"OPENAI_API_KEY": world.model.key},
        "channels": {"telegram": {"botToken": world.bot.token, "dmPolicy": "allowlist", "allowFrom": [OWNER]}},
        "plugins": plugins,
    }
    old.write("openclaw.json", config)
    return old


def test_plugins_that_load_are_on_and_the_others_block_nothing(world, user):
    npm, variables = world.internet.mount(Npm()), world.internet.environment
    word = {"package.json": json.dumps({"name": "word", "version": "1.0.0"}), "index.js": 'module.exports = "npm ";'}
    npm.publish(word)
    npm.publish(build_plugin("shelf", "word", {"word": "1"}, kind="memory"))
    npm.publish(build_plugin("broken", "openclaw/plugin-sdk/no-longer-there"))
    npm.publish(build_plugin("astray", "word", {"word": "https://git.example.com/word.tgz"}))
    fetched = ("shelf", "broken", "astray", "gone")
    entries = {name: {"config": {"file": "~/.openclaw/stores/facts.txt"}} for name in (*fetched, "own")}
    plugins = {
        "allow": ["telegram", *entries],
        "slots": {"memory": "shelf"},
        "entries": entries | {"memory-core": {"enabled": False}},
        "installs": {name: {"source": "npm", "spec": f"{name}@1.0.0"} for name in fetched},
    }
    old = write_install(world, plugins)
    for name, text in build_plugin("own", "./word.js").items():
        old.write(f"extensions/own/{name}", text)
    user.run("doctor", "migrate", "--yes", **variables)

    started = user.run("start", "openclaw", **variables)
    said = " ".join((started.out + started.err).split())
    print(started.out, started.err)
    assert "broken does not load in OpenClaw" in said
    assert "gone could not be downloaded" in said
    assert "EALLOWREMOTE" in said
    assert "npm parrot" in use_tool(world.bot, "shelf_read")
    assert "local parrot" in use_tool(world.bot, "own_read")
    assert user.inside("openclaw", "ls ~/.openclaw/extensions").split() == ["own", "shelf"]
    running = json.loads(user.inside("openclaw", "cat /etc/portside/openclaw.json"))["plugins"]
    assert running["slots"] == {"memory": "shelf"}
    assert not {"broken", "gone", "astray", "memory-core"} & set(running["allow"])
    assert not user.leaks()


def test_the_built_in_memory_stands_in_until_a_killed_start_and_a_retry_have_installed_the_plugin(world, user):
    npm, variables = world.internet.mount(Npm()), world.internet.environment
    settings = {"config": {"file": "~/.openclaw/stores/facts.txt"}}
    plugins = {
        "slots": {"memory": "shelf"},
        "entries": {"shelf": settings, "memory-core": {"enabled": False}},
        "installs": {"shelf": {"source": "npm", "spec": "shelf@1.0.0"}},
    }
    write_install(world, plugins)
    user.run("doctor", "migrate", "--yes", **variables)
    assert "built-in memory is on" in " ".join(user.run("start", "openclaw", **variables).err.split())
    assert "memory_search" in user.inside("openclaw", "openclaw plugins inspect memory-core --runtime --json")
    user.run("stop", "openclaw")

    npm.publish(build_plugin("shelf", "./word.js", kind="memory"))
    (path,) = user.state.rglob("overrides.json")
    overrides = json.loads(path.read_text())
    del overrides["plugins"]["pending"]["shelf"]["failed"]
    path.write_text(json.dumps(overrides))
    killed = user.spawn("start", "openclaw", **variables)
    npm.wait_for(lambda: list(user.state.rglob("extensions/shelf")), 90, "the plugin to be in place")
    killed.kill()
    killed.wait()
    assert "pending" in path.read_text()
    user.run("start", "openclaw", **variables)
    assert "local parrot" in use_tool(world.bot, "shelf_read")
    assert "pending" not in path.read_text()


def test_the_official_packages_are_those_of_openclaws_catalogue():
    catalogue = Path(openclaw()[-1]).with_name("scripts") / "lib/official-external-plugin-catalog.json"
    entries = [entry["openclaw"] for entry in json.loads(catalogue.read_text())["entries"]]
    assert OFFICIAL_PACKAGES.items() <= {(entry["plugin"]["id"], entry["install"]["npmSpec"]) for entry in entries}
