"""Random changes, resumes and rebuilds, against a model of the plan that fits in a dict."""

import contextlib
import io
import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from portside.commands import run
from portside.plan.types import hash_text
from tests.support.harness.state import entry, killed_after, staged, stored_secrets
from tests.support.harness.user import PLUGINS
from tests.support.harness.world import World

bots = st.integers(0, 2)
allowlists = st.sampled_from(["42", "42,43", "7"])


class Plans(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = contextlib.ExitStack()
        folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.world = self.cleanup.enter_context(World(folder))
        self.user = self.world.user
        self.bots = [self.world.bot, self.world.new_bot(), self.world.new_bot()]
        # Another sandbox holds the last bot throughout.
        self.world.save_only("rival", bot=self.bots[2])
        self.channel = {"bot": 0, "allowed": "42", "stopped": False}
        self.finished = False
        self.history = []

    def teardown(self):
        self.cleanup.close()

    def portside(self, *arguments, code=0, **variables):
        """In this process, for speed. A token is always left exported, to tempt it."""
        environment = self.user.environment | self.world.answers() | variables
        said = io.StringIO()
        with (
            mock.patch.dict(os.environ, environment, clear=True),
            contextlib.redirect_stdout(said),
            contextlib.redirect_stderr(said),
        ):
            assert run(list(arguments)) == code, said.getvalue()

    @initialize(effects=st.integers(4, 7))
    def onboard_halfway(self, effects):
        assert killed_after(self.user, effects, *self.world.onboarding(), **self.world.answers()) is None

    @rule(stopped=st.booleans())
    def stop_or_start(self, stopped):
        taken = self.channel and self.channel["bot"] == 2 and not stopped
        self.portside("channels", "stop" if stopped else "start", "ada", "telegram", code=self.code(refused=taken))
        if self.channel and not taken:
            self.channel["stopped"] = stopped

    @rule()
    def remove(self):
        self.portside("channels", "remove", "ada", "telegram")
        self.channel = None

    @rule(bot=bots, allowed=allowlists)
    def add(self, bot, allowed):
        taken = self.channel is None and bot == 2
        answers = {"TELEGRAM_BOT_TOKEN": self.bots[bot].token, "TELEGRAM_ALLOWED_IDS": allowed}
        self.portside("channels", "add", "ada", "telegram", code=int(taken), **answers)
        if self.channel is None and not taken:
            self.channel = {"bot": bot, "allowed": allowed, "stopped": False}

    @rule(bot=bots)
    def rotate(self, bot):
        taken = self.channel and bot == 2 and not self.channel["stopped"]
        token = self.bots[bot].token
        self.portside("channels", "rotate", "ada", "telegram", "-y", code=self.code(taken), TELEGRAM_BOT_TOKEN=token)
        if self.channel and not taken:
            self.channel["bot"] = bot

    @rule(allowed=allowlists)
    def set_allowlist(self, allowed):
        self.portside("channels", "set", "ada", "telegram", f"allowedIds={allowed}", code=self.code(refused=False))
        if self.channel:
            self.channel["allowed"] = allowed

    @rule()
    def resume_or_rebuild(self):
        self.portside(*(["rebuild", "ada"] if self.finished else ["onboard", "ada", "--resume"]))
        self.finished = True

    @rule(data=st.data())
    def stage_an_earlier_plan(self, data):
        plan, channel = data.draw(st.sampled_from(self.history))
        exported = {"TELEGRAM_BOT_TOKEN": self.bots[channel["bot"]].token} if channel else {}
        command = ["rebuild", "ada"] if self.finished else ["onboard", "ada", "--resume"]
        self.portside(*command, **staged(plan), **exported)
        self.channel, self.finished = channel and dict(channel), True

    def code(self, refused):
        return 2 if self.channel is None else int(bool(refused))

    @invariant()
    def the_store_agrees_with_the_model(self):
        sandbox, expected = entry(self.user), self.channel
        self.history.append((sandbox.plan.to_json(), expected and dict(expected)))
        stored = [(each.bindings[0].hash, each.values["allowedIds"], each.disabled) for each in sandbox.plan.channels]
        token = expected and self.bots[expected["bot"]].token
        assert stored == ([(hash_text(token), expected["allowed"], expected["stopped"])] if expected else [])
        assert sandbox.session.plan == sandbox.plan
        assert stored_secrets(self.user) & {bot.token for bot in self.bots[:2]} == {token} - {None, self.bots[2].token}
        active = expected and not expected["stopped"] and expected["bot"]
        assert not any(bot.polling for number, bot in enumerate(self.bots) if active is False or number != active)
        assert not any(bot.conflicts for bot in self.bots)


@pytest.mark.sandbox
def test_the_plan_follows_its_model(monkeypatch):
    monkeypatch.syspath_prepend(PLUGINS)
    run_state_machine_as_test(Plans, settings=settings(max_examples=8, stateful_step_count=14))
