"""Prints results on stdout, and progress and errors on stderr. Under --json, stdout holds only one document."""

import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import click

from portside.errors import Failure


def echo(text: str, *, err: bool = False, colour: str | None = None) -> None:
    from portside.redact import redact

    line = redact(text).encode(errors="replace").decode()
    click.echo(style_text(line, fg=colour) if colour else line, err=err)


def print_text(text: str, indent: str = "", *, err: bool = False, colour: str | None = None) -> None:
    echo(wrap(text, indent, err=err), err=err, colour=colour)


def format_time(timestamp: float, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(pattern, time.localtime(timestamp)) if timestamp else "unknown"


def format_utc(timestamp: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp))


def style_text(text: str, **style: Any) -> str:
    from portside.commands.ui import screen

    return text if os.environ.get("NO_COLOR") or screen.is_dumb() else click.style(text, **style)


def print_json(document: Any) -> None:
    import json

    click.echo(json.dumps(document, indent=2))


def wrap(text: str, indent: str = "", *, err: bool = False) -> str:
    """Break lines between words on a terminal. Links, paths and commands stay whole, so that they can be copied."""
    import shutil
    import textwrap

    if not (sys.stderr if err else sys.stdout).isatty():
        return text
    width = max(min(shutil.get_terminal_size().columns - 1, 100), 1)
    # A deep indent, such as that of a table's last column, would leave room for only a word on each line.
    indent = indent if len(indent) < width - 20 else indent[:4]
    glued = re.sub(r"`[^`\n]+`|(?<=: )portside .*", lambda command: command[0].replace(" ", "\0"), text)
    lines = []
    for line in glued.split("\n"):
        hang = indent or line.removesuffix(line.lstrip(" "))
        lines.append(textwrap.fill(line, width, subsequent_indent=hang, break_long_words=False, break_on_hyphens=False))
    return "\n".join(lines).replace("\0", " ")


def build_error_json(message: str, remedy: str) -> dict[str, Any]:
    from portside.redact import redact

    return {"error": {"message": redact(message), "remedy": redact(remedy) or "Run the command again."}}


def print_error(message: str, remedy: str, as_json: bool) -> None:
    if as_json:
        # If stdout is broken too, stderr still gets the original error.
        with suppress(Failure, OSError):
            print_json(build_error_json(message, remedy))
    print_text(f"Error: {message}" if remedy else message, err=True, colour="red")
    if remedy:
        print_text(remedy, err=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print plain columns, and wrap the last. They suit a pipe, and rich would double a report's time."""
    lines = [header, *rows] if header else list(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    indent = " " * (sum(widths[:-1]) + 2 * len(widths[:-1]))
    padded = ("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) for line in lines)
    echo("\n".join(wrap(line.rstrip(), indent) for line in padded))
