"""A failing provider, seen through the installed command. Every run's output is searched for secrets and tracebacks."""

import pytest

from tests.support.standins.faulty import Faulty

TELEGRAM, OPENAI = "api.telegram.org", "api.openai.com"


@pytest.mark.long_only
def test_onboarding_rotation_and_rebuild_lose_nothing_to_a_failing_provider(world, user):
    mount, network = world.internet.mount, world.internet.environment
    mount(Faulty("proxy 403 json", OPENAI))
    mount(Faulty("429 huge", TELEGRAM))
    first = world.onboard(code=1).err
    assert "--resume" in first
    mount(world.model)
    second = user.run("onboard", "--resume", "ada", code=1, TELEGRAM_BOT_TOKEN=world.bot.token, **network).err
    assert "Wait some hours" in second
    assert "reject" not in first + second
    mount(world.telegram)
    user.run("onboard", "--resume", "ada", TELEGRAM_BOT_TOKEN=world.bot.token, TELEGRAM_ALLOWED_IDS="42", **network)

    before, other = user.json("plan", "ada"), world.new_bot()
    mount(Faulty("portal", TELEGRAM))
    rotated = user.run("channels", "rotate", "ada", "telegram", "--yes", code=1, TELEGRAM_BOT_TOKEN=other.token).err
    assert "not from Telegram's API" in rotated
    mount(Faulty("502", TELEGRAM))
    assert "HTTP 502" in user.run("rebuild", "ada").err
    assert "channel.unreachable" in user.run("doctor", "ada", "--json", code=1).out
    assert (user.json("plan", "ada"), user.states()) == (before, {"ada": "running"})
    mount(world.telegram)
    world.internet.fault(TELEGRAM, None)
    assert "hello" in world.bot.ask(42, "say: hello")
