"""The prompter for a terminal, or for a script that has none."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import click

from portside.commands.output import echo, wrapped
from portside.redact import redact

_HEARTBEAT_SECONDS = 20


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

        with _spinner(line) if sys.stderr.isatty() else _heartbeat(line):
            yield lambda detail: doing.__setitem__(0, detail)

    @contextmanager
    def showing_code(self, caption: str) -> Iterator[Callable[[str], None]]:
        from portside.commands.qr import CodeDisplay

        with CodeDisplay(self.say, caption, self._qr_file, drawn=self.interactive) as display:
            yield display.show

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
