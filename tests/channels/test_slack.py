import re
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from portside import channels
from portside.channels import base, slack
from portside.channels.slack.app import build_app_link, list_needed_scopes
from portside.errors import CredentialRejected, Failure, ProviderFailure, TlsFailure, Unreachable
from tests.support.harness.terminal import Terminal, pasted
from tests.support.standins.service import wait_for
from tests.support.standins.slack import Slack

OWNER, STRANGER, ROOM = "U0OWNER", "U0STRANGER", "C0ROOM"


class Phone:
    """A prompter that hands the caption's nonce to `act`."""

    def __init__(self, act):
        self.act, self.said = act, []
        self.say = self.said.append

    @contextmanager
    def showing_code(self, caption):
        yield lambda link: self.act(nonce_in(caption))


def nonce_in(text):
    return re.search(r"send it (\w+)", text)[1]


@pytest.fixture
def service(world):
    return world.internet.mount(Slack())


@pytest.fixture
def app(world, service):
    app = service.new_app()
    world.canaries += [app.bot_token, app.app_token, app.user_token]
    return app


def values(app, **changes):
    return channels.get_manifest("slack").with_defaults(
        {"botToken": app.bot_token, "appToken": app.app_token} | changes
    )


def variables(app):
    return {"SLACK_BOT_TOKEN": app.bot_token, "SLACK_APP_TOKEN": app.app_token, "SLACK_ALLOWED_USERS": OWNER}


def onboard(world, app, *flags, name="ada", code=0, **changes):
    given = variables(app) | {"TELEGRAM_BOT_TOKEN": ""} | changes
    return world.onboard(name, "--channel", "slack", "--no-start", *flags, code=code, **given)


def find_owner(http, app, phone):
    return slack.CHANNEL.discover_owner(http, values(app), slack.CHANNEL.verify(http, values(app)), phone)


@pytest.mark.parametrize("name", ["ada", "007", "no", "a" * 63])
def test_the_link_makes_an_app_that_can_be_written_to(name):
    link = build_app_link(name)
    manifest = yaml.safe_load(parse_qs(urlsplit(link).query)["manifest_yaml"][0])
    assert manifest["display_information"]["name"] == manifest["features"]["bot_user"]["display_name"] == name[:35]
    assert manifest["features"]["app_home"] == {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False}
    assert set(list_needed_scopes({"allowedChannels": ROOM})) <= set(manifest["oauth_config"]["scopes"]["bot"])
    assert "message.im" in manifest["settings"]["event_subscriptions"]["bot_events"]
    assert manifest["settings"]["socket_mode_enabled"] is True
    commands = manifest["features"]["slash_commands"]
    assert [each["command"] for each in commands if each["description"]] == ["/new", "/stop", "/model", "/runs"]
    assert "commands" in manifest["oauth_config"]["scopes"]["bot"]
    # The link leaves ten lines of an 80x24 terminal free.
    assert len(link) <= 14 * 80


def test_verify_names_the_app_and_opens_no_socket(world, app, http):
    verified = slack.CHANNEL.verify(http, values(app))
    assert (verified.identity, verified.label, verified.problems) == (app.id, f"@{app.name} in Stand-in", ())
    assert set(world.internet.asked) == {"slack.com:443"}


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(None, CredentialRejected), ("blocked", Unreachable), ("html", Unreachable), ("untrusted", TlsFailure)],
)
def test_only_slack_itself_can_reject_a_token(world, app, http, fault, kind):
    app.revoke()
    world.internet.fault("slack.com", fault)
    with pytest.raises(kind):
        slack.CHANNEL.verify(http, values(app))


def test_the_token_at_fault_is_named(service, app, http):
    other, powerless = service.new_app(), service.new_app()
    powerless.app_scopes = set()
    for input_id, token, words in [
        ("botToken", "xoxb-wrong", "rejected the bot token"),
        ("appToken", "xapp-wrong", "rejected the app token"),
        ("botToken", app.user_token, "user token"),
        ("appToken", app.bot_token, "swapped"),
        ("appToken", other.app_token, "different apps"),
        ("appToken", powerless.app_token, "connections:write"),
    ]:
        with pytest.raises(CredentialRejected, match=words) as refusal:
            slack.CHANNEL.verify(http, values(app, **{input_id: token}))
        assert refusal.value.input_id == input_id


def test_only_the_scopes_that_the_settings_need_are_named(app, http):
    def missing(**settings):
        (problem,) = slack.CHANNEL.verify(http, values(app, **settings)).problems
        assert problem.id == "channel.missing-scope"
        return set(re.findall(r"\w+:\w+", problem.summary))

    app.scopes = {"im:history", "im:write", "channels:read", "commands"}
    assert missing() == {"chat:write", "users:read"}
    assert missing(allowedChannels=ROOM) == {"chat:write", "users:read", "app_mentions:read", "channels:history"}


def test_doctor_warns_of_an_app_without_slash_commands(world, user, app):
    app.scopes.remove("commands")
    assert "has no slash commands" in onboard(world, app).err
    findings = user.json("doctor", "ada", code=None, **world.internet.environment)["findings"]
    (finding,) = (each for each in findings if each["id"] == "channel.missing-scope")
    assert finding["severity"] == "warning" and "/new, /stop, /model, /runs" in finding["message"]
    assert f"https://api.slack.com/apps/{app.id}/slash-commands" in finding["remedy"]


def test_swapped_tokens_and_a_user_token_are_refused_without_asking_slack(world, app):
    swapped = onboard(world, app, "--no-verify", code=2, SLACK_BOT_TOKEN=app.app_token, SLACK_APP_TOKEN=app.bot_token)
    assert "swapped" in swapped.err
    assert "user token" in onboard(world, app, "--no-verify", code=2, SLACK_BOT_TOKEN=app.user_token).err
    assert not world.internet.asked


def test_the_owner_is_whoever_sends_the_nonce_directly(app, http):
    def act(nonce):
        for text in ("hello", nonce[:-1], f"{nonce}0"):
            app.say(STRANGER, text)
        app.say(STRANGER, nonce, group=ROOM)
        app.say(OWNER, f"`{nonce.upper()}`")

    phone = Phone(act)
    assert find_owner(http, app, phone) == OWNER
    assert len(phone.said) == 1
    wait_for(lambda: not app.unacknowledged and not app.connected, 5)


def test_the_wait_for_the_owner_times_out(app, http, monkeypatch):
    monkeypatch.setattr(base, "OWNER_TIMEOUT", 0.2)
    with pytest.raises(Failure, match="Nobody sent"):
        find_owner(http, app, Phone(lambda _: None))


def test_an_app_with_socket_mode_off_does_not_wait(app, http):
    app.socket_mode = False
    with pytest.raises(ProviderFailure, match="Socket Mode off"):
        find_owner(http, app, Phone(lambda _: None))


def test_an_app_that_cannot_hear_does_not_wait(app, http):
    app.scopes.remove("im:history")
    with pytest.raises(ProviderFailure, match="im:history"):
        find_owner(http, app, Phone(lambda _: None))


def test_onboarding_asks_again_for_one_token_and_outlasts_a_dropped_socket(world, service, app):
    given = world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}
    with Terminal(world.user, *world.onboarding("ada", "--channel", "slack", "--no-start"), **given) as terminal:
        terminal.answer("bot token", pasted(app.bot_token))
        assert build_app_link("ada") in terminal.written
        terminal.answer("app token", pasted(service.new_app().app_token))
        terminal.shows("different apps")
        terminal.answer("app token", pasted(app.app_token))
        terminal.shows("app_redirect")
        assert terminal.scan().startswith(f"https://slack.com/app_redirect?app={app.id}&team=T")
        app.drop()
        app.wait_connected(10)
        app.say(OWNER, nonce_in(terminal.visible))
        terminal.answer("May it browse the web?")
        assert f"Owner: {OWNER}" in terminal.finish()
    assert not world.user.leaks()


def test_an_app_is_known_by_reissued_tokens_even_unchecked(world, user, app):
    onboard(world, app)
    world.canaries += app.reissue()
    assert "ada" in onboard(world, app, "--no-verify", name="bob", code=1).err
    rotated = user.run("channels", "rotate", "ada", "slack", **world.internet.environment | variables(app))
    assert "another bot" not in rotated.text
