"""Sets up a sandbox with two channels that can send notices, and reads its runs and notices."""

from portside.store import Store
from tests.support.harness.world import OWNER
from tests.support.standins.discord import Discord
from tests.support.standins.service import wait_for

DISCORD_OWNER = "1234567890123456789"


def onboard_both(world, *, built=False):
    """Leave it stopped, since the tiny agent never connects to Discord. Return the Discord bot."""
    bot = world.internet.mount(Discord()).new_bot(owner_id=DISCORD_OWNER)
    world.canaries.append(bot.token)
    # Telegram lets a bot write only to somebody who has written to it.
    world.bot.chats[OWNER] = {"id": OWNER, "type": "private"}
    given = {"DISCORD_BOT_TOKEN": bot.token, "DISCORD_USER_ID": DISCORD_OWNER}
    if built:
        world.onboard()
        world.user.run("stop", "ada")
        world.user.run("channels", "add", "ada", "discord", "--no-verify", **given)
    else:
        world.save_only(**given)
    return bot


def notices(bot):
    return [message.text for message in bot.sent if message.text.startswith("Portside")]


def runs(user, kind):
    store = Store(user.state)
    return [run for run in store.runs.list_for(store.get("ada").id) if run.kind == kind]


def senders(user):
    marks = ("portside.workers background_run", "portside.workers send_alerts")
    return [pid for pid, command in user.processes().items() if any(mark in command for mark in marks)]


def finished(user, run_id):
    """Return the run, once no worker is running it or sending its notices."""
    wait_for(lambda: not senders(user), 60, "the run and its notices to end")
    return user.json("runs", "show", run_id)["run"]


def in_background(user, *command):
    return finished(user, user.json(*command or ("doctor", "ada", "--offline"), "--background")["run"]["id"])


def results(run):
    return {delivery["channel"]: delivery["result"] for delivery in run["deliveries"]}
