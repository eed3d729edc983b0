"""Each real agent is talked to through an outage, a freeze, a failed rebuild and a backup, and forgets nothing."""

import itertools
import re
import threading
import time
from contextlib import closing, contextmanager

import pytest

from portside.agents.hermes import runtime as hermes
from tests.agents.openclaw.test_rebuild import BROKEN, cache_with_a_broken_version
from tests.support.harness.talk import recalls
from tests.support.harness.user import CACHE, User
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for

pytestmark = [pytest.mark.agent, pytest.mark.long_only]

OUTAGE_SECONDS = 15 * 60
# Three minutes to notice, and two to boot and answer.
RECOVERY_SECONDS = 5 * 60
HOSTS = ("api.telegram.org", "api.openai.com")
# The gateway of either agent, and nothing of the sandbox's own.
FREEZE = "for p in /proc/[0-9]*; do grep -qsaE '^openclaw|start[.]py' $p/cmdline && kill -STOP ${p#/proc/}; done; true"


def cache_with_a_broken_hermes(cache):
    """Its Python passes every check, and then will not run the gateway."""
    python = hermes.get_install_dir(cache, BROKEN) / "venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\ncase "$*" in *gateway*) echo cannot run >&2; exit 1;; esac\n')
    python.chmod(0o755)
    for extra in ("", "telegram", hermes.TOOLS_EXTRA):
        installed = hermes.get_install_dir(CACHE, hermes.PINNED_VERSION, extra)
        (cache / installed.name).symlink_to(installed)
        if extra:
            hermes.get_install_dir(cache, BROKEN, extra).mkdir()
    return cache


class Owner:
    """Writes to the bot again a few seconds after each answer."""

    def __init__(self, bot):
        self.bot, self.said = bot, []

    def answered(self):
        return {word for sent in list(self.bot.sent) for word in re.findall(r"echo: (word\d+x)", sent.text)}

    @contextmanager
    def talking(self):
        done = threading.Event()

        def talk():
            for number in itertools.count():
                self.said.append(f"word{number}x")
                self.bot.say(OWNER, f"say: {self.said[-1]}")
                while not done.wait(3) and self.said[-1] not in self.answered():
                    pass
                if done.wait(2):
                    return

        thread = threading.Thread(target=talk)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def await_answers(self, after):
        began, before = time.monotonic(), len(self.answered())
        wait_for(
            lambda: len(self.answered()) >= before + 2,
            RECOVERY_SECONDS,
            lambda: f"answers after {after}; last: {[sent.text for sent in self.bot.sent[-3:]]}",
        )
        print(f"Two more answers came {time.monotonic() - began:.0f} s after {after}.", flush=True)

    def assert_remembered(self, words):
        assert words and [word for word in words if not recalls(self.bot, word)] == []


@pytest.mark.parametrize("agent", ["hermes", "openclaw"])
def test_the_bot_comes_back_by_itself_and_remembers_every_answer(world, user, agent, tmp_path):
    make_cache = cache_with_a_broken_hermes if agent == "hermes" else cache_with_a_broken_version
    user.environment["PORTSIDE_CACHE"] = str(make_cache(tmp_path / "links"))
    world.onboard(agent=agent)
    owner, archive = Owner(world.bot), tmp_path / "ada.backup"
    with owner.talking():
        owner.await_answers("onboarding")

        user.inside("ada", FREEZE)
        owner.await_answers("the freeze")

        user.run("rebuild", "ada", "--yes", "--agent-version", BROKEN, code=1)
        owner.await_answers("the failed rebuild")

        backed_up = owner.answered()
        user.run("backup", "ada", archive)
        owner.await_answers("the backup")

        for host in HOSTS:
            world.internet.fault(host, "blocked")
        time.sleep(OUTAGE_SECONDS)
        for host in HOSTS:
            world.internet.fault(host, None)
        owner.await_answers("the outage")
    wait_for(lambda: owner.said[-1] in owner.answered(), 60, "the last answer")
    assert owner.answered() == set(owner.said)
    owner.assert_remembered(owner.said)
    user.run("status", "ada", "--check")

    user.run("destroy", "ada", "--yes")
    with closing(User(tmp_path / "elsewhere", lambda: world.canaries)) as elsewhere:
        elsewhere.run("restore", archive, **world.answers())
        elsewhere.run("start", "ada", **world.internet.environment)
        owner.assert_remembered(backed_up)
