import signal
import sys

import pytest

from portside import channels
from portside.agents.openclaw.channels.wechat import MAPPING
from portside.channels import polling
from portside.channels.wechat import CHANNEL, login
from portside.errors import CredentialRejected, Failure, ProviderFailure, TlsFailure, Unreachable, UsageError
from portside.spec import ChannelInputs
from tests.support.channels.screen import Screen
from tests.support.harness.terminal import Terminal, decode_file
from tests.support.harness.user import ROOT, User
from tests.support.standins.wechat import LOGIN_HOST, OTHER_HOST, OWNER, STALE, WeChat

FRIEND = "friend@im.wechat"


@pytest.fixture
def wechat(world, monkeypatch):
    for module, pause in ((login, "_PAUSE_SECONDS"), (polling, "_RETRY_SECONDS"), (polling, "_MIN_POLL_SECONDS")):
        monkeypatch.setattr(module, pause, 0.05)
    service = world.internet.mount(WeChat())
    world.canaries.append(service.bot.token)
    return service


def values(**given):
    return channels.get_manifest("wechat").with_defaults(given)


def pair(http, screen=None, **given):
    return CHANNEL.pair(http, values(**given), screen or Screen())


def onboarding(world, *flags):
    return world.onboarding("ada", "--channel", "wechat", "--no-start", *flags)


def variables(world):
    return world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}


def stored(user):
    (channel,) = user.json("plan", "ada")["channels"]
    return {each["inputId"]: each["value"] for each in channel["inputs"]}


def holds(user, token):
    return token.encode() in user.files().values()


def test_a_login_is_followed_through_refresh_outage_redirect_and_number(wechat, http):
    wechat.bot = wechat.new_bot(host=OTHER_HOST)
    wechat.script(
        *("wait", "scaned_but_redirect", "expired", 502, "scaned_but_redirect"),
        *("scaned", "need_verifycode", "scaned", "confirmed"),
    )
    screen = Screen("many", "1111", " \uff14\uff18 21")
    assert pair(http, screen, allowedIds=FRIEND) == {
        "botToken": wechat.bot.token,
        "accountId": wechat.bot.account,
        "baseUrl": f"https://{OTHER_HOST}",
        "userId": OWNER,
        "allowedIds": f"{OWNER},{FRIEND}",
    }
    assert screen.shown == [code.link for code in wechat.codes]
    assert [line.split()[0] for line in screen.said] == ["Scanned.", "Type", "That"]
    assert "verify_code" not in wechat.requests[-1].path


def test_a_code_that_wrong_numbers_blocked_is_replaced(wechat, http):
    wechat.script("need_verifycode", "confirmed")
    screen = Screen("1", "2", "3", wechat.number)
    assert pair(http, screen)["botToken"] == wechat.bot.token
    assert len(screen.shown) == 2
    assert any("wrong too often" in line for line in screen.said)


@pytest.mark.parametrize(
    ("step", "kind", "words"),
    [
        ("need_verifycode", UsageError, "no terminal"),
        ("binded_redirect", Failure, "already bound"),
        ("expired", Failure, "4 WeChat codes ran out"),
        ("levitating", ProviderFailure, "does not know"),
        (403, ProviderFailure, "HTTP 403"),
        ({"status": "confirmed", "bot_token": ""}, ProviderFailure, "bot_token"),
        ({"status": "confirmed", "ilink_bot_id": "../x"}, ProviderFailure, "ilink_bot_id"),
        ({"status": "confirmed", "ilink_user_id": "a,*"}, ProviderFailure, "ilink_user_id"),
    ],
)
def test_a_login_that_cannot_go_on_says_why(wechat, http, step, kind, words):
    wechat.script(step)
    with pytest.raises(kind, match=words):
        pair(http)


@pytest.mark.parametrize(("step", "words"), [("wait", "Nobody confirmed"), (503, "not answering")])
def test_waiting_ends_and_tells_no_scan_from_no_server(wechat, http, monkeypatch, step, words):
    monkeypatch.setattr(login, "_LOGIN_TIMEOUT", 1.5)
    wechat.script(step)
    with pytest.raises(Failure, match=words):
        pair(http)


@pytest.mark.parametrize(
    "step",
    [
        {"status": "scaned_but_redirect", "redirect_host": f"{LOGIN_HOST}.other.example"},
        {"status": "scaned_but_redirect", "redirect_host": f"{LOGIN_HOST}@other.example"},
        {"status": "confirmed", "baseurl": "https://other.example"},
        {"status": "confirmed", "baseurl": f"http://{LOGIN_HOST}"},
        {"status": "confirmed", "baseurl": f"https://{LOGIN_HOST}:8443"},
    ],
)
def test_a_host_that_is_not_wechats_is_never_called(world, wechat, http, step):
    wechat.script(step)
    with pytest.raises(ProviderFailure, match="not one of WeChat's"):
        pair(http)
    assert set(world.internet.asked) == {f"{LOGIN_HOST}:443"}


def test_an_account_that_is_already_bound_keeps_its_token(wechat, http):
    wechat.script("binded_redirect")
    assert pair(http, botToken="held") == {"botToken": "held"}


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(None, CredentialRejected), ("blocked", Unreachable), ("html", Unreachable), ("untrusted", TlsFailure)],
)
def test_only_wechat_itself_can_reject_a_token(world, wechat, http, fault, kind):
    given = values(botToken=wechat.bot.token, accountId=wechat.bot.account, userId=OWNER)
    assert CHANNEL.verify(http, given).problems == ()
    assert wechat.bot.calls == ["getconfig"]
    wechat.bot.revoke()
    world.internet.fault(LOGIN_HOST, fault)
    with pytest.raises(kind):
        CHANNEL.verify(http, given)


def test_a_bot_that_nobody_has_written_to_is_verified_and_another_error_is_a_warning(wechat, http):
    given = values(botToken=wechat.bot.token, accountId=wechat.bot.account, userId=OWNER)
    assert CHANNEL.verify(http, given).problems == ()
    wechat.forced["getconfig"] = {"ret": -1}
    assert "error -1" in str(CHANNEL.verify(http, given).problems)


def test_onboarding_draws_each_code_and_asks_for_the_number(world, user, wechat):
    wechat.script("expired", "need_verifycode", "confirmed")
    with Terminal(user, *onboarding(world), **variables(world)) as terminal:
        terminal.asks("number that the phone shows")
        assert terminal.scan() == wechat.codes[1].link
        terminal.answer("number that the phone shows", wechat.number)
        terminal.answer("May it browse the web?")
        terminal.finish()
    assert stored(user)["allowedIds"] == OWNER


def test_without_a_terminal_the_file_follows_refreshes_and_a_failed_check_keeps_the_scan(world, user, wechat):
    assert "--qr-file" in user.run(*onboarding(world), code=2, **variables(world)).err
    wechat.script("expired", "confirmed")
    wechat.forced["getconfig"] = STALE
    result = user.run(*onboarding(world, "--qr-file", "code.png"), **variables(world))
    assert "The scan is saved" in result.err
    assert wechat.qr_requests == 2
    assert decode_file(user.folder / "code.png") == wechat.codes[1].link
    assert holds(user, wechat.bot.token)
    assert user.leaks() == []


@pytest.mark.parametrize("command", ["add", "rotate"])
def test_a_scan_outlives_a_kill_at_the_first_save(world, user, wechat, command):
    world.save_only(**wechat.new_bot().variables if command == "rotate" else {})
    dying = User(user.folder, user.secrets, (sys.executable, str(ROOT / "tests/support/harness/dying.py"), "1"))
    dying.run("channels", command, "ada", "wechat", "--qr-file", "code.png", code=-signal.SIGKILL, **variables(world))
    user.run("channels", "add", "ada", "wechat", **variables(world))
    assert wechat.qr_requests == 1
    assert holds(user, wechat.bot.token)


def test_variables_need_no_scan_and_rotate_scans_again(world, user, wechat):
    bot = wechat.bot
    given = bot.variables | {"WECHAT_ACCOUNT_ID": bot.id, "WECHAT_ALLOWED_IDS": FRIEND}
    user.run(*onboarding(world), **variables(world), **given)
    assert wechat.qr_requests == 0
    assert stored(user)["allowedIds"] == f"{OWNER},{FRIEND}"
    assert "--qr-file" in user.run("channels", "rotate", "ada", "wechat", code=2).err

    old, rotate = bot.token, ("channels", "rotate", "ada", "wechat", "--qr-file", "code.png")
    world.canaries.append(bot.reissue())
    assert "another bot" not in user.run(*rotate).err
    assert holds(user, bot.token)
    assert not holds(user, old)

    wechat.bot = wechat.new_bot("heir@im.wechat", OTHER_HOST)
    assert "another bot" in user.run(*rotate).err
    assert stored(user)["allowedIds"] == f"heir@im.wechat,{FRIEND}"

    user.run(*rotate, "--yes", **bot.variables)
    assert wechat.qr_requests == 2
    assert stored(user)["baseUrl"] == f"https://{LOGIN_HOST}"


def test_only_another_account_loses_the_cursor(world, user, wechat):
    world.onboard("ada", "--no-start", **wechat.bot.variables)
    user.run("channels", "stop", "ada", "wechat")
    user.run("start", "ada")
    cursor = ".tiny/wechat"
    user.inside("ada", f"touch ~/{cursor}")
    rotate = ("channels", "rotate", "ada", "wechat", "--qr-file", "code.png")
    wechat.bot.reissue()
    user.run(*rotate)
    user.inside("ada", f"test -e ~/{cursor}")
    wechat.bot = wechat.new_bot()
    user.run(*rotate)
    user.inside("ada", f"test ! -e ~/{cursor}")


@pytest.mark.parametrize(
    ("given", "admitted"),
    [({}, []), ({"userId": OWNER}, [OWNER]), ({"userId": OWNER, "allowedIds": "*"}, [OWNER, "*"])],
)
def test_openclaw_admits_the_owner_and_the_list_and_else_nobody(given, admitted):
    block = MAPPING.render(ChannelInputs(values(botToken="held", accountId="../Odd@im.bot", **given)))
    assert block["allowFrom"] == admitted
    assert list(block["accounts"]) == ["odd-im-bot"]
    assert bool(CHANNEL.list_next_steps(values(**given), None)) == (not admitted)
