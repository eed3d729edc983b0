import pytest

from portside import channels
from portside.channels import polling, scan
from portside.channels.base import Notice
from portside.channels.feishu import CHANNEL
from portside.errors import CredentialRejected, Failure, ProviderFailure, RateLimited, Unreachable
from tests.support.channels.screen import Screen
from tests.support.harness.terminal import Terminal, decode_file
from tests.support.standins.feishu import FRIEND, OWNER, Feishu

DOWN = "\x1b[B"


@pytest.fixture
def feishu(world, monkeypatch):
    monkeypatch.setattr(polling, "_MIN_POLL_SECONDS", 0.01)
    service = world.internet.mount(Feishu())
    world.canaries.append(service.app.secret)
    return service


def values(app=None, **given):
    credentials = {"appId": app.id, "appSecret": app.secret} if app else {}
    return channels.get_manifest("feishu").with_defaults(credentials | given)


def onboarding(world, *flags):
    return world.onboarding("ada", "--channel", "feishu", "--no-start", *flags)


def variables(world):
    return world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}


def stored(user):
    (channel,) = user.json("plan", "ada")["channels"]
    return {each["inputId"]: each["value"] for each in channel["inputs"] if "value" in each}


def test_a_scan_is_followed_through_a_refresh_to_lark(feishu, http):
    app = feishu.app = feishu.new_app(domain="lark")
    feishu.script, screen = ["authorization_pending", "expired_token"], Screen()
    assert CHANNEL.pair(http, values(), screen) == values(app, domain="lark", allowedUsers=OWNER)
    assert len(screen.shown) == 2
    assert screen.shown == feishu.links


@pytest.mark.parametrize(
    ("script", "words"),
    [(["access_denied"], "declined"), (["expired_token"] * 4, "4 Feishu codes ran out"), (["odd"], "with odd")],
)
def test_a_scan_that_cannot_go_on_says_why(feishu, http, script, words):
    feishu.script = list(script)
    with pytest.raises(Failure, match=words):
        CHANNEL.pair(http, values(), Screen())


def test_waiting_for_a_scan_ends(feishu, http, monkeypatch):
    monkeypatch.setattr(scan, "OWNER_TIMEOUT", 0.2)
    feishu.script = ["authorization_pending"] * 100
    with pytest.raises(Failure, match="Nobody confirmed"):
        CHANNEL.pair(http, values(), Screen())


def test_the_allowlist_outlives_a_scan_only_for_the_same_app(feishu, http):
    listed, screen = f"{OWNER},{FRIEND}", Screen()
    assert CHANNEL.pair(http, values(feishu.app, allowedUsers=listed), screen)["allowedUsers"] == listed
    assert screen.said == []
    assert CHANNEL.pair(http, values(feishu.new_app(), allowedUsers=listed), screen)["allowedUsers"] == OWNER
    assert "FEISHU_ALLOWED_USERS" in screen.said[0]


def test_only_feishu_itself_rejects_an_id_or_a_secret(world, feishu, http):
    assert CHANNEL.verify(http, values(feishu.app)).identity == feishu.app.id
    for wrong in ("appId", "appSecret"):
        with pytest.raises(CredentialRejected) as caught:
            CHANNEL.verify(http, values(feishu.app, **{wrong: "cli_0"}))
        assert caught.value.input_id == wrong
    world.internet.fault("open.feishu.cn", "html")
    with pytest.raises(Unreachable):
        CHANNEL.verify(http, values(feishu.app))


@pytest.mark.parametrize(("fault", "words"), [({"has_bot": False}, "no bot"), ({"activate_status": 1}, "disabled")])
def test_a_silent_bot_has_its_cause_named(feishu, http, fault, words):
    vars(feishu.app).update(fault)
    (problem,) = CHANNEL.verify(http, values(feishu.app)).problems
    assert words in problem.summary
    assert feishu.app.id in problem.remedy


def test_a_notice_arrives_once_and_mentions_nobody(feishu, http):
    given, notice = values(feishu.app), Notice(OWNER, '<at user_id="all"></at> 好', "key")
    feishu.floods = 1
    with pytest.raises(RateLimited) as caught:
        CHANNEL.send(http, given, notice)
    assert caught.value.retry_after == 7
    for _ in range(2):
        CHANNEL.send(http, given, notice)
    (sent,) = feishu.app.sent
    assert "<at" not in sent.text
    assert (sent.chat_id, sent.text.replace("\u200b", "")) == (OWNER, notice.text)
    with pytest.raises(ProviderFailure, match="99992361"):
        CHANNEL.send(http, given, Notice("ou_0", "hello", "other"))


def test_a_scan_is_followed_from_lark_to_feishu(feishu, http):
    assert CHANNEL.pair(http, values(domain="lark"), Screen()) == values(feishu.app, allowedUsers=OWNER)


def test_a_lark_app_with_a_wrong_secret_has_its_secret_blamed(feishu, http):
    given = values(feishu.new_app(domain="lark"), appSecret="x" * 32)
    with pytest.raises(CredentialRejected, match="rejected the app secret"):
        CHANNEL.verify(http, {**given, **CHANNEL.derive_settings(http, given)})


def test_the_name_lark_leads_to_feishu():
    with pytest.raises(Failure) as caught:
        channels.get_manifest("lark")
    assert caught.value.remedy.startswith("Use feishu")


@pytest.mark.long_only
def test_a_refused_scan_is_not_kept_and_rotate_names_what_another_bot_inherits(world, user, feishu):
    env, first = variables(world), feishu.app
    user.run(*onboarding(world), **env, **first.variables)
    assert "nothing to change" in user.run("channels", "rotate", "ada", "feishu", **env, **first.variables).out
    user.run("groups", "allow", "ada", "feishu", "oc_" + "1" * 32, **env)
    second = (*world.onboarding("bob", "--channel", "feishu", "--no-start"), "--qr-file", "code.png")
    assert "already active" in user.run(*second, code=None, **env).err
    feishu.app = feishu.new_app(FRIEND)
    user.run(*second, **env)
    feishu.app = feishu.new_app(FRIEND)
    assert "group rules" in user.run("channels", "rotate", "ada", "feishu", "--qr-file", "code.png", **env).err


@pytest.mark.long_only
def test_start_refuses_an_unfinished_channel_and_rotate_finishes_it(world, user, feishu):
    env = variables(world)
    user.run(*onboarding(world), **env, **feishu.app.variables)
    user.run("channels", "remove", "ada", "feishu", "--yes", **env)
    feishu.app.may_read_itself = False
    user.run("channels", "add", "ada", "feishu", code=1, **env, **feishu.app.variables)
    assert "channels add ada feishu" in user.run("channels", "start", "ada", "feishu", code=1, **env).err
    feishu.app = feishu.new_app(FRIEND)
    user.run("channels", "rotate", "ada", "feishu", "--qr-file", "code.png", **env)
    assert "nothing to change" in user.run("channels", "start", "ada", "feishu", **env).out


def test_one_scan_without_a_terminal_gives_the_app_and_its_owner(world, user, feishu):
    assert "--qr-file" in user.run(*onboarding(world), code=2, **variables(world)).err
    user.run(*onboarding(world, "--qr-file", "code.png"), **variables(world))
    assert [decode_file(user.folder / "code.png")] == feishu.links
    assert stored(user).items() >= {"appId": feishu.app.id, "allowedUsers": OWNER}.items()
    assert user.leaks() == []


def test_a_declined_scan_offers_the_paste_which_finds_lark_and_the_owner(world, user, feishu):
    app, feishu.script = feishu.new_app(FRIEND, "lark"), ["access_denied"]
    world.canaries.append(app.secret)
    with Terminal(user, *onboarding(world), **variables(world)) as terminal:
        terminal.answer("How do you want to connect Feishu?")
        terminal.shows("declined")
        terminal.answer("How do you want to connect Feishu?", DOWN)
        terminal.answer("Feishu app id", app.id)
        terminal.answer("Feishu app secret", app.secret)
        terminal.answer("May it browse the web?")
        terminal.finish()
    assert stored(user).items() >= {"appId": app.id, "domain": "lark", "allowedUsers": FRIEND}.items()


@pytest.mark.long_only
def test_a_secret_is_kept_when_the_owner_is_unknown_and_one_app_serves_one_sandbox(world, user, feishu):
    feishu.app.may_read_itself = False
    assert (
        "FEISHU_ALLOWED_USERS" in user.run(*onboarding(world), code=1, **variables(world), **feishu.app.variables).err
    )
    user.run("onboard", "ada", "--resume", "--no-start", **variables(world), FEISHU_ALLOWED_USERS=OWNER)
    second = world.onboarding("bob", "--channel", "feishu", "--no-start")
    assert "ada" in user.run(*second, code=None, **variables(world), **feishu.app.variables).err
    assert feishu.links == []


@pytest.mark.long_only
def test_rotate_takes_a_paste_or_a_scan_and_doctor_names_a_stale_secret(world, user, feishu):
    user.run(*onboarding(world), **variables(world), **feishu.app.variables)
    world.canaries.append(feishu.app.reissue())
    assert "rejected the app secret" in user.run("doctor", "ada", code=None, **variables(world)).out
    with Terminal(user, "channels", "rotate", "ada", "feishu", **variables(world)) as terminal:
        terminal.answer("How do you want to connect Feishu?", DOWN)
        terminal.answer("Feishu app secret", feishu.app.secret)
        terminal.finish()
    assert feishu.app.secret.encode() in user.files().values()
    feishu.app = feishu.new_app(FRIEND)
    assert "another bot" in user.run("channels", "rotate", "ada", "feishu", "--qr-file", "code.png").err
    assert stored(user).items() >= {"appId": feishu.app.id, "allowedUsers": FRIEND}.items()
