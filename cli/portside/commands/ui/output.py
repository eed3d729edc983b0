"""Results go to stdout, and talk to stderr. Under --json, stdout holds one document and nothing else."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import click

from portside.errors import Failure


def echo(text: str, *, err: bool = False, colour: str | None = None) -> None:
    from portside.redact import redact

    line = redact(text).encode(errors="replace").decode()
    click.echo(style_text(line, fg=colour) if colour else line, err=err)


def style_text(text: str, **style: Any) -> str:
    from portside.commands.ui import screen

    return text if screen.is_plain() else click.style(text, **style)


def print_json(document: Any) -> None:
    import json

    click.echo(json.dumps(document, indent=2))


def wrap(text: str, indent: str = "", *, err: bool = False) -> str:
    """Break lines between words on a terminal. Links, paths and commands stay whole, so that they can be copied."""
    import re
    import shutil
    import sys
    import textwrap

    if not (sys.stderr if err else sys.stdout).isatty():
        return text
    width = min(shutil.get_terminal_size().columns - 1, 100)
    glued = re.sub(r"`[^`\n]+`|(?<=: )portside .*", lambda command: command[0].replace(" ", "\0"), text)
    lines = [
        textwrap.fill(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
        for line in glued.split("\n")
    ]
    return "\n".join(lines).replace("\0", " ")


def build_error_json(message: str, remedy: str) -> dict[str, Any]:
    from portside.redact import redact

    return {"error": {"message": redact(message), "remedy": redact(remedy) or "Run the command again."}}


def print_error(message: str, remedy: str, as_json: bool) -> None:
    if as_json:
        # If stdout is dead too, the words below still say what went wrong first.
        with suppress(Failure, OSError):
            print_json(build_error_json(message, remedy))
    echo(wrap(f"Error: {message}" if remedy else message, err=True), err=True, colour="red")
    if remedy:
        echo(wrap(remedy, err=True), err=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Plain columns: they suit a pipe, and rich would double the time that a report takes."""
    lines = [header, *rows] if header else list(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    indent = " " * (sum(widths[:-1]) + 2 * len(widths[:-1]))
    padded = ("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) for line in lines)
    echo("\n".join(wrap(line.rstrip(), indent) for line in padded))
