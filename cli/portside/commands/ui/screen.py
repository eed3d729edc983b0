"""Detects what the terminal can show, and turns off its echo."""

import os
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Lines that come closer together than this are one paste.
PASTE_PAUSE_SECONDS = 0.15
_LFLAG = 3


def is_dumb() -> bool:
    """Return True if the terminal shows escape sequences as text, as an editor's shell does."""
    return os.environ.get("TERM") in ("dumb", "unknown")


@contextmanager
def no_echo() -> Iterator[None]:
    """Hide what is typed, and drop whatever is left unread."""
    before = None
    with suppress(OSError, termios.error):
        # A job in the background would be stopped for touching the terminal.
        if os.tcgetpgrp(0) == os.getpgrp():
            before, quiet = termios.tcgetattr(0), termios.tcgetattr(0)
            quiet[_LFLAG] &= ~termios.ECHO
            termios.tcsetattr(0, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        if before:
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSAFLUSH, before)
