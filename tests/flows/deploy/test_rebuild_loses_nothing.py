"""A rebuild loses no pairing, stops nothing while a secret is missing, and leaves other sandboxes alone."""

from portside.domain.credentials import list_credentials
from tests.channels.test_whatsapp import BOTH, KEYS, MINE, phone, row, showing
from tests.support.harness.state import boots, entry, killed_after
from tests.support.harness.world import OWNER
from tests.support.standins.whatsapp import WhatsApp


def test_an_upgrade_waits_for_lost_secrets_and_keeps_its_own_pairing_and_plan(world, user):
    world.internet.mount(WhatsApp())
    onboarding, _ = showing(user, *world.onboarding("ada", *BOTH), **world.answers())
    phone(user, f"scan {MINE}")
    user.finish(onboarding)
    # The latest session is another sandbox's.
    assert killed_after(user, 4, *world.onboarding("bob"), **world.answers(world.new_bot())) is None
    keys, started, ada, bob = user.inside("ada", KEYS), boots(user), entry(user), entry(user, "bob")
    assert bob.session.plan.channels
    for digest in (ref.hash for ref in list_credentials(ada)):
        (user.state / "secrets" / ada.id / digest).unlink()
    upgrade = ("rebuild", "ada", "--agent-version", "2.0")

    refusal = user.run(*upgrade, code=2).err

    assert "TELEGRAM_BOT_TOKEN" in refusal
    assert "PORTSIDE_MODEL_KEY" in refusal
    assert (entry(user), boots(user)) == (ada, started)

    user.run(*upgrade, **world.answers())

    assert world.bot.ask(OWNER, "hi", expect="tiny ") == "tiny 2.0: hi"
    assert (user.inside("ada", KEYS), row(user)["connected"]) == (keys, True)
    assert (entry(user).plan.channels, entry(user, "bob")) == (ada.plan.channels, bob)
