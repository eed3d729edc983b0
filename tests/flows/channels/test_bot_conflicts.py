"""One bot, one sandbox, under a race too."""

from dataclasses import replace

from portside import channels
from portside.commands import run
from portside.domain.conflicts import list_claims
from portside.plan.types import CredentialBinding
from portside.store import Store
from tests.support.harness.state import entry, staged, stored_secrets
from tests.support.harness.user import PLUGINS
from tests.support.harness.world import OWNER


def race(world, bots):
    flags = ("--no-verify", "--no-start")
    racers = [world.user.spawn(*world.onboarding(name, *flags), **world.answers(bot)) for name, bot in bots.items()]
    return [world.user.finish(racer, code=None) for racer in racers]


def test_twenty_first_onboards_on_an_empty_home_all_succeed(world, user):
    bots = {f"bot-{number}": world.new_bot() for number in range(20)}

    assert [result.err for result in race(world, bots) if result.code] == []
    assert user.states() == dict.fromkeys(bots, "unbuilt")


def test_of_six_that_claim_one_bot_exactly_one_does(world, user):
    results = race(world, {f"bot-{number}": world.bot for number in range(6)})

    (winner,) = user.states()
    assert sorted(result.code for result in results) == [0, 1, 1, 1, 1, 1]
    assert all(winner in result.err for result in results)
    assert len(list((user.state / "secrets").iterdir())) == 1


def test_a_bot_that_is_taken_after_the_early_look_is_refused_by_the_commit(world, user, monkeypatch, capsys):
    """Racers seldom meet in that moment, so here the early look is made to see nobody."""
    monkeypatch.syspath_prepend(PLUGINS)
    monkeypatch.setattr(Store, "find_conflicts", lambda *_: [])
    for name, value in world.answers().items():
        monkeypatch.setenv(name, value)

    def onboarding(name):
        return world.onboarding(name, "--no-verify", "--no-start")

    def refused(*arguments):
        before = entry(user, "bob")
        assert run(list(arguments)) == 1
        assert "active in the sandbox ada" in capsys.readouterr().err
        assert entry(user, "bob") == before

    for command in (onboarding("bob"), ["channels", "stop", "bob", "telegram"], onboarding("ada")):
        assert run(command) == 0
    refused(*onboarding("cyd"))
    refused("channels", "start", "bob", "telegram")
    assert run(["channels", "remove", "bob", "telegram"]) == 0
    refused("channels", "add", "bob", "telegram")


def test_two_spellings_of_a_name_make_one_sandbox(world, user):
    assert sorted(result.code for result in race(world, {"Twin": world.bot, " twin": world.new_bot()})) == [0, 1]
    assert list(user.states()) == ["twin"]


def test_simultaneous_changes_all_land(world, user):
    world.save_only()
    hosts = [f"host-{number}.example" for number in range(6)]

    for racer in [user.spawn("network", "allow", "ada", host) for host in hosts]:
        user.finish(racer)

    assert list(entry(user).record.allowed_hosts) == hosts


def test_every_way_of_taking_an_active_bot_is_refused_and_changes_nothing(world, user):
    world.onboard("bob", "--no-start")
    theirs = staged(user.json("plan", "bob"))
    user.run("channels", "stop", "bob", "telegram")
    world.onboard("ada")

    def refused(*arguments, **variables):
        before = entry(user, "bob"), stored_secrets(user), user.states()
        assert "active in the sandbox ada" in user.run(*arguments, code=1, **variables).err
        assert (entry(user, "bob"), stored_secrets(user), user.states()) == before

    refused(*world.onboarding("cyd"), **world.answers())
    refused("channels", "start", "bob", "telegram")
    refused("rebuild", "bob", **theirs)
    user.run("channels", "remove", "bob", "telegram")
    refused("channels", "add", "bob", "telegram", **world.answers())
    user.run("channels", "add", "bob", "telegram", **world.answers(world.new_bot()))
    refused("channels", "rotate", "bob", "telegram", "--yes", **world.answers())
    assert world.bot.ask(OWNER, "hi")
    assert world.bot.conflicts == 0
    # The hash differs now, and the bot is the same.
    refused("channels", "rotate", "bob", "telegram", "--yes", TELEGRAM_BOT_TOKEN=world.bot.reissue())


def test_an_unknown_token_is_only_a_warning(world, user):
    world.save_only("old")
    old = entry(user, "old")
    unknown = replace(old.plan.channels[0], bindings=(CredentialBinding("TELEGRAM_BOT_TOKEN", None, available=False),))
    old = old.with_plan(replace(old.plan, channels=(unknown,))).with_record(bots={})
    Store(user.state).save(old, list_claims(old, channels.load_manifests()))

    assert "Cannot tell whether old uses the same telegram bot" in world.save_only("new").err
    assert "TELEGRAM_BOT_TOKEN" in user.run("start", "old", code=2).err
    other = world.new_bot()
    user.run("start", "old", TELEGRAM_BOT_TOKEN=other.token)
    assert other.ask(OWNER, "hi")
