"""Real OpenClaw and its real WhatsApp library, against a stand-in whose root key a copy of that library trusts."""

import json
import os
import re
import shutil

import pytest

from portside.agents.openclaw import plugins, runtime
from portside.agents.openclaw.channels import get_mappings
from portside.spec import ChannelInputs
from tests.support.harness.terminal import decode_file
from tests.support.harness.user import CACHE
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for
from tests.support.standins.whatsapp import WhatsApp

MINE, OTHER = "15550100199", "447700900123"
CREDENTIALS = "~/.openclaw/credentials"


def cache_that_trusts(root_key, folder):
    plugin = next(iter(plugins.get_mounts(CACHE, runtime.PINNED_VERSION, "whatsapp").values())).name
    folder.mkdir()
    for mounted in runtime.get_mounts(CACHE, runtime.PINNED_VERSION).values():
        (folder / mounted.name).symlink_to(mounted)
    copy = os.link if CACHE.stat().st_dev == folder.stat().st_dev else shutil.copy
    shutil.copytree(CACHE / plugin, folder / plugin, symlinks=True, copy_function=copy)
    defaults = folder / plugin / "node_modules/baileys/lib/Defaults/index.js"
    text, count = re.subn(r"(?<=PUBLIC_KEY: Buffer.from\(')\w{64}", root_key.hex(), defaults.read_text())
    assert count == 1
    defaults.unlink()
    defaults.write_text(text)
    return folder


@pytest.mark.agent
@pytest.mark.long_only
def test_it_links_relinks_and_is_wiped_while_telegram_answers(world, user, tmp_path):
    whatsapp = world.internet.mount(WhatsApp())
    user.environment["PORTSIDE_CACHE"] = str(cache_that_trusts(whatsapp.root.public, tmp_path / "trusting"))
    picture = tmp_path / "code.png"

    def code_of(command):
        wait_for(lambda: picture.exists() or command.poll() is not None, 120, "a code")
        assert picture.exists(), user.finish(command, None).text
        code = decode_file(picture)
        picture.unlink()
        return code

    def row():
        return user.json("status", "ada")["channels"][1]

    flags = ("--channel", "telegram", "--channel", "whatsapp", "--qr-file", picture)
    onboarding = user.spawn(*world.onboarding("ada", *flags, agent="openclaw"), **world.answers())
    code = code_of(onboarding)
    assert code.startswith("https://wa.me/settings/linked_devices#2@")
    assert "raw.githubusercontent.com:443" in world.internet.asked
    assert world.bot.ask(OWNER, "say: meanwhile", expect="echo: meanwhile", timeout=60)
    assert (row()["credentials"], row()["connected"]) == ("not paired", False)
    whatsapp.scan(code, MINE)
    assert f"+{MINE} on WhatsApp" in " ".join(user.finish(onboarding).out.split())
    # One login after the 515, and one by the gateway, which had kept off until then.
    assert (whatsapp.code_requests, whatsapp.logins, whatsapp.online) == (1, [MINE, MINE], [MINE])
    assert row()["connected"] is True

    whatsapp.unlink()
    wait_for(lambda: "no longer paired" in row()["problem"], what=row)
    rotation = user.spawn("channels", "rotate", "ada", "whatsapp", "--qr-file", picture)
    whatsapp.scan(code_of(rotation), OTHER)
    user.finish(rotation)
    assert whatsapp.online == [OTHER]
    config = json.loads(user.inside("ada", "cat /etc/portside/openclaw.json"))
    assert config["channels"]["whatsapp"]["allowFrom"] == [f"+{OTHER}"]
    assert json.loads(user.inside("ada", "openclaw config validate --json"))["valid"]
    assert OTHER in user.inside("ada", f"cat {CREDENTIALS}/whatsapp/default/creds.json")

    user.run("channels", "remove", "ada", "whatsapp")
    assert "whatsapp" not in user.inside("ada", f"ls -A {CREDENTIALS}")
    wait_for(lambda: not whatsapp.online, 10, "the gateway to hang up")


@pytest.mark.parametrize(
    ("mode", "listed", "policies", "admitted"),
    [
        ("self-chat", "", ("allowlist", "disabled"), [f"+{MINE}"]),
        ("self-chat", f"{OTHER}@s.whatsapp.net,bob7", ("allowlist", "disabled"), [f"+{MINE}", f"+{OTHER}"]),
        ("unheard-of", "", ("allowlist", "disabled"), [f"+{MINE}"]),
        ("bot", "", ("disabled", "disabled"), []),
        ("bot", "+44 7700 900123", ("allowlist", "allowlist"), [f"+{OTHER}"]),
        ("bot", "*", ("open", "allowlist"), ["*"]),
    ],
)
def test_who_is_admitted(mode, listed, policies, admitted):
    block = get_mappings()["whatsapp"].render(ChannelInputs({"mode": mode, "allowedIds": listed}, account=f"+{MINE}"))
    assert (block["dmPolicy"], block["groupPolicy"]) == policies
    assert block["allowFrom"] == admitted
    assert block["selfChatMode"] is (mode != "bot")
