"""What the real 0.3.0 made and runs comes through an upgrade of its venv, by the changelog's steps."""

import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harness import release, talk
from tests.support.harness.browser import dashboard
from tests.support.harness.terminal import CTRL_D, Terminal
from tests.support.harness.world import OWNER
from tests.support.standins.internet import Page
from tests.support.standins.mcp import McpService
from tests.support.standins.service import random_text, wait_for

pytestmark = [pytest.mark.long_only, pytest.mark.prepared]

PASSPHRASE = {"PORTSIDE_BACKUP_PASSPHRASE": "a long passphrase"}
READS = (
    *("list", "status {}", "logs {}", "activity {}", "usage {}", "budget {}", "limits {}", "plan {}", "share {}"),
    *(f"{noun} list {{}}" for noun in ("channels", "groups", "mcp", "model", "network", "notify", "packages", "runs")),
    *("secrets list {}", "doctor {}", "rebuild {} --dry-run", "exec {} -- true", "cp notes {}:"),
    *("backup {} after.backup", "eject {} ejected"),
)
CHANGES = (
    *("start {}", "restart {}", "rebuild {}", "rollback {} --yes", "doctor {} --fix --yes", "share {} notes"),
    *(
        "budget {} --daily 5",
        "limits {} --memory 1G",
        "limits {} --disk 1G",
        "notify set {} telegram",
        "notify clear {}",
    ),
    *("network allow {} example.org", "network deny {} example.org", "network mode {} open", "browser {} off"),
    *("channels set {} telegram TELEGRAM_ALLOWED_IDS=42,43", "channels rotate {} telegram"),
    *("channels invite {} telegram", "groups allow {} telegram -1001 --no-verify", "groups allow {} telegram"),
    *("model set {} --model stand-in-1", "model add {} --provider openai --model stand-in-1 --fallback"),
    *("secrets add {} NOTES_KEY --host notes.example --header X-Api-Key", "config edit {}"),
    "mcp add {} notes --url https://notes.example/mcp",
)


def run(user, command, name="ada", **options):
    return user.run(*shlex.split(command.format(name)), **options)


def test_each_change_replaces_the_old_supervisor(world, user):
    release.install(user, "tiny")
    world.internet.mount(McpService(keyed=False))
    (user.folder / "notes").mkdir()
    (user.folder / "edited.json").write_text('{"ui": false}')
    bots = {f"bot{number}": world.new_bot() for number in range(len(CHANGES) + 3)}
    *changed, chatted, stopped, destroyed = bots

    def set_up(name):
        world.onboard(name, bot=bots[name])
        bots[name].ask(OWNER, "plum")
        user.run("rebuild", name, "--yes")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(set_up, bots))
    release.upgrade(user)
    limits = user.json("limits", stopped)
    assert (limits["limits"]["memory"]["enforcedBy"], limits["diskReserveBytes"]) == ("none", None)

    for name, command in zip(changed, CHANGES, strict=True):
        variables = world.answers(bots[name]) | {"NOTES_KEY": random_text(24), "EDITOR": "cp edited.json"}
        run(user, command, name, **variables)
        assert "yes" in bots[name].ask(OWNER, "recall: plum"), command
        wait_for(lambda name=name: user.json("status", name)["healthy"], 20, f"a healthy sandbox after {command}")
        user.run("stop", name)
    assert f"portside restart {chatted}" in user.run("chat", chatted, "hello", code=1).err
    with Terminal(user, "chat", chatted) as terminal:
        terminal.answer("Restart it?")
        terminal.send_message("hello")
        terminal.shows("tiny 1.0: hello")
        terminal.await_prompt()
        terminal.type(CTRL_D)
        terminal.finish()
    assert user.json("status", chatted)["healthy"]
    user.run("stop", chatted)
    user.run("stop", stopped)
    user.run("destroy", destroyed, "--yes")
    assert not user.processes()


@pytest.mark.agent
@pytest.mark.parametrize("agent", ["hermes", "openclaw"])
def test_a_running_bot_its_state_and_its_backup_come_through(world, user, agent):
    bot, key = world.bot, random_text(24)
    site = world.internet.mount(Page("recipes.example", "a recipe"))
    (user.folder / "notes").mkdir()
    (user.folder / "notes/cake").write_text("almonds")
    world.canaries.append(key)

    def assert_whole():
        talk.read_replies()
        assert talk.recalls(bot, "marzipan")
        site.requests.clear()
        talk.read_replies()
        fetch = 'curl -sS -H "X-Api-Key: $RECIPES_KEY" https://recipes.example/'
        ran = bot.ask(OWNER, f"run: cat ~/diary; {fetch}", expect="ran:")
        assert "Monday" in ran and "a recipe" in ran
        assert site.requests[-1].headers["X-Api-Key"] == key

    release.install(user, agent)
    world.onboard(agent=agent)
    run(user, "secrets add {} RECIPES_KEY --host recipes.example --header X-Api-Key", RECIPES_KEY=key)
    run(user, "share {} notes")
    user.inside("ada", "echo Monday > ~/diary")
    bot.ask(OWNER, "say: marzipan", expect="echo: marzipan")
    run(user, "rebuild {} --yes")
    run(user, "backup {} before.backup --with-secrets", **PASSPHRASE)
    old = user.supervisors()

    release.upgrade(user)
    assert_whole()
    for command in READS:
        run(user, command)
    with dashboard(user) as served:
        assert served.request(Cookie=served.cookie()).status == 200
    assert user.json("status", "ada")["problem"] == "supervisor outdated"
    assert user.supervisors() == old

    run(user, "restart {}")
    assert user.json("status", "ada")["healthy"]
    assert_whole()
    assert user.inside("ada", "cat /shared/notes/cake") == "almonds"
    run(user, "doctor {}")
    run(user, "rollback {} --yes")
    assert_whole()

    run(user, "destroy {} --yes")
    run(user, "restore before.backup", **PASSPHRASE, **world.internet.environment)
    run(user, "start {}")
    assert_whole()
    assert bot.conflicts == 0
