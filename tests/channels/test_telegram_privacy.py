"""Privacy mode keeps @mentions in groups from a new bot. That is a note at first, and a warning once it is in one."""

from portside import channels
from portside.channels import telegram
from portside.egress import policy_codec
from portside.egress.policy import ProxyPolicy, UpdateFeed
from portside.net.client import Http
from portside.net.proxy_settings import ProxySettings
from tests.support.harness.findings import diagnose
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for

GROUP = -100


def test_the_stand_in_delivers_what_telegram_documents(world):
    bot = world.bot
    http = Http(ProxySettings(world.internet.proxy_url, ca_pem=world.internet.ca_file.read_text()))

    def hears(text, **options):
        before = len(bot.pending)
        bot.say(OWNER, text, group=GROUP, **options)
        return len(bot.pending) > before

    mention = f"@{bot.username} hello"
    assert not any(map(hears, [mention, "hello", "/help", "/help@other_bot"]))
    assert hears(f"/help@{bot.username}")
    telegram._call_api(http, {"botToken": bot.token}, "sendMessage", chat_id=GROUP, text="Here")
    assert hears("/help") and hears("thanks", reply_to=bot.sent[-1])
    bot.change_membership(OWNER, GROUP, "administrator")
    assert hears(mention)
    bot.change_membership(OWNER, GROUP, "member")
    bot.privacy_mode = False
    assert not hears(mention)
    for status in ("kicked", "member"):
        bot.change_membership(OWNER, GROUP, status)
    assert hears(mention)


def test_it_is_a_warning_only_while_the_bot_is_a_plain_member_of_a_group(world, user):
    bot = world.bot

    def severities():
        found = [each for each in diagnose(user, "ada") if each["id"] == "channel.privacy-mode"]
        assert all("/setprivacy" in each["message"] + each["remedy"] for each in found)
        return [each["severity"] for each in found]

    assert "/setprivacy" in world.onboard().out
    assert bot.ask(OWNER, "alone", expect="alone")
    assert severities() == ["ok"]
    bot.change_membership(OWNER, GROUP)
    wait_for(lambda: not bot.pending, what="the agent to take the updates")
    assert severities() == ["warning"]
    assert "Could not" not in user.run("status", "ada").text
    user.run("stop", "ada")
    assert severities() == ["warning"]
    for status in ("administrator", "kicked"):
        bot.change_membership(OWNER, GROUP, status)
        assert severities() == ["ok"]
    bot.privacy_mode = False
    assert severities() == []
    assert bot.conflicts == 0


def test_a_bot_without_privacy_mode_gets_no_closing_note(world):
    world.bot.privacy_mode = False
    assert "/setprivacy" not in world.onboard().text


def test_a_proxy_that_runs_elsewhere_is_told_where_groups_show():
    manifest = channels.get_manifest("telegram")
    policy = ProxyPolicy(
        "authority", update_feeds=(UpdateFeed(manifest.id, manifest.inbox_path, manifest.inbox_groups),)
    )
    assert policy_codec.load(policy_codec.dump(policy, 1)) == (policy, 1)
