"""`describe` and `apply` on an engine that uses images. tests/flows/fleet has them on bubblewrap."""

import pytest
import yaml

from tests.support import fleet
from tests.support.contract.engine_world import replies

pytestmark = pytest.mark.image


def test_a_described_sandbox_is_copied_and_then_changed(world, user):
    described, bot = yaml.safe_load(user.run("describe", "ada").out)["sandboxes"], world.new_bot()
    assert user.json("apply", fleet.write(user, described)) == {"changes": []}
    bob = yaml.safe_load(yaml.safe_dump(described["ada"]).replace("ADA__", "BOB__"))
    secrets = {"BOB__TELEGRAM_BOT_TOKEN": bot.token, "BOB__OPENAI_API_KEY": world.model.key}
    flags = ("--yes", *world.platform.flags)

    user.run("apply", fleet.write(user, {"bob": bob}), *flags, **world.internet.environment, **secrets)

    assert replies(bot)
    user.inside("bob", "mkdir -p ~/.tiny/telegram && touch ~/.tiny/telegram/keys ~/notes")
    path = fleet.write(user, {"bob": bob | {"channels": {}, "overrides": {"a": 1}}})

    user.run("apply", path, "--yes")

    user.inside("bob", "test ! -e ~/.tiny/telegram/keys && test -e ~/notes")
    assert user.json("apply", path) == {"changes": []}
    assert user.json("status", "bob")["healthy"]
