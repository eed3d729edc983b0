"""Enrolment reports a wrong setting at the provider, and no command starts an agent that would delete a webhook."""

from tests.support.harness.state import boots
from tests.support.standins.slack import Slack

HOOK = "https://hooks.example/private-path"


def test_enrolment_names_privacy_mode_and_a_missing_scope(world):
    app = world.internet.mount(Slack()).new_app()
    app.scopes.remove("im:history")
    slack = {"SLACK_BOT_TOKEN": app.bot_token, "SLACK_APP_TOKEN": app.app_token, "SLACK_ALLOWED_USERS": "U0OWNER"}
    flags = ("--no-start", "--channel", "telegram", "--channel", "slack")

    said = world.onboard("ada", *flags, code=None, TELEGRAM_REQUIRE_MENTION="0", **slack).err

    assert "/setprivacy" in said
    assert "im:history" in said


def test_a_webhook_that_was_set_meanwhile_is_asked_about(world, user):
    world.onboard()
    user.run("rebuild", "ada")
    user.run("stop", "ada")
    world.bot.webhook = HOOK
    started = boots(user)

    def refused(*command):
        assert "hooks.example" in user.run(*command, code=2).err
        assert world.bot.webhook == HOOK

    for command in ("start", "rebuild", "rollback"):
        refused(command, "ada")
    user.run("channels", "stop", "ada", "telegram")
    refused("channels", "start", "ada", "telegram")
    assert boots(user) == started
