import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from portside.channels import polling, scan
from portside.channels.base import Notice
from portside.channels.dingtalk import CHANNEL, stream
from portside.errors import CredentialRejected, Failure, ProviderFailure, RateLimited
from portside.plan.types import GroupRule
from tests.support.channels.recorded_calls import Clock
from tests.support.channels.screen import Screen
from tests.support.harness.terminal import DOWN, Terminal
from tests.support.standins.dingtalk import CORP, FRIEND, GROUP, OWNER, STRANGER, TOPIC, DingTalk, sender_id
from tests.support.standins.service import wait_for


@pytest.fixture
def dingtalk(world):
    service = world.internet.mount(DingTalk())
    world.canaries.append(service.bot.secret)
    return service


@pytest.fixture
def values(dingtalk):
    return {"clientId": dingtalk.bot.client_id, "clientSecret": dingtalk.bot.secret}


@pytest.fixture
def no_pauses(monkeypatch):
    clock = Clock()
    for module in (polling, scan):
        monkeypatch.setattr(module, "time", clock)


def open_terminal(world):
    variables = world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}
    return Terminal(world.user, *world.onboarding("ada", "--channel=dingtalk", "--no-start"), **variables)


def send_word(terminal, bot):
    terminal.shows("to become the owner", 20)
    bot.say(OWNER, re.search(r"send it (\w+) to", terminal.prose)[1])
    terminal.shows(f"Owner: {OWNER}.", 20)


def test_an_expired_code_is_replaced(dingtalk, http, values, no_pauses):
    dingtalk.statuses, screen = ["WAITING", "EXPIRED", "WAITING", "SUCCESS"], Screen()
    assert CHANNEL.pair(http, {}, screen) == values
    assert screen.shown == dingtalk.links and len(screen.shown) == 2


def test_a_scan_that_dingtalk_declines_ends_with_its_reason(dingtalk, http, no_pauses):
    dingtalk.statuses = ["FAIL"]
    with pytest.raises(Failure, match=r"made no bot \(denied\)"):
        CHANNEL.pair(http, {}, Screen())


@pytest.mark.parametrize("wrong", ["clientId", "clientSecret"])
def test_a_wrong_id_or_secret_is_rejected(http, values, wrong):
    assert CHANNEL.verify(http, values).identity == values["clientId"]
    with pytest.raises(CredentialRejected):
        CHANNEL.verify(http, values | {wrong: "dingwrong"})


def test_the_owner_is_the_member_who_sends_the_word_directly_after_a_reconnection(dingtalk, http, values, monkeypatch):
    monkeypatch.setattr(stream, "_RECONNECT_SECONDS", 0)
    bot, screen, words = dingtalk.bot, Screen(), []

    def act(line):
        if words:
            return
        words.extend(re.findall(r"send it (\w+) to", line))
        bot.wait_connected(5)
        bot.say(STRANGER, "hello")
        bot.say(STRANGER, words[0], GROUP)
        bot.say(STRANGER, words[0], senderCorpId="dinganother")
        bot.push("SYSTEM", "disconnect", {"reason": "connection is expired"})

    def fetch_again(*arguments, fetch=stream._fetch_socket_url):
        if words:
            pool.submit(lambda: (wait_for(lambda: bot.calls.count("/connect") == 2 and bot.connected, 5), send()))
        return fetch(*arguments)

    def send():
        bot.say(OWNER, f"{words[0].upper()}\n")

    screen.say = act
    monkeypatch.setattr(stream, "_fetch_socket_url", fetch_again)
    monkeypatch.setattr("portside.channels.base.OWNER_TIMEOUT", 10)
    with ThreadPoolExecutor() as pool:
        assert CHANNEL.discover_owner(http, values, None, screen) == OWNER
    wait_for(lambda: len(bot.unacknowledged) == 1, 5, "an answer to all but the disconnection")


def test_a_notice_arrives_as_text_or_fails_with_its_cause(dingtalk, http, values):
    bot, text = dingtalk.bot, 'Run "1a2b" failed.\n令牌 🙂'

    def send(owner=OWNER):
        CHANNEL.send(http, values, Notice(owner, text, "key"))

    send()
    bot.unknown.add(FRIEND)
    for owner, words in ((FRIEND, "knows no member"), (sender_id(OWNER), "by a sender id")):
        with pytest.raises(ProviderFailure, match=words):
            send(owner)
    bot.flood()
    with pytest.raises(RateLimited):
        send()
    bot.may_send = False
    with pytest.raises(ProviderFailure, match="PermissionDenied"):
        send()
    assert [(sent.chat_id, sent.text) for sent in bot.sent] == [(OWNER, text)]


def test_a_code_counts_only_from_this_bots_socket_and_its_own_kind_of_chat():
    def parse(method, **changes):
        message = {"robotCode": "dingours", "senderCorpId": CORP, "chatbotCorpId": CORP, "senderStaffId": FRIEND}
        message |= {"msgtype": "text", "text": {"content": "hi"}, "conversationType": "1", "conversationId": GROUP}
        return list(method({"headers": {"topic": TOPIC}, "data": json.dumps(message | changes)}, "dingours"))

    direct, in_group = CHANNEL.parse_direct_messages, CHANNEL.parse_group_messages
    assert [(dm.sender, dm.text) for dm in parse(direct)] == [(FRIEND, "hi")]
    assert [each.group for each in parse(in_group, conversationType="2")] == [GROUP]
    assert parse(in_group) == parse(direct, robotCode="dingtheirs") == parse(direct, senderStaffId="a,*") == []


def test_a_rule_that_needs_no_mention_is_warned_of():
    assert CHANNEL.check_groups(None, {}, None, (), [GroupRule(GROUP)]) == []
    (problem,) = CHANNEL.check_groups(None, {}, None, (), [GroupRule(GROUP, mention=False)])
    assert problem.severity == "warning"


def test_openclaw_refuses_the_channel_before_a_scan(world, user, dingtalk):
    refusal = world.onboard("ada", "--channel=dingtalk", agent="openclaw", code=2).text
    assert "has no DingTalk channel" in refusal and "--agent hermes --channel dingtalk" in refusal
    assert dingtalk.requests == [] and user.states() == {}


def test_onboarding_with_no_agent_named_takes_the_one_that_has_the_channel(world, user, dingtalk):
    flags = ("--channel=dingtalk", "--provider=openai", "--model=gpt-5-mini", "--no-verify", "--no-start")
    # The test agent has every channel, so it is left off the path.
    result = user.run("onboard", "ada", *flags, **world.answers() | dingtalk.answers | {"PYTHONPATH": ""})
    assert "Agent: Hermes" in result.text and user.json("plan", "ada")["agent"] == "hermes"


@pytest.mark.long_only
def test_the_code_fits_the_screen_and_an_interrupted_setup_needs_no_second_scan(world, dingtalk):
    dingtalk.statuses = ["WAITING"]
    with open_terminal(world) as terminal:
        terminal.answer("How do you want to connect DingTalk?")
        terminal.wait(lambda: len(dingtalk.requests) > 3, "two polls")
        assert [terminal.scan()] == dingtalk.links
        dingtalk.statuses = ["SUCCESS"]
        terminal.shows("to become the owner", 20)
    wait_for(lambda: not dingtalk.bot.connected, 5)
    with open_terminal(world) as terminal:
        terminal.answer("is unfinished")
        send_word(terminal, dingtalk.bot)
    assert len(dingtalk.links) == 1


@pytest.mark.long_only
def test_an_id_and_secret_can_be_pasted(world, dingtalk):
    with open_terminal(world) as terminal:
        terminal.answer("How do you want to connect DingTalk?", DOWN)
        terminal.answer("client id", dingtalk.bot.client_id)
        terminal.answer("client secret", dingtalk.bot.secret)
        send_word(terminal, dingtalk.bot)
    assert dingtalk.links == []


@pytest.mark.long_only
def test_a_second_sandbox_is_refused_the_bot_and_doctor_names_a_reset_secret(world, user, dingtalk):
    world.onboard("ada", "--channel=dingtalk", "--no-start", **dingtalk.answers)
    second = world.onboard("bob", "--channel=dingtalk", "--no-start", code=None, **dingtalk.answers)
    assert second.code and "ada" in second.err, second.text
    dingtalk.bot.reissue()
    report = user.run("doctor", "ada", code=None, **world.internet.environment).text
    assert "DingTalk rejected" in report and "channels rotate ada dingtalk" in " ".join(report.split())
