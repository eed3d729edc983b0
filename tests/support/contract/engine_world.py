"""A world whose sandboxes run on the engine under test, and that leaves nothing there."""

import os
import signal
from contextlib import ExitStack, suppress

from portside.store import Store
from tests.support.contract.platforms import PLATFORMS
from tests.support.harness.user import ENGINE
from tests.support.harness.world import OWNER, World
from tests.support.standins.service import random_text, wait_for

FETCH = """
import sys, urllib.request as web
try:
    print(web.urlopen(web.Request(sys.argv[1], headers=dict(h.split(": ") for h in sys.argv[2:]))).read().decode())
except OSError as error:
    print(error)
"""


class EngineWorld(World):
    def __init__(self, folder):
        super().__init__(folder)
        self.platform = PLATFORMS[ENGINE](self.user)
        self._made = set()

    def __exit__(self, *details):
        try:
            self.clear()
        finally:
            super().__exit__(*details)

    def onboarding(self, name="ada", *flags, agent="tiny"):
        return super().onboarding(name, *flags, *self.platform.flags, agent=agent)

    def sandboxes(self):
        found = {sandbox.name: sandbox for sandbox in Store(self.user.state).list_all()}
        self._made |= {sandbox.instance for sandbox in found.values()}
        return found

    def instance(self, name="ada"):
        return self.sandboxes()[name].instance

    def clear(self, keep=()):
        """Whatever `destroy` leaves, or fails at, goes by the engine's own tools."""
        with ExitStack() as steps:
            kept = set()
            steps.callback(self._remove_all_but, kept)
            for name, sandbox in self.sandboxes().items():
                if name in keep:
                    kept.add(sandbox.instance)
                else:
                    steps.callback(self.user.run, "destroy", name, "--yes", code=None)

    def _remove_all_but(self, kept):
        self.platform.remove_planted()
        if not kept:
            # A supervisor would make it all again.
            for pid in self.user.supervisors():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for instance in self._made - kept:
            self.platform.remove(instance)
        self._made &= kept

    def kill_supervisor(self, name="ada"):
        sandbox_id = self.sandboxes()[name].id

        def supervisors():
            return [pid for pid, line in self.user.processes().items() if f"portside.supervisor {sandbox_id}" in line]

        (pid,) = supervisors()
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not supervisors())

    def fetch(self, url, *headers, name="ada"):
        """From inside, with Python, since an image need have no curl."""
        return self.user.run("exec", name, "--", "python3", "-c", FETCH, url, *headers).out.strip()


def replies(bot, person=OWNER):
    """Both the bot's token and the model's key are swapped on the way."""
    word = random_text(8)
    return bot.ask(person, f"model: {word}", expect=word) == f"echo: {word}"


def tell_new_word(bot):
    """Tell the agent a new word, and return it."""
    word = random_text(8)
    bot.ask(OWNER, word, expect=word)
    return word


def version(bot):
    word = random_text(8)
    return bot.ask(OWNER, word, expect=word).removeprefix("tiny ").partition(":")[0]
