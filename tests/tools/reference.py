"""Writes docs/reference/commands.md from the commands' own help. Usage: python -m tests.tools.reference"""

import inspect
from collections import Counter

import click

from portside.commands import cli
from tests.support.harness.user import ROOT

PAGE = ROOT / "docs" / "reference" / "commands.md"
# An option that more commands than this take is described once, at the top of the page.
SHARED_ABOVE = 3
HEAD = """# Commands

`python -m tests.tools.reference` generates this page from `--help`, which every command takes.
[Script it](../guides/script-it.md) has the exit codes and the JSON.
"""


def contexts(command=cli, parent=None):
    context = click.Context(
        command, parent, command.name if parent else "portside", terminal_width=100, **command.context_settings
    )
    yield context
    if isinstance(command, click.Group):
        below = {name: command.get_command(context, name) for name in command.list_commands(context)}
    else:
        below, context = getattr(command, "commands", {}), click.Context(click.Command(None), parent, command.name)
    for each in below.values():
        yield from contexts(each, context)


def list_options(context):
    """Return the flags and the help of each option, as --help shows them."""
    options = (each for each in context.command.params if isinstance(each, click.Option))
    return [record for each in options if (record := each.get_help_record(context))]


def format_options(options):
    formatter = click.HelpFormatter(width=100)
    formatter.write_dl(options)
    return f"```\n{formatter.getvalue()}```\n"


def format_command(context, shared):
    options = list_options(context)
    arguments = [piece for piece in context.command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    description = inspect.cleandoc(context.command.help).replace("\b\n", "").replace("\n  ", "\n    ")
    parts = [f"## `{' '.join([context.command_path, *arguments])}`\n", f"{description}\n"]
    if own := [each for each in options if each not in shared]:
        parts.append(format_options(own))
    if flags := [f"`{each[0].split(', ')[-1].split()[0]}`" for each in options if each in shared]:
        parts.append(f"Takes {', '.join(flags)}.\n")
    return "\n".join(parts)


def page():
    root, *below = contexts()
    commands = [each for each in below if not isinstance(each.command, click.Group)]
    uses = Counter(option for each in commands for option in list_options(each))
    shared = [option for option, count in uses.most_common() if count > SHARED_ABOVE]
    top = [HEAD, f"```\n{root.get_help()}\n```\n", "## Shared options\n", format_options(shared)]
    return "\n".join([*top, *(format_command(each, shared) for each in commands)])


if __name__ == "__main__":
    PAGE.write_text(page())
