"""A first week with each real agent. Each feature has tests of its own, and here they share one sandbox."""

import json
from contextlib import closing

import pytest

from portside import agents
from tests.support.agents import parity
from tests.support.browser.site import HOST, ScriptedSite
from tests.support.harness import talk
from tests.support.harness.user import CACHE, User
from tests.support.harness.world import OWNER, STRANGER
from tests.support.standins.model import media
from tests.support.standins.service import random_text, wait_for

pytestmark = [pytest.mark.agent, pytest.mark.long_only]

FAMILY, MEMBER = -1001, 43
NEXT_VERSIONS = {"hermes": "0.19.9", "openclaw": "2026.9.99"}
PASSPHRASE = {"PORTSIDE_BACKUP_PASSPHRASE": "a long passphrase"}


class Week:
    def __init__(self, world, agent):
        self.world, self.agent, self.user, self.bot = world, agent, world.user, world.bot
        self.pinned = agents.get(agent).pinned_version
        self.site = world.internet.mount(ScriptedSite())
        self.bot.privacy_mode = False
        self.user.environment["PORTSIDE_CACHE"] = str(self._link_cache())

    def _link_cache(self):
        """Return a cache that also has the pinned agent's files under a later number, which needs no download."""
        cache = self.user.folder / "cache"
        cache.mkdir()
        for folder in CACHE.glob("[!.]*"):
            for name in {folder.name, folder.name.replace(self.pinned, NEXT_VERSIONS[self.agent])}:
                (cache / name).symlink_to(folder)
        return cache

    def _use_tool(self, tool, **arguments):
        if self.agent == "openclaw":
            tool, arguments = "tool_call", {"id": tool, "args": arguments}
        talk.read_replies()
        # Escaped, or the stand-in model would obey a reminder's words now.
        call = json.dumps(arguments).replace("say:", r"say\u003a")
        return self.bot.ask(OWNER, f"tool: {tool} {call}", expect="tool said")

    def _count_sent(self, words):
        return sum(words in sent.text for sent in self.bot.sent)

    def _wait_for_another(self, words, act=lambda: None):
        before = self._count_sent(words)
        act()
        wait_for(lambda: self._count_sent(words) > before, 130, lambda: f"{words!r} after {self.bot.sent[-3:]}")

    def _recalls(self, word):
        talk.read_replies()
        return talk.recalls(self.bot, word)

    def onboard(self):
        self.world.onboard("ada", agent=self.agent)
        self.bot.ask(OWNER, "say: marzipan", expect="echo: marzipan")

    def set_up(self):
        self.user.run("budget", "ada", "--daily", "5")
        self.user.run("browser", "ada", "on")
        self.user.run("network", "allow", "ada", HOST)
        self.user.run("groups", "allow", "ada", "telegram", FAMILY, "--members", MEMBER, "--no-verify")

    def set_reminder(self):
        if self.agent == "hermes":
            self._use_tool("cronjob", action="create", name="teatime", schedule="every 1m", prompt="say: tea")
            return
        job = {
            "name": "teatime",
            "schedule": {"kind": "every", "everyMs": 60_000},
            "sessionTarget": "isolated",
            "payload": {"kind": "agentTurn", "message": "say: tea"},
            "delivery": {"mode": "announce", "channel": "telegram", "to": str(OWNER)},
        }
        self._use_tool("automations", action="add", job=job)

    def assert_hears_and_sees(self):
        spoken, model = random_text(8), self.world.model
        talk.read_replies()
        self._wait_for_another(
            "echo: voice", lambda: self.bot.send_voice(OWNER, media.voice_note(spoken), "say: voice")
        )
        assert any(spoken.encode() in each.body for each in model.requests if b"say: voice" in each.body)
        talk.read_replies()
        model.requests.clear()
        self._wait_for_another("echo: photo", lambda: self.bot.send_photo(OWNER, media.picture(), "say: photo"))
        assert any(parity.IMAGE.search(each.body.decode(errors="replace")) for each in model.requests)

    def assert_browses(self):
        self.site.word, url = random_text(10), f"https://{HOST}/{random_text(6)}"
        if self.agent == "hermes":
            self._use_tool("browser_navigate", url=url)
        else:
            # Chromium's first start can outlast OpenClaw's limit, and OpenClaw then asks the model to retry.
            if "timed out" in self._use_tool("browser", action="open", targetUrl=url):
                self._use_tool("browser", action="open", targetUrl=url)
            self._use_tool("browser", action="snapshot")
        assert self.world.model.heard(self.site.word)

    def assert_answers_in_the_group(self):
        word, mention = random_text(8), f"@{self.bot.username}"
        self.bot.say(STRANGER, f"{mention} say: let me in", FAMILY)
        self.bot.ask(MEMBER, f"{mention} say: {word}", expect=f"echo: {word}", group=FAMILY)
        assert not self._count_sent("let me in")

    def assert_has_the_reminder(self):
        assert "teatime" in self._use_tool("cronjob" if self.agent == "hermes" else "automations", action="list")

    def assert_remembers(self):
        assert self._recalls("marzipan")

    def assert_all_works(self):
        self.assert_remembers()
        self.assert_has_the_reminder()
        self.assert_hears_and_sees()
        self.assert_browses()
        self.assert_answers_in_the_group()

    def upgrade(self):
        self.user.run("rebuild", "ada", "--agent-version", NEXT_VERSIONS[self.agent], "--dry-run")
        self.user.run("rebuild", "ada", "--agent-version", NEXT_VERSIONS[self.agent])
        assert self.user.json("status", "ada")["agentVersion"] == NEXT_VERSIONS[self.agent]
        self.bot.ask(OWNER, "say: nougat", expect="echo: nougat")

    def roll_back(self):
        self.user.run("rollback", "ada", "--yes")
        assert self.user.json("status", "ada")["agentVersion"] == self.pinned
        assert not self._recalls("nougat")

    def move_to(self, elsewhere):
        file = self.user.folder / "ada.backup"
        self.user.run("backup", "ada", file, "--with-secrets", **PASSPHRASE)
        self.user.run("stop", "ada")
        elsewhere.run("restore", file, **PASSPHRASE, **self.world.internet.environment)
        self.user = elsewhere
        self.user.run("start", "ada")

    def assert_is_reminded(self):
        self._wait_for_another("echo: tea")

    def assert_the_budget_holds(self):
        self.world.model.output_tokens = 5_000_000
        self._wait_for_another("used all of its budget", lambda: self.bot.say(OWNER, "say: at length"))
        self.world.model.output_tokens = 5
        talk.read_replies()
        self.bot.ask(OWNER, "say: more", expect="reached the daily limit of its budget")
        self.user.run("budget", "ada", "--daily", "500")
        talk.read_replies()
        assert talk.answers(self.bot)


@pytest.mark.parametrize("agent", NEXT_VERSIONS)
def test_all_that_is_set_up_works_after_an_upgrade_a_rollback_and_a_restore(world, agent, tmp_path_factory):
    week = Week(world, agent)
    week.onboard()
    week.set_up()
    week.set_reminder()
    week.assert_all_works()

    week.upgrade()
    week.assert_all_works()

    week.roll_back()
    week.assert_all_works()

    with closing(User(tmp_path_factory.mktemp("elsewhere"), lambda: world.canaries)) as elsewhere:
        week.move_to(elsewhere)
        week.assert_all_works()
        week.assert_is_reminded()
        week.assert_the_budget_holds()
        assert elsewhere.json("status", "ada")["healthy"]
        assert not elsewhere.leaks()
    assert world.bot.conflicts == 0
