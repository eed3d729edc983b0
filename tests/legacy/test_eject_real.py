"""The real agents, with no sandbox, accept what `eject` writes without secrets from a running sandbox."""

import json
import shutil
import subprocess

import pytest

from tests.legacy.test_eject import LOCAL_KEY, SANDBOX_TEXTS, find_texts, write_openclaw
from tests.support.agents.bare_hermes import build_command, variables_for
from tests.support.agents.bare_openclaw import openclaw
from tests.support.harness.old_openclaw import Install
from tests.support.harness.world import OWNER, STRANGER

pytestmark = [pytest.mark.agent, pytest.mark.long_only]

GUID = "00001111-aaaa-2222-bbbb-3333cccc4444"
OTHER_CHANNELS = {
    "slack": {"botToken": "xoxb-canary-1", "appToken": "xapp-canary-2", "dmPolicy": "allowlist", "allowFrom": ["U1"]},
    "discord": {"token": "MTIz.abcdef.canary", "allowFrom": ["1"], "guilds": {"55": {"users": ["1", "7"]}}},
    "matrix": {"homeserver": "https://matrix.example", "accessToken": "syt_canary_3", "dm": {"allowFrom": ["@a:b.c"]}},
    "msteams": {"appId": GUID, "tenantId": GUID, "appPassword": "teams-canary-4", "allowFrom": [GUID]},
}


def build_variables(world, folder):
    home = world.user.folder / "bare-home"
    home.mkdir()
    return {
        **world.internet.environment,
        **variables_for(home, world.internet),
        **dict.fromkeys(("HOME", "TMPDIR"), str(home)),
        **dict.fromkeys(("OPENCLAW_STATE_DIR", "HERMES_HOME"), str(folder)),
        **dict.fromkeys(("OPENCLAW_NO_AUTO_UPDATE", "OPENCLAW_NO_RESPAWN", "OPENCLAW_OFFLINE"), "1"),
        **dict.fromkeys(("HERMES_DISABLE_LAZY_INSTALLS", "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS"), "1"),
        "PATH": "/usr/bin:/bin",
        "NODE_EXTRA_CA_CERTS": str(world.internet.ca_file),
    }


def test_openclaw_finds_the_config_of_every_channel_valid(world, user):
    old, out = write_openclaw(user.folder / "home"), user.folder / "out"
    config = json.loads((old / "openclaw.json").read_text())
    Install(old.parent).write("openclaw.json", config | {"channels": config["channels"] | OTHER_CHANNELS})
    shutil.rmtree(old / "state")
    user.run("doctor", "migrate", "--yes")

    missing = {each["name"]: LOCAL_KEY for each in user.json("eject", "openclaw", out)["variables"]}

    assert json.loads((out / "openclaw.json").read_text())["channels"].keys() == {"telegram", *OTHER_CHANNELS}
    assert not find_texts(out, ["canary", *SANDBOX_TEXTS])
    command, variables = [*openclaw(), "config", "validate", "--json"], build_variables(world, out) | missing
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert json.loads(result.stdout)["valid"], result.stdout
    assert "env var" not in result.stdout


def test_openclaws_doctor_converts_an_older_import_that_never_started(world, user):
    old, out = Install(write_openclaw(user.folder / "home").parent), user.folder / "out"
    config = json.loads((old.state / "openclaw.json").read_text())
    config["agents"]["defaults"]["memorySearch"] = {"enabled": False}
    old.write("openclaw.json", config)
    shutil.rmtree(old.state / "state")
    user.run("doctor", "migrate", "--yes")

    doctor = user.json("eject", "openclaw", out, "--with-secrets")["setup"][-1].partition(" openclaw ")[2].split()

    options = {"env": build_variables(world, out), "stdin": subprocess.DEVNULL, "check": True, "timeout": 200}
    subprocess.run([*openclaw(), *doctor], **options)
    subprocess.run([*openclaw(), "config", "validate"], **options)
    assert json.loads((out / "openclaw.json").read_text())["memory"]["search"]["enabled"] is False


@pytest.mark.parametrize("agent", ["hermes", "openclaw"])
def test_the_bare_agent_goes_on_with_the_conversation(world, user, agent):
    bot, out = world.bot, user.folder / "out folder"
    world.onboard(agent=agent)
    long = f"the parrot in /home/agent/cage is Quillfeather{' padding' * 400}"
    bot.ask(OWNER, f"say: {long}", expect="echo: the parrot", timeout=90)

    result = user.json("eject", "ada", out)

    user.run("stop", "ada")
    assert not find_texts(out, [bot.token, world.model.key, *(set(SANDBOX_TEXTS) - {"portside-"})])
    missing = {each["name"]: world.model.key for each in result["variables"]} | {"TELEGRAM_BOT_TOKEN": bot.token}
    program = {"hermes": build_command(), "openclaw": openclaw()}[agent]
    command = [*program, *result["command"].partition(f"' {agent} ")[2].split()]
    world.model.requests.clear()
    gateway = subprocess.Popen(command, env=build_variables(world, out) | missing, cwd=out, stdin=subprocess.DEVNULL)
    try:
        bot.wait_polling(120)
        bot.say(STRANGER, "say: let me in")
        bot.ask(OWNER, "say: and now", expect="echo: and now", timeout=90)
    finally:
        gateway.terminate()
        try:
            gateway.wait(30)
        finally:
            gateway.kill()
    assert world.model.heard(f"{out}/agent-home/cage is Quillfeather")
    assert not world.model.heard("let me in")
    assert not world.model.heard("Portside sandbox")
