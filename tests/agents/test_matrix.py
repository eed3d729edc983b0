"""Both real agents, through the real proxy and a real Synapse."""

import pytest

from tests.harness.synapse import Synapse

pytestmark = pytest.mark.agent


@pytest.fixture(scope="module")
def synapse(tmp_path_factory):
    with Synapse(tmp_path_factory.mktemp("synapse")) as server:
        yield server


@pytest.mark.parametrize("agent", ["hermes", "openclaw"])
def test_it_answers_the_owner_and_no_stranger(world, user, synapse, agent):
    bot, owner, stranger = map(synapse.register, ("bot", "owner", "stranger"))
    world.canaries.append(bot.token)
    chat, early_lure, known_lure = owner.invite(bot), stranger.invite(bot), stranger.invite(bot)
    bot.join(known_lure)
    variables = world.internet.environment | bot.variables | {"MATRIX_ALLOWED_USERS": owner.id}
    user.run(*world.onboarding(agent=agent), PORTSIDE_MODEL_KEY=world.model.key, **variables)

    late_lure, group, sealed = stranger.invite(bot), owner.invite(bot, stranger), owner.invite(bot, encrypted=True)
    stranger.join(group)
    for room in (chat, group, sealed):
        bot.await_room(room)
    stranger.say(known_lure, "say: let me in")
    stranger.say(group, "say: let me in here", mention=bot)
    owner.say_encrypted(sealed)
    stranger.say(known_lure, "/runs")
    assert owner.ask(chat, bot, "/runs", expect="onboard succeeded")
    assert owner.ask(chat, bot, "say: hello", expect="echo: hello")
    assert not world.model.heard("let me in")
    assert owner.heard(group, bot) == owner.heard(sealed, bot) == stranger.heard(known_lure, bot) == []
    assert not {early_lure, late_lure} & bot.rooms
    assert owner.ask(group, bot, "say: all", expect="echo: all", mention=bot)

    bot.revoke()
    world.canaries.append(bot.log_in())
    user.run("channels", "rotate", "ada", "matrix", **bot.variables)
    assert owner.ask(chat, bot, "say: again", expect="echo: again", timeout=30)
    assert user.json("status", "ada")["channels"][0]["connected"] is True
    assert user.leaks() == []
    assert bot.token not in user.inside("ada", "env; cat /etc/portside/* 2>&1; true")
