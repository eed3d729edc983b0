"""Writes docs/commands.md from the commands' own help. Usage: python -m tests.tools.reference"""

import click

from portside.commands import cli
from tests.support.harness.user import ROOT

PAGE = ROOT / "docs" / "commands.md"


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


def page():
    sections = [f"## {each.command_path}\n\n```\n{each.get_help()}\n```\n" for each in contexts()]
    head = (
        "# Commands\n\nGenerated from `--help` by `python -m tests.tools.reference`. "
        "Variables, exit codes and JSON are in [Scripting](scripting.md).\n"
    )
    return "\n".join([head, *sections])


if __name__ == "__main__":
    PAGE.write_text(page())
