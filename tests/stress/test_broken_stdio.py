"""Output that goes nowhere, and a working folder that is gone."""

import subprocess

import pytest

from portside.commands import BUG
from tests.support.harness.user import PORTSIDE
from tests.support.stress.sweep import (
    CHANGES,
    LOOKS,
    OTHERS,
    REPORTS,
    assert_answers,
    assert_refused,
    set_up_sandbox,
    some,
    sweeping,
)

FAULTS = (
    ["full stdout"],
    ["unread stdout"],
    ["full stderr"],
    ["unread stderr"],
    ["closed stdin", "closed stdout", "closed stderr"],
    ["homeless"],
)
# With no working folder, these name a path that cannot be found.
RELATIVE = ("share", "restore", "backup", "cp")


@pytest.mark.long
def test_the_work_is_done_wherever_the_output_goes(world, user, long):
    set_up_sandbox(world)
    with sweeping(world) as sweeper:
        for number, faults in enumerate(FAULTS):
            host = f"host{number}.example"
            commands = [f"network allow ada {host}", *some(REPORTS, long, 1, number), *CHANGES * long]
            for turn, command in enumerate(commands, number):
                result = sweeper.run(command, as_json=bool(turn % 2), faults=faults)
                if faults == ["full stdout"] and result.code:
                    assert_refused(command, result, "Cannot write the output. No space left on device")
                elif faults == ["unread stdout"]:
                    assert "Error" not in result.err, (command, result.err)
                elif faults == ["homeless"] and command.startswith(RELATIVE):
                    assert_refused(command, result, "folder no longer exists", "is not a file that you can read")
                else:
                    assert result.code == 0, (faults, command, result.text)
            assert host in sweeper.must("network list ada").out
            if long:
                for command in (*LOOKS, *OTHERS, "destroy bob --yes", "destroy copy --yes"):
                    sweeper.run(command, faults=faults)
                assert user.states() == {"ada": "running"}
    assert_answers(world.bot)


@pytest.mark.parametrize("redirection", [">/dev/full", ">&- 2>&- <&-", "--json 2>/dev/full >/dev/full"])
def test_from_a_real_shell(user, redirection):
    script = f"{PORTSIDE} agents list {redirection}"
    done = subprocess.run(["sh", "-c", script], env=user.environment, capture_output=True, text=True)
    assert done.returncode == ("full" in redirection)
    assert done.stderr.startswith("Error: Cannot write the output") == (redirection == ">/dev/full")
    assert "Traceback" not in done.stderr and BUG not in done.stderr
