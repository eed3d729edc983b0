"""A supervisor hands over to an upgraded Portside by itself. Each test installs a copy of the package, and edits it."""

import shutil
import time

import pytest

from portside.store import Store
from tests.support.harness.user import PLUGINS, ROOT
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for

LOOP = "supervisor/daemon/loop.py"


@pytest.fixture
def edit(user):
    """Put a copy of Portside first on the user's path, and return a function that replaces text in one of its files."""
    package = shutil.copytree(ROOT / "cli" / "portside", user.folder / "installed" / "portside")
    for data in ("migrations", "schemas"):
        shutil.copytree(ROOT / data, package / data)
    user.environment["PYTHONPATH"] = f"{package.parent}:{PLUGINS}"

    def replace(name, old, new):
        text = (package / name).read_text()
        assert old in text
        (package / name).write_text(text.replace(old, new))

    return replace


def count(user, words):
    store = Store(user.state)
    return (store.folder(store.get("ada").id) / "sandbox.log").read_text().count(words)


def test_it_hands_over_in_place_once_the_new_code_works_and_no_turn_or_command_is_under_way(world, user, edit):
    edit("supervisor/daemon/upgrades.py", "_SCAN_SECONDS = 5", "_SCAN_SECONDS = 0.1")
    world.onboard()
    supervisors = user.supervisors()

    edit(LOOP, "import json", "import not_installed_yet")
    wait_for(lambda: count(user, "No module named 'not_installed_yet'"))
    assert user.json("status", "ada")["problem"] == "supervisor outdated"
    assert world.bot.ask(OWNER, "during", expect="during")

    user.inside("ada", "touch /tmp/busy")
    edit(LOOP, '"supervisor started"', '"new code started"')
    edit(LOOP, "import not_installed_yet", "import json")
    time.sleep(3)
    with Store(user.state).change_lock("ada", 0) as held:
        assert held and not count(user, "handing over")
        user.inside("ada", "rm /tmp/busy")
        time.sleep(1)
        assert not count(user, "handing over")

    wait_for(lambda: count(user, "handing over"))
    assert world.bot.ask(OWNER, "after", expect="after")
    wait_for(lambda: count(user, "new code started") and user.json("status", "ada")["healthy"])
    assert (user.supervisors(), count(user, "cannot run ada yet"), count(user, "flushed")) == (supervisors, 1, 1)
    # The new code has released the change lock.
    user.run("stop", "ada")


def test_any_change_but_no_backup_replaces_an_outdated_supervisor_unless_the_new_code_is_broken(world, user, edit):
    edit("supervisor/daemon/upgrades.py", "_SCAN_SECONDS = 5", "_SCAN_SECONDS = 600")
    world.onboard()
    for command in ("notify set ada telegram", "channels start ada telegram"):
        old, started = user.supervisors(), count(user, "supervisor started")
        edit(LOOP, "import json", "import json ")
        user.run("backup", "ada", f"{started}.backup")
        assert count(user, "supervisor started") == started
        user.run(*command.split())
        # The process stays, so `portside serve` sees no exit.
        assert (user.supervisors(), count(user, "supervisor started")) == (old, started + 1)
    edit(LOOP, "import json", "import json ")
    user.run("restart", "ada")
    assert (count(user, "supervisor started"), count(user, "restarting the agent")) == (started + 2, 0)

    edit(LOOP, "import json", "import not_installed")
    for command in ("restart ada", "network allow ada example.org"):
        assert "the old one keeps running ada" in user.run(*command.split(), code=1).err
    assert "hands over by itself" in user.json("status", "ada")["detail"]
    assert (user.supervisors(), count(user, "supervisor started")) == (old, started + 2)
    assert world.bot.ask(OWNER, "after", expect="after")
