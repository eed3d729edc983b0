"""The questions, on questionary."""

import shutil
from collections.abc import Mapping

import questionary
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import Dimension, Window
from questionary.prompts.common import InquirerControl

from portside.redact import redact

_SEARCHABLE_FROM = 6
_MOST_ROWS = 10
_STYLE = questionary.Style([("answer", "fg:ansicyan"), ("pointer", "fg:ansicyan bold"), ("selected", "noreverse")])


def _ask(question: questionary.Question) -> object:
    try:
        return question.unsafe_ask()
    except EOFError:
        raise KeyboardInterrupt from None


def text(question: str, default: str) -> str:
    """The default is shown, not typed in, so that an answer replaces it rather than adds to it."""
    hint = f"[{default}]" if default else None
    return str(_ask(questionary.text(question, instruction=hint, style=_STYLE))).strip() or default


def secret(question: str) -> str:
    keys = KeyBindings()

    @keys.add("enter")
    @keys.add("c-j")
    def _(event: KeyPressEvent) -> None:
        # A terminal with no paste markers sends a wrapped token's line break as Enter, with the rest behind it.
        if any(str(press.data).isalnum() for press in event.key_processor.input_queue):
            event.current_buffer.insert_text("\n")
        else:
            event.current_buffer.validate_and_handle()

    # A long key would leave three lines of stars behind.
    return str(_ask(questionary.password(question, style=_STYLE, key_bindings=keys, erase_when_done=True)))


def choose(question: str, labels: Mapping[str, str], default: str | None) -> str:
    searchable = len(labels) >= _SEARCHABLE_FROM
    prompt = questionary.select(
        question,
        [questionary.Choice(redact(label), key) for key, label in labels.items()],
        default=default if default in labels else None,
        use_search_filter=searchable,
        use_jk_keys=False,
        instruction="(arrows, or type to search)" if searchable else "(arrows)",
        style=_STYLE,
    )
    for window in prompt.application.layout.walk():
        if isinstance(window, Window) and isinstance(window.content, InquirerControl):
            window.height = Dimension(max=max(3, min(_MOST_ROWS, shutil.get_terminal_size().lines - 4)))
    return str(_ask(prompt))


def confirm(question: str, default: bool) -> bool:
    return bool(_ask(questionary.confirm(question, default=default, auto_enter=False, style=_STYLE)))
