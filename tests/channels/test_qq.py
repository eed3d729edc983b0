import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from portside import channels
from portside.agents.openclaw import runtime
from portside.agents.openclaw.channels.qq import MAPPING
from portside.channels import polling
from portside.channels.base import Notice
from portside.channels.qq import CHANNEL, binding, gateway
from portside.errors import CredentialRejected, ProviderFailure, RateLimited
from portside.spec import ChannelInputs
from tests.support.channels.screen import Screen
from tests.support.harness.findings import diagnose, faults, only
from tests.support.harness.terminal import Terminal
from tests.support.harness.user import CACHE
from tests.support.standins.qq import DONE, EXPIRED, FRIEND, GROUP, OWNER, PENDING, QQ, STRANGER
from tests.support.standins.service import wait_for


@pytest.fixture
def qq(world, monkeypatch):
    for module, pause in ((binding, "_POLL_SECONDS"), (gateway, "_RECONNECT_SECONDS"), (polling, "_MIN_POLL_SECONDS")):
        monkeypatch.setattr(module, pause, 0.01)
    service = world.internet.mount(QQ())
    world.canaries.append(service.bot.secret)
    return service


def values(bot=None, **given):
    known = {"appId": bot.id, "clientSecret": bot.secret} if bot else {}
    return channels.get_manifest("qq").with_defaults(known | given)


def test_an_expired_code_is_replaced_and_the_scan_gives_the_secret_and_the_owner(qq, http):
    qq.script(PENDING, EXPIRED, PENDING, DONE)
    scanned = CHANNEL.pair(http, values(allowedUsers=FRIEND), screen := Screen())
    assert scanned == {"appId": qq.bot.id, "clientSecret": qq.bot.secret, "allowedUsers": f"{OWNER},{FRIEND}"}
    assert [task in link for task, link in zip(qq.tasks, screen.shown, strict=True)] == [True, True]


def test_a_scan_of_another_bot_drops_the_old_ids_and_a_bad_owner_admits_nobody(qq, http):
    assert CHANNEL.pair(http, values(qq.new_bot(), allowedUsers=FRIEND), Screen())["allowedUsers"] == OWNER
    qq.script({"user_openid": "*"})
    assert "allowedUsers" not in CHANNEL.pair(http, values(), Screen())


@pytest.mark.parametrize(
    "fields", [{"bot_encrypt_secret": "A" * 60}, {"bot_encrypt_secret": "é"}, {"bot_appid": "../1"}]
)
def test_a_damaged_confirmation_is_refused(qq, http, fields):
    qq.script(fields)
    with pytest.raises(ProviderFailure, match="without a usable"):
        CHANNEL.pair(http, values(), Screen())


def test_verify_tells_a_wrong_secret_from_a_wrong_id_and_an_unlisted_address(qq, http):
    verified = CHANNEL.verify(http, values(qq.bot))
    assert (verified.identity, verified.label, verified.problems) == (qq.bot.id, qq.bot.name, ())
    with pytest.raises(CredentialRejected, match="rejected the app id and secret"):
        CHANNEL.verify(http, values(qq.bot, clientSecret="wrong"))
    with pytest.raises(CredentialRejected, match="no active bot"):
        CHANNEL.verify(http, values(qq.bot, appId="99999"))
    qq.bot.address_listed = False
    (problem,) = CHANNEL.verify(http, values(qq.bot)).problems
    assert "IP allowlist" in problem.remedy


def test_the_owner_is_whoever_sends_the_word_directly_even_after_a_reconnect(qq, http):
    bot, screen, qq.heartbeat_ms = qq.bot, Screen(), 1000
    with ThreadPoolExecutor() as pool:
        owner = pool.submit(CHANNEL.discover_owner, http, values(bot), CHANNEL.verify(http, values(bot)), screen)
        word = wait_for(lambda: screen.said)[0].split()[-1]
        wait_for(lambda: qq.heartbeats)
        bot.drop(4009)
        bot.wait_connected(5)
        bot.say(STRANGER, "hello")
        bot.say(STRANGER, word, GROUP)
        bot.say(OWNER, f"{word.upper()} ")
        assert owner.result(5) == OWNER


def test_a_notice_is_plain_text_and_a_refusal_says_what_to_do(qq, http):
    bot, notice = qq.bot, Notice(OWNER, "**done** <b>", "key")
    CHANNEL.send(http, values(bot), notice)
    assert [(sent.chat_id, sent.text) for sent in bot.sent] == [(OWNER, notice.text)]
    assert json.loads(qq.requests[-1].body)["msg_type"] == 0
    bot.flood()
    with pytest.raises(RateLimited):
        CHANNEL.send(http, values(bot), notice)
    bot.takes_pushes = False
    with pytest.raises(ProviderFailure) as refused:
        CHANNEL.send(http, values(bot), notice)
    assert "allow its messages" in refused.value.remedy and not CHANNEL.may_retry(refused.value)


def test_the_code_can_be_scanned_on_a_small_terminal(world, user, qq):
    qq.script(PENDING)
    variables = world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}
    with Terminal(user, *world.onboarding("ada", "--channel", "qq", "--no-start"), **variables) as terminal:
        terminal.answer("How do you want to connect QQ?")
        # The code comes last and is 22 rows high. Only a row's start counts, since its middle is random.
        terminal.wait(lambda: terminal.visible.count("\n  ███") == 22, "the last row of the code")
        assert f"task_id={next(iter(qq.tasks))}" in str(terminal.scan())
        qq.script(DONE)
        terminal.answer("May it browse the web?")
        assert qq.bot.name[0] in terminal.finish()
    assert OWNER in json.dumps(user.json("plan", "ada"))


@pytest.mark.long_only
def test_a_pasted_bot_finds_its_owner_serves_one_sandbox_and_is_diagnosed(world, user, qq):
    bot, variables = qq.bot, world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}
    with Terminal(user, *world.onboarding("ada", "--channel", "qq", "--no-start"), **variables) as terminal:
        terminal.answer("How do you want to connect QQ?", "\x1b[B")
        terminal.answer("app id", bot.id)
        terminal.answer("app secret", bot.secret)
        terminal.wait(lambda: re.search(r"owner: (\w{8})", terminal.prose), "the word")
        bot.say(OWNER, re.search(r"owner: (\w{8})", terminal.prose)[1])
        terminal.answer("May it browse the web?")
        assert f"Owner: {OWNER}" in terminal.finish()
    assert not qq.tasks

    second = user.run(*world.onboarding("bob", "--channel", "qq", "--no-start"), code=1, **variables | bot.variables)
    assert "already active in the sandbox ada" in second.err

    assert faults(diagnose(user, "ada", **variables)) == []
    bot.address_listed = False
    assert "IP allowlist" in json.dumps(only(user, "channel.address-unlisted", "ada", **variables))
    bot.reissue()
    assert only(user, "channel.token-rejected", "ada", **variables)["channel"] == "qq"


def test_a_code_is_read_from_a_direct_message_or_a_group_and_never_from_the_other(qq, http):
    frames = gateway.read_events(http, values(qq.bot), Screen())
    assert next(frames)["t"] == "READY"
    qq.bot.say(FRIEND, "code")
    qq.bot.say(OWNER, "code", GROUP)
    direct, in_group = next(frames), next(frames)
    frames.close()
    dms = [dm for frame in (direct, in_group) for dm in CHANNEL.parse_direct_messages(frame, qq.bot.id)]
    posts = [post for frame in (direct, in_group) for post in CHANNEL.parse_group_messages(frame, qq.bot.id)]
    assert [(dm.sender, dm.text) for dm in dms] == [(FRIEND, "code")]
    assert [(post.sender, post.group, post.text.strip()) for post in posts] == [(OWNER, GROUP, "code")]


@pytest.mark.parametrize(("allowed", "policy"), [(OWNER, "allowlist"), (f"{OWNER},*", "open"), ("", "disabled")])
@pytest.mark.prepared
def test_openclaws_own_schema_accepts_each_kind_of_allowlist(allowed, policy):
    catalog = CACHE / f"openclaw-{runtime.PINNED_VERSION}/node_modules/openclaw/dist/channel-catalog.json"
    (entry,) = (each for each in json.loads(catalog.read_text())["entries"] if "qqbot" in each["name"])
    block = MAPPING.render(ChannelInputs(values(appId="102345678", allowedUsers=allowed), {"clientSecret": "held"}))
    jsonschema.validate(block, {"allOf": entry["openclaw"]["channelHostConfig"]["schemaAllOf"]})
    assert block["dmPolicy"] == policy
