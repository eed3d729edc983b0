"""Asks questions on a terminal that has no cursor movement and no arrow keys."""

import os
import select
from collections.abc import Mapping

import click

from portside.commands.ui.output import echo
from portside.commands.ui.screen import PASTE_PAUSE_SECONDS, no_echo
from portside.redact import redact


def _read_line(question: str) -> str:
    click.echo(redact(f"? {question} "), nl=False)
    if not (line := os.read(0, 1 << 16)):
        click.echo()
        raise KeyboardInterrupt
    return line.decode(errors="replace")


def text(question: str, default: str) -> str:
    return _read_line(f"{question} [{default}]" if default else question).strip() or default


def secret(question: str) -> str:
    with no_echo():
        answer = _read_line(f"{question} (hidden)")
        # The further lines of a paste must not answer the next question.
        while select.select([0], [], [], PASTE_PAUSE_SECONDS)[0] and (more := os.read(0, 1 << 16)):
            answer += more.decode(errors="replace")
    click.echo()
    return answer


def choose(question: str, labels: Mapping[str, str], default: str | None) -> str:
    keys = {str(number): key for number, key in enumerate(labels, 1)}
    usual = next((number for number, key in keys.items() if key == default), "1")
    echo("\n".join(f"  {number}. {labels[key]}" for number, key in keys.items()))
    while (answer := text(question, usual)) not in keys:
        echo(f"! Type a number from 1 to {len(keys)}.")
    return keys[answer]


def confirm(question: str, default: bool) -> bool:
    answers = {"": default, "y": True, "yes": True, "n": False, "no": False}
    while (answer := text(f"{question} ({'Y/n' if default else 'y/N'})", "").lower()) not in answers:
        echo("! Type y or n.")
    return answers[answer]
