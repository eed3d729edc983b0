"""A prompter that records what a channel's enrolment says, and the codes that it shows."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


class Screen:
    """Gives the `answers` in turn. With none, it has no terminal. `act` runs in a thread whenever a code is shown."""

    def __init__(self, *answers, act=None):
        self.answers, self.interactive, self.act = list(answers), bool(answers), act
        self.shown, self.said = [], []

    def say(self, *words):
        self.said += words

    warn = say

    @contextmanager
    def showing_code(self, caption):
        if self.act is None:
            yield self.shown.append
            return
        with ThreadPoolExecutor() as pool:
            yield lambda _: pool.submit(self.act)

    def text(self, question):
        return self.answers.pop(0)
