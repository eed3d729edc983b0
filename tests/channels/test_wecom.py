import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from portside import channels
from portside.agents.hermes.channels.wecom import MAPPING as HERMES
from portside.agents.openclaw.channels.wecom import MAPPING as OPENCLAW
from portside.channels import base, polling
from portside.channels.base import DirectMessage, GroupMessage, Notice
from portside.channels.wecom import CHANNEL, connection, login
from portside.errors import CredentialRejected, Failure, ProviderFailure, RateLimited
from portside.plan.types import GroupRule
from portside.spec import ChannelInputs
from tests.support.channels.screen import Screen
from tests.support.harness.terminal import Terminal
from tests.support.standins.service import wait_for
from tests.support.standins.wecom import OWNER, SOCKET_HOST, STRANGER, WeCom

HOW = "How do you want to connect WeCom?"
GROUP = "wr" + "A1b" * 10


@pytest.fixture
def wecom(world, monkeypatch):
    monkeypatch.setattr(login, "_POLL_SECONDS", 0)
    monkeypatch.setattr(polling, "_MIN_POLL_SECONDS", 0)
    service = world.internet.mount(WeCom())
    world.canaries.append(service.bot.secret)
    return service


def values(bot, **given):
    return channels.get_manifest("wecom").with_defaults({"botId": bot.id, "secret": bot.secret} | given)


def variables(world):
    return world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}


def stored(user):
    (channel,) = user.json("plan", "ada")["channels"]
    return {each["inputId"]: each.get("value") for each in channel["inputs"]}


def send_the_word(terminal, bot):
    terminal.shows("to become the owner")
    bot.say(OWNER, re.search(r"send the bot (\w+)", terminal.prose)[1])


def test_an_expired_code_is_replaced(wecom, http):
    wecom.statuses, screen = ["init", "expired", "pending"], Screen()
    assert CHANNEL.pair(http, {}, screen) == {"botId": wecom.bot.id, "secret": wecom.bot.secret}
    assert screen.shown == [code.link for code in wecom.codes] and len(wecom.codes) == 2


def test_a_scan_that_gives_an_unusable_id_fails(wecom, http):
    wecom.bot.id = "a\nb"
    with pytest.raises(ProviderFailure, match="without a usable"):
        CHANNEL.pair(http, {}, Screen())


def test_the_check_opens_no_socket_and_tells_a_refusal_from_other_errors(wecom, http):
    bot = wecom.bot
    assert CHANNEL.verify(http, values(bot)) == base.Verification(bot.id, bot.id)
    for wrong, words in (({"secret": "x" * 43}, "rejected the secret"), ({"botId": "aibNobody"}, "no bot with")):
        with pytest.raises(CredentialRejected, match=words):
            CHANNEL.verify(http, values(bot, **wrong))
    wecom.check_error = 48002
    assert [problem.id for problem in CHANNEL.verify(http, values(bot)).problems] == ["channel.unreachable"]
    assert not any(each.host == SOCKET_HOST or bot.secret.encode() in each.body for each in wecom.requests)


def test_only_the_word_in_a_direct_chat_makes_an_owner_even_after_pings(wecom, http, monkeypatch):
    monkeypatch.setattr(connection, "_PING_SECONDS", 0.05)
    monkeypatch.setattr(base, "OWNER_TIMEOUT", 10)
    bot, screen = wecom.bot, Screen()
    with ThreadPoolExecutor() as pool:
        found = pool.submit(CHANNEL.discover_owner, http, values(bot), None, screen)
        wait_for(lambda: bot.calls.count("ping") > 1)
        word = re.search(r"send the bot (\w+)", screen.said[0])[1]
        bot.say(STRANGER, "hello")
        bot.say(STRANGER, word, group=GROUP)
        bot.say(OWNER, f" {word.upper()}。")
        assert found.result() == OWNER
    assert [sent.chat_id for sent in wait_for(lambda: bot.sent)] == [OWNER]


def test_a_rival_program_is_named_while_the_word_is_awaited(wecom, http):
    with ThreadPoolExecutor() as pool:
        found = pool.submit(CHANNEL.discover_owner, http, values(wecom.bot), None, Screen())
        wecom.bot.wait_connected()
        with connection.subscribe(http, values(wecom.bot)), pytest.raises(Failure, match="Another program took"):
            found.result()


def test_a_notice_stays_text_and_an_admitted_sender_hears_of_a_missed_message(wecom, http):
    bot, notice = wecom.bot, Notice(OWNER, "[a](https://b.example) ``` <@all>", "key")
    given = values(bot, allowedUsers=OWNER)
    with pytest.raises(ProviderFailure, match="refused the message"):
        CHANNEL.send(http, given, notice)
    bot.flood()
    with pytest.raises(RateLimited):
        CHANNEL.send(http, given, notice)
    bot.on_subscribe = [(STRANGER, "hello"), (OWNER, "hello")]
    CHANNEL.send(http, given, notice)
    wait_for(lambda: len(bot.sent) == 2 and not bot.connected)
    assert {sent.chat_id for sent in bot.sent} == {OWNER}
    assert bot.sent[0].text == f"````\n{notice.text}\n````" and "Send it again" in bot.sent[1].text


def test_direct_and_group_messages_are_told_apart():
    def parse(sender=OWNER, cmd="aibot_msg_callback", **chat):
        frame = {"cmd": cmd, "body": {"from": {"userid": sender}, "text": {"content": "hi"}} | chat}
        return [*CHANNEL.parse_direct_messages(frame, ""), *CHANNEL.parse_group_messages(frame, "")]

    assert parse(chattype="single") == [DirectMessage(OWNER, "hi")]
    assert parse(chattype="group", chatid=GROUP) == [GroupMessage(OWNER, GROUP, "hi")]
    assert parse("*", chattype="single") == parse(cmd="aibot_event_callback", chattype="single") == []


def test_a_rule_that_needs_no_mention_is_reported():
    rules = [GroupRule(GROUP), GroupRule("*", mention=False)]
    assert [len(CHANNEL.check_groups(None, {}, None, [], each)) for each in (rules[:1], rules)] == [0, 1]


def test_an_empty_allowlist_admits_nobody_on_either_agent():
    inputs = ChannelInputs({"botId": "aib1", "allowedUsers": ""}, {"secret": "held"})
    block, env = OPENCLAW.render(inputs), HERMES.render_env(inputs)
    assert {block["dmPolicy"], block["groupPolicy"], env["WECOM_DM_POLICY"], env["WECOM_GROUP_POLICY"]} == {"disabled"}


def test_a_scan_outlasts_an_interrupted_wait_for_the_word(world, user, wecom):
    command, wecom.statuses = world.onboarding("ada", "--channel", "wecom", "--no-start"), ["init"] * 100
    with Terminal(user, *command, **variables(world)) as terminal:
        terminal.answer(HOW)
        terminal.wait(lambda: len(wecom.statuses) < 100, "a poll")
        assert terminal.scan() == wecom.codes[0].link
        wecom.statuses = []
        terminal.shows("to become the owner")
        terminal.type("\x03")
        terminal.finish(130)
    with Terminal(user, "channels", "add", "ada", "wecom", **variables(world)) as terminal:
        send_the_word(terminal, wecom.bot)
        terminal.finish()
    assert (stored(user)["allowedUsers"], len(wecom.codes), user.leaks()) == (OWNER, 1, [])


@pytest.mark.long_only
def test_an_id_and_a_secret_can_be_pasted(world, user, wecom):
    world.save_only()
    with Terminal(user, "channels", "add", "ada", "wecom", **variables(world)) as terminal:
        terminal.answer(HOW, "\x1b[B")
        terminal.answer("bot id", wecom.bot.id)
        terminal.answer("secret", wecom.bot.secret)
        send_the_word(terminal, wecom.bot)
        terminal.finish()
    assert wecom.codes == [] and wecom.bot.secret.encode() in user.files().values()


@pytest.mark.long_only
def test_a_bot_serves_one_sandbox_and_doctor_names_a_revoked_secret(world, user, wecom):
    bot = wecom.bot

    def onboard(name, code=0):
        command = world.onboarding(name, "--channel", "wecom", "--no-start")
        return user.run(*command, code=code, **variables(world), **bot.variables, WECOM_ALLOWED_USERS=OWNER)

    onboard("ada")
    world.canaries.append(bot.reissue())
    assert "ada" in onboard("bob", code=1).err
    assert "WeCom rejected the secret" in user.run("doctor", "ada", code=None).text
    user.run("channels", "stop", "ada", "wecom")
    onboard("bob")
    assert not any(each.host == SOCKET_HOST for each in wecom.requests)
