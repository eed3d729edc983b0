"""`autostart`, with a real systemd."""

import os
import signal

import pytest

from tests.support.harness.systemd import Manager
from tests.support.harness.world import OWNER, World
from tests.support.standins.service import wait_for


def units(user):
    return sorted((user.folder / "home").rglob("portside-*.service"))


@pytest.mark.root
def test_systemd_keeps_a_sandbox_as_the_user_left_it(tmp_path):
    with World(tmp_path / "100% of %h $HOME") as world, Manager(world.user) as manager:
        user, bot = world.user, world.bot
        world.onboard()
        assert "enable-linger" in user.run("autostart", "ada", "on").text
        unit = units(user)[-1]

        def show(name):
            return manager.run("systemctl", "show", "--value", "-p", name, unit.name).stdout.strip()

        def count(words):
            return user.run("logs", "ada").out.count(words)

        assert show("OOMPolicy") == "continue"
        assert not any(secret in unit.read_text() for secret in world.canaries)
        wait_for(lambda: len(user.supervisors()) == 2, what="the unit to stand by")
        assert count("booted") == 1

        # First the supervisor that onboarding started dies, and then the unit's own.
        (detached,) = set(user.supervisors()) - {int(show("MainPID"))}
        for boots, victim in enumerate([detached, int(show("MainPID"))], 2):
            os.kill(victim, signal.SIGKILL)
            wait_for(lambda boots=boots: count("booted") == boots, what="a new agent")
        assert bot.ask(OWNER, "back", expect="back")

        manager.restart()
        assert bot.ask(OWNER, "rebooted", expect="rebooted")
        assert count("flushed") == 1

        user.run("stop", "ada")
        manager.restart()
        wait_for(lambda: show("ActiveState") == "inactive", what="the unit to end")
        assert (user.states(), user.supervisors(), show("Result")) == ({"ada": "stopped"}, [], "success")

        user.run("start", "ada")
        assert user.supervisors() == [int(show("MainPID"))]
        user.run("autostart", "ada", "off")
        assert (units(user), user.states()) == ([], {"ada": "running"})

        user.run("autostart", "ada", "on")
        # It gets a runtime folder of its own, or it would take the manager's socket.
        verdict = manager.run("systemd-analyze", "verify", unit, XDG_RUNTIME_DIR=str(tmp_path))
        assert (verdict.returncode, verdict.stderr) == (0, "")
        user.run("destroy", "ada", "--yes")
        assert (units(user), user.processes(), show("LoadState")) == ([], {}, "not-found")


def test_with_no_manager_it_says_so_and_changes_nothing(world, user, tmp_path):
    world.save_only()
    result = user.run("autostart", "ada", "on", code=1, XDG_RUNTIME_DIR=tmp_path)
    assert "portside serve ada" in " ".join(result.err.split())
    assert units(user) == []
    assert user.json("status", "ada")["autostart"] is False
