"""How long Telegram sees no poll during a rebuild, against a restart of bare OpenClaw, and what becomes of messages."""

import itertools
import os
import re
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.bench.bare import BareOpenClaw
from tests.bench.figures import Figure, interleaved
from tests.support.harness.state import entry
from tests.support.harness.world import OWNER
from tests.support.standins.service import random_text

TARGET = 1.05
PATIENCE = 300
SECONDS_BETWEEN_MESSAGES = 4
# How long a bot may say nothing before what it has not answered is given up for now.
ANSWER_SECONDS = 60
WORD = re.compile(r"msg[A-Za-z0-9]{10}")
WORKSPACE = ".openclaw/workspace"
# Half a gigabyte of each, as (files, bytes in one).
BULK = ((4, 125_000_000), (20_000, 25_000))


class Chat:
    """Somebody who goes on writing to a bot."""

    def __init__(self, bot, model):
        self.bot, self.words, self._model, self._due = bot, [], model, 0.0

    def keep_writing(self):
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + SECONDS_BETWEEN_MESSAGES
            self.words.append(f"msg{random_text(10)}")
            self.bot.say(OWNER, f"say: {self.words[-1]}")

    def echoes(self):
        return Counter(word for sent in self.bot.sent if not sent.deleted for word in set(WORD.findall(sent.text)))

    def lost(self):
        """OpenClaw gives the model a backlog as one turn. The one reply then names the last, and answers them all."""
        echoes = self.echoes()
        answered = set(echoes)
        for request in self._model.requests:
            read = set(WORD.findall(request.body.decode(errors="replace")))
            if (in_order := [word for word in self.words if word in read]) and in_order[-1] in echoes:
                answered |= read
        return [word for word in self.words if word not in answered]

    def await_last_answer(self):
        said, deadline = -1, 0.0
        while self.words[-1] not in self.echoes():
            if len(self.bot.sent) > said:
                said, deadline = len(self.bot.sent), time.monotonic() + ANSWER_SECONDS
            if time.monotonic() > deadline:
                return
            time.sleep(0.2)


def downtime(chat, restart):
    """The longest gap between polls. The sample ends once the backlog is answered, so none falls into the next."""
    bot = chat.bot
    bot.wait_polling(PATIENCE)
    # A rebuild stops the agent only after its checks, so both sides are given time to be in mid-conversation.
    chat.keep_writing()
    time.sleep(SECONDS_BETWEEN_MESSAGES / 2)
    calls, longest, polled = bot.calls.count("getUpdates"), 0.0, time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        restarted, over = pool.submit(restart), False
        while True:
            # Only a call that comes after the restart was seen to be over is surely the new agent's.
            was_over, over, now = over, restarted.done(), time.monotonic()
            earlier, calls = calls, bot.calls.count("getUpdates")
            chat.keep_writing()
            # A poll that finds messages does not wait.
            if bot.polling or calls > earlier:
                longest, polled = max(longest, now - polled), now
                if was_over and (restarted.exception() or calls > earlier):
                    break
            assert now - polled < PATIENCE, "the bot did not come back"
            time.sleep(0.01)
    restarted.result()
    chat.await_last_answer()
    return longest


@contextmanager
def bulk_in(folder):
    for count, size in BULK:
        content = os.urandom(size)
        for number in range(count):
            path = folder / f"{size}-{number // 100}" / f"{number}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    # Or the disk would still be writing it during the first sample.
    os.sync()
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def lent(bulk, home):
    inside = bulk.rename(home / WORKSPACE / bulk.name)
    try:
        yield
    finally:
        inside.rename(bulk)


def measure(world, rounds):
    user, turns = world.user, itertools.cycle([True, False])
    home = user.state / "instances" / entry(user).instance / "home"
    with bulk_in(user.folder / "bulk") as bulk, BareOpenClaw(world) as bare:
        # Like the sandbox, it has now booted and answered once, so both have warm caches.
        bare.bot.ask(OWNER, "say: ready", expect="echo: ready", timeout=PATIENCE)
        theirs, ours = Chat(bare.bot, world.model), Chat(world.bot, world.model)

        def restart():
            with lent(bulk, bare.home):
                return downtime(theirs, bare.restart)

        def rebuild():
            return downtime(ours, lambda: user.run("rebuild", "ada", "--yes"))

        def rebuild_with_bulk():
            with lent(bulk, home):
                return rebuild()

        # The easy case is taken in every other round, to keep this short.
        takers = {"bare": restart, "full": rebuild_with_bulk, "empty": lambda: next(turns) and rebuild()}
        samples = interleaved(rounds, takers)
    yield Figure("bare restart, 1 GB", samples["bare"], "s")
    yield Figure("rebuild, 1 GB", samples["full"], "s", TARGET, samples["bare"])
    yield Figure("rebuild, empty", list(filter(None, samples["empty"])), "s", TARGET, samples["bare"])
    for label, chat, target in (("bare", theirs, None), ("rebuild", ours, 0)):
        twice = sum(count > 1 for count in chat.echoes().values())
        yield Figure(f"{label}, lost of {len(chat.words)}", [len(chat.lost())], "messages", target)
        yield Figure(f"{label}, answered twice", [twice], "messages", target)
