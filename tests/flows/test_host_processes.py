"""Every process that Portside starts or signals on the host, however briefly it lives."""

import json
import os
import signal
import subprocess
import sys

from tests.support.harness.user import PLUGINS
from tests.support.standins.service import wait_for

# Supervisors inherit it with PYTHONPATH.
AUDIT = """
import json, sys

def note(event, arguments):
    if event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system", "os.kill", "os.killpg"):
        with open({path!r}, "a") as file:
            print(json.dumps([event, *arguments[:2]], default=str), file=file)

sys.addaudithook(note)
"""
REPORTS = ("status ada", "runs list", "secrets list ada", "notify list ada", "doctor ada --offline")


def test_no_command_line_holds_a_secret_and_no_old_id_is_signalled(world, user):
    record = user.folder / "audit.jsonl"
    (user.folder / "audit").mkdir()
    (user.folder / "audit" / "sitecustomize.py").write_text(AUDIT.format(path=str(record)))
    user.environment["PYTHONPATH"] = f"{user.folder / 'audit'}:{PLUGINS}"
    world.onboard()
    old = set(user.processes())
    (supervisor,) = user.supervisors()
    os.kill(supervisor, signal.SIGKILL)
    wait_for(lambda: not (user.processes() or world.bot.polling), what="the sandbox to end")
    earlier, before = len(record.read_text().splitlines()), user.files()

    for report in REPORTS:
        user.run(*report.split(), code=int(report.startswith("doctor")))
    assert user.files() == before
    user.run("stop", "ada")
    user.run("start", "ada")

    written = record.read_text()
    assert "portside.supervisor" in written and "--die-with-parent" in written
    assert [secret for secret in world.canaries if secret in written] == []
    events = [json.loads(line) for line in written.splitlines()[earlier:]]
    assert [event for event in events if event[0].startswith("os.kill") and event[1] in old] == []


def test_a_child_that_has_not_run_its_own_program_is_not_counted_as_its_parent(user):
    """A supervisor starts programs at any time, and many tests count supervisors."""
    command = [sys.executable, "-c", "import os; os.fork() and os.write(1, b'.'); os.read(0, 1)"]
    with subprocess.Popen(command, env=user.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.read(1)
        assert list(user.processes()) == [parent.pid]
