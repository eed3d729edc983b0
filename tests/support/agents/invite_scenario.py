"""A second person joins a running real agent on Telegram, in the same way on either."""

from tests.support.harness.talk import answers, read_replies
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for

GUEST, LATECOMER = 4401, 4402


def assert_a_guest_joins_by_invite(world, user):
    """It leaves the guest in the allowlist."""
    bot, conflicts = world.bot, world.bot.conflicts
    code = user.json("channels", "invite", "ada", "telegram")["code"]
    bot.say(GUEST, f"/start {code}")
    wait_for(lambda: [sent for sent in bot.sent if sent.chat_id == GUEST and "You are in" in sent.text], 90, "hello")
    assert answers(bot, GUEST)
    bot.say(LATECOMER, f"/start {code}")
    bot.say(LATECOMER, "say: me too")
    read_replies()
    assert answers(bot, OWNER)

    row = next(row for row in user.json("channels", "list", "ada")["channels"] if row["id"] == "telegram")
    listed = row["settings"]["TELEGRAM_ALLOWED_IDS"].split(",")
    assert (listed[0], listed[-1]) == (str(OWNER), str(GUEST))
    assert not world.model.heard("me too")
    assert all(sent.chat_id != LATECOMER for sent in bot.sent)
    assert bot.conflicts == conflicts
