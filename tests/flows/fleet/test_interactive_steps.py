"""`apply` with a step that needs a phone, a browser or a download, with the tiny agent."""

import pytest

from tests.support import fleet
from tests.support.harness import logins
from tests.support.harness.packages import make_cache
from tests.support.harness.state import boots
from tests.support.harness.terminal import Terminal
from tests.support.harness.world import OWNER
from tests.support.standins.chatgpt import MODELS
from tests.support.standins.conda_forge import CondaForge
from tests.support.standins.whatsapp import WhatsApp

NUMBER = "+15550100199"


def write_with(user, **changes):
    """Write the fleet file that `describe` prints, with these changes to ada."""
    return fleet.write(user, {"ada": user.json("describe")["sandboxes"]["ada"] | changes})


def test_whatsapp_is_paired_and_a_second_run_asks_nothing(world, user):
    world.internet.mount(WhatsApp())
    world.onboard()
    path = write_with(user, channels={"telegram": {"allowedIds": [OWNER]}, "whatsapp": {"allowedIds": []}})
    with Terminal(user, "apply", path, lines=45) as terminal:
        terminal.answer("Make these changes?", "y")
        terminal.shows("https://wa.me/settings/linked_devices#")
        user.inside("ada", f"printf 'scan {NUMBER}' > /tmp/next && mv /tmp/next /tmp/phone")
        said = terminal.finish()
    assert "You will be asked to scan" in said and f"paired with {NUMBER}" in said
    assert [row["connected"] for row in user.json("status", "ada")["channels"]] == [True, True]
    assert user.json("apply", path) == {"changes": []}


def test_a_chatgpt_login_is_made_once(world, user):
    chatgpt = logins.mount(world)
    world.onboard()
    path = write_with(user, models=[{"provider": "chatgpt", "model": MODELS[0]}])
    with Terminal(user, "apply", path) as terminal:
        terminal.answer("Make these changes?", "y")
        said = terminal.finish()
    (code,) = chatgpt.codes
    assert code in said
    assert "echo: hello" in user.run(*logins.build_exec()).out
    assert user.json("apply", path) == {"changes": []}
    assert (len(chatgpt.sessions), user.leaks()) == (1, [])


@pytest.mark.prepared
def test_a_package_is_installed_and_an_unknown_one_changes_nothing(world, user):
    world.internet.mount(CondaForge()).publish("greeter", {"bin/greet": "#!/bin/sh\necho hello\n"})
    user.environment["PORTSIDE_CACHE"] = str(make_cache(user.folder / "cache"))
    world.onboard()
    started = boots(user)
    path = write_with(user, packages=["greeter"])
    user.run("apply", path, "--yes")
    assert user.inside("ada", "greet") == "hello\n"
    assert user.json("apply", path) == {"changes": []}

    before = user.run("describe").out
    path = write_with(user, packages=["greeter", "no-such-thing"], budget={"dailyTokens": 5000})
    said = user.run("apply", path, "--yes", code=1).err
    assert "no-such-thing" in said
    assert (user.run("describe").out, boots(user)) == (before, started + 1)
    world.bot.ask(OWNER, "still", expect="still")
