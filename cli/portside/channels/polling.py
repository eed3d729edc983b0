"""Polls a provider while the user scans or sends a code."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from portside.errors import RateLimited, Unreachable
from portside.prompter import Prompter

Answer = TypeVar("Answer")

# This keeps a provider that answers a long poll at once from being flooded.
_MIN_POLL_SECONDS = 0.25
_RETRY_SECONDS = 1.0
_MAX_OUTAGE_SECONDS = 90.0


class Poller:
    def __init__(self, prompter: Prompter, timeout: float) -> None:
        self._prompter, self.deadline = prompter, time.monotonic() + timeout

    def poll(self, fetch: Callable[[], Answer]) -> Iterator[Answer]:
        """Yield each result of `fetch` until the deadline. Retry through a short outage, and raise a long one."""
        failures, give_up_at = 0, 0.0
        # A retry is made even if its pause overran the deadline, so that an outage is never reported as no answer.
        while (began := time.monotonic()) < self.deadline or failures:
            try:
                answer = fetch()
            except (Unreachable, RateLimited) as failure:
                now, failures = time.monotonic(), failures + 1
                give_up_at = give_up_at if failures > 1 else now + _MAX_OUTAGE_SECONDS
                retry_after = failure.retry_after if isinstance(failure, RateLimited) else 0
                pause = max(_RETRY_SECONDS * min(failures, 5), retry_after)
                if now + pause >= min(give_up_at, self.deadline):
                    raise
                if failures == 2:
                    self._prompter.say(f"{failure.message} Trying again.")
                time.sleep(pause)
            else:
                failures = 0
                yield answer
                time.sleep(max(0, began + _MIN_POLL_SECONDS - time.monotonic()))
