"""The prompter for a terminal, or for a script that has none."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Protocol

import click

from portside import debug
from portside.commands.ui import screen
from portside.commands.ui.output import echo, print_text, style_text, wrap
from portside.errors import Failure
from portside.redact import redact

_HEARTBEAT_SECONDS = 20


class _Prompts(Protocol):
    def text(self, question: str, default: str) -> str: ...

    def secret(self, question: str) -> str: ...

    def choose(self, question: str, labels: Mapping[str, str], default: str | None) -> str: ...

    def confirm(self, question: str, default: bool) -> bool: ...


class TerminalPrompter:
    def __init__(self, interactive: bool, qr_file: Path | None) -> None:
        self.interactive = interactive
        self.can_show_code = interactive or qr_file is not None
        self._qr_file = qr_file

    def say(self, text: str) -> None:
        if text:
            print_text(f"  {text}" if self.interactive else text, "  ", err=True)

    def done(self, text: str) -> None:
        debug.log(f"Done: {text}")
        click.echo(style_text("✓", fg="green"), nl=False, err=True)
        echo(wrap(f"✓ {text}", "  ", err=True)[1:], err=True)

    def warn(self, text: str, remedy: str = "", *, detail: str = "") -> None:
        debug.log(f"Warned: {text}")
        text = Failure(text, remedy, detail=detail).message
        print_text(f"! {text}" if self.interactive else f"Warning: {text}", "  ", err=True, colour="yellow")
        self.say(remedy)

    @contextmanager
    def working(self, label: str) -> Iterator[Callable[[str], None]]:
        debug.log(f"Step: {label}")
        started, doing = time.monotonic(), [""]

        def line() -> str:
            seconds = int(time.monotonic() - started)
            return redact(label + (f": {doing[0]}" if doing[0] else "") + (f" ({seconds} s)" if seconds > 1 else ""))

        progress = _spinner if sys.stderr.isatty() and not screen.is_dumb() else _heartbeat
        with self._ignore_input(), progress(line):
            yield lambda detail: doing.__setitem__(0, detail)

    @contextmanager
    def showing_code(self, caption: str) -> Iterator[Callable[[str], None]]:
        from portside.commands.ui.qr import QrDisplay

        with self._ignore_input(), QrDisplay(self.say, caption, self._qr_file, draw=self.interactive) as display:
            yield display.show

    def _ignore_input(self) -> AbstractContextManager[None]:
        """Hide and drop input between questions. A pasted secret would show, and Enter would answer the next one."""
        return screen.no_echo() if self.interactive else nullcontext()

    def text(self, question: str, default: str = "") -> str:
        return _load_prompts().text(question, default)

    def secret(self, question: str) -> str:
        return _load_prompts().secret(question)

    def choose(self, question: str, labels: Mapping[str, str], default: str | None = None) -> str:
        return _load_prompts().choose(question, labels, default)

    def confirm(self, question: str, default: bool) -> bool:
        return _load_prompts().confirm(question, default)


def _load_prompts() -> _Prompts:
    if screen.is_dumb():
        from portside.commands.ui import prompts_plain

        return prompts_plain
    from portside.commands.ui import prompts

    return prompts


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
    """Print a line now and then during a slow step, where a spinner cannot be drawn."""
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
