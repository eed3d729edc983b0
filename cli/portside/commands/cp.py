"""`portside cp`."""

import click

from portside import debug
from portside.commands import options
from portside.commands.options import build_context, print_document
from portside.domain.wording import format_size, pluralize


@click.command()
@click.argument("source", type=options.PATH)
@click.argument("target", type=options.PATH)
@options.json_option
def cp(source: str, target: str) -> None:
    """Copy a file or folder into or out of a sandbox.

    Write one side as NAME:path, relative to the agent's home. The sandbox need not be running.

    \b
      portside cp report.pdf ada:
      portside cp ada:notes ./notes
    """
    from portside.flows import copy

    copied = copy.copy(build_context(), source, target)
    result = copied.result
    if copied.direction == "in":
        debug.log_change(f"Copied files into {copied.sandbox.name}")
    where = {"sandbox": copied.sandbox.name, "direction": copied.direction, "path": result.path}
    text = f"Copied {pluralize(result.files, 'file')} ({format_size(result.size)}) to {copied.destination}"
    print_document(where | {"files": result.files, "bytes": result.size, "omitted": result.omitted}, text)
