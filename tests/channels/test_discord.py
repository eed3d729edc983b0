import pytest

from portside import channels
from portside.channels import discord
from portside.errors import CredentialRejected, TlsFailure, Unreachable
from tests.support.harness.terminal import Terminal, pasted
from tests.support.standins.discord import Discord

# Past what a float can hold.
OWNER = "1234567890123456789"


@pytest.fixture
def service(world):
    return world.internet.mount(Discord())


@pytest.fixture
def bot(world, service):
    bot = service.new_bot(owner_id=OWNER)
    world.canaries.append(bot.token)
    return bot


def prove(http, bot):
    return discord.CHANNEL.verify(http, channels.get_manifest("discord").with_defaults({"botToken": bot.token}))


def onboard(world, token, *flags, name="ada", code=0, **variables):
    given = {"DISCORD_BOT_TOKEN": token, "TELEGRAM_BOT_TOKEN": ""} | variables
    return world.onboard(name, "--channel", "discord", "--no-start", *flags, code=code, **given)


def settings(user):
    return user.json("channels", "list", "ada")["channels"][0]["settings"]


def test_verify_names_the_bot_and_changes_nothing(service, bot, http):
    bot.intents = set()
    proof = prove(http, bot)
    assert (proof.label, [problem.id for problem in proof.problems]) == (f"@{bot.username}", ["channel.intent-off"])
    assert bot.calls == ["GET /applications/@me"]
    assert service.requests[0].headers["User-Agent"].startswith("DiscordBot (")


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(None, CredentialRejected), ("blocked", Unreachable), ("html", Unreachable), ("untrusted", TlsFailure)],
)
def test_only_discord_itself_can_reject_a_token(world, bot, http, fault, kind):
    bot.revoke()
    world.internet.fault("discord.com", fault)
    with pytest.raises(kind):
        prove(http, bot)


@pytest.mark.parametrize("block", ["json", "page"])
def test_a_block_by_cloudflare_is_not_a_bad_token(service, bot, http, block):
    service.cloudflare = block
    with pytest.raises(Unreachable, match="Cloudflare"):
        prove(http, bot)


def test_a_teams_application_belongs_to_the_teams_owner(bot, http):
    bot.team_owned = True
    assert discord.CHANNEL.discover_owner(http, {}, prove(http, bot), None) == OWNER


def test_a_token_is_all_that_a_script_needs_and_the_intent_waits_for_consent(world, user, bot):
    bot.intents = set()
    said = onboard(world, bot.token).err
    assert f"authorize?client_id={bot.id}&scope=bot" in said
    assert "Message Content" in said and not bot.intents
    assert settings(user)["DISCORD_USER_ID"] == OWNER
    assert not user.leaks()


def test_onboarding_switches_the_intent_on_and_leaves_the_others(world, bot):
    bot.intents = {"members"}
    given = world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}
    with Terminal(world.user, *world.onboarding("ada", "--channel", "discord", "--no-start"), **given) as terminal:
        for mistake, reason in [("aB3_" * 7 + "wxyz", "client secret"), ("0f" * 32, "public key")]:
            terminal.answer("bot token", pasted(mistake))
            terminal.shows(reason)
        terminal.answer("bot token", pasted(bot.token))
        terminal.answer("Switch it on?")
        terminal.answer("May it browse the web?")
        assert f"Owner: {OWNER}" in terminal.finish()
    assert bot.intents == {"members", "message_content"}


def test_users_and_servers_are_lists_and_an_unchecked_token_gives_the_invite(world, user, bot):
    said = onboard(world, bot.token, "--no-verify", DISCORD_USER_ID=f"{OWNER} 7", DISCORD_SERVER_ID="8, 9").err
    assert f"client_id={bot.id}" in said
    assert settings(user).items() >= {"DISCORD_USER_ID": f"{OWNER},7", "DISCORD_SERVER_ID": "8,9"}.items()
    assert not world.internet.asked


def test_a_bot_is_known_by_a_reissued_token_even_unchecked(world, user, service, bot):
    def rotate(token, code):
        return user.run("channels", "rotate", "ada", "discord", code=code, DISCORD_BOT_TOKEN=token, **environment)

    environment = world.internet.environment
    onboard(world, bot.token)
    world.canaries.append(bot.reissue())
    assert "ada" in onboard(world, bot.token, "--no-verify", name="bob", code=1, DISCORD_USER_ID=OWNER).err
    rotate(bot.token, 0)
    assert "another bot" in rotate(service.new_bot().token, 2).err
