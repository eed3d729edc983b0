from contextlib import contextmanager

import pytest

from portside import channels
from portside.channels import base, telegram
from portside.errors import CredentialRejected, Failure, ProviderFailure, TlsFailure, Unreachable
from tests.support.harness.world import OWNER, STRANGER


class Phone:
    """A prompter that hands the code's nonce to `act`."""

    def __init__(self, act):
        self.act, self.said = act, []
        self.say = self.said.append

    @contextmanager
    def showing_code(self, caption):
        yield lambda link: self.act(link.partition("?start=")[2])


def values(bot, **settings):
    return channels.get_manifest("telegram").with_defaults({"botToken": bot.token, **settings})


def find_owner(http, bot, phone):
    return telegram.CHANNEL.discover_owner(http, values(bot), telegram.CHANNEL.verify(http, values(bot)), phone)


def test_verify_names_the_bot_and_reads_no_message(world, http):
    verified = telegram.CHANNEL.verify(http, values(world.bot))
    assert (verified.identity, verified.label, verified.problems) == (str(world.bot.id), f"@{world.bot.username}", ())
    assert world.bot.calls == ["getMe", "getWebhookInfo"]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(None, CredentialRejected), ("blocked", Unreachable), ("html", Unreachable), ("untrusted", TlsFailure)],
)
def test_only_telegram_itself_can_reject_a_token(world, http, fault, kind):
    world.bot.revoke()
    world.internet.fault("api.telegram.org", fault)
    with pytest.raises(kind) as failure:
        telegram.CHANNEL.verify(http, values(world.bot))
    assert world.bot.token not in failure.value.message + failure.value.remedy


def test_privacy_mode_is_named_where_it_would_silence_a_group(world, http):
    (problem,) = telegram.CHANNEL.verify(http, values(world.bot, requireMention="0")).problems
    assert (problem.id, problem.blocking) == ("channel.privacy-mode", False)


def test_the_owner_is_whoever_presents_the_nonce_in_private(world, http):
    bot = world.bot
    bot.privacy_mode = False

    def act(nonce):
        for text in ("/start", f"/start {nonce[:-1]}", f"/start {nonce}0", nonce):
            bot.say(STRANGER, text)
        bot.say(STRANGER, f"/start {nonce}", group=-100)
        bot.say(OWNER, f"/start {nonce}")
        bot.say(OWNER, "first words")

    phone = Phone(act)
    assert find_owner(http, bot, phone) == str(OWNER)
    assert [update["message"]["text"] for update in bot.pending] == ["first words"]
    assert len(phone.said) == 1


def test_the_wait_for_the_owner_times_out(world, http, monkeypatch):
    monkeypatch.setattr(base, "OWNER_TIMEOUT", 0)
    with pytest.raises(Failure, match="Nobody scanned"):
        find_owner(http, world.bot, Phone(lambda _: None))


def test_another_reader_of_the_bot_is_named(world, http):
    with pytest.raises(ProviderFailure, match="Another program"):
        find_owner(http, world.bot, Phone(lambda _: setattr(world.bot, "webhook", "https://shop.example/hook")))
