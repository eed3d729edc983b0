"""The interface through which a flow talks to the user. Commands supply it, so flows never touch the terminal."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, cast


class Prompter(Protocol):
    # False without a terminal. A flow must then not call `text`, `secret`, `choose` or `confirm`.
    interactive: bool
    # True when there is a terminal or a --qr-file.
    can_show_code: bool

    def say(self, text: str) -> None: ...

    def done(self, text: str) -> None: ...

    def warn(self, text: str, remedy: str = "", *, detail: str = "") -> None:
        """Print a warning. As in a `Failure`, `text` may reach a chat, and `detail` is only for the shell."""

    def working(self, label: str) -> AbstractContextManager[Callable[[str], None]]:
        """Show progress. The function that it yields replaces the detail beside the label."""

    def showing_code(self, caption: str) -> AbstractContextManager[Callable[[str], None]]:
        """Show a QR code until the block ends. Call the function that it yields with each new code's text."""

    def text(self, question: str, default: str = "") -> str: ...

    def secret(self, question: str) -> str: ...

    def choose(self, question: str, labels: Mapping[str, str], default: str | None = None) -> str:
        """Return the key of the chosen label."""

    def confirm(self, question: str, default: bool) -> bool: ...


def drop_repeats(prompter: Prompter, warned: Iterable[str] = ()) -> Prompter:
    """Return a prompter that says each note once, and leaves out a warning that starts a line of `warned`."""
    return cast(Prompter, _WithoutRepeats(prompter, tuple(warned)))


class _WithoutRepeats:
    def __init__(self, prompter: Prompter, warned: tuple[str, ...]) -> None:
        self._prompter, self._warned, self._said = prompter, warned, set[str]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._prompter, name)

    def say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._prompter.say(text)

    def warn(self, text: str, remedy: str = "", *, detail: str = "") -> None:
        if not any(line.startswith(text) for line in self._warned):
            self._prompter.warn(text, remedy, detail=detail)
