"""Every command, to be run under a fault."""

import json
import subprocess
import sys
from contextlib import contextmanager
from random import Random

from tests.support.harness.user import ROOT, Result, schema_of, validator
from tests.support.harness.world import OWNER
from tests.support.standins.service import random_text

REPORTS = (
    "list",
    "status ada",
    "plan ada",
    "logs ada",
    "channels list ada",
    "network list ada",
    "notify list ada",
    "secrets list ada",
    "runs list",
    "runs list ada",
    "runs show RUN",
    "rebuild ada --dry-run",
)
# They read the store too, but may fail or find fault for reasons of their own.
LOOKS = ("doctor --offline", "doctor ada", "agents list", "manifests ada", "exec ada -- true", "cp ada:.tiny copied")
# In this order each changes something, and the bot is answering again after the last.
CHANGES = (
    "network allow ada a.example",
    "network deny ada a.example",
    "network mode ada open",
    "notify set ada telegram",
    "notify clear ada",
    "secrets add ada MY_KEY --host keys.example --header X-Key",
    "secrets remove ada MY_KEY",
    "model set ada --model gpt-5",
    "channels set ada telegram TELEGRAM_ALLOWED_IDS=42,43",
    "channels invite ada telegram --no-wait",
    "channels stop ada telegram",
    "channels start ada telegram",
    "channels remove ada telegram --yes",
    "channels add ada telegram",
    "share ada shared",
    "rebuild ada --yes",
    "rollback ada --yes",
    "restore ada.backup --name copy",
    "onboard bob --agent tiny --provider openai --model gpt-5-mini --no-verify --no-start",
    "doctor --offline --background",
    "stop ada",
    "start ada",
)
# Whether these change anything depends on what they find.
OTHERS = (
    "channels rotate ada telegram",
    "config edit ada --discard",
    "autostart ada off",
    "backup ada second.backup --yes",
    "doctor --offline --fix --yes",
    "doctor migrate --yes",
    "doctor migrate --undo --yes",
)
DESTROY = "destroy ada --yes"
_WITHOUT_JSON = ("exec", "manifests")
_MY_KEY = "key-5d0c1e7a9b3f48e2a6c4"


class Sweeper:
    """Runs commands as the user would, but as forks of one process, which saves their imports."""

    def __init__(self, world, prefix, constants):
        self.user, self._count, self._run_id = world.user, 0, world.run_id
        self._variables = world.answers() | {"MY_KEY": _MY_KEY}
        self._second_token = world.new_bot().token
        self.forker = subprocess.Popen(
            [*prefix, sys.executable, "-P", ROOT / "tests/support/harness/forking.py", *constants],
            env=self.user.environment,
            cwd=self.user.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, command, as_json=False, faults=(), **variables):
        arguments = command.replace("RUN", self._run_id).split()
        as_json = as_json and arguments[0] not in _WITHOUT_JSON
        environment = self.user.environment | self._variables | variables
        if arguments[0] == "onboard":
            environment["TELEGRAM_BOT_TOKEN"] = self._second_token
        order = {"arguments": [*arguments, *["--json"] * as_json], "environment": environment, "patience": 120}
        print(json.dumps(order | {"faults": faults}), file=self.forker.stdin, flush=True)
        result = Result(*json.loads(self.forker.stdout.readline()))
        told = f"`{command}` exited {result.code}:\n{result.text}"
        assert result.code in (0, 1, 2), told
        assert not [
            mark
            for mark in ("Traceback", "Exception ignored", "a bug", "crashed", *self.user.secrets())
            if mark in result.text
        ], told
        if as_json and not any("stdout" in fault for fault in faults):
            document = json.loads(result.out)
            validator(schema_of(arguments, document)).validate(document)
        return result

    def must(self, command):
        result = self.run(command)
        assert result.code == 0, (command, result.text)
        return result

    def each(self, *commands):
        """Yield each with its result. They take turns at --json."""
        self._count += 1
        for number, command in enumerate(commands, self._count):
            yield command, self.run(command, as_json=bool(number % 2))

    def assert_reports_work(self):
        for command, result in self.each(*REPORTS):
            assert result.code == 0, (command, result.text)


@contextmanager
def sweeping(world, prefix=(), constants=()):
    sweeper = Sweeper(world, prefix, constants)
    try:
        yield sweeper
    finally:
        sweeper.forker.communicate()


def set_up_sandbox(world):
    """A running `ada`, and all that the commands refer to."""
    world.canaries.append(_MY_KEY)
    world.onboard()
    (world.user.folder / "shared").mkdir()
    world.user.run("backup", "ada", "ada.backup")
    world.run_id = world.user.json("runs", "list")["runs"][-1]["id"]


def assert_refused(command, result, *causes):
    """It failed, and named one of the causes, with a remedy on a later line."""
    lines = result.err.partition("Error: ")[2].splitlines()
    assert result.code and len(lines) > 1, (command, result.text)
    assert any(cause in result.err for cause in causes), (command, result.text)


def some(commands, long, count, seed):
    """All of them in the long form. In the short one, another few for each seed."""
    return commands if long else [commands[at] for at in sorted(Random(seed).sample(range(len(commands)), count))]


def assert_answers(bot):
    word = random_text(8)
    assert bot.ask(OWNER, word, expect=word, timeout=60)
