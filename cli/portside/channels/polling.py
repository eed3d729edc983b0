"""Polling a provider while a person reaches for their phone."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from portside.errors import RateLimited, Unreachable
from portside.prompter import Prompter

Answer = TypeVar("Answer")

# All in seconds. The first keeps a provider that holds no poll from being flooded.
_MIN_POLL_SECONDS = 0.25
_RETRY_SECONDS = 1.0
_MAX_OUTAGE_SECONDS = 90.0


@dataclass
class Poller:
    prompter: Prompter
    # By `time.monotonic()`.
    deadline: float

    def poll(self, fetch: Callable[[], Answer]) -> Iterator[Answer]:
        """Until the deadline. The code on the screen outlasts a short outage, and a long one is raised."""
        failures, give_up_at = 0, 0.0
        while (began := time.monotonic()) < self.deadline:
            try:
                answer = fetch()
            except (Unreachable, RateLimited) as failure:
                now, failures = time.monotonic(), failures + 1
                give_up_at = give_up_at if failures > 1 else now + _MAX_OUTAGE_SECONDS
                pause = max(
                    _RETRY_SECONDS * min(failures, 5), failure.retry_after if isinstance(failure, RateLimited) else 0
                )
                if now + pause >= min(give_up_at, self.deadline):
                    raise
                if failures == 2:
                    self.prompter.say(f"{failure.message} Trying again.")
                time.sleep(pause)
            else:
                failures = 0
                yield answer
                time.sleep(max(0, began + _MIN_POLL_SECONDS - time.monotonic()))
