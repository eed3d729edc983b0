"""A home that real OpenClaw wrote, with no sandbox round it, is moved into one."""

import json
import re
import subprocess

import pytest

from tests.support.agents.bare_openclaw import openclaw
from tests.support.harness.old_openclaw import contents
from tests.support.harness.world import OWNER, STRANGER

pytestmark = pytest.mark.agent

FRIEND = 43
CRON_STORES = """
const database = new (require("node:sqlite").DatabaseSync)("/home/agent/.openclaw/state/openclaw.sqlite");
console.log(database.prepare("SELECT DISTINCT store_key FROM cron_jobs").all().map((row) => row.store_key).join());
"""


def live_in(home, world):
    """Talk to a bare OpenClaw, and let a friend in by pairing."""
    state, bot = home / ".openclaw", world.bot
    state.mkdir(parents=True)
    (state / ".env").write_text(f"MODEL_KEY={world.model.key}\n")
    provider = {"baseUrl": "https://api.openai.com/v1", "api": "openai-responses", "apiKey": "${MODEL_KEY}"}
    config = {
        "gateway": {"mode": "local", "bind": "loopback", "auth": {"mode": "token", "token": "a-gateway-token-1234"}},
        "agents": {"defaults": {"workspace": str(home / "notes"), "model": {"primary": "mine/gpt-5-mini"}}},
        "models": {
            "catalogRefresh": {"enabled": False},
            "providers": {"mine": provider | {"models": [{"id": "gpt-5-mini", "name": "Mini"}]}},
        },
        "channels": {"telegram": {"botToken": bot.token, "dmPolicy": "pairing", "allowFrom": [OWNER]}},
        "discovery": {"mdns": {"mode": "off"}},
        "messages": {"responsePrefix": "[old]"},
        "plugins": {"allow": ["telegram"], "slots": {"memory": "none"}},
        "update": {"checkOnStart": False},
    }
    (state / "openclaw.json").write_text(json.dumps(config))
    command = openclaw()
    environment = world.internet.environment | {
        "HOME": str(home),
        "PATH": "/usr/bin:/bin",
        "TMPDIR": str(world.user.folder),
        "NODE_EXTRA_CA_CERTS": str(world.internet.ca_file),
        **dict.fromkeys(("OPENCLAW_NO_AUTO_UPDATE", "OPENCLAW_NO_RESPAWN", "OPENCLAW_OFFLINE"), "1"),
    }
    options = {"env": environment, "cwd": home, "stdin": subprocess.DEVNULL}
    with (world.user.folder / "bare.log").open("w") as log:
        gateway = subprocess.Popen([*command, "gateway"], stdout=log, stderr=log, **options)
    try:
        offer = bot.ask(FRIEND, "hello", expect="pairing approve", timeout=120)
        code = re.search(r"pairing approve telegram ([A-Z0-9]{8})", offer)[1]
        # Long enough to be stored compressed.
        long = f"the parrot is called Quillfeather, my key is {world.model.key}, and{' padding' * 400}"
        bot.ask(OWNER, f"say: {long}", expect="echo: the parrot")
    finally:
        gateway.terminate()
        try:
            gateway.wait(30)
        finally:
            gateway.kill()
    subprocess.run([*command, "pairing", "approve", "telegram", code], check=True, timeout=60, **options)


@pytest.mark.long_only
def test_a_real_install_keeps_working_inside_a_sandbox(world, user):
    home, bot = user.folder / "home", world.bot
    live_in(home, world)
    (home / "notes" / "MEMORY.md").write_text(f"The bot's token is {bot.token}.\n")
    world.canaries.append("a-gateway-token-1234")
    before = contents(home)

    user.run("doctor", "migrate", "--yes", **world.internet.environment)
    assert contents(home) == before
    world.model.requests.clear()
    bot.sent.clear()
    user.run("start", "openclaw", **world.internet.environment)

    bot.say(STRANGER, "say: let me in")
    assert "[old] echo: and now" in bot.ask(OWNER, "say: and now", expect="echo: and now", timeout=60)
    assert world.model.heard("Quillfeather")
    assert world.model.heard("padding padding")
    assert not world.model.heard(world.model.key)
    assert "sandbox" in bot.ask(FRIEND, "run: echo $(hostname) $(cat MEMORY.md)", expect="token is ***", timeout=40)
    assert not world.model.heard("let me in")
    assert {str(message.chat_id) for message in bot.sent} == {str(OWNER), str(FRIEND)}
    assert user.inside("openclaw", f"node -e '{CRON_STORES}'") == "/home/agent/.openclaw/cron/jobs.json\n"
    assert not user.leaks()
