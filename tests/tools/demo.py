"""Real OpenClaw in its sandbox, with stand-ins for Telegram and the model. `scripts/demo` runs this."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pexpect

from portside.commands.ui.screen import is_dumb
from portside.files import remove_tree
from portside.paths import cache_home
from portside.redact import redact
from tests.support.harness.terminal import QUESTION_OPENS, pasted
from tests.support.harness.user import PORTSIDE
from tests.support.harness.world import OWNER, World

ONBOARD = ("onboard", "demo", "--agent", "openclaw", "--provider", "openai", "--channel", "telegram", "--no-autostart")
FIRST_MESSAGE = "run: echo Hello from the $(hostname)"
SECONDS_TO_SEE_THE_CODE = 3


@contextmanager
def temporary_world():
    """OpenClaw in the user's own cache, and everything else in a folder that goes away."""
    folder = Path(tempfile.mkdtemp(prefix="portside-demo-"))
    try:
        # With the user's own network settings, since the stand-in proxy reaches no registry.
        environment = os.environ | {"PORTSIDE_HOME": str(folder / "state")}
        with World(folder) as world:
            install = [PORTSIDE, "agents", "install", "openclaw"]
            if code := subprocess.run(install, env=environment, stdout=subprocess.DEVNULL).returncode:
                sys.exit(code)
            # No real account can have two underscores in a row, so the code leads to nobody's bot.
            world.bot.username = "stand_in__bot"
            del world.user.environment["PYTHONPATH"]
            world.user.environment |= world.internet.environment | {"PORTSIDE_CACHE": str(cache_home())}
            world.user.environment |= {name: os.environ[name] for name in ("PATH", "TERM", "TZ") if name in os.environ}
            try:
                yield world
            finally:
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    signal.signal(number, signal.SIG_IGN)
                for name in world.user.states():
                    world.user.run("destroy", name, "--yes", code=None)
    finally:
        remove_tree(folder)


def onboard_in_dialogue(world):
    """The user answers the real questions, while this pastes the secrets and scans the code."""
    columns, lines = shutil.get_terminal_size()
    child = pexpect.spawn(PORTSIDE, list(ONBOARD), env=world.user.environment, dimensions=(lines, columns))
    opens, written = re.escape(QUESTION_OPENS), bytearray()

    def scan(found):
        timer = threading.Timer(SECONDS_TO_SEE_THE_CODE, world.bot.say, (OWNER, f"/start {found[1]}"))
        timer.daemon = True
        timer.start()

    cues = {
        f"Make a key at.*{opens}": lambda _: child.send(pasted(world.model.key)),
        f"BotFather.*{opens}": lambda _: child.send(pasted(world.bot.token)),
        r"\?start=(\w+)\W": scan,
    }

    def watch(chunk):
        written.extend(chunk)
        for cue, act in cues.items():
            if found := re.search(cue, written.decode(errors="replace"), re.DOTALL):
                written.clear()
                act(found)
        return chunk

    with child:
        child.interact(escape_character=None, output_filter=watch)
    return child.exitstatus


def onboard_unattended(world):
    return subprocess.run([PORTSIDE, *ONBOARD], env=world.user.environment | world.answers()).returncode


def reply_to(bot, message):
    return redact(bot.ask(OWNER, message, expect="ran:" if message.startswith("run: ") else None))


def chat(bot):
    print("\nWhat you type goes to the agent through the stand-in Telegram. Ctrl-D ends it.")
    print("The stand-in model only echoes, but `run: COMMAND` makes it use the agent's")
    print("shell. Try `run: ls -A ~`, or `run: curl -sS https://example.com`.")
    with suppress(EOFError):
        while True:
            if message := input("\nyou> ").strip():
                try:
                    print(f"bot> {reply_to(bot, message)}")
                except AssertionError:
                    print("No reply came.")
    print()


def main():
    interactive = sys.stdin.isatty() and sys.stdout.isatty() and not is_dumb()
    sys.stdout.reconfigure(line_buffering=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    print("Telegram and the model are stand-ins on this machine, so you need no account.")
    print("OpenClaw, its sandbox and the onboarding are real.")
    if interactive:
        print("The demo pastes both secrets and scans the code for you. Just press Enter.\n")
    with temporary_world() as world:
        if (code := onboard_in_dialogue(world) if interactive else onboard_unattended(world)) != 0:
            print("The demo keeps nothing, so there is nothing to resume. Run it again.")
            return code or 1
        if interactive:
            chat(world.bot)
        else:
            print(f"\nyou> {FIRST_MESSAGE}\nbot> {reply_to(world.bot, FIRST_MESSAGE)}")
    print("The demo's sandbox is removed. For one of your own: scripts/run onboard")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        print("\nInterrupted. The demo's sandbox is removed.")
        sys.exit(130)
