"""The prompter for a terminal, or for a script that has none."""

import os
import sys
import termios
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from portside.commands.output import echo, wrapped
from portside.redact import redact

_HEARTBEAT_SECONDS = 20
_LOCAL_MODES = 3


class Terminal:
    def __init__(self, interactive: bool, qr_file: Path | None) -> None:
        self.interactive = interactive
        self.can_show_code = interactive or qr_file is not None
        self._qr_file = qr_file

    def say(self, text: str) -> None:
        if text:
            echo(wrapped(f"  {text}" if self.interactive else text, "  ", err=True), err=True)

    def done(self, text: str) -> None:
        click.secho("✓ ", fg="green", nl=False, err=True)
        echo(wrapped(text, "  ", err=True), err=True)

    def warn(self, text: str, remedy: str = "") -> None:
        echo(
            wrapped(f"! {text}" if self.interactive else f"Warning: {text}", "  ", err=True), err=True, colour="yellow"
        )
        self.say(remedy)

    @contextmanager
    def working(self, label: str) -> Iterator[Callable[[str], None]]:
        started, doing = time.monotonic(), [""]

        def line() -> str:
            seconds = int(time.monotonic() - started)
            return redact(label + (f": {doing[0]}" if doing[0] else "") + (f" ({seconds} s)" if seconds > 1 else ""))

        with self._keys_ignored(), _spinner(line) if sys.stderr.isatty() else _heartbeat(line):
            yield lambda detail: doing.__setitem__(0, detail)

    @contextmanager
    def showing_code(self, caption: str) -> Iterator[Callable[[str], None]]:
        from portside.commands.qr import CodeDisplay

        with self._keys_ignored(), CodeDisplay(self.say, caption, self._qr_file, drawn=self.interactive) as display:
            yield display.show

    @contextmanager
    def _keys_ignored(self) -> Iterator[None]:
        """While nothing is asked, a paste would show in the clear, and an Enter would answer the next question."""
        before = None
        with suppress(OSError, termios.error):
            # A job in the background would be stopped for touching the terminal.
            if self.interactive and os.tcgetpgrp(0) == os.getpgrp():
                before, quiet = termios.tcgetattr(0), termios.tcgetattr(0)
                quiet[_LOCAL_MODES] &= ~termios.ECHO
                termios.tcsetattr(0, termios.TCSANOW, quiet)
        try:
            yield
        finally:
            if before:
                with suppress(termios.error):
                    termios.tcsetattr(0, termios.TCSAFLUSH, before)

    def text(self, question: str, default: str = "") -> str:
        from portside.commands import questions

        return questions.text(question, default)

    def secret(self, question: str) -> str:
        from portside.commands import questions

        return questions.secret(question)

    def choose(self, question: str, labels: Mapping[str, str], default: str | None = None) -> str:
        from portside.commands import questions

        return questions.choose(question, labels, default)

    def confirm(self, question: str, default: bool) -> bool:
        from portside.commands import questions

        return questions.confirm(question, default)


@contextmanager
def _spinner(line: Callable[[], str]) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")

    def frame() -> Spinner:
        spinner.update(text=Text(line()))
        return spinner

    with Live(console=Console(stderr=True), get_renderable=frame, transient=True, refresh_per_second=8):
        yield


@contextmanager
def _heartbeat(line: Callable[[], str]) -> Iterator[None]:
    """A log gets a line for a step that takes a while, and another now and then."""
    ended = threading.Event()

    def beat() -> None:
        pause = 2
        while not ended.wait(pause):
            echo(f"{line()} ...", err=True)
            pause = _HEARTBEAT_SECONDS

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
