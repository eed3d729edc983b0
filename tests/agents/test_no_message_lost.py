"""Several people write densely to a real agent while it is stopped in each way, and every message gets its answer."""

import itertools
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harness.talk import answers
from tests.support.harness.world import OWNER
from tests.support.standins.model.script import AGENT_CONTEXT

pytestmark = [pytest.mark.agent, pytest.mark.long_only]

MESSAGES = 500
PEOPLE = (OWNER, 43, 44, 45)
WORD = re.compile(r"msg\d{4}")
# What Hermes says when a message comes during a turn. Any other text that is no answer is a refusal.
NOTICES = ("⚡ Interrupting current task",)
QUIET_SECONDS = 45


class Crowd:
    def __init__(self, bot, model):
        self.bot, self.written, self._read = bot, {}, []
        self._random = random.Random(15)
        reply = model.reply

        def note_and_reply(turns, tools):
            # What OpenClaw quotes from the chat's history was not put to the model as a message.
            said = " ".join(AGENT_CONTEXT.sub("", turn.text) for turn in turns if turn.role == "user")
            answer = reply(turns, tools)
            if tools:
                self._read.append((set(WORD.findall(said)), set(WORD.findall(answer.text))))
            return answer

        model.reply = note_and_reply

    def write(self):
        word = f"msg{len(self.written):04}"
        self.written[word] = self._random.choice(PEOPLE)
        self.bot.say(self.written[word], f"say: {word}")
        time.sleep(self._random.uniform(0, 0.4))

    def echoes(self):
        return Counter(word for sent in self.bot.sent if not sent.deleted for word in WORD.findall(sent.text))

    def unanswered(self):
        """Both agents give the model several waiting messages as one turn, and its one reply answers them all."""
        echoed = self.echoes().keys()
        return sorted(self.written.keys() - {word for read, named in self._read if named & echoed for word in read})

    def await_answers(self):
        said, deadline = -1, 0.0
        while self.unanswered():
            if len(self.bot.sent) > said:
                said, deadline = len(self.bot.sent), time.monotonic() + QUIET_SECONDS
            if time.monotonic() > deadline:
                return
            time.sleep(0.2)

    def refusals(self):
        return [sent.text for sent in self.bot.sent if not (sent.deleted or sent.text.startswith(("echo:", *NOTICES)))]


@pytest.mark.parametrize("agent", ["hermes", "openclaw"])
def test_none_of_500_messages_is_lost(world, user, agent):
    world.onboard(agent=agent, TELEGRAM_ALLOWED_IDS=",".join(map(str, PEOPLE)))
    assert all(answers(world.bot, person) for person in PEOPLE)
    crowd, keys = Crowd(world.bot, world.model), itertools.count()

    def add_key():
        variable = f"KEY_{next(keys)}"
        user.run("secrets", "add", "ada", variable, "--host", "a.example", "--header", "X-Key", **{variable: "k" * 32})

    stops = [
        lambda: user.run("rebuild", "ada", "--yes"),
        lambda: (user.run("stop", "ada"), user.run("start", "ada")),
        add_key,
        lambda: user.run("restart", "ada"),
        lambda: user.run("rebuild", "ada", "--yes"),
    ]
    share = MESSAGES // len(stops)
    with ThreadPoolExecutor(1) as pool:
        for stop in stops:
            # The stop falls among them: some are answered, some under way, and some still with Telegram.
            for number in range(share):
                if number == share // 5:
                    stopped = pool.submit(stop)
                crowd.write()
            stopped.result()
            crowd.await_answers()
            assert crowd.unanswered() == [], user.run("logs", "ada").out
    assert len(crowd.written) == MESSAGES and crowd.refusals() == []
    assert [word for word, count in crowd.echoes().items() if count > 1] == []
