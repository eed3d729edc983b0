"""`apply` of a file that changes nothing, as the fleet grows."""

from functools import partial

import yaml

from tests.bench.usage import growth, usage_of
from tests.support import fleet
from tests.support.harness.user import User

NEEDS_AGENT = False
SIZES = (100, 1_000)
ENTRY = {
    "agent": "tiny",
    "models": [fleet.MODEL],
    "channels": {"telegram": fleet.SETTINGS["telegram"]},
    "network": {"allow": ["github"]},
    "limits": {"memory": "2G"},
    "budget": {"dailyTokens": "2M"},
    "overrides": {"greeting": "hello"},
}


def measure(world, rounds):
    takers = {size: _prepare(User(world.user.folder / f"apply-{size}"), size) for size in SIZES}
    yield from growth("apply, no change", rounds, takers, 12)


def _prepare(user, size):
    """The file is as a person writes it, so that each entry is read in full."""
    entries = {f"box{number}": ENTRY for number in range(size)}
    path, env_file = fleet.write(user, entries), user.folder / "secrets.env"
    secrets = {key: value for name in entries for key, value in fleet.make_secrets(name, ENTRY).items()}
    env_file.write_text("".join(f"{key}={value}\n" for key, value in secrets.items()))
    user.patience = 1800
    user.run("apply", path, "--yes", "--no-verify", "--no-start", "--env-file", env_file)
    assert len(yaml.safe_load(user.run("describe").out)["sandboxes"]) == size
    assert user.json("apply", path) == {"changes": []}
    return partial(usage_of, user, "apply", path)
